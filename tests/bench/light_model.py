"""A scripted model that holds a thousand streams cheaply. It checks nothing and keeps nothing."""

import asyncio
import contextlib
import itertools
import re
from typing import NamedTuple

import orjson

from support.model_streams import data, delta

_HEAD = b"HTTP/1.1 200 -\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_TEXT = delta(content="?").replace(b'"?"', b"%b")
_USAGE = data({"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 10}})


class Asked(NamedTuple):
    words: list[str]
    """Those after `Do` in the latest prompt that begins so."""
    step: int
    """How many replies with calls there have been since."""


class Model:
    """`script(asked)` is an async generator of pieces of text and of calls, each (name, arguments)."""

    def __init__(self, script):
        self.script, self.open, self.most_open = script, 0, 0
        self._calls = itertools.count(1)

    async def listen(self):
        self.listener = await asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=4096)

    def env(self):
        url = f"http://127.0.0.1:{self.listener.sockets[0].getsockname()[1]}"
        return {"CALLBOARD_MODEL": "deepseek/scripted", "DEEPSEEK_BASE_URL": url, "DEEPSEEK_API_KEY": "sk-" + "x" * 40}

    async def _serve(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError, asyncio.CancelledError):
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                body = await reader.readexactly(int(re.search(rb"(?i)content-length: *(\d+)", head)[1]))
                pieces = self._choose(orjson.loads(body))
                self.open += 1
                self.most_open = max(self.most_open, self.open)
                try:
                    await self._reply(pieces, reader, writer)
                finally:
                    self.open -= 1

    def _choose(self, request):
        step = 0
        for message in reversed(request["messages"] if request.get("tools") else ()):
            step += bool(message.get("tool_calls"))
            if message["role"] == "user" and (found := re.search(r"(?m)^Do (.*)\Z", message["content"])):
                return self.script(Asked(found[1].split(), step))
        return _aside()

    async def _reply(self, pieces, reader, writer):
        writer.write(_HEAD)
        calls = 0
        async for piece in pieces:
            if reader.at_eof() or writer.is_closing():
                raise EOFError
            if isinstance(piece, str):
                writer.write(_chunk(_TEXT % orjson.dumps(piece)))
            else:
                function = {"name": piece[0], "arguments": orjson.dumps(piece[1]).decode()}
                call = {"index": calls, "id": f"call_{next(self._calls)}", "function": function}
                writer.write(_chunk(delta(tool_calls=[call])))
                calls += 1
        writer.write(_chunk(delta("tool_calls" if calls else "stop") + _USAGE + b"data: [DONE]\n\n") + _chunk(b""))


async def _aside():
    yield "A title or a summary"


def _chunk(part):
    return b"%x\r\n%b\r\n" % (len(part), part)

"""A scripted model on loopback that speaks for all four providers, and is as strict as their vendors."""

import contextlib
import itertools
import json
import select
import socket
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any, BinaryIO, Self

from support.model_rules import Issued, Refusal, check
from support.model_script import USAGE, Say, Seen
from support.model_streams import STREAMS, Call, Stream

__all__ = ["PROVIDERS", "USAGE", "ModelServer", "Say", "Seen"]

PROVIDERS = {  # the prefix of its variables, its base path, and what a client appends
    "deepseek": ("DEEPSEEK", "/deepseek", "/chat/completions"),
    "openai": ("OPENAI", "/openai/v1", "/chat/completions"),
    "openai-responses": ("OPENAI", "/openai/v1", "/responses"),
    "anthropic": ("ANTHROPIC", "/anthropic", "/v1/messages"),
}
_ROUTES = {base + path: provider for provider, (_, base, path) in PROVIDERS.items()}


class ModelServer:
    """`script` is a list of replies, each taken off its front in turn, or a function that gives one.

    A request that a vendor would refuse, or that finds the script used up, gets a 4xx and is noted in `refusals`.
    """

    def __init__(self, script: list[Say] | Callable[[Seen], Say] | None = None) -> None:
        self.script = script if callable(script) else list(script or [])
        self.key: str | None = "sk-scripted-0123456789abcdefghijklmnopqrstuvwxyz"
        self.requests: list[Seen] = []
        self.auxiliary: Callable[[Seen], Say] = lambda seen: Say("In short.")
        """Answers requests that offer no tools, once `separate` is set. They are listed in `asides`."""
        self.separate = False
        self.asides: list[Seen] = []
        self.refusals: list[str] = []
        self.expect_refusals = False
        self._issued: Issued = {}
        self._calls = itertools.count(1)
        self._peers: set[socket.socket] = set()
        self._crashes: list[str] = []

    def __enter__(self) -> Self:
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._listener.close()
        self.drop_connections()
        assert not self._crashes, "".join(self._crashes)
        assert self.expect_refusals or not self.refusals, f"The model server refused: {self.refusals}"

    def env(self, provider: str = "deepseek") -> dict[str, str]:
        prefix, base, _ = PROVIDERS[provider]
        key = {f"{prefix}_API_KEY": self.key} if self.key else {}
        return {"CALLBOARD_MODEL": f"{provider}/scripted", f"{prefix}_BASE_URL": self.url + base, **key}

    def drop_connections(self) -> None:
        for peer in list(self._peers):
            with contextlib.suppress(OSError):
                peer.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            for number in itertools.count(1):
                peer, _ = self._listener.accept()
                self._peers.add(peer)
                threading.Thread(target=self._serve, args=(peer, number), daemon=True).start()

    def _serve(self, peer: socket.socket, number: int) -> None:
        try:
            with peer, peer.makefile("rb") as incoming:
                peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                while self._exchange(peer, incoming, number):
                    pass
        except OSError:
            pass  # clients are killed all the time
        except Exception:
            self._crashes.append(traceback.format_exc())
        finally:
            self._peers.discard(peer)

    def _exchange(self, peer: socket.socket, incoming: BinaryIO, number: int) -> bool:
        """Answer one request, and say whether the connection is good for another."""
        lines = []
        while (line := incoming.readline()) != b"\r\n":
            if not line:
                return False
            lines.append(line.decode().strip())
        headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines[1:])}
        length = int(headers.get("content-length", 0))
        if len(raw := incoming.read(length)) < length:
            return False
        path = lines[0].split()[1].partition("?")[0]
        seen = Seen(_ROUTES.get(path, path), raw, headers, number)
        say = self._decide(seen)
        try:
            return self._reply(peer, say, seen)
        except OSError:
            seen.hung_up.set()
            raise

    def _decide(self, seen: Seen) -> Say:
        try:
            try:
                if seen.dialect not in PROVIDERS:
                    raise Refusal("no such path", 404)
                check(seen, self.key, self._issued)
            finally:
                aside = self.separate and not seen.tools
                (self.asides if aside else self.requests).append(seen)
            if aside:
                return self.auxiliary(seen)
            if callable(self.script):
                return self.script(seen)
            if not self.script:
                raise Refusal("the script is used up")
            return self.script.pop(0)
        except Refusal as refusal:
            self.refusals.append(f"{seen.dialect}: {refusal}")
            return Say(status=refusal.status, error_body={"error": {"message": str(refusal)}})

    def _call(self, name: str, arguments: Any, call: str | None = None) -> Call:
        return f"call_{next(self._calls)}" if call is None else call, name, _text(arguments)

    def _reply(self, peer: socket.socket, say: Say, seen: Seen) -> bool:
        stream: Stream
        if say.status:
            body = {"error": {"message": f"scripted {say.status}"}} if say.error_body is None else say.error_body
            stream = iter([body if isinstance(body, bytes) else _text(body).encode(), "said"])
        elif say.raw is not None:
            stream = iter([say.raw, "said"])
        else:
            issued = {} if self.key and self.key in say.reasoning else self._issued  # no log keeps that as it was
            stream = STREAMS[seen.dialect](say, [self._call(*call) for call in say.calls], seen, issued)
        headers = {"content-type": "application/json" if say.status else "text/event-stream"}
        headers |= {name.lower(): value for name, value in (say.headers or {}).items()}
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        pending = bytearray(f"HTTP/1.1 {say.status or 200} -\r\n{head}transfer-encoding: chunked\r\n\r\n".encode())
        for part in stream:
            if isinstance(part, bytes):
                pending += b"%x\r\n%b\r\n" % (len(part), part) if part else b""
            elif part == "gap" or say.hold or say.cut:
                peer.sendall(pending)
                pending.clear()
                if part == "gap":
                    time.sleep(say.gap)
                    continue
                while say.hold and not say.hold.wait(0.005):
                    _check_present(peer)
                if say.cut:
                    return False
        peer.sendall(pending + b"0\r\n\r\n")
        return True


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _check_present(peer: socket.socket) -> None:
    poll = select.poll()
    poll.register(peer, select.POLLIN)
    if poll.poll(0):  # a client that is waiting for its reply sends nothing, so this is its leaving
        raise ConnectionResetError

"""JSON-RPC in lines, with requests going both ways, as either end of the Agent Client Protocol speaks it."""

import itertools
import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import orjson
import trio

from callboard.storage.codec import parse_json
from callboard.storage.events import Json
from callboard.supervisor.mailbox import Answer
from callboard.supervisor.refusal import Refused
from callboard.supervisor.signal import Signal

logger = logging.getLogger("callboard")

LONGEST_LINE = 64 << 20
UNSENT_BYTES = 1 << 20
PARSE_ERROR, INVALID_REQUEST, INTERNAL = -32700, -32600, -32603
_NUMBERS = {"protocol": -32601, "invalid": -32602, "not_found": -32002, "cancelled": -32800}

Handler = Callable[[Json], Awaitable[Json]]


class Stdio:
    def __init__(
        self, incoming: Callable[[], Awaitable[bytes | bytearray]], outgoing: Callable[[bytes], Awaitable[None]]
    ) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        self._unsent, self._sending, self._changed = bytearray(), False, Signal()
        self._ids = itertools.count(1)
        self._asked: dict[int, Answer[Any]] = {}

    def notify(self, method: str, params: Json) -> None:
        self._send({"method": method, "params": params})

    async def ask(self, method: str, params: Json) -> Any:
        """The result. An error is raised as Refused."""
        self._asked[ident := next(self._ids)] = answer = Answer[Any]()
        self._send({"id": ident, "method": method, "params": params})
        try:
            return await answer.wait()
        finally:
            if self._asked.pop(ident, None):
                self.notify("$/cancel_request", {"requestId": ident})

    async def room(self) -> None:
        await self._changed.until(lambda: len(self._unsent) < UNSENT_BYTES)

    async def flushed(self) -> None:
        await self._changed.until(lambda: not (self._unsent or self._sending))

    async def write(self) -> None:
        """Returns once nobody reads any more."""
        while True:
            await self._changed.until(lambda: self._unsent)
            data, self._unsent, self._sending = self._unsent, bytearray(), True
            try:
                await self._outgoing(bytes(data))
            except trio.BrokenResourceError:
                return
            self._sending = False
            self._changed.notify()

    async def read(self, handlers: Mapping[str, Handler], nursery: trio.Nursery) -> None:
        """Returns at the end of the input."""
        line, skipping = bytearray(), False
        while True:
            data = await self._incoming()
            *ends, rest = bytes(data or b"\n").split(b"\n")
            for end in ends:
                if (line := line + end).strip() and not skipping:
                    nursery.start_soon(self._serve, bytes(line), handlers)
                    await trio.lowlevel.checkpoint()  # so that each starts before the next
                line, skipping = bytearray(), False
            if not data:
                return
            line += b"" if skipping else rest
            if len(line) > LONGEST_LINE:
                self._fail(None, INVALID_REQUEST, f"A message has at most {LONGEST_LINE >> 20} MiB.")
                line, skipping = bytearray(), True
            await self.room()

    async def _serve(self, line: bytes, handlers: Mapping[str, Handler]) -> None:
        try:
            message = parse_json(line)
        except ValueError as error:
            return self._fail(None, PARSE_ERROR, f"The line is not valid JSON: {error}")
        match message:
            case {"method": str(name)}:
                pass
            case {"id": int(ident)} if "method" not in message:
                fault = message.get("error")
                said = fault.get("message") if isinstance(fault, dict) else fault
                answer = Refused("failed", f"It answered: {said}") if fault else message.get("result")
                return self._asked.pop(ident).give(answer) if ident in self._asked else None
            case _:
                return self._fail(
                    None, INVALID_REQUEST, "A message is one object, with a method or the id of a request."
                )
        try:
            if name not in handlers:
                raise Refused("protocol", f"There is no method {name[:80]!r}.")
            if not isinstance(params := message.get("params") or {}, dict):
                raise Refused("invalid", "params must be an object.")
            outcome: Json = {"result": await handlers[name](params)}
        except Refused as refusal:
            outcome = _error(_NUMBERS.get(refusal.code, INTERNAL), refusal.message)
        except Exception as error:
            logger.exception("%s failed", name)
            outcome = _error(INTERNAL, f"{name} failed with {type(error).__name__}.")
        return self._send({"id": message["id"], **outcome}) if "id" in message else None

    def _fail(self, ident: object, number: int, text: str) -> None:
        self._send({"id": ident, **_error(number, text)})

    def _send(self, message: Json) -> None:
        self._unsent += orjson.dumps({"jsonrpc": "2.0", **message}, option=orjson.OPT_APPEND_NEWLINE)
        self._changed.notify()


def _error(number: int, text: str) -> Json:
    return {"error": {"code": number, "message": text}}

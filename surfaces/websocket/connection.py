"""One client's JSON-RPC conversation.

One task reads and one writes. Replies wait in a bounded outbox. Events do not wait anywhere: the writer takes them
from each watch's cursor when the socket has room, so a client that stalls costs only its own progress.
"""

import contextlib
import logging
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any

import attrs
import orjson
import trio
from trio_websocket import ConnectionClosed, WebSocketConnection

from callboard.storage.codec import dumps, parse_json, structure
from callboard.storage.follow import Cursor
from callboard.supervisor.refusal import Refused
from callboard.supervisor.signal import Signal
from callboard.surfaces import protocol
from callboard.surfaces.websocket.wire import Wire

logger = logging.getLogger("callboard")

IN_FLIGHT = 1024
OUTBOX_BYTES = 4 << 20
WATCHES = 10_000
_WRITE_BYTES = 1 << 17
_LAST_WORDS_S = 0.2

GONE = (ConnectionClosed, trio.BrokenResourceError, trio.ClosedResourceError, trio.TooSlowError)


@attrs.frozen
class Method:
    params: type
    handle: Callable[[Any, "Connection"], Awaitable[object]]
    """Returns the result, or its JSON as bytes."""


FindMethod = Callable[[str], Awaitable[Method]]


class Connection:
    def __init__(self, socket: WebSocketConnection, wire: Wire, methods: FindMethod) -> None:
        self._socket, self._wire, self._methods = socket, wire, methods
        self._outbox: deque[bytes] = deque()
        self._outbox_bytes = self._in_flight = 0
        self._watches: dict[str, Cursor] = {}
        self._moved: dict[str, None] = {}
        self._line: deque[object] = deque()
        self._to_send, self._room, self._advanced = Signal(), Signal(), Signal()

    def watch(self, session: str, cursor: Cursor) -> None:
        """Send this cursor's events, after the reply that is being made."""
        self.unwatch(session)
        if len(self._watches) >= WATCHES:
            cursor.close()
            raise Refused("overloaded", f"A connection can watch {WATCHES} sessions at once.")

        def wake() -> None:
            self._moved[session] = None
            self._to_send.notify()

        self._watches[session], cursor.wake = cursor, wake
        wake()

    def unwatch(self, session: str) -> None:
        self._moved.pop(session, None)
        if cursor := self._watches.pop(session, None):
            cursor.close()

    async def run(self) -> None:
        """Raises ConnectionClosed in the end."""
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._write)
                while True:
                    await self._room.until(lambda: self._outbox_bytes < OUTBOX_BYTES)
                    # Each request starts before the next is read, so they reach a session in the order sent.
                    nursery.start_soon(self._serve, await self._socket.get_message())
        finally:
            with trio.move_on_after(_LAST_WORDS_S, shield=True), contextlib.suppress(Refused, *GONE):
                while (self._outbox or self._moved) and not self._socket.closed:
                    await self._write_some()
            for session in list(self._watches):
                self.unwatch(session)

    async def _write(self) -> None:
        while True:
            await self._to_send.until(lambda: self._outbox or self._moved)
            await self._write_some()

    async def _write_some(self) -> None:
        texts, size = [], 0
        while size < _WRITE_BYTES and (self._outbox or self._moved):
            if text := self._next_reply() if self._outbox else self._next_events():
                texts.append(text)
                size += len(text)
        if texts:
            await self._wire.send_texts(texts)

    def _next_reply(self) -> bytes:
        self._outbox_bytes -= len(self._outbox[0])
        self._room.notify()
        return self._outbox.popleft()

    def _next_events(self) -> bytes | None:
        del self._moved[session := next(iter(self._moved))]
        entries = (cursor := self._watches[session]).take()
        if cursor.behind:
            cursor.wake()  # to the back of the line, so that one long replay holds up no other session
        return _EVENTS % (orjson.dumps(session), b",".join([entry.json() for entry in entries])) if entries else None

    async def _serve(self, frame: str | bytes) -> None:
        if not isinstance(frame, str):
            return self._fail(None, protocol.INVALID_REQUEST, "Send JSON-RPC in text frames, not binary ones.")
        try:
            request = parse_json(frame)
        except ValueError as error:
            return self._fail(None, protocol.PARSE_ERROR, f"The frame is not valid JSON: {error}")
        if not isinstance(request, dict) or not isinstance(ident := request.get("id"), str | int | float | None):
            return self._fail(None, protocol.INVALID_REQUEST, "A request is one object, with a string or number as id.")
        name, params = request.get("method"), request.get("params")
        if request.get("jsonrpc") != "2.0" or not isinstance(name, str):
            return self._fail(ident, protocol.INVALID_REQUEST, 'A request needs "jsonrpc": "2.0" and a method.')
        self._in_flight += 1
        try:
            if self._in_flight > IN_FLIGHT and name != "session/cancel":
                raise Refused("overloaded", f"A connection can have {IN_FLIGHT} requests in flight.")
            method = await self._find(name)
            result = await method.handle(structure({} if params is None else params, method.params), self)
            outcome = b'"result":' + (result if isinstance(result, bytes) else dumps(result))
        except Refused as refusal:
            outcome = _error(protocol.CODES.get(refusal.code, -32000), refusal.message, refusal.code)
        except Exception as error:
            logger.exception("%s failed", name)
            outcome = _error(protocol.INTERNAL, f"{name} failed with {type(error).__name__}.", "internal")
        finally:
            self._in_flight -= 1
        return self._reply(ident, outcome) if "id" in request else None

    async def _find(self, name: str) -> Method:
        """During a reload requests wait here, and they must leave in the order in which they came."""
        self._line.append(place := object())
        try:
            await self._advanced.until(lambda: self._line[0] is place)
            return await self._methods(name)
        finally:
            self._line.remove(place)
            self._advanced.notify()

    def _fail(self, ident: object, number: int, message: str) -> None:
        self._reply(ident, _error(number, message, "protocol"))

    def _reply(self, ident: object, outcome: bytes) -> None:
        self._outbox.append(frame := b'{"jsonrpc":"2.0","id":%b,%b}' % (orjson.dumps(ident), outcome))
        self._outbox_bytes += len(frame)
        self._to_send.notify()


_EVENTS = b'{"jsonrpc":"2.0","method":"session/events","params":{"session":%b,"events":[%b]}}'


def _error(number: int, message: str, code: str) -> bytes:
    return b'"error":' + dumps({"code": number, "message": message[:2000], "data": {"code": code}})

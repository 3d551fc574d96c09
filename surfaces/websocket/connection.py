"""One client's JSON-RPC conversation.

One task reads and one writes. Replies wait in a bounded outbox. Events do not wait anywhere: the writer takes them
from each watch's cursor when the socket has room, so a client that stalls costs only its own progress.
"""

import contextlib
import logging
from collections import deque
from collections.abc import Callable
from typing import Protocol

import orjson
import trio
from trio_websocket import ConnectionClosed

from callboard.storage.codec import dumps, parse_json
from callboard.storage.follow import Cursor
from callboard.storage.listing import Changes
from callboard.storage.log import Log
from callboard.storage.rows import Summary
from callboard.supervisor.compose import Tree
from callboard.supervisor.refusal import Refused
from callboard.supervisor.signal import Signal
from callboard.surfaces import protocol
from callboard.surfaces.tokens import Grant
from callboard.surfaces.websocket.methods import Peer, perform

logger = logging.getLogger("callboard")

IN_FLIGHT = 1024
OUTBOX_BYTES = 4 << 20
WATCHES = 10_000
_WRITE_BYTES = 1 << 17
_LAST_WORDS_S = 0.2


class Revoked(Exception):
    pass


GONE = (Revoked, ConnectionClosed, trio.BrokenResourceError, trio.ClosedResourceError, trio.TooSlowError)


class Line(Protocol):
    """What carries a conversation: a websocket, or a pair of queues within one process."""

    @property
    def closed(self) -> object: ...

    async def receive(self) -> str | bytes: ...

    async def send(self, texts: list[bytes]) -> None: ...


class Connection:
    def __init__(self, line: Line, tree: Tree, log: Log, grant: Grant, revoked: Callable[[], bool] = bool) -> None:
        self._line, self._peer, self._revoked = line, Peer(tree, log, grant, self), revoked
        self._outbox: deque[bytes] = deque()
        self._outbox_bytes = self._in_flight = 0
        self._watches: dict[str, Cursor] = {}
        self._moved: dict[str, None] = {}
        self._relisted: dict[str, Summary | None] = {}
        self._leave_list: Callable[[], None] | None = None
        self._places: deque[object] = deque()
        self._to_send, self._room, self._advanced = Signal(), Signal(), Signal()

    def watch_list(self, wanted: bool) -> None:
        def changed(changes: Changes) -> None:
            self._relisted |= {name: it for name, it in changes.items() if self._peer.grant.session in (None, name)}
            self._to_send.notify()

        if wanted and not self._leave_list:
            self._leave_list = self._peer.log.listing.join(changed)
        elif self._leave_list and not wanted:
            self._leave_list()
            self._leave_list, self._relisted = None, {}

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
        """Raises one of `GONE` in the end."""
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._write)
                while True:
                    await self._room.until(lambda: self._outbox_bytes < OUTBOX_BYTES)
                    # Each request starts before the next is read, so they reach a session in the order sent.
                    nursery.start_soon(self._serve, await self._line.receive())
        finally:
            with trio.move_on_after(_LAST_WORDS_S, shield=True), contextlib.suppress(Refused, *GONE):
                while self._unsent() and not self._line.closed:
                    await self._write_some()
            self.watch_list(False)
            for session in list(self._watches):
                self.unwatch(session)

    def _unsent(self) -> object:
        return self._outbox or self._relisted or self._moved

    async def _write(self) -> None:
        while True:
            await self._to_send.until(self._unsent)
            await self._write_some()

    async def _write_some(self) -> None:
        self._require_token()
        texts, size = [], 0
        while size < _WRITE_BYTES and self._unsent():
            if (
                text := self._next_reply()
                if self._outbox
                else self._next_list()
                if self._relisted
                else self._next_events()
            ):
                texts.append(text)
                size += len(text)
        if texts:
            await self._line.send(texts)

    def _require_token(self) -> None:
        if self._revoked():
            raise Revoked

    def _next_reply(self) -> bytes:
        self._outbox_bytes -= len(self._outbox[0])
        self._room.notify()
        return self._outbox.popleft()

    def _next_list(self) -> bytes:
        changes, self._relisted = self._relisted, {}
        deleted = [name for name, it in changes.items() if it is None]
        return _LISTED % dumps({"sessions": list(filter(None, changes.values())), "deleted": deleted})

    def _next_events(self) -> bytes | None:
        del self._moved[session := next(iter(self._moved))]
        if (cursor := self._watches[session]).feed.deleted:
            self.unwatch(session)
            return _DELETED % orjson.dumps(session)
        entries = cursor.take()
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
        self._require_token()
        self._in_flight += 1
        try:
            if self._in_flight > IN_FLIGHT and name != "session/cancel":
                raise Refused("overloaded", f"A connection can have {IN_FLIGHT} requests in flight.")
            await self._wait_for_rows(name)
            result = await perform(self._peer, name, {} if params is None else params)
            outcome = b'"result":' + (result if isinstance(result, bytes) else dumps(result))
        except Refused as refusal:
            outcome = _error(protocol.CODES.get(refusal.code, -32000), refusal.message, refusal.code)
        except Exception as error:
            logger.exception("%s failed", name)
            outcome = _error(protocol.INTERNAL, f"{name} failed with {type(error).__name__}.", "internal")
        finally:
            self._in_flight -= 1
        return self._reply(ident, outcome) if "id" in request else None

    async def _wait_for_rows(self, name: str) -> None:
        """During a reload requests wait here, and they must leave in the order in which they came."""
        self._places.append(place := object())
        try:
            await self._advanced.until(lambda: self._places[0] is place)
            if name != "daemon/status":
                await self._peer.tree.settled()
        finally:
            self._places.remove(place)
            self._advanced.notify()

    def _fail(self, ident: object, number: int, message: str) -> None:
        self._reply(ident, _error(number, message, "protocol"))

    def _reply(self, ident: object, outcome: bytes) -> None:
        self._outbox.append(frame := b'{"jsonrpc":"2.0","id":%b,%b}' % (orjson.dumps(ident), outcome))
        self._outbox_bytes += len(frame)
        self._to_send.notify()


_DELETED = b'{"jsonrpc":"2.0","method":"session/deleted","params":{"session":%b}}'
_LISTED = b'{"jsonrpc":"2.0","method":"list/changed","params":%b}'
_EVENTS = b'{"jsonrpc":"2.0","method":"session/events","params":{"session":%b,"events":[%b]}}'


def _error(number: int, message: str, code: str) -> bytes:
    return b'"error":' + dumps({"code": number, "message": message[:2000], "data": {"code": code}})

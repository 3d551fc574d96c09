"""A JSON-RPC conversation that outlasts its connections."""

import itertools
import math
import random
from collections import deque
from collections.abc import Callable
from typing import Any

import orjson
import trio

from callboard.storage.codec import dumps
from callboard.supervisor.cell import sole
from callboard.supervisor.refusal import Refused
from callboard.supervisor.signal import Signal
from callboard.surfaces.client.dialing import Dial, Line

FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.05, 1.0
_UNAVAILABLE_TRIES = 5


class _Pending:
    def __init__(self, text: str) -> None:
        self.text, self.sent = text, False
        self.reply: Any = None
        self.over = trio.Event()


class Link:
    def __init__(self, dial: Dial, patience_s: float) -> None:
        self.epoch = 0
        """How many connections there have been."""
        self.trouble: Refused | None = None
        """Why there is no connection just now."""
        self.changed = Signal()
        """The connection was made or lost."""
        self._also: set[Signal] = set()
        self.listeners: list[Callable[[str, Any], None]] = []
        self._dial, self._patience_s = dial, patience_s
        self._given_up = False
        self._ids = itertools.count(1)
        self._pending: dict[int, _Pending] = {}
        self._outbox: deque[_Pending] = deque()
        self._to_send = Signal()

    async def run(self, task_status: trio.TaskStatus[None]) -> None:
        """Only the first connection's failure is raised. After that it is tried again for as long as this runs."""
        pause, lost_at = FIRST_PAUSE_S, math.inf
        while True:
            try:
                async with self._dial() as line, trio.open_nursery() as nursery:
                    self.epoch, self.trouble, self._given_up = self.epoch + 1, None, False
                    pause, lost_at = FIRST_PAUSE_S, math.inf
                    self._announce()
                    if self.epoch == 1:
                        task_status.started()
                    nursery.start_soon(self._write, line)
                    while True:
                        for text in await line.receive():
                            self._dispatch(orjson.loads(text))
            except (Refused, BaseExceptionGroup) as error:
                if not isinstance(why := sole(error), Refused) or not self.epoch:
                    raise why from None
                lost_at = min(lost_at, trio.current_time())
                self._lose(why, trio.current_time() - lost_at >= self._patience_s)
                if why.code == "forbidden":
                    return
            await trio.sleep(pause * random.uniform(0.5, 1))
            pause = min(2 * pause, LONGEST_PAUSE_S)

    def close(self) -> None:
        self._lose(Refused("disconnected", "The client has been closed."), True)

    def _announce(self) -> None:
        for signal in (self.changed, *self._also):
            signal.notify()

    async def until(self, condition: Callable[[], object], signal: Signal) -> None:
        """Wait for this signal or the connection to bring it about, unless the daemon is gone for good."""
        self._also.add(signal)
        try:
            await signal.until(lambda: condition() or self._given_up)
        finally:
            self._also.discard(signal)
        if not condition() and self.trouble:
            raise Refused(self.trouble.code, self.trouble.message)

    def notify(self, method: str, params: object) -> None:
        """Send what needs no answer, and is only about this connection."""
        if not self.trouble:
            self._send(_Pending(dumps({"jsonrpc": "2.0", "method": method, "params": params}).decode()))

    def _send(self, pending: _Pending) -> None:
        self._outbox.append(pending)
        self._to_send.notify()

    async def request(self, method: str, params: object, repeatable: bool) -> Any:
        tries = 0
        while True:
            await self.until(lambda: not self.trouble, self.changed)
            ident = next(self._ids)
            text = dumps({"jsonrpc": "2.0", "id": ident, "method": method, "params": params}).decode()
            self._pending[ident] = pending = _Pending(text)
            self._send(pending)
            try:
                await pending.over.wait()
            finally:
                self._pending.pop(ident, None)
            match pending.reply:
                case {"result": result}:
                    return result
                case {"error": {"data": {"code": "unavailable"}}} if repeatable and tries < _UNAVAILABLE_TRIES:
                    await trio.sleep(FIRST_PAUSE_S * 2 ** (tries := tries + 1))
                case {"error": error}:
                    raise Refused(error["data"]["code"], error["message"])
                case _ if pending.sent and not repeatable and not (self.trouble and self.trouble.code == "forbidden"):
                    raise Refused(
                        "disconnected", f"The connection was lost, and {method} may or may not have been done."
                    )

    async def _write(self, line: Line) -> None:
        """From one task, since a caller's cancel must not leave half a frame."""
        while True:
            await self._to_send.until(lambda: self._outbox)
            (pending := self._outbox.popleft()).sent = True
            await line.send(pending.text)

    def _dispatch(self, message: dict[str, Any]) -> None:
        if "method" in message:
            for listener in self.listeners:
                listener(message["method"], message["params"])
        elif pending := self._pending.pop(message["id"], None):
            pending.reply = message
            pending.over.set()

    def _lose(self, why: Refused, for_good: bool) -> None:
        self.trouble, self._given_up = why, for_good or why.code == "forbidden"
        if why.code == "too_large" and self._pending:
            largest = max(self._pending.values(), key=lambda it: len(it.text))
            largest.reply = {"error": {"data": {"code": "invalid"}, "message": why.message}}
        for pending in self._pending.values():
            pending.over.set()
        self._pending.clear()
        self._outbox.clear()
        self._announce()

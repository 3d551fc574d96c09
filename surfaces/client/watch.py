"""A client's place in a session, which no lost connection and no slow reader disturbs.

What the daemon sends is only a short cut. Whenever that does not hold the next event, the log is read instead.
"""

from collections import deque
from typing import Any, Self

from callboard.supervisor.signal import Signal
from callboard.surfaces.client.link import Link
from callboard.surfaces.protocol import turns
from callboard.surfaces.protocol.sessions import Logged, Read

KEPT = 64
"""Notifications that wait for a slow reader, of about 512 KB at most."""


def _logged(events: list[dict[str, Any]]) -> list[Logged]:
    return [Logged(it["seq"], it["type"], it["time"], it["data"]) for it in events]


class Watch:
    """Every event of a session past a position, in order, once."""

    def __init__(self, link: Link, session: str, after: int | None, after_time: float | None, others: list[Self]):
        self.session = session
        self.after, self.after_time = after or 0, after_time
        """Of the last event that was given out. Keep them to go on in another process."""
        self._link, self._others, self._from_now = link, others, after is None
        self._head = self._epoch = 0
        self._moved = Signal()
        self._pushed: deque[list[dict[str, Any]]] = deque(maxlen=KEPT)
        self._page: deque[Logged] = deque()

    @property
    def behind(self) -> bool:
        return self.after < self._head

    def hear(self, events: list[dict[str, Any]]) -> None:
        self._pushed.append(events)
        self._reach(events[-1]["seq"])

    def lose(self) -> None:
        """The session has been deleted. Asking for it again raises that."""
        self._epoch = 0
        self._moved.notify()

    def _reach(self, head: int) -> None:
        self._head = max(self._head, head)
        self._moved.notify()

    async def start(self) -> None:
        """Raises `stale_cursor` if the log does not hold the last event as it was seen, as after a restored backup."""
        while (epoch := self._link.epoch) != self._epoch:
            self._pushed.clear()
            self._head = 0
            head = (await self._link.request(turns.Watch.method, turns.Watch(self.session), True))["head"]
            for it in self._others:  # the daemon has one place for them all, and it has just moved
                it._reach(head)
            if self._from_now:
                self.after, self._from_now = head, False
            elif self.after:
                await self._read(1)
            self._epoch = epoch

    async def next(self) -> list[Logged]:
        """The next events, of which there is at least one."""
        await self._fill()
        page, self._page = list(self._page), deque()
        self.after, self.after_time = page[-1].seq, page[-1].time
        return page

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Logged:
        await self._fill()
        event = self._page.popleft()
        self.after, self.after_time = event.seq, event.time
        return event

    async def _fill(self) -> None:
        while not self._page:
            await self._link.until(lambda: self.behind or self._link.epoch != self._epoch, self._moved)
            await self.start()
            while self._pushed and self._pushed[0][0]["seq"] <= self.after + 1:
                if fresh := [it for it in self._pushed.popleft() if it["seq"] > self.after]:
                    return self._page.extend(_logged(fresh))
            if self.behind:
                self._page.extend(await self._read(None))
        return None

    async def _read(self, limit: int | None) -> list[Logged]:
        request = Read(self.session, self.after, self.after_time, limit=limit)
        return _logged((await self._link.request(request.method, request, True))["events"])

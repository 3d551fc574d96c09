"""Following the list of sessions, whichever process changes it."""

import time
from collections.abc import Callable, Mapping

import trio

from callboard.storage.reader import Reader
from callboard.storage.rows import Summary
from callboard.supervisor.refusal import Refused
from callboard.supervisor.signal import Signal

POLL_S = 0.1
OWNERS_S = 2
"""How often to look although nothing was committed, since an owner dies without a word."""
Changes = Mapping[str, Summary | None]
"""None for a session that was deleted."""


class ListFeed:
    """One comparison serves all watchers, and none is made while there are none."""

    def __init__(self, reader: Reader, summaries: Callable[..., list[Summary]]) -> None:
        self._reader, self._summaries = reader, summaries
        self._listeners: dict[Callable[[Changes], None], None] = {}
        self._joined = Signal()
        self._stamps: set[tuple[str, float]] = set()
        self._at_work: set[Summary] = set()

    def join(self, listener: Callable[[Changes], None]) -> Callable[[], None]:
        """Returns the way to leave."""
        if not self._listeners:
            self._stamps, self._at_work = self._read()
        self._listeners[listener] = None
        self._joined.notify()
        return lambda: self._listeners.pop(listener, None)

    async def run(self) -> None:
        seen, due, pause = None, 0.0, POLL_S
        while True:
            await self._joined.until(lambda: self._listeners)
            await trio.sleep(pause)
            try:
                if (version := self._reader.value("PRAGMA data_version")) != seen or trio.current_time() > due:
                    seen, due, began = version, trio.current_time() + OWNERS_S, time.process_time()
                    if changes := self._compare():
                        for listener in self._listeners:
                            listener(changes)
                    pause = max(POLL_S, 30 * (time.process_time() - began))  # so a long list takes a small share
            except Refused:  # the log cannot be read just now
                seen = None

    def _read(self) -> tuple[set[tuple[str, float]], set[Summary]]:
        stamps = self._reader.all("SELECT session, updated FROM sessions WHERE session IS NOT NULL")
        return set(stamps), set(self._summaries("owner IS NOT NULL"))

    def _compare(self) -> Changes:
        stamps, at_work = self._read()
        moved = {session for session, _ in stamps ^ self._stamps} | {it.session for it in at_work ^ self._at_work}
        changes = {it: next(iter(self._summaries("session = ?", it)), None) for it in moved}
        self._stamps, self._at_work = stamps, at_work
        return changes

"""Watching a session. A watcher is a position in the log, so one that stalls holds nothing but a number."""

from collections.abc import Callable, Sequence

import attrs

from callboard.storage.reader import Reader
from callboard.storage.rows import PAGE_BYTES, Entry
from callboard.supervisor.refusal import Refused
from callboard.supervisor.signal import Signal


@attrs.define(eq=False, repr=False)
class Feed:
    """What the watchers of one session share."""

    key: int
    head: int
    latest: Sequence[Entry] = ()
    """The last commit, which spares those who keep up a query."""
    deleted: bool = False
    cursors: "set[Cursor]" = attrs.Factory(set)

    def end(self) -> None:
        self.deleted = True
        for cursor in self.cursors:
            cursor.wake()

    def advance(self, head: int, entries: Sequence[Entry] = ()) -> None:
        if head > self.head:
            self.head = head
            self.latest = entries if sum(len(entry.data) for entry in entries) <= PAGE_BYTES else ()
            for cursor in self.cursors:
                cursor.wake()


class Cursor:
    """Gives every event past a position, in order, once."""

    def __init__(self, reader: Reader, feed: Feed, after: int, on_close: Callable[[], None]) -> None:
        self.after = after
        self.feed = feed
        self._reader, self._on_close = reader, on_close
        self._moved = Signal()
        self.wake: Callable[[], None] = self._moved.notify
        """Called when there is more. Replace it to serve many cursors from one task, with `take`."""
        feed.cursors.add(self)

    @property
    def behind(self) -> bool:
        return self.after < self.feed.head

    def take(self) -> Sequence[Entry]:
        """The next page, which may be empty."""
        feed = self.feed
        if not self.behind:
            return ()
        if feed.latest and feed.latest[0].seq == self.after + 1:
            entries = feed.latest
        else:
            entries = self._reader.page(feed.key, self.after)
        self.after = entries[-1].seq if entries else feed.head
        return entries

    async def next(self) -> Sequence[Entry]:
        await self._moved.until(lambda: self.behind or self.feed.deleted)
        if self.feed.deleted:
            raise Refused("not_found", "The session was deleted.")
        return self.take()

    def close(self) -> None:
        self.feed.cursors.discard(self)
        self._on_close()

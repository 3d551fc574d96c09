"""Keeping the write-ahead log short, without making writes wait while it is copied into the database.

It can begin afresh only if it has been copied to its end. So nearly all of it is copied beside the writer, and the
writer itself copies what it has added meanwhile.
"""

import contextlib
import threading

import apsw
import trio

from callboard.supervisor.signal import Signal

EARLY_PAGES = 3000
CHECKPOINT_PAGES = 4000
"""From here on writes do wait, or a flood would outrun the copying."""
PASSES = 2
"""Each has only what was written during the one before."""


class Wal:
    def __init__(self, db: apsw.Connection) -> None:
        self.pages = self._copied = 0
        self._nearly_copied = False
        self._db, self._path, self._grown = db, db.filename, Signal()
        self._copying = threading.Lock()  # SQLite gives up at once if another checkpoint is running
        db.set_wal_hook(self._count)  # also turns off SQLite's own checkpoints, which would fsync anywhere

    @property
    def wants_writer(self) -> bool:
        return self._nearly_copied or self.pages >= self._copied + CHECKPOINT_PAGES

    def committed(self) -> None:
        if self._due():
            self._grown.notify()

    async def run(self) -> None:
        while True:
            await self._grown.until(self._due)
            await trio.to_thread.run_sync(self._copy)

    def copy_rest(self) -> None:
        """For the writer's thread, as is `empty`."""
        with self._copying, contextlib.suppress(apsw.Error):
            self._copied, self._nearly_copied = self.pages, False  # if a reader is in the way, do not try again at once
            self._db.wal_checkpoint()

    def empty(self) -> None:
        with self._copying, contextlib.suppress(apsw.Error):
            self._db.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)
            self.pages = self._copied = 0

    def _due(self) -> bool:
        return not self._nearly_copied and self.pages >= self._copied + EARLY_PAGES

    def _copy(self) -> None:
        with self._copying, contextlib.ExitStack() as stack:
            with contextlib.suppress(apsw.Error):
                stack.callback((db := apsw.Connection(self._path, apsw.SQLITE_OPEN_READWRITE)).close)
                for _ in range(PASSES):
                    db.pragma("wal_checkpoint")
            self._nearly_copied = True

    def _count(self, _db: apsw.Connection, _name: str, pages: int) -> int:
        if pages < self.pages:
            self._copied = 0
        self.pages = pages
        return apsw.SQLITE_OK

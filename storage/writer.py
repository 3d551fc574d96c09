"""The one actor in a process that writes to the log.

Whatever is waiting goes into one transaction: at once if anyone waits for it, and otherwise within a few
milliseconds. Only the parts of it that can block run in a worker thread: an fsync, the wait for another process's lock,
a checkpoint and bulk work. Rows are inserted on the trio thread, since any other would fight it for the GIL at each.

When the disk is full, requests from outside are refused, since their senders can ask again. Everything else has
happened already, so it is kept and written when there is room, and whoever depends on it waits.
"""

import contextlib
import logging
import math
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import apsw
import attrs
import trio

from callboard.storage import spending
from callboard.storage.database import PATIENCE_MS
from callboard.storage.rows import SUMMARY_COLUMNS, Entry, Summary, checksum
from callboard.storage.wal import Wal
from callboard.supervisor.refusal import Refused
from callboard.supervisor.signal import Signal

logger = logging.getLogger("callboard")

T = TypeVar("T")

GATHER_S, GATHER_EACH_S, LONGEST_GATHER_S = 0.002, 0.0003, 0.012
"""How long a write that nobody waits for is kept for company: longer for each session in the last transaction."""
LATE_S = 0.02
RETRY_S = 0.25
_PASSING = (apsw.FullError, apsw.IOError, apsw.BusyError, apsw.CantOpenError, apsw.NoMemError)
_INSERT = "INSERT INTO events VALUES (? << 32 | ?, CAST(? AS TEXT), ?, ?, CAST(? AS TEXT))"
_MARKS = ", ".join("?" * len(attrs.fields(Summary)))


@attrs.define(eq=False)
class Pen:
    """The sole right to add to one session."""

    writer: "Writer"
    key: int
    """Zero until the session's first write has made its row."""
    head: int
    sent: int = 0
    done: int = 0
    broken: Refused | None = None
    resumed: bool = False
    """The last to hold the session was this very process."""
    abandoned: bool = False
    """Its holder has gone, leaving writes that the disk has not taken yet."""
    progress: Signal = attrs.Factory(Signal)

    async def flushed(self, patient: bool = True, unless: "Write | None" = None) -> None:
        """Wait for the commit of all that has been sent so far, `unless` that write is refused.

        Only the patient wait for a full disk.
        """
        if (sent := self.sent) > self.done:
            self.writer.hurry()

        def refusal() -> Refused | None:
            return (unless and unless.refusal) or (None if patient or self.done >= sent else self.writer.trouble)

        await self.progress.until(lambda: self.done >= sent or refusal())
        if why := refusal():
            raise Refused(why.code, why.message)
        if self.broken:
            raise self.broken


@attrs.define(eq=False)
class Write:
    pen: Pen
    events: Sequence[tuple[bytes, bytes]]
    """Types and data."""
    durable: bool = False
    summary: Summary | None = None
    base: tuple[int, int] | None = None
    """For a new session that is a fork: the key of the one that it shares events with, and how many."""
    times: Sequence[float] | None = None
    """For events that happened before."""
    action: Callable[[apsw.Connection], Any] | None = None
    """Runs inside the transaction, and again if that is rolled back. What it returns becomes `result`."""
    slow: bool = False
    """Keep it off the trio thread."""
    scrub: bool = False
    """For a slow one: afterwards empty the write-ahead log, which has the old versions of what this changed."""
    refusable: bool = False
    refusal: Refused | None = None
    result: Any = None


_Committed = dict[Pen, tuple[int, list[Entry]]]


class _NoLimit:
    """In place of trio's limit on threads, behind which slow name lookups could hold up the log."""

    async def acquire_on_behalf_of(self, _: object) -> None: ...

    def release_on_behalf_of(self, _: object) -> None: ...


class Writer:
    def __init__(self, db: apsw.Connection, publish: Callable[[int, list[Entry]], None]) -> None:
        self.trouble: Refused | None = None
        """Set while there are writes that the disk will not take."""
        self._db, self._publish = db, publish
        self._waiting: list[Write] = []
        self._arrived = Signal()
        self._gathering, self._due = trio.CancelScope(), math.inf
        self._writing = self._hurried = self._syncing = False
        self._sessions = 0
        """How many were in the last transaction."""
        self.wal = Wal(db)
        db.set_busy_timeout(0)

    def send(self, write: Write) -> None:
        write.pen.sent += 1
        self._waiting.append(write)
        if len(self._waiting) == 1:
            self._gather()
        if write.durable:
            self.hurry()

    @property
    def late(self) -> bool:
        """Whether writes are overdue only because the writer has not had its turn: the core is not keeping up."""
        return not self._writing and trio.current_time() > self._due + LATE_S

    def _gather(self) -> None:
        pause = min(GATHER_S + GATHER_EACH_S * self._sessions, LONGEST_GATHER_S)
        self._gathering.deadline = self._due = trio.current_time() + pause

    def hurry(self) -> None:
        self._hurried = True
        self._arrived.notify()

    def version(self) -> int | None:
        """A number that changes when another process commits; None if it cannot be had just now."""
        with contextlib.suppress(apsw.Error):
            return None if self._writing else int(self._db.execute("PRAGMA data_version").get)
        return None

    async def run(self) -> None:
        try:
            while True:
                with trio.CancelScope() as self._gathering:
                    if self._waiting:
                        self._gather()
                    await self._arrived.until(lambda: self._hurried and self._waiting)
                self._hurried = False
                await self._write_waiting()
                if self.trouble:
                    await trio.sleep(RETRY_S)
        finally:
            with trio.CancelScope(shield=True):
                if self._waiting:
                    await self._write_waiting()
                if self._waiting:
                    logger.error("The latest events could not be written. The next start goes on as after a crash.")
                self.trouble = Refused("storage", "The log has stopped. Nothing was accepted.")
                self._waiting = self._hold(self._waiting, self.trouble)

    async def _write_waiting(self) -> None:
        batch = self._waiting[:]
        kept = await self._write(batch)
        self._waiting[: len(batch)] = kept
        if not kept:
            self.trouble = None

    async def _write(self, batch: list[Write]) -> list[Write]:
        """Commit these writes, and return any that must be tried again."""
        try:
            committed = await self._commit([write for write in batch if not write.pen.broken])
        except apsw.BusyError:
            return self._hold(batch, Refused("storage", "Another program keeps the log locked. Nothing was accepted."))
        except _PASSING as error:
            return self._hold(
                batch, Refused("disk_full", f"The disk is full or failing ({error}). Nothing was accepted.")
            )
        except Exception as error:  # a damaged page, most likely, which is one session's misfortune
            if len(pens := dict.fromkeys(write.pen for write in batch)) > 1:
                return [kept for pen in pens for kept in await self._write([w for w in batch if w.pen is pen])]
            batch[0].pen.broken = Refused("storage", f"The log would not take this: {error}")
            committed = {}
        self._sessions = len(committed)
        self.wal.committed()
        for pen, (key, entries) in committed.items():
            pen.key, pen.head = key, pen.head + len(entries)
            self._publish(key, entries)
        for write in batch:
            _finish(write)
        return []

    def _hold(self, batch: list[Write], refusal: Refused) -> list[Write]:
        """Refuse the writes that can be refused, and return the rest."""
        kept: list[Write] = []
        for write in batch:
            if not write.refusable:
                kept.append(write)
                continue
            write.refusal = refusal
            if any(it.pen is write.pen for it in kept):
                kept.append(Write(write.pen, ()))  # counted as done now, it would pass for the write before it
            else:
                _finish(write)
        if kept:
            if not self.trouble:
                logger.error("Work waits until the log can be written. %s", refusal)
            self.trouble = refusal
            for write in self._waiting:
                write.pen.progress.notify()
        return kept

    async def _commit(self, batch: list[Write]) -> _Committed:
        """It cannot be cancelled."""
        db, durable, slow = self._db, any(write.durable for write in batch), any(write.slow for write in batch)
        blocks = durable or slow or self.wal.wants_writer or not self.wal.pages  # a new WAL's header is synced
        self._writing = True
        try:
            if self.wal.wants_writer:
                await self._in_thread(self.wal.copy_rest)
            if durable != self._syncing:
                db.execute("PRAGMA synchronous = FULL" if durable else "PRAGMA synchronous = NORMAL")
                self._syncing = durable
            try:
                db.execute("BEGIN IMMEDIATE")
            except apsw.BusyError:
                await self._in_thread(db.execute, "BEGIN IMMEDIATE")
            committed = await self._in_thread(self._insert, batch) if slow else self._insert(batch)
            await self._in_thread(self._end) if blocks else self._end()
            if slow and any(write.scrub for write in batch):
                await self._in_thread(self.wal.empty)
            return committed
        finally:
            self._writing = False
            if db.in_transaction:
                db.execute("ROLLBACK")

    async def _in_thread(self, work: Callable[..., T], *args: object) -> T:
        self._db.set_busy_timeout(PATIENCE_MS)
        try:
            with trio.CancelScope(shield=True):
                result = await trio.to_thread.run_sync(work, *args, limiter=cast(trio.CapacityLimiter, _NoLimit()))
        finally:
            self._db.set_busy_timeout(0)
        return result

    def _insert(self, batch: list[Write]) -> _Committed:
        db, now = self._db, round(time.time(), 6)
        committed: _Committed = {}
        rows = []
        for write in batch:
            pen = write.pen
            key, entries = committed.get(pen) or (pen.key, [])
            if write.summary:
                key = self._summarise(key, write.summary, write.base)
            if write.action:
                write.result = write.action(db)
            committed[pen] = key, entries
            for index, (name, data) in enumerate(write.events):
                seq, at = pen.head + len(entries) + 1, write.times[index] if write.times else now
                entries.append(entry := Entry(seq, name, at, data))
                rows.append((key, seq, name, at, checksum(seq, at, name, data), data))
                if name in spending.COUNTED:
                    spending.tally(db, key, entry)
        db.executemany(_INSERT, rows)
        return committed

    def _end(self) -> None:
        self._db.execute("COMMIT")

    def _summarise(self, key: int, summary: Summary, base: tuple[int, int] | None) -> int:
        values = attrs.astuple(summary)
        if key:
            self._db.execute(f"UPDATE sessions SET ({SUMMARY_COLUMNS}) = ({_MARKS}) WHERE id = ?", (*values, key))
            return key
        insert = f"INSERT INTO sessions ({SUMMARY_COLUMNS}, base, base_seq) VALUES ({_MARKS}, ?, ?)"
        self._db.execute(insert, (*values, *(base or (None, 0))))
        return self._db.last_insert_rowid()


def _finish(write: Write) -> None:
    write.pen.done += 1
    write.pen.progress.notify()

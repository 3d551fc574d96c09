"""The event log as a service: one SQLite file that every process on a home shares."""

import contextlib
import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

import apsw
import attrs
import trio

from callboard.storage import database, removal
from callboard.storage.codec import clean, seal
from callboard.storage.events import ApprovalAnswered, ApprovalAsked, Event, Owner, ToolHeld, ToolResult
from callboard.storage.follow import Cursor, Feed
from callboard.storage.listing import ListFeed
from callboard.storage.owners import DAEMON, Owners
from callboard.storage.reader import Reader
from callboard.storage.rows import END, PAGE_EVENTS, Entry, Summary, checksum
from callboard.storage.secrets import Secrets
from callboard.storage.writer import Pen, Write, Writer
from callboard.supervisor.cell import Cell, open_root
from callboard.supervisor.refusal import Refused
from callboard.supervisor.signal import Signal
from callboard.supervisor.turnstile import Turnstile

T = TypeVar("T")

POLL_S = 0.05
"""How often to look for other processes' events, while anyone watches."""


class Log:
    def __init__(self, writing: apsw.Connection, reading: apsw.Connection, owners: Owners, secrets: Secrets) -> None:
        self.reader = Reader(reading)
        self.writer = Writer(writing, self._publish)
        self.owners, self.secrets = owners, secrets
        self.listing = ListFeed(self.reader, self.summaries)
        self.streams = Turnstile()
        self._pens: dict[int, Pen] = {}
        self._feeds: dict[int, Feed] = {}
        self._watched = Signal()
        self._taps: list[Callable[[int, Sequence[Entry]], None]] = []

    # Writing

    def seal(self, event: Event) -> tuple[Event, tuple[bytes, bytes]]:
        """The event as it will be read back, and as `Write` takes it."""
        name, sealed, data = seal(event, self.secrets.marks)
        return sealed, (name.encode(), data)

    async def create(
        self, summary: Summary, *events: Event, base: tuple[int, int] | None = None, times: Sequence[float] = ()
    ) -> None:
        """Make a session. A fork's `base` is the key of its parent and the number of events that they share."""
        rows, durable = [self.seal(event)[1] for event in events], bool(base or times)
        pen = Pen(self.writer, 0, base[1] if base else 0)
        await self.request(Write(pen, rows, durable, summary, base, times, slow=bool(times)))

    async def transact(
        self, action: Callable[[apsw.Connection], T], *, durable: bool = False, slow: bool = False, insist: bool = False
    ) -> T:
        """Run `action` inside a write transaction. With `insist`, a full disk delays it and does not refuse it."""
        write = Write(Pen(self.writer, 0, 0), (), durable, action=action, slow=slow)
        if insist:
            self.writer.send(write)
            await write.pen.flushed()
        else:
            await self.request(write)
        result: T = write.result
        return result

    async def save_checkpoints(self, pen: Pen, seq: int, folds: Mapping[str, bytes]) -> None:
        rows = [(pen.key, name, seq, checksum(seq, 0, b"", data), data) for name, data in folds.items()]
        replace = "INSERT OR REPLACE INTO checkpoints VALUES (?, ?, ?, ?, ?)"
        await pen.flushed()  # never ahead of the events
        with contextlib.suppress(Refused):  # they only save time
            await self.transact(lambda db: db.executemany(replace, rows), slow=True)

    async def delete(self, pen: Pen) -> None:
        await pen.flushed()
        remove = partial(removal.remove, key=pen.key)
        await self.request(Write(Pen(self.writer, 0, 0), (), True, action=remove, slow=True, scrub=True))
        if feed := self._feeds.get(pen.key):
            feed.end()

    def claim(self, session: str) -> Pen:
        """Become a session's one writer, until `release` or the end of this process."""
        key = self.reader.key(session)
        if (pen := self._pens.get(key)) and pen.abandoned:
            pen.abandoned, pen.resumed = False, True
            return pen
        resumed = self.owners.was_ours(key)
        if pen or not self.owners.take(key):
            raise Refused("busy", f"Session {session} is in use by {self.owners.holder(key)}.")
        self._pens[key] = pen = Pen(self.writer, key, self.reader.head(key), resumed=resumed)
        self._advance(key, pen.head)
        return pen

    def is_ours(self, session: str) -> bool:
        """Whether this process has it in hand."""
        return self.reader.value("SELECT id FROM sessions WHERE session = ?", session) in self._pens

    def release(self, pen: Pen) -> None:
        if pen.done < pen.sent:
            pen.abandoned = True
        else:
            del self._pens[pen.key]
            self.owners.release(pen.key)

    def require_room(self) -> None:
        if trouble := self.writer.trouble:
            raise Refused(trouble.code, trouble.message)

    async def request(self, write: Write) -> None:
        """Commit something that was asked for from outside, or refuse it and write nothing."""
        self.require_room()
        write.refusable = True
        self.writer.send(write)
        await write.pen.flushed(unless=write)

    # Reading

    def summary(self, session: str) -> Summary:
        return self.summaries("id = ?", self.reader.key(session))[0]

    def sessions(
        self,
        limit: int,
        before: str | None = None,
        archived: bool = False,
        cwd: str | None = None,
        at_work: bool = False,
        only: str | None = None,
    ) -> list[Summary]:
        """The newest first. No event is read."""
        below = END if before is None else self.reader.key(before)
        given = {name: clean(it) for name, it in (("cwd", cwd), ("session", only)) if it is not None}
        where = [f"id < ? AND archived = {archived:d}", *(f"{name} = ?" for name in given)]
        where += ["owner IS NOT NULL"] * at_work
        return self.summaries(f"{' AND '.join(where)} ORDER BY id DESC LIMIT ?", below, *given.values(), limit)

    def left_by(self, owner: Owner) -> list[str]:
        """The sessions whose work is this process's to go on with: any that a daemon left, or else its own."""
        rows = self.reader.all("SELECT id FROM sessions WHERE owner = ?", owner)
        left = [key for (key,) in rows if self._free(key) and (owner == "daemon" or self.owners.was_ours(key))]
        return [it.session for key in left for _, it in self.reader.summaries("id = ?", key)]

    def _free(self, key: int) -> bool:
        return self._pens[key].abandoned if key in self._pens else not self.owners.held(key)

    def check(self, session: str, after: int, after_time: float | None) -> None:
        """Refuse a position that this log does not hold, as after a power cut or a restored backup."""
        key = self.reader.key(session)
        found = self.reader.page(key, after - 1, 1) if after else []
        if after and not (found and after_time in (None, found[0].time)):
            raise Refused("stale_cursor", f"The log does not hold event {after} as you saw it. Reload from 0.")

    def read(self, session: str, after: int, limit: int = PAGE_EVENTS) -> tuple[list[Entry], int]:
        """A page of events, and the head."""
        key = self.reader.key(session)
        return self.reader.page(key, after, limit), self.reader.head(key)

    def follow(self, session: str, after: int | None = None) -> Cursor:
        """A cursor past `after`, or at the head. Close it when done."""
        key = self.reader.key(session)
        head = self.reader.head(key)
        feed = self._feeds.setdefault(key, Feed(key, head))
        feed.advance(head)
        self._watched.notify()

        def forget() -> None:
            if not feed.cursors and self._feeds.get(key) is feed:
                del self._feeds[key]

        return Cursor(self.reader, feed, head if after is None else after, forget)

    def approvals(self, session: str) -> list[ApprovalAsked]:
        """Those that are waiting for an answer."""
        asked: list[ApprovalAsked] = []
        for key, _ in self.reader.summaries("session = ? AND status = 'waiting'", session):
            pages = self.reader.of_types(key, self.reader.step_boundary(key, END), END, None)
            for event in (entry.event() for page in pages for entry in page):
                if isinstance(event, ApprovalAsked) and not event.session:
                    asked.append(event)
                elif isinstance(event, ApprovalAnswered):
                    asked = [it for it in asked if it.approval != event.approval]
                elif isinstance(event, ToolHeld | ToolResult):
                    asked = [it for it in asked if it.call != event.call]
            asked += (it for entry in self.reader.relayed(key) if isinstance(it := entry.event(), ApprovalAsked))
        return asked

    def summaries(self, where: str, *values: object) -> list[Summary]:
        return [
            attrs.evolve(summary, status="interrupted") if summary.owner and self._free(key) else summary
            for key, summary in self.reader.summaries(where, *values)
        ]

    def tap(self, listener: Callable[[int, Sequence[Entry]], None]) -> Callable[[], None]:
        """Tell `listener` of each commit by this process, with the session's key. Returns the undo."""
        self._taps.append(listener)
        return lambda: self._taps.remove(listener)

    def _publish(self, key: int, entries: list[Entry]) -> None:
        if entries and (feed := self._feeds.get(key)):
            feed.advance(entries[-1].seq, entries)
        for listener in self._taps if entries else ():
            try:
                listener(key, entries)
            except Exception:
                logging.getLogger("callboard").exception("A tap on the log failed")

    def _advance(self, key: int, head: int) -> None:
        if feed := self._feeds.get(key):
            feed.advance(head)

    async def _follow_others(self, _: Cell) -> None:
        seen = None
        while True:
            await self._watched.until(lambda: self._feeds)
            await trio.sleep(POLL_S)
            if (version := self.writer.version()) not in (None, seen):
                seen = version
                for key in self._feeds.keys() - self._pens.keys():
                    if self.reader.value("SELECT session FROM sessions WHERE id = ?", key):
                        self._advance(key, self.reader.head(key))
                    else:
                        self._feeds[key].end()


async def open_log(cell: Cell, home: Path, owner: Owner, secrets: Secrets, instance: str = "-") -> Log:
    """Open a home's log for as long as `cell` runs."""
    try:
        owners = Owners(home / "owners.lock", f"{owner} {instance}")
    except OSError as error:
        raise database.unusable(home / "owners.lock", error) from None
    cell.defer(owners.close)
    if owner == "daemon" and not owners.take(DAEMON):
        raise Refused("busy", f"{owners.holder(DAEMON)} already serves {home}.")

    def connect(write: bool) -> apsw.Connection:
        with owners.opening():
            return database.connect(home / database.FILE, write=write)

    writing = await trio.to_thread.run_sync(connect, True)
    cell.defer(lambda: trio.to_thread.run_sync(writing.close))  # the last to close checkpoints
    reading = await trio.to_thread.run_sync(connect, False)
    cell.defer(reading.close)
    log = Log(writing, reading, owners, secrets)
    cell.spawn("writer", lambda _: log.writer.run())
    cell.spawn("checkpoints", lambda _: log.writer.wal.run())
    cell.spawn("others", log._follow_others)
    cell.spawn("listing", lambda _: log.listing.run())
    return log


async def stored_sessions(home: Path, limit: int, archived: bool) -> list[Summary]:
    """A home's list, with no runtime."""

    async def read(cell: Cell) -> list[Summary]:
        return (await open_log(cell, home, "run", Secrets())).sessions(limit, archived=archived)

    if not (home / database.FILE).exists():
        return []
    async with open_root("log", read) as root:
        await root.ended.wait()
    found: list[Summary] = root.result
    return found

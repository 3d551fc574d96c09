"""Following every session's events from a position that is kept in the log, so that a restart skips nothing."""

import contextlib
import logging
import zlib
from collections.abc import Awaitable, Callable, Sequence

import trio

from callboard.storage.log import Log
from callboard.storage.owners import UNSIGNED
from callboard.storage.rows import Entry, head_of
from callboard.supervisor.refusal import Refused
from callboard.supervisor.signal import Signal

logger = logging.getLogger("callboard")

GATHER_S = 0.2
OTHERS_S = 1
"""How often to look for what other processes have written."""
LONGEST_PAUSE_S = 60
Deliver = Callable[[str, Sequence[Entry]], Awaitable[None]]

_POSITION = "coalesce((SELECT seq FROM subscriptions WHERE name = ?1 AND session = id), base_seq)"
_BEHIND = f"SELECT id FROM sessions WHERE {head_of('sessions.id')} > {_POSITION}"
_SAVE = "INSERT OR REPLACE INTO subscriptions SELECT ?, id, ? FROM sessions WHERE id = ? AND session IS NOT NULL"


async def subscribe(log: Log, name: str, deliver: Deliver) -> None:
    """Hand `deliver` each session's own events in order, a page at a time, from the start of the log and for ever.

    A page is delivered again if `deliver` raises, or if the process dies before its position is saved. Of several
    processes that subscribe under one name, one at a time is served.
    """
    lock, moved, wake = UNSIGNED + zlib.crc32(name.encode()), dict[int, None](), Signal()

    def note(key: int, _: Sequence[Entry]) -> None:
        moved[key] = None
        wake.notify()

    while log.owners.held(lock) or not log.owners.take(lock):
        await trio.sleep(OTHERS_S)
    with contextlib.ExitStack() as stack:
        stack.callback(log.owners.release, lock)
        stack.callback(log.tap(note))
        version, pause = -1, GATHER_S
        while True:
            try:
                if (now := log.writer.version()) not in (None, version):
                    moved |= {key: None for (key,) in log.reader.all(_BEHIND, name)}
                    version = now or 0
                for key in list(moved):
                    await _deliver_page(log, name, key, deliver, moved)
                pause = GATHER_S
            except Exception as error:
                logger.warning("The subscriber %r failed, and gets the same events again: %r", name, error)
                await trio.sleep(pause := min(2 * pause, LONGEST_PAUSE_S))
            if not moved:
                with trio.move_on_after(OTHERS_S):
                    await wake.until(moved.__len__)
                await trio.sleep(GATHER_S)


async def _deliver_page(log: Log, name: str, key: int, deliver: Deliver, moved: dict[int, None]) -> None:
    session, after = log.reader.value(f"SELECT session, {_POSITION} FROM sessions WHERE id = ?2", name, key) or (
        None,
        0,
    )
    moved[key] = moved.pop(key)  # to the back, so that one session that fails holds up no other
    if session and (entries := log.reader.page(key, after)):
        await deliver(session, entries)
        after = entries[-1].seq
        with trio.move_on_after(1, shield=True), contextlib.suppress(Refused):
            await log.transact(lambda db: db.execute(_SAVE, (name, after, key)), insist=True)
        log.require_room()
        if after < log.reader.head(key):
            return
    del moved[key]

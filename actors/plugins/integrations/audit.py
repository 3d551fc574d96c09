"""Every event of every session, appended to a JSONL file from a position that the log keeps."""

import fcntl
import mmap
import os
from collections.abc import Sequence
from pathlib import Path

import attrs
import trio

from callboard.actors.seams.environment import Environment
from callboard.storage.log import Log
from callboard.storage.rows import Entry
from callboard.storage.subscription import subscribe
from callboard.supervisor.cell import Cell
from callboard.supervisor.compose import plugin
from callboard.supervisor.refusal import Refused


@attrs.frozen
class Config:
    file: str = "audit.jsonl"
    """Where the lines go. A relative path starts at `data/audit` in the home."""


def append(path: Path, lines: bytes) -> None:
    """Return once they are on disk. The file is opened each time, so that it can be rotated."""
    if path.exists() and not path.is_file():
        raise OSError(f"{path} is not a regular file")
    with open(path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # several homes may share it
        size = os.fstat(file.fileno()).st_size
        if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
            # The position never passed a torn line, so it is about to come again whole.
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                whole = data.rfind(b"\n") + 1
            file.truncate(whole)
        file.write(lines)
        file.flush()
        os.fsync(file.fileno())
    if not size:
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


@plugin
async def audit(cell: Cell, config: Config, log: Log, environment: Environment) -> None:
    path = environment.data("audit") / os.path.expanduser(config.file)
    try:
        await trio.to_thread.run_sync(append, path, b"")
    except OSError as error:
        raise Refused("config", f"The audit file cannot be written: {error}") from None

    async def deliver(session: str, entries: Sequence[Entry]) -> None:
        try:
            await trio.to_thread.run_sync(append, path, b"".join(entry.line(session) for entry in entries))
        except OSError as error:
            cell.note = f"The audit file is behind: {error}"
            raise
        cell.note = ""

    cell.spawn("export", lambda _: subscribe(log, "audit", deliver))

"""Copying and checking a log from outside the runtime."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import apsw

from callboard.storage import database
from callboard.storage.reader import Reader
from callboard.supervisor.refusal import Refused


@contextlib.contextmanager
def open_reader(path: Path) -> Iterator[Reader]:
    if not path.is_file():
        raise Refused("not_found", f"There is no log at {path}.")
    with contextlib.closing(database.connect(path, write=False)) as db:
        yield Reader(db)


def backup(source: Path, target: Path) -> None:
    """One consistent snapshot, in a single file that appears whole or not at all. Writers are not held up."""
    if os.path.lexists(target):
        raise Refused("invalid", f"{target} exists already.")
    try:
        with open_reader(source) as reader, tempfile.TemporaryDirectory(dir=target.parent, prefix=".backup-") as folder:
            (partial := Path(folder) / "log").touch(0o600)
            with contextlib.closing(apsw.Connection(str(partial))) as copy:
                with copy.backup("main", reader.db, "main") as pages:
                    pages.step()
                copy.pragma("journal_mode", "delete")
            partial.rename(target)
    except (apsw.Error, OSError) as error:
        raise Refused("storage", f"The backup to {target} failed: {error}") from error


def faults(reader: Reader) -> list[str]:
    """What SQLite finds wrong with the file itself."""
    try:
        return [str(line) for (line,) in reader.db.execute("PRAGMA integrity_check(20)") if line != "ok"]
    except (apsw.Error, UnicodeError) as error:
        return [str(error)]

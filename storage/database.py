"""Opening the SQLite file, and bringing its format up to date."""

import contextlib
import os
import shutil
from pathlib import Path

import apsw

from callboard.supervisor.refusal import Refused

APPLICATION_ID = 0x43424C47  # "CBLG"
FORMAT = 1
"""`schema/N.sql` takes a log from format N-1 to N."""
SCHEMA = Path(__file__).with_name("schema")
PATIENCE_MS = 5000
WRITING_CACHE_KB = 16_000
"""Each session that streams keeps a few pages in use."""
FILE = "log.sqlite"


def connect(path: Path, *, write: bool) -> apsw.Connection:
    """A connection to a log of the current format. One that can write creates or migrates it first."""
    try:
        if write:
            with contextlib.suppress(FileExistsError):
                os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
        db = apsw.Connection(str(path), flags=apsw.SQLITE_OPEN_READWRITE)
        try:
            db.set_busy_timeout(PATIENCE_MS)
            found = _format(db, path)
            if write:
                db.execute("PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 33554432").fetchall()
                if found < FORMAT:
                    _migrate(db, path)
                db.execute("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON").fetchall()
                db.pragma("cache_size", -WRITING_CACHE_KB)
            else:
                db.execute("PRAGMA query_only = ON")
        except BaseException:
            db.close()
            raise
    except (apsw.Error, OSError) as error:
        raise unusable(path, error) from error
    return db


def unusable(path: Path, error: Exception) -> Refused:
    with contextlib.suppress(OSError):
        if shutil.disk_usage(path.parent).free < 1 << 20:
            return Refused("disk_full", f"The disk is full, so {path} cannot be used. Make room and try again.")
    return Refused("config" if isinstance(error, OSError) else "storage", f"Cannot use {path}: {error}")


def _format(db: apsw.Connection, path: Path) -> int:
    found: int = db.pragma("user_version")
    if db.pragma("application_id") != APPLICATION_ID and db.execute("SELECT count(*) FROM sqlite_schema").get:
        raise Refused("storage", f"{path} is some other program's database. Move it, or set CALLBOARD_HOME.")
    if found > FORMAT:
        raise Refused(
            "storage", f"{path} has format {found}, and this version reads up to {FORMAT}. Upgrade Callboard."
        )
    return found


def _migrate(db: apsw.Connection, path: Path) -> None:
    db.execute("BEGIN IMMEDIATE")
    for version in range(_format(db, path) + 1, FORMAT + 1):
        db.execute((SCHEMA / f"{version}.sql").read_text()).fetchall()
    db.execute(f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT}; COMMIT")

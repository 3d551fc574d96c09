"""What the log's tables hold, and how it is read. No statement stays open after a call."""

import contextlib
import zlib
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import apsw
import attrs

from callboard.storage.codec import decode, dumps
from callboard.storage.events import PROGRESS, Damaged, Event, Owner, Permission
from callboard.supervisor.refusal import Refused

PAGE_EVENTS = 1000
PAGE_BYTES = 512 * 1024
"""A page ends with the event that crosses this."""

Activity = Literal["idle", "running", "waiting", "interrupted"]


@attrs.frozen
class Summary:
    session: str
    parent: str | None
    created: float
    updated: float
    title: str
    status: Activity
    """`waiting` is for a person. `interrupted` has work in hand and no live owner."""
    owner: Owner | None
    cwd: str
    model: str
    permission: Permission


SUMMARY_COLUMNS = ", ".join(attrs.fields_dict(Summary))


class Entry(NamedTuple):
    """A committed event, still encoded."""

    seq: int
    type: bytes
    time: float
    data: bytes

    def json(self) -> bytes:
        return b'{"seq":%d,"type":"%b","time":%r,"data":%b}' % self

    def event(self) -> Event:
        return decode(self.type.decode(), self.data)


def checksum(name: bytes, data: bytes) -> int:
    return zlib.crc32(data, zlib.crc32(name))


def _damaged(seq: int, name: bytes) -> Entry:
    return Entry(seq, Damaged.type.encode(), 0.0, dumps(Damaged(name.decode(errors="replace"))))


_EVENTS = "SELECT seq, CAST(type AS BLOB), time, CAST(data AS BLOB), crc FROM events WHERE session = ? AND seq > ?"
_SUMMED_UP = ", ".join(f"'{kind.type}'" for kind in PROGRESS)


class Reader:
    """Sessions are named here by their row id, which `key` gives."""

    def __init__(self, db: apsw.Connection) -> None:
        self.db = db

    def key(self, session: str) -> int:
        if (key := self._value("SELECT id FROM sessions WHERE session = ?", session)) is None:
            raise Refused("not_found", f"There is no session {session!r}.")
        return int(key)

    def summaries(self, where: str, *values: Any) -> list[tuple[int, Summary]]:
        with self._rows(f"SELECT id, {SUMMARY_COLUMNS} FROM sessions WHERE {where}", *values) as rows:
            return [(key, Summary(*row)) for key, *row in rows]

    def head(self, key: int) -> int:
        return int(self._value("SELECT max(seq) FROM events WHERE session = ?", key) or 0)

    def keyed_input(self, key: int, name: str) -> str | None:
        found: str | None = self._value(
            "SELECT data ->> 'input' FROM events INDEXED BY input_keys WHERE session = ? "
            "AND type = 'inbox/add' AND json_valid(data) AND data ->> 'key' = ?",
            *(key, name),
        )
        return found

    def page(self, key: int, after: int, limit: int = PAGE_EVENTS) -> list[Entry]:
        """The events past `after`. One that is damaged or missing is there too, as `log/damaged`."""
        entries: list[Entry] = []
        for entry in self._entries(f"{_EVENTS} ORDER BY seq LIMIT ?", key, after, limit):
            entries.extend(_damaged(seq, b"") for seq in range(after + 1, min(entry.seq, after + 1 + limit)))
            entries.append(entry)
            after = entry.seq
        return entries[:limit]

    def history(self, key: int, last_step: bool = False) -> Iterator[list[Entry]]:
        """What a fold needs, page by page: all events, less the progress that finished steps have summed up."""
        ended = "SELECT seq FROM events WHERE session = ? AND type = 'step/end' ORDER BY seq DESC LIMIT 1"
        settled = self._value(ended, key) or 0
        after = settled if last_step else 0
        query = f"{_EVENTS} AND (seq > ? OR type NOT IN ({_SUMMED_UP})) ORDER BY seq LIMIT {PAGE_EVENTS}"
        while entries := self._entries(query, key, after, settled):
            yield entries
            after = entries[-1].seq

    def _entries(self, query: str, *values: Any) -> list[Entry]:
        entries, size = [], 0
        with self._rows(query, *values) as rows:
            for seq, name, time, data, crc in rows:
                whole = name and data and type(time) is float and checksum(name, data) == crc
                entries.append(Entry(seq, name, time, data) if whole else _damaged(seq, name or b""))
                if (size := size + len(entries[-1].data)) > PAGE_BYTES:
                    break
        return entries

    def _value(self, query: str, *values: Any) -> Any:
        with self._rows(query, *values) as rows:
            return rows.get

    @contextlib.contextmanager
    def _rows(self, query: str, *values: Any) -> Iterator[apsw.Cursor]:
        cursor = self.db.cursor()
        try:
            yield cursor.execute(query, values)
        except apsw.Error as error:
            raise Refused("storage", f"The log cannot be read: {error}. `callboard verify` says more.") from error
        finally:
            cursor.close(force=True)

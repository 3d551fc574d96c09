"""Reading the log. No statement stays open after a call, so no reader pins the write-ahead log."""

import contextlib
import functools
import math
import struct
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import apsw

from callboard.storage import ids
from callboard.storage.codec import clean
from callboard.storage.events import PROGRESS, ApprovalAnswered, Event, Forked, Imported, TurnEnd, TurnStart
from callboard.storage.rows import (
    END,
    PAGE_BYTES,
    PAGE_EVENTS,
    SUMMARY_COLUMNS,
    Entry,
    Summary,
    checksum,
    damaged,
    head_of,
    span,
)
from callboard.storage.work import NOT_INHERITED
from callboard.supervisor.refusal import Refused

E = TypeVar("E", bound=Event)

_COLUMNS = "seq, CAST(type AS BLOB), time, CAST(data AS BLOB), crc"
_SUMMARY = ", ".join(f"iif(typeof({it}) = 'text', CAST({it} AS BLOB), {it})" for it in SUMMARY_COLUMNS.split(", "))
"""As bytes, since one row that is not UTF-8 any more would fail a query for them all."""
_HEAD = f"SELECT {head_of('?1')}"
_BETWEEN = f"SELECT {_COLUMNS} FROM events WHERE {span('?1', '?2', '?3')}"
_LANDMARKS = (
    "type IN ('turn/start', 'turn/end', 'request/model', 'session/fork', 'session/import', "
    "'approval/asked', 'approval/answered', 'schedule/list', 'goal/state', 'todo/list', 'plan/state')"
)


def _names(kinds: Iterable[type[Event]]) -> str:
    return ", ".join("'" + kind.type.replace("'", "''") + "'" for kind in kinds)


_SUMMED_UP = _names(PROGRESS)


def _text(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


class Reader:
    """Sessions are named here by their row id, which `key` gives."""

    def __init__(self, db: apsw.Connection) -> None:
        self.db = db
        self.lineage = functools.lru_cache(1024)(self._lineage)

    def key(self, session: str) -> int:
        if (key := self.value("SELECT id FROM sessions WHERE session = ?", clean(session))) is None:
            raise Refused("not_found", f"There is no session {session!r}.")
        return int(key)

    def complete(self, start: str) -> str:
        """The id of the one session that begins so."""
        query = "SELECT session FROM sessions WHERE session >= ?1 AND session < ?1 || char(127) ORDER BY 1 LIMIT 6"
        return ids.complete("session", start, (it for (it,) in self.all(query, clean(start))))

    def summaries(self, where: str, *values: Any) -> list[tuple[int, Summary]]:
        query = f"SELECT id, {_SUMMARY} FROM sessions WHERE session IS NOT NULL AND {where}"
        return [(key, Summary(*map(_text, row))) for key, *row in self.all(query, *values)]

    def _lineage(self, key: int) -> list[tuple[int, int, int]]:
        """Whose rows make up this session, oldest first: each a key, with the seqs after and up to which it counts."""
        parts, last = [], END
        while found := self.value("SELECT base, base_seq FROM sessions WHERE id = ?", key):
            if found[1] < last:
                parts.append((key, found[1], last))
            if found[0] is None or found[0] >= key:
                break
            key, last = found[0], min(last, found[1])
        return parts[::-1]

    def head(self, key: int) -> int:
        return int(self.value(_HEAD, key) or 0)

    def keyed_input(self, key: int, name: str) -> str | None:
        found: str | None = self.value(
            "SELECT data ->> 'input' FROM events INDEXED BY input_keys WHERE session = ? "
            "AND type = 'inbox/add' AND json_valid(data) AND data ->> 'key' = ?",
            *(key, name),
        )
        return found

    def has_call(self, key: int, call: str) -> bool:
        query = (
            "SELECT 1 FROM events INDEXED BY call_ids WHERE session = ? "
            "AND type = 'tool/call' AND json_valid(data) AND data ->> 'call' = ? AND seq <= ? LIMIT 1"
        )
        return any(self.value(query, part, call, last) for part, _, last in self.lineage(key))

    def page(self, key: int, after: int, limit: int = PAGE_EVENTS) -> list[Entry]:
        """The events past `after`. One that is damaged or missing is there too, as `log/damaged`."""
        entries: list[Entry] = []
        for entry in next(self._pages(key, after, END, "TRUE", limit), ()):
            entries.extend(damaged(seq, b"") for seq in range(after + 1, min(entry.seq, after + 1 + limit)))
            entries.append(entry)
            after = entry.seq
        return entries[:limit]

    def page_before(self, key: int, after: int, before: int, limit: int, brief: bool) -> list[Entry]:
        """The last events between these two, oldest first. A brief page has no progress that a step has summed up."""
        where = f"(seq > {self.step_boundary(key, END)} OR type NOT IN ({_SUMMED_UP}))" if brief else "TRUE"
        return self._backward(key, after, before - 1, where, limit)[::-1]

    def waiting(self, key: int, last: int) -> list[Entry]:
        """The additions and edits of the inputs that no step had taken, and nobody had withdrawn, by this event."""
        own = f"{span('?1', last='?2')} AND json_valid(data)"
        return self._entries(
            f"SELECT {_COLUMNS} FROM events WHERE type IN ('inbox/add', 'inbox/edit') AND {own} AND seq > ("
            f"SELECT coalesce(max(seq), 0) FROM events WHERE type IN ('session/fork', 'session/import') AND {own}"
            ") AND data ->> 'input' NOT IN (SELECT taken.value FROM events, json_each(data, '$.inputs') AS taken "
            f"WHERE events.type IN ('step/start', 'inbox/remove') AND {own}) ORDER BY id",
            *(key, last),
            most=math.inf,
        )

    def latest(self, key: int, *kinds: type[Event], where: str = "TRUE") -> Entry | None:
        """It costs as much as there are events after it."""
        return next(iter(self._backward(key, 0, END, f"type IN ({_names(kinds)}) AND {where}", 1)), None)

    def history(self, key: int, after: int = 0) -> Iterator[list[Entry]]:
        """What a fold needs, page by page: all events, less the progress that finished steps have summed up."""
        settled = self.step_boundary(key, END)
        return self._pages(key, after, END, f"(seq > {settled} OR type NOT IN ({_SUMMED_UP}))")

    def of_types(self, key: int, after: int, last: int, kinds: Iterable[type[Event]] | None) -> Iterator[list[Entry]]:
        """The events of these kinds, or of all but the progress."""
        return self._pages(key, after, last, f"type {'' if kinds else 'NOT'} IN ({_names(kinds or PROGRESS)})")

    def step_boundary(self, key: int, last: int) -> int:
        """The seq of the latest end of a step or start of a turn, up to `last`. It costs no more than one step."""
        found = self._backward(key, 0, last, "type IN ('step/end', 'turn/start')", 1)
        return found[0].seq if found else 0

    def landmark(self, key: int, kind: type[Event], last: int = END) -> Entry | None:
        """The latest event of one of the few kinds that are indexed."""
        rows = f"events INDEXED BY landmarks WHERE session = ? AND {_LANDMARKS} AND type = '{kind.type}' AND seq <= ?"
        for part, _, upto in reversed(self.lineage(key)):
            if found := self._entries(
                f"SELECT {_COLUMNS} FROM {rows} ORDER BY seq DESC LIMIT 1", part, min(last, upto)
            ):
                return found[0]
        return None

    def standing(self, key: int, kind: type[E]) -> E:
        """The latest of a kind of event that holds a whole state, or an empty one."""
        found = self.landmark(key, kind)
        if found and kind in NOT_INHERITED and found.seq < self._own_from(key):
            found = None
        return event if found and isinstance(event := found.event(), kind) else kind()

    def _own_from(self, key: int) -> int:
        return max((it.seq for kind in (Forked, Imported) if (it := self.landmark(key, kind))), default=0)

    def relayed(self, key: int) -> list[Entry]:
        """The approvals that it has asked on behalf of others, and that have no answer."""
        rows = f"events INDEXED BY landmarks WHERE session = ?1 AND {_LANDMARKS} AND seq > ?2 AND json_valid(data)"
        return self._entries(
            f"SELECT {_COLUMNS} FROM {rows} AND type = 'approval/asked' AND data ->> 'session' IS NOT NULL AND "
            f"data ->> 'approval' NOT IN (SELECT data ->> 'approval' FROM {rows} AND type = 'approval/answered')",
            *(key, self._own_from(key)),
            most=math.inf,
        )

    def answer(self, key: int, approval: str) -> ApprovalAnswered | None:
        rows = f"events INDEXED BY landmarks WHERE session = ? AND {_LANDMARKS} AND type = 'approval/answered'"
        query = (
            f"SELECT {_COLUMNS} FROM {rows} AND json_valid(data) AND data ->> 'approval' = ? ORDER BY seq DESC LIMIT 1"
        )
        found = [entry.event() for entry in self._entries(query, key, clean(approval))]
        return found[0] if found and isinstance(found[0], ApprovalAnswered) else None

    def turn_seconds(self, key: int, now: float) -> float:
        """How long its own turns have lasted, the open one included."""
        forked = self.landmark(key, Forked)
        query = f"SELECT type, time FROM events INDEXED BY landmarks WHERE session = ? AND {_LANDMARKS} AND seq > ?"
        total, began = 0.0, None
        for name, at in self.all(f"{query} ORDER BY seq", key, forked.seq if forked else 0):
            if name == TurnStart.type:
                began = at
            elif name == TurnEnd.type and began is not None:
                total, began = total + at - began, None
        return total + (0 if began is None else now - began)

    def checkpoint(self, key: int, name: str) -> tuple[int, bytes] | None:
        """The seq and data of a fold as it was saved, by this session or by one that it shares those events with."""
        query = "SELECT seq, crc, data FROM checkpoints WHERE session = ? AND name = ? AND seq <= ?"
        for part, _, last in reversed(self.lineage(key)):
            with contextlib.suppress(Refused):
                if (found := self.value(query, part, name, last)) and found[1] == checksum(found[0], 0, b"", found[2]):
                    return found[0], found[2]
        return None

    def _backward(self, key: int, after: int, last: int, where: str, limit: int) -> list[Entry]:
        query = f"{_BETWEEN} AND {where} ORDER BY id DESC LIMIT ?4"
        for part, _, upto in reversed(self.lineage(key)):
            if found := self._entries(query, part, after, min(last, upto), limit):
                return found
        return []

    def _pages(self, key: int, after: int, last: int, where: str, limit: int = PAGE_EVENTS) -> Iterator[list[Entry]]:
        query = f"{_BETWEEN} AND {where} ORDER BY id LIMIT ?4"
        for part, _, upto in self.lineage(key):
            while after < min(upto, last) and (entries := self._entries(query, part, after, min(upto, last), limit)):
                yield entries
                after = entries[-1].seq

    def _entries(self, query: str, *values: Any, most: float = PAGE_BYTES) -> list[Entry]:
        entries, size = [], 0
        with self._rows(query, *values) as rows:
            for seq, name, time, data, crc in rows:
                whole = name and data and type(time) is float and checksum(seq, time, name, data) == crc
                entries.append(Entry(seq, name, time, data) if whole else damaged(seq, name or b""))
                if (size := size + len(entries[-1].data)) > most:
                    break
        return entries

    def all(self, query: str, *values: Any) -> list[Any]:
        with self._rows(query, *values) as rows:
            return list(rows)

    def value(self, query: str, *values: Any) -> Any:
        with self._rows(query, *values) as rows:
            return rows.get

    @contextlib.contextmanager
    def _rows(self, query: str, *values: Any) -> Iterator[apsw.Cursor]:
        cursor = self.db.cursor()
        try:
            yield cursor.execute(query, values)
        except (apsw.Error, UnicodeError, struct.error) as error:
            raise Refused("storage", f"The log cannot be read: {error}. `callboard verify` says more.") from error
        finally:
            cursor.close(force=True)

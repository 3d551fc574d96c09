"""Tokens spent, by the agent loop as its events report, and by auxiliary calls as the ledger does."""

from collections.abc import Iterator
from typing import Literal

import apsw
import attrs

from callboard.storage.events import AssistantMessage, Forked, Usage
from callboard.storage.reader import Reader
from callboard.storage.rows import Entry
from callboard.storage.work import ChildUsage

_PAGE = 200
_BUCKETS = list(attrs.fields_dict(Usage))
_SUMS = ", ".join(f"total({it})" for it in _BUCKETS)
_SPENT = f"""
    WITH chosen AS NOT MATERIALIZED (
        SELECT id, session, created FROM sessions WHERE session IS NOT NULL AND id > ?1 AND id <= ?2
    )
    SELECT 'official', chosen.session, date(time, 'unixepoch', 'localtime') AS day, model, {_SUMS}, id
    FROM chosen JOIN spending ON spending.session = id WHERE model != '' GROUP BY id, day, model
    UNION ALL
    SELECT 'auxiliary', chosen.session, date(started, 'unixepoch', 'localtime') AS day, model, {_SUMS}, id
    FROM chosen JOIN auxiliary_calls AS it ON it.session = chosen.session AND session_created = created
    WHERE usage_recorded GROUP BY id, day, model
    ORDER BY id, 1 DESC, day, model
"""
"""The rows of spending with no model are for what a session's children have used."""
_ADD = f"""
    INSERT INTO spending SELECT ?, ?, coalesce(data ->> 'model', ''),
        {", ".join(f"data ->> '$.usage.{it}'" for it in _BUCKETS)}
    FROM (SELECT CAST(? AS TEXT) AS data) WHERE data ->> 'usage' IS NOT NULL
    ON CONFLICT DO UPDATE SET {", ".join(f"{it} = {it} + excluded.{it}" for it in _BUCKETS)}
"""
_FORK = Forked.type.encode()
COUNTED = {AssistantMessage.type.encode(), ChildUsage.type.encode(), _FORK}
View = Literal["official", "auxiliary"]


@attrs.frozen
class Spent:
    view: View
    session: str
    day: str
    """In local time."""
    model: str
    usage: Usage


def tally(db: apsw.Connection, key: int, entry: Entry) -> None:
    """For the writer to call with each event that is `COUNTED`, inside its transaction."""
    if entry.type == _FORK:  # an imported fork brings its parent's events, but not their usage
        db.execute("DELETE FROM spending WHERE session = ?", (key,))
    else:
        db.execute(_ADD, (key, int(entry.time // 900 * 900), entry.data))


def spent(reader: Reader, session: str) -> list[Spent]:
    return _between(reader, (key := reader.key(session)) - 1, key)


def spent_by_all(reader: Reader) -> Iterator[list[Spent]]:
    """A page of sessions at a time."""
    for after in range(0, reader.value("SELECT max(id) FROM sessions") or 0, _PAGE):
        yield _between(reader, after, after + _PAGE)


def _between(reader: Reader, after: int, last: int) -> list[Spent]:
    rows = reader.all(_SPENT, after, last)
    return [Spent(view, name, day, model, Usage(*map(int, sums))) for view, name, day, model, *sums, _ in rows]


def by_children(reader: Reader, session: str) -> Usage:
    return Usage(
        *map(int, reader.value(f"SELECT {_SUMS} FROM spending WHERE session = ? AND model = ''", reader.key(session)))
    )


def views(rows: list[Spent]) -> dict[str, Usage]:
    sums = {view: sum((it.usage for it in rows if it.view == view), Usage()) for view in ("official", "auxiliary")}
    return {**sums, "combined": sums["official"] + sums["auxiliary"]}

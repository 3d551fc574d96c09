"""Tokens spent, by the agent loop as its events report, and by auxiliary calls as the ledger does."""

from typing import Literal

import apsw
import attrs

from callboard.storage.events import AssistantMessage, Forked, Usage
from callboard.storage.reader import Reader
from callboard.storage.rows import Entry
from callboard.storage.work import ChildUsage

_BUCKETS = list(attrs.fields_dict(Usage))
_SUMS = f"SELECT {{day}}, model, {', '.join(f'total({it})' for it in _BUCKETS)} FROM {{rows}} GROUP BY 1, 2"
_DAY = "date(time, 'unixepoch', 'localtime')"
_OFFICIAL = "spending WHERE session = ? AND model != ''"
"""The rows with no model are for what its children have used."""
_AUXILIARY = (
    "(SELECT *, started AS time FROM auxiliary_calls) WHERE session = ? AND session_created = ? AND usage_recorded"
)
_ADD = f"""
    INSERT INTO spending SELECT ?, ?, coalesce(data ->> 'model', ''),
        {", ".join(f"data ->> '$.usage.{it}'" for it in _BUCKETS)}
    FROM (SELECT CAST(? AS TEXT) AS data) WHERE data ->> 'usage' IS NOT NULL
    ON CONFLICT DO UPDATE SET {", ".join(f"{it} = {it} + excluded.{it}" for it in _BUCKETS)}
"""
_USING, _FORK = (AssistantMessage.type.encode(), ChildUsage.type.encode()), Forked.type.encode()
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
    """For the writer to call with each event, inside its transaction."""
    if entry.type in _USING:
        db.execute(_ADD, (key, int(entry.time // 900 * 900), entry.data))
    elif entry.type == _FORK:  # an imported fork brings its parent's events, but not their usage
        db.execute("DELETE FROM spending WHERE session = ?", (key,))


def spent(reader: Reader, session: str | None = None) -> list[Spent]:
    found = []
    for key, it in reader.summaries("TRUE") if session is None else reader.summaries("id = ?", reader.key(session)):
        sources: dict[View, tuple[str, list[object]]] = {
            "official": (_OFFICIAL, [key]),
            "auxiliary": (_AUXILIARY, [it.session, it.created]),
        }
        for view, (rows, values) in sources.items():
            for day, model, *sums in reader.all(_SUMS.format(day=_DAY, rows=rows), *values):
                found.append(Spent(view, it.session, day, model, Usage(*map(int, sums))))
    return found


def by_children(reader: Reader, session: str) -> Usage:
    sums = ", ".join(f"total({it})" for it in _BUCKETS)
    return Usage(
        *map(int, reader.value(f"SELECT {sums} FROM spending WHERE session = ? AND model = ''", reader.key(session)))
    )


def views(rows: list[Spent]) -> dict[str, Usage]:
    sums = {view: sum((it.usage for it in rows if it.view == view), Usage()) for view in ("official", "auxiliary")}
    return {**sums, "combined": sums["official"] + sums["auxiliary"]}

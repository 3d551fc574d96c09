"""Tokens spent, summed when asked for: by the agent loop from its events, and by auxiliary calls from the ledger."""

from typing import Literal

import attrs

from callboard.storage.events import Usage
from callboard.storage.reader import Reader

_BUCKETS = list(attrs.fields_dict(Usage))
_SUMS = ", ".join(f"CAST(total({name}) AS INTEGER)" for name in _BUCKETS)
# An imported fork has its parent's events as rows of its own, and their usage is not the fork's.
_OFFICIAL = f"""
    SELECT sessions.session, time, data ->> 'model' AS model,
        {", ".join(f"data ->> '$.usage.{name}' AS {name}" for name in _BUCKETS)}
    FROM sessions CROSS JOIN events INDEXED BY spending ON events.session = sessions.id
    WHERE type = 'assistant/message' AND json_valid(data) AND seq > (
        SELECT coalesce(max(seq), 0) FROM events INDEXED BY landmarks WHERE session = sessions.id
        AND type IN ('turn/start', 'turn/end', 'request/model', 'session/fork') AND type = 'session/fork'
    )
"""
_AUXILIARY = f"""
    SELECT sessions.session, started AS time, calls.model, {", ".join(_BUCKETS)}
    FROM sessions CROSS JOIN auxiliary_calls AS calls
    ON (calls.session, session_created) = (sessions.session, created) WHERE usage_recorded
"""


@attrs.frozen
class Spent:
    view: Literal["official", "auxiliary"]
    session: str
    day: str
    """In local time."""
    model: str
    usage: Usage


def spent(reader: Reader, session: str | None = None) -> list[Spent]:
    which = "sessions.session IS NOT NULL" if session is None else f"sessions.id = {reader.key(session)}"
    grouped = (
        f"SELECT session, date(time, 'unixepoch', 'localtime'), model, {_SUMS} FROM ({{}} AND {which}) GROUP BY 1, 2, 3"
    )
    official, auxiliary = reader.all(grouped.format(_OFFICIAL)), reader.all(grouped.format(_AUXILIARY))
    return [
        *(Spent("official", name, day, model, Usage(*row)) for name, day, model, *row in official),
        *(Spent("auxiliary", name, day, model, Usage(*row)) for name, day, model, *row in auxiliary),
    ]


def views(rows: list[Spent]) -> dict[str, Usage]:
    sums = {view: sum((it.usage for it in rows if it.view == view), Usage()) for view in ("official", "auxiliary")}
    return {**sums, "combined": sums["official"] + sums["auxiliary"]}

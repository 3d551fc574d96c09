"""Sessions that were started by other sessions, from their rows alone."""

from collections.abc import Iterator

from callboard.storage import spending
from callboard.storage.events import Usage
from callboard.storage.reader import Reader
from callboard.storage.rows import Summary
from callboard.storage.work import Plan


def children(reader: Reader, session: str) -> list[str]:
    query = "SELECT session FROM sessions WHERE parent = ? AND depth > 0 AND session IS NOT NULL ORDER BY id"
    return [it for (it,) in reader.all(query, session)]


def ancestors(reader: Reader, child: Summary) -> Iterator[tuple[int, Summary]]:
    """Each with its key, from the parent up."""
    while child.depth and (found := reader.summaries("session = ? AND depth < ?", child.parent, child.depth)):
        yield found[0]
        child = found[0][1]


def plan(reader: Reader, session: Summary) -> Plan:
    """That of its top session."""
    return reader.standing([reader.key(session.session), *(key for key, _ in ancestors(reader, session))][-1], Plan)


def used(reader: Reader, session: str) -> Usage:
    """By a session and all below it."""
    return spending.views(spending.spent(reader, session))["combined"] + spending.by_children(reader, session)

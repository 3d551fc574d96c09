"""Sessions that were started by other sessions, from their rows alone."""

from collections.abc import Iterator

from callboard.storage import spending
from callboard.storage.events import Usage
from callboard.storage.reader import Reader
from callboard.storage.rows import Summary


def children(reader: Reader, session: str) -> list[str]:
    query = "SELECT session FROM sessions WHERE parent = ? AND depth > 0 AND session IS NOT NULL ORDER BY id"
    return [it for (it,) in reader.all(query, session)]


def ancestors(reader: Reader, child: Summary) -> Iterator[tuple[int, Summary]]:
    """Each with its key, from the parent up."""
    while child.depth and (found := reader.summaries("session = ? AND depth < ?", child.parent, child.depth)):
        yield found[0]
        child = found[0][1]


def used(reader: Reader, session: str) -> Usage:
    """By a session and all below it."""
    return spending.views(spending.spent(reader, session))["combined"] + used_below(reader, session)


def used_below(reader: Reader, session: str) -> Usage:
    return sum((used(reader, child) for child in children(reader, session)), Usage())

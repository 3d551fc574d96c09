"""Ids as people type them."""

from collections.abc import Iterable

from callboard.supervisor.refusal import Refused


def complete(kind: str, start: str, ids: Iterable[str]) -> str:
    """The one id that is this, or begins so."""
    found = sorted(it for it in ids if start and it.startswith(start))
    if not found:
        raise Refused("not_found", f"There is no {kind} {start!r}.")
    if len(found) > 1 and found[0] != start:
        raise Refused("invalid", f"More than one {kind} begins with {start!r}: {', '.join(found[:6])}.")
    return found[0]

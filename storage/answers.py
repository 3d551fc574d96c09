"""Plain values that the runtime gives to those who ask. A client can import them without importing the runtime."""

import attrs
from attrs.validators import ge, optional

from callboard.storage.events import Input


@attrs.frozen
class Cancelled:
    turn: int | None
    """The turn that was hit, if any."""
    withdrawn: tuple[Input, ...] = ()
    """The inputs that were taken back."""
    stopped: tuple[str, ...] = ()
    """The jobs of the children and the goal that were stopped."""


@attrs.frozen
class Compaction:
    generation: int
    tokens_before: int
    tokens_after: int


@attrs.frozen
class Exchange:
    question: str
    answer: str
    """One of the options, or the user's own words."""


@attrs.frozen
class Clarification:
    call: str
    draft: str
    question: str | None
    """Null once the draft is clear."""
    options: tuple[str, ...]


@attrs.frozen
class Capability:
    """Whether auxiliary calls can be made."""

    healthy: bool
    reason: str | None = None


@attrs.frozen
class Policy:
    """A session's limits on auxiliary calls. Null follows the configuration."""

    concurrent_calls: int | None = attrs.field(default=None, validator=optional(ge(0)))
    total_calls: int | None = attrs.field(default=None, validator=optional(ge(0)))
    total_tokens: int | None = attrs.field(default=None, validator=optional(ge(0)))
    """Recorded usage plus the reservations in flight."""


@attrs.frozen
class Hit:
    session: str
    title: str
    seq: int
    type: str
    time: float
    snippet: str

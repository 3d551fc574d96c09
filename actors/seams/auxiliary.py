"""Model calls that plugins make for a session: without tools, outside its transcript, limited and on the record."""

from collections.abc import Awaitable, Callable
from typing import Protocol

import attrs

from callboard.storage.answers import Capability, Clarification, Compaction, Exchange, Policy
from callboard.storage.events import AssistantMessage, ModelChoice, Usage, UserMessage
from callboard.storage.ledger import CallFailure, CallState

LONGEST_OUTPUT = 65_536
"""In UTF-16 code units."""


@attrs.frozen
class ModelConfig:
    model: str | None = None
    """`provider/model`; the session's by default."""
    max_tokens: int | None = None
    effort: str | None = None


@attrs.frozen
class Resolved:
    model: ModelChoice
    """What the call will be made with."""
    context_window: int
    defaults: ModelChoice
    """What the adapter would choose by itself."""


@attrs.frozen
class Question:
    system: str
    messages: tuple[UserMessage | AssistantMessage, ...]
    reservation: Usage
    """The most that it is expected to cost. It must fit in the session's limit for the call to be sent."""


Prepare = Callable[[Resolved], Awaitable[Question]]


@attrs.frozen
class Outcome:
    call: str
    state: CallState
    usage: Usage
    usage_recorded: bool
    failure: CallFailure | None
    replayed: bool = False
    """This id had finished before. Its output is not kept, so there is none."""
    output: str | None = None
    truncated: bool = False
    """The output reached `max_tokens`."""


class Auxiliary(Protocol):
    def register_purpose(self, purpose: str) -> None:
        """Allow one more, beside `clarify`, `compaction` and `session-title`, while the calling plugin runs."""

    async def run(
        self, call: str, session: str, purpose: str, model: ModelConfig, request: Question | Prepare
    ) -> Outcome:
        """Make one call, under an id of the caller's making. Whatever goes wrong is in the outcome."""

    async def cancel(self, call: str) -> CallState | None:
        """Stop a call, and return its state once it has stopped; None if there is no such call."""

    def policy(self, session: str) -> Policy: ...

    async def set_policy(self, session: str, policy: Policy) -> None: ...

    async def capability(self, session: str) -> Capability: ...


def explain(failure: CallFailure) -> str:
    """A failure in words, since it carries none."""
    if failure.category == "limit" and failure.code != "OUTPUT_TOO_LONG":
        return (
            f"the session's auxiliary limit `{failure.code.lower()}` is reached; raise it in the row `auxiliary`, "
            "or with `set_policy` if a plugin gave the session its own"
        )
    return f"the auxiliary call failed with {failure.code}"


class Compactor(Protocol):
    async def compact(self, session: str) -> Compaction: ...


class Clarifier(Protocol):
    async def clarify(self, session: str, draft: str, rounds: tuple[Exchange, ...], call: str | None) -> Clarification:
        """One round. The client keeps the draft and the rounds so far: nothing of them is stored."""

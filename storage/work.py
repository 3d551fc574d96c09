"""The events of work that outlasts a turn: children, schedules, a goal, a to-do list and a plan.

All but those of children hold a whole state, so that the latest of each can be looked up without loading the session.
"""

from typing import Literal

import attrs

from callboard.storage.events import Durable, Event, Usage, event

GoalStatus = Literal["active", "paused", "done", "blocked", "budget"]


@event("child/message")
@attrs.frozen(eq=False, repr=False)
class ChildMessage(Durable):
    """Something for a child session to be told, once. The first also says how the child is made."""

    child: str
    job: str
    call: str
    """The tool call that it came from."""
    text: str
    provider: str | None = None
    at: int = 0
    """The last event that a fork shares."""


@event("child/usage")
@attrs.frozen(eq=False, repr=False)
class ChildUsage(Event):
    """A child, with its own children, has used this much more."""

    child: str
    usage: Usage


@event("outside/prompt")
@attrs.frozen(eq=False, repr=False)
class Prompted(Durable):
    """The outside agent that does this child's work is about to be prompted, in this session of its own."""

    session: str


@attrs.frozen
class Schedule:
    schedule: str
    prompt: str
    next: float
    """When it is due, in seconds since the epoch."""
    cron: str | None = None
    timezone: str = "UTC"
    by: str | None = None


@event("schedule/list")
@attrs.frozen(eq=False, repr=False)
class ScheduleList(Durable):
    """The session's schedules are now these."""

    schedules: tuple[Schedule, ...] = ()


@event("goal/state")
@attrs.frozen(eq=False, repr=False)
class Goal(Durable):
    """The session's goal now stands so. With no `text` it has none."""

    text: str = ""
    status: GoalStatus = "paused"
    note: str = ""
    """What was done, or why it stopped."""
    check: str | None = None
    """A command that must pass before it is done."""
    max_turns: int = 0
    max_tokens: int | None = None
    turns: int = 0
    """How many it has begun since it was last started."""
    tokens_before: int = 0
    """What the session had used by then."""
    by: str | None = None


@attrs.frozen
class Todo:
    content: str
    status: Literal["pending", "in_progress", "completed"]


@event("todo/list")
@attrs.frozen(eq=False, repr=False)
class TodoList(Event):
    """The to-do list is now this."""

    todos: tuple[Todo, ...] = ()


@event("plan/state")
@attrs.frozen(eq=False, repr=False)
class Plan(Durable):
    """While a session is `planning` it can change nothing."""

    planning: bool = False
    plan: str = ""
    """The one that was last approved."""
    by: str | None = None


NOT_INHERITED = (ScheduleList, Goal)
"""By a fork or an import."""

"""Work that outlasts a turn."""

from typing import Literal

import attrs
from attrs.validators import ge, optional

from callboard.storage.events import Usage
from callboard.storage.rows import Summary
from callboard.storage.work import Goal, Plan, Schedule, Todo
from callboard.surfaces.protocol import Done, Request, method

CHANGES = ("child/", "job/", "schedule/", "goal/", "todo/", "plan/", "approval/", "session/fork", "session/import")
"""An event whose type begins so may have changed what `work/get` gives."""


@attrs.frozen
class Child:
    summary: Summary
    """Its `parent` and `depth` place it in the tree."""
    usage: Usage
    """With that of its own children."""


@attrs.frozen
class Work:
    children: tuple[Child, ...]
    """The latest 200, newest first, and each before its own. `session/cancel` with `jobs` stops one."""
    schedules: tuple[Schedule, ...]
    goal: Goal | None
    todos: tuple[Todo, ...]
    plan: Plan


@method("work/get", "watch")
@attrs.frozen(eq=False, repr=False)
class GetWork(Request[Work]):
    """A session's children, schedules, goal, to-do list and plan."""

    session: str


@method("schedule/create", "control", repeatable=False)
@attrs.frozen(eq=False, repr=False)
class CreateSchedule(Request[Schedule]):
    """Have a prompt queued later. Give one of `after_s`, `at` and `cron`."""

    session: str
    prompt: str
    after_s: float | None = None
    at: str | None = None
    """ISO 8601. Without an offset it is in `timezone`."""
    cron: str | None = None
    """Five fields, or six with the second first."""
    timezone: str | None = None
    """Such as `Europe/Berlin`. The daemon's by default."""


@method("schedule/delete", "control", repeatable=False)
@attrs.frozen(eq=False, repr=False)
class DeleteSchedule(Request[Done]):
    """Delete a schedule, by its id or the start of it."""

    session: str
    schedule: str


@method("goal/set", "control", repeatable=False)
@attrs.frozen(eq=False, repr=False)
class SetGoal(Request[Goal]):
    """Start on a goal, in place of any other."""

    session: str
    text: str
    check: str | None = None
    """A command that must pass before the goal is done. It runs with the session's permission."""
    max_turns: int | None = attrs.field(default=None, validator=optional(ge(1)))
    max_tokens: int | None = attrs.field(default=None, validator=optional(ge(1)))


@method("goal/change", "control")
@attrs.frozen(eq=False, repr=False)
class ChangeGoal(Request[Goal]):
    """Pause, resume or clear the goal. A turn that is running goes on. Resuming starts its budgets afresh."""

    session: str
    action: Literal["pause", "resume", "clear"]


@method("plan/set", "control")
@attrs.frozen(eq=False, repr=False)
class SetPlanning(Request[Plan]):
    """Begin or end plan mode."""

    session: str
    planning: bool

"""The seams of work that outlasts a turn. Methods raise Refused."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from callboard.actors.seams.agent import Agent
from callboard.storage.events import Permission
from callboard.storage.work import ChildMessage, Goal, Plan, Schedule
from callboard.supervisor.registry import Registry

Beget = Callable[[Agent, ChildMessage, Permission], Awaitable[None]]
"""Makes the session that a first message is for, with `Sessions.beget` and no more than this permission."""


class Subagents(Registry[tuple[str, Beget]]):
    """The providers of children, each with a line that tells the model what it is good for."""


class Schedules(Protocol):
    async def create(
        self,
        session: str,
        prompt: str,
        after_s: float | None = None,
        at: str | None = None,
        cron: str | None = None,
        timezone: str | None = None,
        by: str | None = None,
    ) -> Schedule: ...

    async def delete(self, session: str, schedule: str) -> None: ...


class Goals(Protocol):
    async def set(
        self,
        session: str,
        text: str,
        check: str | None = None,
        max_turns: int | None = None,
        max_tokens: int | None = None,
        by: str | None = None,
    ) -> Goal:
        """Start on a goal, in place of any other."""

    async def change(self, session: str, action: str, by: str | None = None) -> Goal:
        """`pause`, `resume` or `clear`. A turn that is running goes on."""


class Planner(Protocol):
    async def set(self, session: str, planning: bool, by: str | None = None) -> Plan: ...

"""Prompts that come later, once or again and again.

A firing is one commit: the prompt, and the list with that schedule moved past the present. So nothing that happens
to the process or the clock can repeat one, and occurrences that were missed are one.
"""

import logging
import secrets
import time
from typing import Annotated

import attrs
import trio

from callboard.actors.plugins.work.standing import Standing
from callboard.actors.seams.agent import Agent, Sessions
from callboard.actors.seams.environment import Environment
from callboard.actors.seams.tools import Call, Effect, Tools
from callboard.actors.seams.work import Schedules
from callboard.storage import ids
from callboard.storage.log import Log
from callboard.storage.work import Schedule, ScheduleList
from callboard.supervisor.cell import Cell
from callboard.supervisor.compose import Tree, plugin
from callboard.supervisor.refusal import Refused
from callboard.supervisor.signal import Signal

logger = logging.getLogger("callboard")

MOST, LONGEST = 50, 10_000
POLL_S = 1.0
"""How soon a change of the clock, or a schedule that another process has made, is noticed."""


@attrs.frozen(eq=False, repr=False)
class Create:
    """Have a prompt sent to you later, in this session. Give one of after_s, at and cron."""

    prompt: str
    after_s: float | None = None
    at: Annotated[str | None, "Such as 2031-05-04T09:30."] = None
    cron: Annotated[str | None, "Five fields. It repeats until it is deleted."] = None
    timezone: Annotated[str | None, "Such as Europe/Berlin. The machine's by default."] = None


@attrs.frozen(eq=False, repr=False)
class List:
    """List this session's schedules, and tell the time."""


@attrs.frozen(eq=False, repr=False)
class Delete:
    """Delete a schedule."""

    schedule: str


def _of(agent: Agent) -> tuple[Schedule, ...]:
    return agent.view(Standing).schedules.schedules


def _line(it: Schedule) -> str:
    from callboard.actors.plugins.work.timetable import shown

    repeats = f", and by `{it.cron}` in {it.timezone}" if it.cron else ""
    return f"{it.schedule} is due at {shown(it.next, it.timezone)}{repeats}: {it.prompt[:200]}"


class Scheduler:
    def __init__(self, tree: Tree, log: Log) -> None:
        self._tree, self._log = tree, log
        self._added, self._news = Signal(), False

    async def create(
        self,
        session: str,
        prompt: str,
        after_s: float | None = None,
        at: str | None = None,
        cron: str | None = None,
        timezone: str | None = None,
        by: str | None = None,
    ) -> Schedule:
        wanted = Create(prompt, after_s, at, cron, timezone)
        return await self._tree[Sessions].attend(
            session, lambda agent: self.add(agent, wanted, secrets.token_hex(4), by)
        )

    async def delete(self, session: str, schedule: str) -> None:
        await self._tree[Sessions].attend(session, lambda agent: self.remove(agent, schedule))

    async def add(self, agent: Agent, it: Create, name: str, by: str | None = None) -> Schedule:
        from callboard.actors.plugins.work import timetable

        if agent.summary.depth:
            raise Refused("invalid", "A subagent has no schedules, since nobody would hear its answer.")
        if not 0 < len(it.prompt.strip()) <= LONGEST:
            raise Refused("invalid", f"A schedule's prompt has from 1 to {LONGEST:,} characters.")
        if len(_of(agent)) >= MOST:
            raise Refused("overloaded", f"This session has {MOST} schedules already. Delete one first.")
        timezone, cron = timetable.zone(it.timezone).key, it.cron and " ".join(it.cron.split())
        due = timetable.first(it.after_s, it.at, cron, timezone, time.time())
        await agent.record(ScheduleList((*_of(agent), made := Schedule(name, it.prompt, due, cron, timezone, by))))
        self._news = True
        self._added.notify()
        return made

    async def remove(self, agent: Agent, start: str) -> None:
        name = ids.complete("schedule", start, (it.schedule for it in _of(agent)))
        await agent.record(ScheduleList(tuple(it for it in _of(agent) if it.schedule != name)))

    async def keep_time(self, cell: Cell) -> None:
        while True:
            await self._tree.settled()
            self._news, firing, pause = False, {it.name for it in cell.children}, POLL_S
            try:
                for (session,) in self._log.reader.all(
                    "SELECT session FROM sessions WHERE due <= ?", now := time.time()
                ):
                    if session not in firing:
                        cell.spawn(session, self._wake)
                        await trio.lowlevel.checkpoint()
                pause = (
                    self._log.reader.value("SELECT min(due) FROM sessions WHERE due > ?", now) or now + pause
                ) - now
            except Refused as refusal:
                logger.error("Schedules cannot be looked for: %s", refusal)
            with trio.move_on_after(min(pause, POLL_S)):
                await self._added.until(lambda: self._news)

    async def _wake(self, cell: Cell) -> None:
        try:
            await self._tree[Sessions].attend(cell.name, _fire)
        except Refused:  # another process has it, or the disk is full: it stays due
            await trio.sleep(POLL_S)


async def _fire(agent: Agent) -> None:
    from callboard.actors.plugins.work.timetable import following

    now, kept, prompts = time.time(), [], []
    for it in _of(agent):
        if it.next > now:
            kept.append(it)
            continue
        if it.cron and (due := following(it.cron, it.timezone, now)):
            kept.append(attrs.evolve(it, next=due))
        # One that still waits behind a long turn stands for this occurrence too.
        if not any(
            waiting.mode == "queue" and (waiting.key or "").startswith(f"{it.schedule}@")
            for waiting in agent.state.inbox
        ):
            prompt = agent.news(it.prompt, "schedule", "queue")
            prompts.append(attrs.evolve(prompt, key=f"{it.schedule}@{prompt.input}", by=it.by))
    await agent.record(ScheduleList(tuple(kept)), *prompts)


@plugin
async def schedules(cell: Cell, environment: Environment, tree: Tree, log: Log, tools: Tools) -> Schedules:
    scheduler = Scheduler(tree, log)
    if environment.owner == "daemon":
        cell.spawn("clock", scheduler.keep_time)

    @tools.register(Create, effect=Effect.WORLD)
    async def schedule_create(args: Create, call: Call) -> str:
        made = _line(await scheduler.add(call.agent, args, secrets.token_hex(4)))
        return made + "\nIt is sent only while the user runs `callboard serve`." * (environment.owner != "daemon")

    @tools.register(List, effect=Effect.READS)
    async def schedule_list(_: List, call: Call) -> str:
        return "\n".join([time.strftime("It is now %Y-%m-%dT%H:%M:%S%z."), *map(_line, _of(call.agent))])

    @tools.register(Delete, effect=Effect.WORLD)
    async def schedule_delete(args: Delete, call: Call) -> str:
        await scheduler.remove(call.agent, args.schedule)
        return "It is deleted."

    return scheduler

"""The errand that sees a child through one assignment.

It keeps no place of its own. Whenever the child's log or the parent's moves, it compares the two and makes up the
difference: messages that are not there yet, approvals, usage. So it is the same after a restart as before.
"""

import contextlib
from collections.abc import Callable
from typing import ClassVar

import attrs
import trio

from callboard.actors.seams.agent import SPENT, Agent, Sessions
from callboard.actors.seams.work import Subagents
from callboard.storage import family
from callboard.storage.events import (
    PROGRESS,
    ApprovalAnswered,
    AssistantMessage,
    Event,
    Forked,
    Imported,
    JobEnd,
    JobStart,
    JobStop,
    Result,
    ToolResult,
    TurnEnd,
    TurnStart,
    Usage,
    UsageReport,
)
from callboard.storage.follow import Cursor
from callboard.storage.log import Log
from callboard.storage.work import ChildMessage, ChildUsage
from callboard.supervisor.compose import Tree
from callboard.supervisor.hooks import Hooks
from callboard.supervisor.refusal import Refused

KIND = "subagent"
OUTSIDE = "acp"
"""The provider of the models that are outside agents."""
TASK = "task"
"""The key of a child's first input."""
LONGEST_ANSWER = 50_000
LOOK_S = 5
"""How often to look at a child that says nothing, in case the process that had it has died."""
_PROGRESS = {kind.type.encode() for kind in PROGRESS}
_TEXT = _PROGRESS - {UsageReport.type.encode()}


@attrs.define
class Children:
    reads: ClassVar = (ChildMessage, ChildUsage, JobEnd, ToolResult, Forked, Imported)
    used: dict[str, Usage] = attrs.Factory(dict)
    """By each child that the session has had."""
    messages: dict[str, list[ChildMessage]] = attrs.Factory(dict)
    """Of each job that is open."""
    calls: dict[str, ChildMessage] = attrs.Factory(dict)
    """The calls that have sent a message, and have no result yet."""
    ends: dict[str, JobEnd] = attrs.Factory(dict)
    """Of their jobs, by call."""

    def apply(self, event: Event) -> None:
        match event:
            case ChildMessage():
                self.used.setdefault(event.child, Usage())
                self.messages.setdefault(event.job, []).append(event)
                self.calls[event.call] = event
            case ChildUsage() if event.child in self.used:
                self.used[event.child] += event.usage
            case JobEnd() if self.messages.pop(event.job, None):
                self.ends |= {call: event for call, it in self.calls.items() if it.job == event.job}
            case ToolResult():
                self.calls.pop(event.call, None)
                self.ends.pop(event.call, None)
            case Forked() | Imported():
                self.used, self.messages, self.calls, self.ends = {}, {}, {}, {}

    def job_of(self, child: str) -> str | None:
        return next((job for job, messages in self.messages.items() if messages[0].child == child), None)


class Attendance:
    def __init__(self, tree: Tree, note_parent: Callable[[Agent], None]) -> None:
        self._tree, self._note_parent = tree, note_parent

    async def pursue(self, agent: Agent, job: JobStart) -> Result:
        log, messages = self._tree[Log], agent.view(Children).messages[job.job]
        child, name = messages[0].child, f"Subagent {messages[0].child} ({job.title})"
        self._note_parent(agent)
        try:
            await self._make(agent, messages[0])
            with contextlib.closing(log.follow(child)) as cursor:
                while True:
                    sent = await self._tell(agent, job)
                    await self._tree[Sessions].open(child)
                    if self._count(agent, child) and (spent := await self._over_budget(agent)):
                        await self.abandon(agent, job)
                        answer = _answer(log, child, name)
                        return answer if answer.status == "ok" else attrs.evolve(answer, text=f"{spent} {answer.text}")
                    self._relay(agent, job, child)
                    if (now := log.summary(child)).status == "idle" and sent == _sent(agent, job):
                        if not now.owner:
                            self._count(agent, child)
                            return _answer(log, child, name)
                        await self._tree[Sessions].attend(child, _kill_jobs)
                    await _news(agent, job, sent, cursor, _TEXT if _is_outside(log, child) else _PROGRESS)
        except Refused as refusal:
            raise Refused(refusal.code, f"{name} could not go on. {refusal}") from None

    async def abandon(self, agent: Agent, job: JobStart) -> Result:
        child = agent.view(Children).messages[job.job][0].child
        if self._tree[Log].summaries("session = ?", child):
            await self._tree[Sessions].cancel(
                child, by=stop.by if (stop := agent.state.stop(job.job)) else None, jobs=True
            )
            self._count(agent, child)
        return Result(f"Subagent {child} ({job.title}) was stopped before it had finished.", "cancelled")

    async def _make(self, agent: Agent, first: ChildMessage) -> None:
        if first.provider and not self._tree[Log].summaries("session = ?", first.child):
            if (provider := self._tree[Subagents].get(first.provider)) is None:
                raise Refused("config", f"There is no agent {first.provider!r} any more.")
            await provider[1](agent, first, agent.state.settings.permission)

    async def _tell(self, agent: Agent, job: JobStart) -> int:
        reader, messages = self._tree[Log].reader, agent.view(Children).messages[job.job][:]
        for number, it in enumerate(messages):
            key = TASK if it.provider else f"{job.job}/{number}"
            if not reader.keyed_input(reader.key(it.child), key):
                await agent.record()  # so that the child has heard nothing that the parent's log could lose
                await self._tree[Sessions].prompt(it.child, it.text, "steer", key, origin="parent")
        return len(messages)

    def _count(self, agent: Agent, child: str) -> bool:
        log = self._tree[Log]
        now, before = family.used(log.reader, child), agent.view(Children).used[child]
        if _is_outside(log, child) and (
            last := log.reader.latest(log.reader.key(child), UsageReport, AssistantMessage)
        ):
            now += report.usage if isinstance(report := last.event(), UsageReport) else Usage()
        more = Usage(*(max(0, a - b) for a, b in zip(attrs.astuple(now), attrs.astuple(before), strict=True)))
        agent.add(*[ChildUsage(child, more)] * bool(more.total))
        return bool(more.total)

    async def _over_budget(self, agent: Agent) -> str | None:
        async def within(_: Agent) -> None:
            return None

        await agent.record()
        problem = await self._tree[Hooks].waterfall(SPENT, agent, within)
        return problem.message if problem else None

    def _relay(self, agent: Agent, job: JobStart, child: str) -> None:
        log = self._tree[Log]
        waiting, here = log.approvals(child), [it.approval for it in agent.state.relayed if it.job == job.job]
        for approval in (it for it in here if not any(it == asked.approval for asked in waiting)):
            given = log.reader.answer(log.reader.key(child), approval)
            given = given or ApprovalAnswered(approval, False, message="Its call was cancelled.")
            agent.add(attrs.evolve(given, rule=None, session=child))
        for it in waiting:
            if it.approval not in here and not log.reader.answer(log.reader.key(agent.summary.session), it.approval):
                reason = f"Subagent “{job.title}”: {it.reason}"
                agent.add(attrs.evolve(it, call=f"{child}/{it.call}", reason=reason, session=child, job=job.job))


def _is_outside(log: Log, child: str) -> bool:
    """All its work is then one step, so what it uses has to be counted before that ends."""
    return log.summary(child).model.startswith(f"{OUTSIDE}/")


def _sent(agent: Agent, job: JobStart) -> int:
    return len(agent.view(Children).messages[job.job])


async def _news(agent: Agent, job: JobStart, sent: int, cursor: Cursor, dull: set[bytes]) -> None:
    """Wait until the parent has another message, or the child has done more than stream."""

    async def told() -> None:
        await agent.until(lambda _: _sent(agent, job) > sent)
        nursery.cancel_scope.cancel()

    with trio.move_on_after(LOOK_S):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(told)
            while all(entry.type in dull for entry in await cursor.next()):
                pass
            nursery.cancel_scope.cancel()


async def _kill_jobs(child: Agent) -> None:
    """Nobody would hear of their end."""
    for job in child.state.jobs:
        if not job.kind:
            await child.wait_job(job.job, kill=True)


def _answer(log: Log, child: str, name: str) -> Result:
    key = log.reader.key(child)
    began, ended, last = (
        log.reader.landmark(key, TurnStart),
        log.reader.landmark(key, TurnEnd),
        log.reader.latest(key, AssistantMessage),
    )
    text = str(getattr(last.event(), "text", "")) if began and last and last.seq > began.seq else ""
    if len(text) > LONGEST_ANSWER:
        text = f"{text[:LONGEST_ANSWER]}\n[Cut here for length. session_read has the rest.]"
    if not (ended and isinstance(end := ended.event(), TurnEnd)):
        return Result(f"{name} was cancelled before it began.", "error")
    if end.reason == "completed" and (stop := log.reader.latest(key, JobStop, TurnEnd)) and stop.seq > ended.seq:
        end = attrs.evolve(end, reason="cancelled")  # while it waited for children of its own
    if end.reason == "completed":
        return Result(f"{name} answered:\n{text}")
    why = f" {end.error.message}" if end.error else ""
    return Result(f"{name} did not finish: {end.reason}.{why}" + f"\nIts last words:\n{text}" * bool(text), "error")

"""Limits on what a turn and a session may spend. There are none by default."""

import contextlib
import time
from typing import ClassVar

import attrs
import trio
from attrs.validators import gt, optional

from callboard.actors.seams.agent import PRE_STEP, SPENT, TURN, Agent, PreStep, Reject
from callboard.storage.events import AssistantMessage, Event, Forked, Problem, StepStart, TurnStart
from callboard.storage.log import Log
from callboard.storage.work import ChildUsage
from callboard.supervisor.cell import Cell
from callboard.supervisor.compose import plugin
from callboard.supervisor.hooks import Hooks, Next
from callboard.supervisor.refusal import Refused


@attrs.frozen
class Budget:
    steps: int | None = attrs.field(default=None, validator=optional(gt(0)))
    """Model requests, not counting retries."""
    tokens: int | None = attrs.field(default=None, validator=optional(gt(0)))
    """All four buckets, of the loop's own calls and of children. Checked between steps, so a step can overshoot."""
    seconds: float | None = attrs.field(default=None, validator=optional(gt(0)))
    """By the clock, while a turn is open. It stops whatever is running."""


@attrs.frozen
class Config:
    turn: Budget = Budget()
    session: Budget = Budget()


@attrs.define
class Spent:
    reads: ClassVar = (TurnStart, StepStart, AssistantMessage, ChildUsage, Forked)
    steps: int = 0
    tokens: int = 0
    turn_tokens: int = 0

    def apply(self, event: Event) -> None:
        match event:
            case Forked():
                self.steps = self.tokens = 0
            case TurnStart():
                self.turn_tokens = 0
            case StepStart():
                self.steps += 1
            case AssistantMessage(usage=usage) | ChildUsage(usage=usage) if usage:
                self.tokens += usage.total
                self.turn_tokens += usage.total


def _spent(scope: str, unit: str, limit: float) -> Problem:
    amount = f"{limit:,.10g} {unit.removesuffix('s') if limit == 1 else unit}"
    return Problem(f"{scope}_{unit}".upper(), f"The {scope}'s budget of {amount} is spent.")


@plugin
async def budgets(cell: Cell, config: Config, hooks: Hooks, log: Log) -> None:
    if config == Config():
        return

    def time_left(agent: Agent) -> list[tuple[float, Problem]]:
        key, now, left = log.reader.key(agent.summary.session), time.time(), []
        if config.turn.seconds and (began := log.reader.landmark(key, TurnStart)):
            left.append((began.time + config.turn.seconds - now, _spent("turn", "seconds", config.turn.seconds)))
        if config.session.seconds:
            used = log.reader.turn_seconds(key, now)
            left.append((config.session.seconds - used, _spent("session", "seconds", config.session.seconds)))
        return left

    @hooks.on(PRE_STEP)
    async def check(step: PreStep, next: Next[PreStep, PreStep | Reject]) -> PreStep | Reject:
        spent, turn = step.agent.view(Spent), step.agent.state.turn
        for scope, unit, used, limit in (
            ("turn", "steps", turn.steps if turn else 0, config.turn.steps),
            ("turn", "tokens", spent.turn_tokens, config.turn.tokens),
            ("session", "steps", spent.steps, config.session.steps),
            ("session", "tokens", spent.tokens, config.session.tokens),
        ):
            if limit and used >= limit:
                return Reject((why := _spent(scope, unit, limit)).message, "budget", why.code)
        if config.session.seconds and turn and not turn.steps:
            await step.agent.record()
            if (last := time_left(step.agent)[-1])[0] <= 0:
                return Reject(last[1].message, "budget", last[1].code)
        return await next(step)

    @hooks.on(SPENT)
    async def check_children(agent: Agent, next: Next[Agent, Problem | None]) -> Problem | None:
        spent = agent.view(Spent)
        for scope, used, limit in (
            ("turn", spent.turn_tokens, config.turn.tokens),
            ("session", spent.tokens, config.session.tokens),
        ):
            if limit and used >= limit:
                return _spent(scope, "tokens", limit)
        return await next(agent)

    async def keep_time(agent: Agent, number: int) -> None:
        with contextlib.suppress(Refused):
            await agent.record()  # the turn's start gets its time when it is committed
            left, why = min(time_left(agent), key=lambda it: it[0], default=(0, None))
            with trio.move_on_after(max(left, 0)) as clock:
                await agent.until(lambda state: state.turn is None or state.turn.number != number)
            if clock.cancelled_caught and why:
                await agent.end_turn(number, why)

    @hooks.on(TURN)
    def start_clock(agent: Agent) -> None:
        if (turn := agent.state.turn) and (config.turn.seconds or config.session.seconds) and cell.state == "running":
            cell.spawn(agent.summary.session, lambda _: keep_time(agent, turn.number))

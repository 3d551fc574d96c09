"""A goal: an errand that gives a session another turn whenever it would come to rest."""

import secrets
from typing import Annotated, Literal

import attrs

from callboard.actors.plugins.work.reminders import remind
from callboard.actors.plugins.work.standing import Standing
from callboard.actors.seams.agent import PRE_STEP, SPENT, Agent, Errands, PreStep, Reject, Sessions
from callboard.actors.seams.commands import Commands
from callboard.actors.seams.environment import Environment
from callboard.actors.seams.tools import PRE_EXECUTE, Ask, Call, Deny, Effect, Tools, Verdict
from callboard.actors.seams.work import Goals
from callboard.actors.seams.world import World
from callboard.actors.state import State
from callboard.storage import family
from callboard.storage.events import Event, JobStart, Problem, Result, TurnEnd, Withdrawal
from callboard.storage.log import Log
from callboard.storage.work import Goal, GoalStatus
from callboard.supervisor.compose import Tree, plugin
from callboard.supervisor.hooks import Hooks, Next
from callboard.supervisor.refusal import Refused

KIND = "goal"
LONGEST = 50_000
_HOW = (
    "Work until it is reached. Then call goal_report with `done`; or with `blocked` if you cannot get further without "
    "the user. Until you do, you are given another turn whenever you stop."
)


@attrs.frozen(eq=False, repr=False)
class Config:
    max_turns: int = attrs.field(default=50, validator=attrs.validators.ge(1))
    """For a goal that names none."""
    check_timeout_s: float = attrs.field(default=1800, validator=attrs.validators.gt(0))
    """For its check command."""


@attrs.frozen(eq=False, repr=False)
class Report:
    """Say that the session's goal is reached, or that you cannot reach it. If the goal has a check, `done` runs it."""

    status: Literal["done", "blocked"]
    summary: Annotated[str, "What you did, or what stands in the way."]


def _goal(agent: Agent) -> Goal:
    return agent.view(Standing).goal


def _statement(agent: Agent) -> str:
    if (goal := _goal(agent)).status != "active":
        return ""
    return f"Your goal:\n{goal.text}\n\n{_HOW}" + f" It is done only if this passes: {goal.check}" * bool(goal.check)


def _at_rest(state: State) -> bool:
    """Anything else that it has to do goes first: a person's input, and its children."""
    waking = any(it.mode != "inject" for it in state.inbox)
    return not (state.turn or waking or any(it.kind != KIND for it in state.errands))


def _ending(agent: Agent, status: GoalStatus, note: str) -> list[Event]:
    stale = tuple(it.input for it in agent.state.inbox if it.origin == KIND)
    return [attrs.evolve(_goal(agent), status=status, note=note), *[Withdrawal(stale)] * bool(stale)]


class Pursuit:
    def __init__(self, config: Config, tree: Tree, log: Log) -> None:
        self._config, self._tree, self._log = config, tree, log

    async def set(
        self,
        session: str,
        text: str,
        check: str | None = None,
        max_turns: int | None = None,
        max_tokens: int | None = None,
        by: str | None = None,
    ) -> Goal:
        goal = Goal(
            text, check=check or None, max_turns=max_turns or self._config.max_turns, max_tokens=max_tokens, by=by
        )
        return await self._tree[Sessions].attend(session, lambda agent: self.begin(agent, goal))

    async def change(self, session: str, action: str, by: str | None = None) -> Goal:
        return await self._tree[Sessions].attend(session, lambda agent: self.act(agent, action, by))

    async def begin(self, agent: Agent, goal: Goal) -> Goal:
        if not 0 < len(goal.text.strip()) <= LONGEST or len(goal.check or "") > LONGEST:
            raise Refused("invalid", f"A goal has from 1 to {LONGEST:,} characters.")
        await self._stop(agent, goal.by)
        used = family.used(self._log.reader, agent.summary.session).total
        goal = attrs.evolve(goal, status="active", note="", turns=0, tokens_before=used)
        job = JobStart(f"{KIND}-{secrets.token_hex(4)}", goal.text[:100], self._tree[Environment].owner, KIND)
        await agent.record(goal, job)
        return goal

    async def act(self, agent: Agent, action: str, by: str | None = None) -> Goal:
        if not (goal := _goal(agent)).text:
            raise Refused("not_found", "This session has no goal.")
        if action == "resume":
            return goal if goal.status == "active" else await self.begin(agent, attrs.evolve(goal, by=by))
        await self._stop(agent, by)
        await agent.record(*[Goal(by=by)] * (action == "clear"))
        return _goal(agent)

    async def _stop(self, agent: Agent, by: str | None) -> None:
        while running := [it.job for it in agent.state.errands if it.kind == KIND]:
            await agent.wait_job(running[0], kill=True, by=by)

    async def pursue(self, agent: Agent, job: JobStart) -> Result:
        while True:
            await agent.until(lambda state: _goal(agent).status != "active" or _at_rest(state))
            await agent.record()  # the last turn's end, and what it used, are read from the log
            if (goal := _goal(agent)).status != "active":
                return Result("")
            if _at_rest(agent.state):
                if stop := self._obstacle(agent):
                    agent.add(*_ending(agent, *stop))
                    return Result("")
                text = (
                    "The goal has not been reported done or blocked. Go on with it."
                    if goal.turns
                    else _statement(agent)
                )
                prompt = attrs.evolve(agent.news(text, KIND, "queue"), by=goal.by)
                agent.add(attrs.evolve(goal, turns=goal.turns + 1), prompt)

    async def abandon(self, agent: Agent, job: JobStart) -> Result:
        if _goal(agent).status != "active":
            return Result("", "cancelled")
        agent.add(*_ending(agent, "paused", ""))
        return Result("Your goal has been paused. Do not work toward it unless you are asked to.", "cancelled")

    def overspent(self, agent: Agent) -> Problem | None:
        if (goal := _goal(agent)).status != "active" or not goal.max_tokens:
            return None
        if family.used(self._log.reader, agent.summary.session).total - goal.tokens_before < goal.max_tokens:
            return None
        return Problem("GOAL_TOKENS", f"The goal's budget of {goal.max_tokens:,} tokens is spent.")

    def _obstacle(self, agent: Agent) -> tuple[GoalStatus, str] | None:
        goal, reader = _goal(agent), self._log.reader
        if spent := self.overspent(agent):
            return "budget", spent.message
        last = reader.landmark(reader.key(agent.summary.session), TurnEnd) if goal.turns else None
        if last and isinstance(end := last.event(), TurnEnd) and end.error and not end.error.code.startswith("TURN_"):
            return "budget" if end.reason == "budget" else "blocked", f"{end.error.code}: {end.error.message}"
        if goal.turns >= goal.max_turns:
            return "budget", f"The goal's budget of {goal.max_turns:,} turn{'s' * (goal.max_turns != 1)} is spent."
        return None


@plugin
async def goals(
    config: Config, tree: Tree, log: Log, world: World, tools: Tools, hooks: Hooks, errands: Errands, commands: Commands
) -> Goals:
    pursuit = Pursuit(config, tree, log)
    errands.add(KIND, pursuit)
    remind(hooks, _statement)

    @tools.register(Report, effect=Effect.WORLD, when=lambda agent: _goal(agent).text)
    async def goal_report(args: Report, call: Call) -> str | Result:
        if (goal := _goal(call.agent)).status != "active":
            return Result(f"The goal is not active: it is {goal.status}.", "error")
        if args.status == "done" and (children := sum(it.kind != KIND for it in call.agent.state.errands)):
            return Result(
                f"{children} of your children are at work. End your turn to wait, or interrupt them.", "error"
            )
        if args.status == "done" and goal.check:
            ended = await call.world.run(goal.check, config.check_timeout_s, call.output, call.id)
            if ended.code or ended.timed_out:
                how = "timed out" if ended.timed_out else f"exited with code {ended.code}"
                return Result(f"The goal is not done: its check {how}.\n$ {goal.check}\n{ended.output}", "error")
        if _goal(call.agent) is not goal:
            return Result("The user has changed the goal meanwhile.", "error")
        await call.agent.record(*_ending(call.agent, args.status, args.summary[:LONGEST]))
        return f"The goal is {args.status}. Give the user your account of it."

    @hooks.on(PRE_EXECUTE)
    async def confine_the_check(call: Call, next: Next[Call, Verdict]) -> Verdict:
        if isinstance(verdict := await next(call), Deny) or not isinstance(call.args, Report):
            return verdict
        check = call.args.status == "done" and _goal(call.agent).check
        if (
            check
            and call.world.place.permission != "full-access"
            and (await world.sandbox(call.world.place)).name == "none"
        ):
            return Ask("This machine has no sandbox for the goal's check.", check, unconfined=True)
        return verdict

    @hooks.on(PRE_STEP)
    async def before_step(step: PreStep, next: Next[PreStep, PreStep | Reject]) -> PreStep | Reject:
        spent = pursuit.overspent(step.agent)
        return Reject(spent.message, "budget", spent.code) if spent else await next(step)

    @hooks.on(SPENT)
    async def after_a_childs_step(agent: Agent, next: Next[Agent, Problem | None]) -> Problem | None:
        return pursuit.overspent(agent) or await next(agent)

    @commands.register("goal")
    async def goal(agent: Agent, text: str) -> str:
        """Keep taking turns until this is done. Also /goal pause, /goal resume and /goal clear."""
        if text in ("pause", "resume", "clear"):
            await pursuit.act(agent, text)
        elif text:
            await pursuit.begin(agent, Goal(text, max_turns=config.max_turns))
        now = _goal(agent)
        return f"The goal is {now.status}: {now.text}\n{now.note}".strip() if now.text else "There is no goal."

    return pursuit

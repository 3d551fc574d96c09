"""Plan mode: a session, and all below it, can change nothing until a person has approved its plan."""

import attrs

from callboard.actors.plugins.work.reminders import remind
from callboard.actors.plugins.work.standing import Standing
from callboard.actors.seams.agent import Agent, Sessions
from callboard.actors.seams.commands import AsPrompt, Commands
from callboard.actors.seams.tools import (
    FS_ACCESS,
    PRE_EXECUTE,
    Allow,
    Ask,
    Call,
    Deny,
    Effect,
    FileAccess,
    Tools,
    Verdict,
)
from callboard.actors.seams.work import Planner
from callboard.storage import family
from callboard.storage.log import Log
from callboard.storage.work import Plan
from callboard.supervisor.compose import Tree, plugin
from callboard.supervisor.hooks import Hooks, Next
from callboard.supervisor.refusal import Refused

LONGEST = 50_000
PLANNING = (
    "You are in plan mode. You can read, search and run commands, but nothing can be changed. Find out what the task "
    "needs, and then give your plan to plan_submit. You can act once the user has approved it."
)
_REFUSAL = "In plan mode nothing can be changed, and the sandbox cannot be left, until the user has approved a plan."


@attrs.frozen(eq=False, repr=False)
class Submit:
    """In plan mode: show the user your plan, in Markdown, and wait. If they approve it, plan mode ends."""

    plan: str


def _recall(agent: Agent) -> str:
    plan = (not agent.summary.depth and agent.view(Standing).plan) or Plan()
    return PLANNING if plan.planning else f"The plan that the user approved:\n{plan.plan}" * bool(plan.plan)


@attrs.frozen(eq=False, repr=False)
class Planning:
    _tree: Tree
    _log: Log

    async def set(self, session: str, planning: bool, by: str | None = None) -> Plan:
        return await self._tree[Sessions].attend(session, lambda agent: self.switch(agent, planning, by))

    async def switch(self, agent: Agent, planning: bool, by: str | None = None) -> Plan:
        if agent.summary.depth:
            raise Refused("invalid", "A child is in plan mode whenever its parent is.")
        if (plan := agent.view(Standing).plan or Plan()).planning != planning:
            news = agent.news(PLANNING if planning else "The user has ended plan mode.", "plan")
            await agent.record(plan := Plan(planning, by=by), news)
        return plan

    def seal(self, agent: Agent) -> str:
        """A child's is its top session's, whatever it was when the child was forked."""
        plan = family.plan(self._log.reader, agent.summary) if agent.summary.depth else agent.view(Standing).plan
        return _REFUSAL * bool(plan and plan.planning)


@plugin
async def planning(tree: Tree, log: Log, tools: Tools, hooks: Hooks, commands: Commands) -> Planner:
    service = Planning(tree, log)
    tools.seals.add("plan", service.seal)
    remind(hooks, _recall)

    @tools.register(Submit, effect=Effect.READS, parallel=False, when=lambda agent: agent.view(Standing).plan)
    async def plan_submit(args: Submit, call: Call) -> str:
        answer = pending.answer if (pending := call.agent.state.pending(call.id)) else None
        if answer:
            await call.agent.record(Plan(False, args.plan, answer.by))
        return (
            f"The plan is approved. Carry it out. {answer.message}".strip() if answer else "You are not in plan mode."
        )

    @hooks.on(PRE_EXECUTE)
    async def wait_for_approval(call: Call, next: Next[Call, Verdict]) -> Verdict:
        verdict = await next(call)
        if isinstance(verdict, Deny) or not (isinstance(call.args, Submit) and service.seal(call.agent)):
            return verdict
        if call.agent.summary.depth:
            return Deny("Give your plan as your answer: it is for your parent to submit.", "error")
        if not 0 < len(call.args.plan.strip()) <= LONGEST:
            return Deny(f"A plan has from 1 to {LONGEST:,} characters.", "error")
        return Ask("It has a plan, and asks to carry it out.", call.args.plan)

    @hooks.on(FS_ACCESS)
    async def say_why(access: FileAccess, next: Next[FileAccess, Allow | Deny]) -> Allow | Deny:
        """The world would refuse too, but with advice that is of no use here."""
        return Deny(_REFUSAL) if access.write and service.seal(access.call.agent) else await next(access)

    @commands.register("plan")
    async def plan(agent: Agent, text: str) -> str | AsPrompt:
        """Change nothing until a plan is approved. /plan TASK starts on it, and /plan off ends it."""
        await service.switch(agent, text != "off")
        return "Plan mode is off." if text == "off" else AsPrompt(text) if text else "Plan mode is on."

    return service

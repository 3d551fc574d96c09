"""The tools with which a session starts children, and speaks to them."""

import contextlib
import functools
import secrets
from typing import Annotated
from weakref import WeakSet

import attrs
from attrs.validators import ge

from callboard.actors.plugins.delegation.attendance import KIND, TASK, Attendance, Children
from callboard.actors.seams.agent import DELETED, PRE_STEP, Agent, Errands, PreStep, Prompt, Reject, Sessions
from callboard.actors.seams.environment import Environment
from callboard.actors.seams.tools import Call, Effect, Tools
from callboard.actors.seams.work import Subagents
from callboard.storage import family, ids
from callboard.storage.codec import nearest
from callboard.storage.events import PERMISSIONS, AssistantMessage, JobStart, Permission, Result, Settings, UserMessage
from callboard.storage.log import Log
from callboard.storage.prompts import check_prompt
from callboard.storage.work import ChildMessage
from callboard.supervisor.cell import Cell
from callboard.supervisor.compose import Tree, plugin
from callboard.supervisor.hooks import Hooks, Next
from callboard.supervisor.refusal import Refused

BRIEF = (
    "You are a subagent. Another agent gives you the task below: do that, and nothing else. It sees nothing "
    "but your last message, so put there all that it needs. Other agents may be working in the same folder. Your "
    "background commands are killed when you answer."
)
Background = Annotated[bool, "Return at once. You are told its answer when it ends, even after your turn has."]


@attrs.frozen(eq=False, repr=False)
class Config:
    depth: int = attrs.field(default=3, validator=ge(0))
    """Generations of children."""
    children: int = attrs.field(default=16, validator=ge(1))
    """That one session has at work at once."""
    family: int = attrs.field(default=48, validator=ge(1))
    """That are at work at once below one session, in all generations."""


@attrs.frozen(eq=False, repr=False)
class Start:
    """Give a task to a child agent, which has your tools and folder but a context of its own, and get its answer.
    Use it for work that would fill your context, or for independent parts: calls made together run side by side."""

    prompt: Annotated[str, "The whole task, and what to report. The child sees nothing else unless you fork."]
    fork: Annotated[bool, "Start it with this conversation."] = False
    background: Background = False
    agent: Annotated[str | None, "An outside agent to use, if any are listed for you."] = None


@attrs.frozen(eq=False, repr=False)
class Send:
    """Send a child a message. One that is at work takes it in. One that has answered goes on, and answers again."""

    child: str
    text: str
    background: Background = False


@attrs.frozen(eq=False, repr=False)
class Interrupt:
    """Stop a child, and its own children."""

    child: str


@attrs.frozen(eq=False, repr=False)
class List:
    """List your children. There is no need to poll: you are told when one ends."""


def title_of(prompt: str) -> str:
    words = " ".join(prompt[:400].split())
    return words if len(words) <= 60 else f"{words[:59]}…"


class Delegation:
    def __init__(self, config: Config, tree: Tree, log: Log, providers: Subagents, outer_depth: int) -> None:
        self._config, self._tree, self._log, self._providers = config, tree, log, providers
        self._outer_depth = outer_depth
        self._parents: WeakSet[Agent] = WeakSet()

    async def start(self, args: Start, call: Call) -> Result:
        if call.id not in call.agent.view(Children).calls:
            check_prompt(args.prompt, None)
            provider = args.agent or ("fork" if args.fork else "fresh")
            if args.fork and provider != "fork":
                raise Refused("invalid", "An outside agent cannot be a fork. Put what it needs in the prompt.")
            if provider not in self._providers:
                raise Refused("invalid", f"There is no agent {provider!r}{nearest(provider, list(self._providers))}.")
            if call.agent.summary.depth + self._outer_depth >= self._config.depth:
                raise Refused("invalid", f"Children are at most {self._config.depth} deep. Do this task yourself.")
            asked = self._log.reader.latest(self._log.reader.key(call.agent.summary.session), AssistantMessage)
            first = ChildMessage(
                secrets.token_hex(8), "", call.id, args.prompt, provider, asked.seq - 1 if asked else 1
            )
            self._assign(call, first, title_of(args.prompt), args.background)
        return await self._outcome(call, args.background)

    async def send(self, args: Send, call: Call) -> Result:
        if call.id not in (children := call.agent.view(Children)).calls:
            check_prompt(args.text, None)
            child = self._own(call.agent, args.child)
            await call.agent.until(lambda state: not state.stop(call.agent.view(Children).job_of(child) or ""))
            if job := children.job_of(child):
                call.agent.add(ChildMessage(child, job, call.id, args.text))
            else:
                self._assign(
                    call, ChildMessage(child, "", call.id, args.text), self._log.summary(child).title, args.background
                )
        return await self._outcome(call, args.background)

    async def interrupt(self, args: Interrupt, call: Call) -> str:
        if job := call.agent.view(Children).job_of(self._own(call.agent, args.child)):
            await call.agent.wait_job(job, kill=True)
        return "It is not at work now."

    async def list(self, _: List, call: Call) -> str:
        used = call.agent.view(Children).used
        found = (it for child in list(used)[-100:] for it in self._log.summaries("session = ?", child))
        lines = [f"{it.session} [{it.status}, {used[it.session].total:,} tokens] {it.title}" for it in found]
        return "\n".join(lines) or "You have no children."

    def ceiling(self, agent: Agent) -> Permission:
        above = (it.permission for _, it in family.ancestors(self._log.reader, agent.summary))
        return min(above, key=PERMISSIONS.index, default="full-access")

    def _own(self, agent: Agent, start: str) -> str:
        return ids.complete("child of yours", start, agent.view(Children).used)

    def _assign(self, call: Call, message: ChildMessage, title: str, background: bool) -> None:
        """One too many is refused and not queued, so no child ever waits for a place that its parent holds."""
        agent, config, root = call.agent, self._config, self._root(call.agent)
        if len(agent.view(Children).messages) >= config.children:
            raise Refused("overloaded", f"You have {config.children} children at work. Wait for one, or interrupt it.")
        self._parents.add(agent)
        if sum(len(it.view(Children).messages) for it in self._parents if self._root(it) == root) >= config.family:
            raise Refused("overloaded", f"{config.family} agents are at work on this task. Do this part yourself.")
        job, turn = f"{KIND}-{secrets.token_hex(4)}", agent.state.turn.number if agent.state.turn else None
        started = JobStart(job, title, self._tree[Environment].owner, KIND, turn, None if background else call.id)
        agent.add(attrs.evolve(message, job=job), started)

    def note(self, agent: Agent) -> None:
        self._parents.add(agent)

    def _root(self, agent: Agent) -> str:
        return [agent.summary, *(it for _, it in family.ancestors(self._log.reader, agent.summary))][-1].session

    async def _outcome(self, call: Call, background: bool) -> Result:
        agent, message = call.agent, call.agent.view(Children).calls[call.id]
        details = {"child": message.child}
        if not background and not any(it.job == message.job and it.call != call.id for it in agent.state.jobs):
            await agent.wait_job(message.job)
        if (end := agent.view(Children).ends.get(call.id)) and end.call == call.id:
            return Result(end.text, end.status, details=details)
        return Result(f"Subagent {message.child} is at work. You will be told its answer.", details=details)


@plugin
async def providers(tree: Tree) -> Subagents:
    """The registry of the kinds of child, with fresh sessions and forks."""

    async def beget(fork: bool, parent: Agent, first: ChildMessage, permission: Permission) -> None:
        settings = Settings(parent.state.settings.cwd, parent.state.settings.model, permission)
        at = first.at if fork else None
        await tree[Sessions].beget(parent.summary.session, first.child, settings, title_of(first.text), at)

    made = Subagents()
    made.add("fresh", ("", functools.partial(beget, False)))
    made.add("fork", ("", functools.partial(beget, True)))
    return made


@plugin
async def subagents(
    cell: Cell,
    config: Config,
    environment: Environment,
    tree: Tree,
    log: Log,
    tools: Tools,
    hooks: Hooks,
    errands: Errands,
    providers: Subagents,
    prompt: Prompt,
) -> None:
    outer = environment.variables.get("CALLBOARD_DEPTH", "")
    delegation = Delegation(config, tree, log, providers, int(outer) if outer.isdecimal() else 0)
    errands.add(KIND, Attendance(tree, delegation.note))
    tools.ceilings.add("ancestors", delegation.ceiling)
    tools.register(Start, name="subagent", effect=Effect.WORLD, parallel=True, waits=True)(delegation.start)
    tools.register(Send, name="subagent_send", effect=Effect.WORLD, parallel=True, waits=True)(delegation.send)
    tools.register(Interrupt, name="subagent_interrupt", effect=Effect.WORLD, waits=True)(delegation.interrupt)
    tools.register(List, name="subagent_list", effect=Effect.READS)(delegation.list)

    def outside_agents(_: Agent) -> str:
        lines = [f"- {name}: {about}" for name, (about, _) in providers.items() if about]
        return "\n".join(["# Outside agents\nName one as the `agent` of a subagent.", *lines]) if lines else ""

    prompt.add("60-agents", outside_agents)

    @hooks.on(PRE_STEP)
    async def brief(step: PreStep, next: Next[PreStep, PreStep | Reject]) -> PreStep | Reject:
        if step.agent.summary.depth:
            tasks = {it.input for it in step.agent.state.inbox if it.key == TASK and it.origin == "parent"}
            if any(it.input in tasks for it in step.messages):
                step = attrs.evolve(step, messages=(UserMessage(BRIEF, origin="brief"), *step.messages))
        return await next(step)

    async def delete(child: str) -> None:
        with contextlib.suppress(Refused):  # someone has set it to work again
            await tree[Sessions].delete(child)

    @hooks.on(DELETED)
    def delete_children(session: str) -> None:
        for child in family.children(log.reader, session):
            cell.spawn(child, lambda child_cell: delete(child_cell.name))

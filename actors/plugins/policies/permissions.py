"""Which calls run, which are denied and which wait for a person.

Configured rules come first: deny, then ask, then allow. After them come the rules that answers have left in the
session. A call that the sandbox can hold needs none of these.
"""

import difflib
import json
from typing import ClassVar

import attrs

from callboard.actors.plugins.policies import rules
from callboard.actors.plugins.policies.rules import Rule, Subject
from callboard.actors.seams.tools import PRE_EXECUTE, Allow, Ask, Call, Deny, Effect, Tools, Verdict
from callboard.actors.seams.world import World, WorldError
from callboard.storage.events import ApprovalAnswered, Event, Forked, Imported
from callboard.supervisor.compose import Tree, plugin
from callboard.supervisor.hooks import Hooks, Next
from callboard.supervisor.refusal import Refused

FETCH = "web_fetch"
_TYPED = {"terminal_open": "command", "terminal_send": "text"}
_RUNNING = ("bash", "lsp", *_TYPED)


@attrs.frozen(eq=False, repr=False)
class Config:
    deny: list[str] = attrs.Factory(list)
    """Rules for calls that never run."""
    ask: list[str] = attrs.Factory(list)
    """Rules for calls that always need approval."""
    allow: list[str] = attrs.Factory(list)
    """Calls that need no approval, even to leave the sandbox."""


@attrs.define
class Remembered:
    """These match letter for letter, `*` included."""

    reads: ClassVar = (ApprovalAnswered, Forked, Imported)
    rules: set[str] = attrs.Factory(set)

    def apply(self, event: Event) -> None:
        if isinstance(event, ApprovalAnswered) and event.rule:
            self.rules.add(event.rule)
        elif isinstance(event, Forked | Imported):
            self.rules.clear()


@plugin
async def permissions(hooks: Hooks, world: World, tree: Tree, tools: Tools, config: Config) -> None:
    deny, ask, allow = ([Rule.parse(text) for text in texts] for texts in (config.deny, config.ask, config.allow))

    @tree.check
    def check_names() -> None:
        for rule in (*deny, *ask, *allow):
            name = rule.text.partition("(")[0].strip()
            if (
                "*" not in name
                and not name.startswith("mcp__")
                and name not in tools
                and (near := difflib.get_close_matches(name.lower(), tools, 1, 0.7))
            ):
                raise Refused("config", f"The rule {rule.text!r} names no tool. Did you mean {near[0]!r}?")

    async def subject_of(call: Call) -> Subject:
        name = call.tool.name
        if name == FETCH:
            return rules.host(name, call.args.url)
        if name in _TYPED:  # what could not be run by bash cannot be typed either
            return attrs.evolve(rules.command(name, getattr(call.args, _TYPED[name])), like="bash")
        if not any(rule.subject and rule.tool.fullmatch(name) for rule in (*deny, *ask, *allow)):
            return Subject(name, None, [])
        if isinstance(command := getattr(call.args, "command", None), str):
            return rules.command(name, command)
        if isinstance(path := getattr(call.args, "file_path", None) or getattr(call.args, "path", None), str):
            return rules.path(name, call.world.place.cwd, path, await call.world.resolve(path))
        return Subject(name, None, [])

    async def need(call: Call) -> tuple[str | None, bool]:
        """Why the session's permission is not enough for this call, and whether a yes lifts the sandbox."""
        permission = call.world.place.permission
        if call.tool.name == FETCH:
            return f"Fetch from {rules.site(call.args.url)}.", False
        if permission != "full-access" and call.tool.name in _RUNNING:
            if call.tool.name == "bash" and call.args.escalate:
                return f"Run outside the sandbox: {call.args.escalate}", True
            if (await world.sandbox(call.world.place)).name == "none":
                return "This machine has no sandbox, so the command would run with all your access.", True
        if permission == "read-only" and call.tool.effect is Effect.ANYTHING:
            return f"The session is read-only, and {call.tool.name} may change things.", False
        return None, False

    async def judge(call: Call, others: Allow | Ask) -> Verdict:
        subject = await subject_of(call)
        if rule := subject.caught_by(deny):
            return Deny(
                f"The rule {rule.text!r} forbids this call. Do not work around it; tell the user if it is needed."
            )
        reason, unconfined = await need(call)
        about = rules.site(call.args.url) if call.tool.name == FETCH else getattr(call.args, "command", None)
        exact = f"{call.tool.name}({about or _plain(call)})"
        if call.tool.name == FETCH:  # which here means that it may be a private address
            unconfined = subject.allowed_by([it for it in allow if it.names_address])
        reasons = [others.reason] if isinstance(others, Ask) else []
        if rule := subject.caught_by(ask):
            reasons.append(f"The rule {rule.text!r} asks for approval.")
        unconfined |= others.unconfined
        if not reasons and (not reason or subject.allowed_by(allow) or exact in call.agent.view(Remembered).rules):
            return Allow(unconfined)
        preview = await call.tool.preview(call.args, call) if call.tool.preview else _plain(call)
        if isinstance(others, Ask):
            preview = others.preview or preview
        return Ask(" ".join(filter(None, (*reasons, reason))), preview, None if reasons else exact, unconfined)

    @hooks.on(PRE_EXECUTE)
    async def check(call: Call, next: Next[Call, Verdict]) -> Verdict:
        if isinstance(others := await next(call), Deny):
            return others
        try:
            return await judge(call, others)
        except WorldError as error:  # it would fail anyway, so nobody is asked
            return Deny(error.advice, "denied" if error.denied else "error")


def _plain(call: Call) -> str:
    return json.dumps(
        call.args if isinstance(call.args, dict) else attrs.asdict(call.args), ensure_ascii=False, default=str
    )

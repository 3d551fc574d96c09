"""One prompt to an outside agent. Its process lives for that long, and its session is resumed for the next."""

import contextlib
import re
import secrets
from pathlib import Path
from typing import Any, ClassVar

import attrs
import trio

from callboard.actors.jsonrpc import Stdio
from callboard.actors.plugins.delegation.outside import Outside
from callboard.actors.plugins.integrations.mcp.entries import Command, Resolver
from callboard.actors.seams.agent import Stream
from callboard.actors.seams.environment import Credentials, Environment
from callboard.actors.seams.models import Failure, Reply
from callboard.actors.seams.tools import Tools
from callboard.actors.seams.world import World, WorldError
from callboard.storage.codec import dumps
from callboard.storage.events import (
    ApprovalAnswered,
    ApprovalAsked,
    AssistantMessage,
    Chunk,
    Event,
    Forked,
    Imported,
    Json,
    Permission,
    Usage,
    UsageReport,
    UserMessage,
)
from callboard.storage.log import Log
from callboard.storage.secrets import Secrets
from callboard.storage.work import Prompted
from callboard.supervisor.compose import Tree
from callboard.supervisor.refusal import Refused

START_S = 60
STOP_S = 1
"""How long it gets to note a cancel before it is killed."""
MODE_S = 0.2
"""How soon it is told that it has less permission."""
_FENCE = re.compile(r"\A(`{3,})\w*\n(.*)\n\1\Z", re.DOTALL)
AGAIN = "You were interrupted while working on what follows. Check what has been done already, and finish it.\n\n"


@attrs.define
class Visits:
    reads: ClassVar = (Prompted, UserMessage, AssistantMessage, Forked, Imported)
    session: str = ""
    unanswered: list[str] = attrs.Factory(list)
    sent: bool = False

    def apply(self, event: Event) -> None:
        match event:
            case UserMessage(origin="parent" | "user"):
                self.unanswered, self.sent = [*self.unanswered * (not self.sent), event.text], False
            case Prompted():
                self.session, self.sent = event.session, True
            case AssistantMessage(interrupted=False):
                self.unanswered, self.sent = [], False
            case Forked() | Imported():
                self.session = ""


class Visit:
    _stdio: Stdio

    def __init__(self, tree: Tree, config: Outside, stream: Stream) -> None:
        self._tree, self._config, self._agent, self._emit = tree, config, stream.agent, stream.emit
        self._session, self._listening = "", False
        self._modes: list[str] = []
        self._said, self._used = "", 0

    async def make(self) -> Reply | Failure:
        environment, cwd = self._tree[Environment], self._agent.state.settings.cwd
        outer = environment.variables.get("CALLBOARD_DEPTH", "")
        env = self._config.env | {
            "CALLBOARD_DEPTH": str(self._agent.summary.depth + (int(outer) if outer.isdecimal() else 0))
        }
        entry, program = {"command": self._config.command[0], "args": self._config.command[1:], "env": env}, None
        outcome: Reply | Failure
        try:
            command = Resolver(environment.variables, self._tree[Credentials], self._tree[Secrets]).resolve(
                entry, Path(cwd)
            )
            assert isinstance(command, Command)
            async with self._tree[World].open_program(command.argv, cwd, command.env) as program:
                self._stdio = Stdio(program.receive, program.send)
                outcome = await self._converse()
        except* (Refused, WorldError, trio.TooSlowError) as group:
            error: BaseException = group
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
            why = str(error) or f"It did not start in {START_S} s."
            last_words = program.stderr if program and not isinstance(error, Refused) else ""
            outcome = Failure("BAD_REQUEST", f"The outside agent failed. {why} {last_words}".strip())
        return outcome

    async def _converse(self) -> Reply | Failure:
        handlers = {"session/update": self._update, "session/request_permission": self._permit}
        lines = trio.CancelScope(shield=True)  # so that they can carry a cancel

        async def carry() -> None:
            with lines:
                async with trio.open_nursery() as inner:
                    inner.start_soon(self._stdio.write)
                    await self._stdio.read(handlers, inner)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(carry)
            try:
                with trio.fail_after(START_S):
                    await self._open()
                    await self._hold_to(permission := self._tree[Tools].permission(self._agent))
                nursery.start_soon(self._follow_permission, permission)
                return await self._prompt()
            except trio.Cancelled:
                if self._listening:
                    self._listening = False
                    self._stdio.notify("session/cancel", {"sessionId": self._session})
                    with trio.move_on_after(STOP_S, shield=True), contextlib.suppress(Refused):
                        await self._stdio.ask("session/close", {"sessionId": self._session})
                raise
            finally:
                self._listening = False
                lines.cancel()
                nursery.cancel_scope.cancel()
        raise AssertionError

    async def _open(self) -> None:
        hello = await self._stdio.ask("initialize", {"protocolVersion": 1, "clientCapabilities": {}})
        able, known = _at(hello, "agentCapabilities"), self._agent.view(Visits).session
        where: Json = {"cwd": self._agent.state.settings.cwd, "mcpServers": []}
        resumes = _at(able, "sessionCapabilities", "resume") is not None
        if known and (resumes or _at(able, "loadSession")):
            method = "session/resume" if resumes else "session/load"
            opened, self._session = await self._stdio.ask(method, where | {"sessionId": known}), known
        else:
            opened = await self._stdio.ask("session/new", where)
            self._session = str(_at(opened, "sessionId"))
        self._modes = [_at(it, "id") for it in _at(opened, "modes", "availableModes") or ()]

    async def _hold_to(self, permission: Permission) -> None:
        """No sandbox of ours is around it, so it must have a mode that holds it to as much."""
        if (mode := self._config.modes.get(permission, permission)) in self._modes:
            await self._stdio.ask("session/set_mode", {"sessionId": self._session, "modeId": mode})
        elif permission != "full-access":
            raise Refused("denied", f"It has no mode for {permission}. Name one of {self._modes} in its `modes`.")

    async def _follow_permission(self, held: Permission) -> None:
        while True:
            await trio.sleep(MODE_S)
            if (now := self._tree[Tools].permission(self._agent)) != held:
                await self._hold_to(held := now)

    async def _prompt(self) -> Reply | Failure:
        visits = self._agent.view(Visits)
        text = AGAIN * visits.sent + ("\n\n".join(visits.unanswered) or "Go on.")
        await self._agent.record(Prompted(self._session))
        self._listening = True
        ended = await self._stdio.ask(
            "session/prompt", {"sessionId": self._session, "prompt": [{"type": "text", "text": text}]}
        )
        await self._emit(Chunk("text", self._said.strip() or "(It said nothing.)"))
        if (reason := _at(ended, "stopReason")) in ("end_turn", "max_tokens"):
            return Reply(truncated=reason == "max_tokens")
        return Failure("REFUSED", f"The outside agent stopped: {reason}.")

    async def _update(self, params: Json) -> Json:
        """Its answer is what it says after its last call. All before that is shown as reasoning."""
        match params.get("update") if self._listening else None:
            case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(text)}}:
                self._said += text
            case {"sessionUpdate": "agent_thought_chunk", "content": {"text": str(text)}}:
                await self._emit(Chunk("reasoning", text))
            case {"sessionUpdate": "tool_call", "title": str(title)}:
                said, self._said = self._said, ""
                await self._emit(Chunk("reasoning", f"{said}\n> {title}\n"))
            case {"sessionUpdate": "usage_update", "used": int(used)} if 0 < used < 10**9:
                self._used += used
                await self._emit(UsageReport(Usage(self._used)))
        return {}

    async def _permit(self, params: Json) -> Json:
        """Several ways to say yes make a question, of which a plain yes must not pick the first."""
        call, options = _at(params, "toolCall"), _at(params, "options") or ()
        yes = {str(_at(it, "name")): _at(it, "optionId") for it in options if _at(it, "kind") == "allow_once"}
        no = [_at(it, "optionId") for it in options if _at(it, "kind") == "reject_once"]
        arguments = given if isinstance(given := _at(call, "rawInput"), dict) else {}
        shown = (_at(it, "content", "text") or dumps(it).decode() for it in _at(call, "content") or ())
        preview = "\n".join(_FENCE.sub(r"\2", str(it)) for it in shown) or dumps(arguments).decode()
        name, in_words = "outside", _at(call, "name") == "ask_user"
        if in_words or len(yes) > 1:
            name, arguments = "ask_user", arguments if in_words else {"question": preview, "options": list(yes)}
        answer = None
        if self._listening and (in_words or not self._tree[Tools].sealed(self._agent)):
            answer = await self._ask(name, arguments, f"Its outside agent asks: {_at(call, 'title')}", preview)
        if answer and answer.allow and yes and (in_words or len(yes) == 1 or answer.message in yes):
            chosen = [yes.get(answer.message, list(yes.values())[-1])]
        else:
            chosen = no
        outcome = {"outcome": "selected", "optionId": chosen[0]} if chosen else {"outcome": "cancelled"}
        return {"outcome": outcome, "_meta": {"message": answer.message if answer else ""}}

    async def _ask(self, name: str, arguments: Json, reason: str, preview: str) -> ApprovalAnswered | None:
        reader, session, approval = self._tree[Log].reader, self._agent.summary.session, secrets.token_hex(8)
        await self._agent.record(ApprovalAsked(approval, approval, name, arguments, reason, preview, session=session))
        await self._agent.until(lambda state: all(it.approval != approval for it in state.relayed))
        await self._agent.record()
        return reader.answer(reader.key(session), approval)


def _at(value: Any, *path: str) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value

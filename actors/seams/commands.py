"""What plugins offer to people and programs: slash commands and websocket methods."""

import inspect
import logging
import re
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import attrs

from callboard.actors.seams.agent import Agent, Sessions
from callboard.supervisor.refusal import Refused
from callboard.supervisor.registry import Registry

logger = logging.getLogger("callboard")

P = TypeVar("P")


@attrs.frozen
class AsPrompt:
    """A command's answer that is to be sent to the model, not shown."""

    text: str


Run = Callable[[Agent, str], Awaitable[str | AsPrompt]]


@attrs.frozen
class Command:
    description: str
    run: Run


class Commands(Registry[Command]):
    def register(self, name: str) -> Callable[[Run], Run]:
        """Make `/name` call the decorated function with the session and the rest of the line."""

        def register(run: Run) -> Run:
            if not re.fullmatch(r"[\w:-]+", name):
                raise Refused("config", f"{name!r} cannot name a command. Leave out the slash.")
            self.add(name, Command(inspect.getdoc(run) or "", run))
            return run

        return register

    def find(self, text: str) -> tuple[Command, str] | None:
        found = re.fullmatch(r"/(\S+)\s*(.*)", text.strip(), re.DOTALL)
        return (self[found[1]], found[2]) if found and found[1] in self else None

    async def perform(self, sessions: Sessions, session: str, text: str) -> str | AsPrompt:
        if (found := self.find(text)) is None:
            raise Refused("not_found", f"That is no command. There are: {', '.join(f'/{it}' for it in self)}.")
        command, rest = found

        async def run(agent: Agent) -> str | AsPrompt:
            try:
                return await command.run(agent, rest)
            except Refused:
                raise
            except Exception as error:
                name = text.split(None, 1)[0]
                logger.exception("%s failed", name)
                raise Refused("failed", f"The command {name} failed with {type(error).__name__}.") from None

        return await sessions.attend(session, run)


@attrs.frozen
class Method:
    params: type
    handle: Callable[[Any], Awaitable[object]]
    reads: bool


class Methods(Registry[Method]):
    def register(
        self, name: str, params: type[P], *, reads: bool = False
    ) -> Callable[[Callable[[P], Awaitable[object]]], None]:
        """Answer this websocket method with the decorated function. Raise Refused for an error.

        It takes a token that controls, or if it only `reads`, one that watches. A token for one session can call it
        only with that id in the parameter `session`.
        """
        if name.partition("/")[0] in (
            *("work", "schedule", "goal", "plan"),
            "session",
            "approval",
            "auxiliary",
            "command",
            "daemon",
            "list",
            "queue",
            "token",
        ):
            raise Refused("config", f"The method {name!r} is in one of Callboard's own groups. Use a name of yours.")
        return lambda handle: self.add(name, Method(params, handle, reads))

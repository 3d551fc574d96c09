"""Callboard inside someone else's trio program."""

import contextlib
import os
from collections.abc import AsyncIterator, Mapping
from pathlib import Path

import attrs

from callboard.actors.seams.agent import Sessions
from callboard.actors.seams.commands import AsPrompt, Commands
from callboard.storage.events import Json
from callboard.storage.log import Log
from callboard.supervisor.compose import Plugin, Tree
from callboard.surfaces.following import Answer, Following
from callboard.surfaces.home import find_home
from callboard.surfaces.layers import Composition
from callboard.surfaces.runtime import open_runtime


@attrs.frozen
class Callboard:
    tree: Tree
    """Gives any service by its type, as in `tree[Log]`."""

    @property
    def sessions(self) -> Sessions:
        return self.tree[Sessions]

    async def command(self, session: str, text: str) -> str:
        """Run a slash command, and return what it says; or if it makes a prompt, the answer to that."""
        said = await self.tree[Commands].perform(self.sessions, session, text)
        return (await self.ask(session, said.text)).text if isinstance(said, AsPrompt) else said

    async def ask(self, session: str, text: str, *, approve: bool = False) -> Answer:
        """Send a prompt and wait for the end of its turn. Every approval meanwhile gets `approve` for its answer."""
        with contextlib.closing(self.tree[Log].follow(session)) as cursor:
            following = Following(await self.sessions.prompt(session, text), events=[])
            while following.reason is None:
                while following.approvals:
                    await self.sessions.answer(session, following.approvals.pop(0).approval, approve)
                for entry in await cursor.next():
                    following.apply(entry.event())
        return following.outcome()


@contextlib.asynccontextmanager
async def open_callboard(
    *plugins: Plugin,
    profile: str = "base",
    rows: Json | None = None,
    home: Path | str | None = None,
    variables: Mapping[str, str] = os.environ,
) -> AsyncIterator[Callboard]:
    """A runtime with these plugins besides the profile's. `rows` is one more layer of configuration."""
    given = {f"{it.setup.__name__}-{number}": it for number, it in enumerate(plugins, 1)}
    where = Path(home).absolute() if home else find_home(variables)
    async with open_runtime(Composition(where, profile, last=rows or {}, plugins=given), variables, "run") as tree:
        yield Callboard(tree)

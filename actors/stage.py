"""What the children of a session work with, and how they report back."""

from collections.abc import Callable

import attrs

from callboard.actors.journal import Journal
from callboard.actors.seams.agent import Agent, Errand, Prompt
from callboard.actors.seams.models import Link, Models, Provider
from callboard.actors.seams.tools import Tools
from callboard.actors.seams.world import World
from callboard.actors.state import State
from callboard.storage.events import Event, Owner
from callboard.storage.log import Log
from callboard.supervisor.compose import Tree
from callboard.supervisor.hooks import Hooks

Report = Callable[[State], list[Event]]
"""A child's result: the events that it amounts to, in whatever state the session is in when it gets there."""


@attrs.frozen(eq=False, repr=False)
class Services:
    tree: Tree
    log: Log
    hooks: Hooks
    models: Models
    tools: Tools
    prompt: Prompt
    world: World
    owner: Owner


@attrs.define(eq=False, repr=False)
class Stage:
    services: Services
    agent: Agent
    journal: Journal
    errands: dict[str, Errand] = attrs.Factory(dict)
    """The last of each kind, which can still stop its work when its row has gone."""
    compared: object = None
    """The tools that were last found to be the logged ones. The same objects compare at once, unlike equal ones."""
    _links: dict[str, tuple[Provider, Link]] = attrs.Factory(dict)

    async def link(self, name: str, provider: Provider) -> Link:
        if name in self._links and self._links[name][0] is not provider:  # its row was reloaded
            await self._links.pop(name)[1].aclose()
        if name not in self._links:
            self._links[name] = provider, provider.connect()
        return self._links[name][1]

    async def aclose(self) -> None:
        while self._links:
            await self._links.popitem()[1][1].aclose()

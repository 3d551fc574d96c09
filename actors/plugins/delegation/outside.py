"""Children whose work an outside agent does, over the Agent Client Protocol.

Such a child is an ordinary session whose model is that agent. So it is shown, messaged, cancelled and recovered as
any other.
"""

import functools

import attrs

from callboard.actors.plugins.delegation.attendance import OUTSIDE
from callboard.actors.plugins.delegation.subagents import title_of
from callboard.actors.seams.agent import STREAM, Agent, Sessions, Stream, place_of
from callboard.actors.seams.models import Failure, Link, Models, Provider, Reply
from callboard.actors.seams.work import Subagents
from callboard.actors.seams.world import World
from callboard.storage.events import ModelChoice, Permission, Settings
from callboard.storage.work import ChildMessage
from callboard.supervisor.compose import Tree, plugin
from callboard.supervisor.hooks import Hooks, Next
from callboard.supervisor.refusal import Refused


@attrs.frozen
class Outside:
    command: list[str] = attrs.field(validator=attrs.validators.min_len(1))
    """It runs outside the sandbox, in the session's folder."""
    description: str = "An outside coding agent."
    """Tells the model what it is good for."""
    env: dict[str, str] = attrs.Factory(dict)
    """Added to what commands get. `${NAME}` is a variable or a credential."""
    modes: dict[str, str] = attrs.Factory(dict)
    """The agent's mode that allows no more than each permission, where it has another name."""


class _Agents(Provider):
    def choose(self, name: str) -> ModelChoice:
        return ModelChoice(OUTSIDE, name, context_window=10**9)  # it minds its own context

    def connect(self) -> Link:
        raise Refused("config", "An outside agent can only be a subagent.")


@plugin
async def outside(config: dict[str, Outside], tree: Tree, models: Models, hooks: Hooks, providers: Subagents) -> None:
    if not config:
        return

    async def beget(name: str, parent: Agent, first: ChildMessage, permission: Permission) -> None:
        if tree[World].enter(place_of(parent, permission)).remote:
            raise Refused(
                "invalid", "An outside agent runs on the daemon's machine, and this session works on another."
            )
        settings = Settings(parent.state.settings.cwd, f"{OUTSIDE}/{name}", permission)
        await tree[Sessions].beget(parent.summary.session, first.child, settings, title_of(first.text))

    models.add(OUTSIDE, _Agents())
    for name, it in config.items():
        providers.add(name, (it.description or name, functools.partial(beget, name)))

    @hooks.on(STREAM)
    async def ask(stream: Stream, next: Next[Stream, Reply | Failure]) -> Reply | Failure:
        if (model := stream.request.model).provider != OUTSIDE:
            return await next(stream)
        if model.name not in config:
            return Failure("NO_PROVIDER", f"There is no outside agent {model.name!r}.")
        from callboard.actors.plugins.delegation.visit import Visit

        return await Visit(tree, config[model.name], stream).make()

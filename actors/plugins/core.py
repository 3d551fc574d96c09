"""The rows that hold what others register and write."""

from callboard.actors.seams.agent import Errands, Presets, Prompt, Template
from callboard.actors.seams.commands import Commands, Methods
from callboard.actors.seams.environment import Environment
from callboard.actors.seams.tools import Tools
from callboard.storage.log import Log, open_log
from callboard.storage.secrets import Secrets
from callboard.supervisor.cell import Cell
from callboard.supervisor.compose import plugin


@plugin
async def log(cell: Cell, environment: Environment, secrets: Secrets) -> Log:
    """The event log."""
    return await open_log(cell, environment.home, environment.owner, secrets, environment.instance)


@plugin
async def tools() -> Tools:
    """The registry of tools."""
    return Tools()


@plugin
async def prompt() -> Prompt:
    """The registry of the system prompt's sections."""
    return Prompt()


@plugin
async def commands() -> Commands:
    """The registry of slash commands."""
    return Commands()


@plugin
async def methods() -> Methods:
    """The registry of plugins' websocket methods."""
    return Methods()


@plugin
async def errands() -> Errands:
    """The registry of the kinds of job that outlast a restart."""
    return Errands()


@plugin
async def presets(config: dict[str, Template]) -> Presets:
    """Presets that narrow a session."""
    made = Presets()
    for name, template in config.items():
        made.add(name, template)
    return made

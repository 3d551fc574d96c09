"""The rows that hold what others register and write."""

from callboard.actors.seams.agent import Prompt
from callboard.actors.seams.environment import Environment
from callboard.actors.seams.tools import Tools
from callboard.storage.log import Log, open_log
from callboard.storage.secrets import Secrets
from callboard.supervisor.cell import Cell
from callboard.supervisor.compose import plugin


@plugin
async def log(cell: Cell, environment: Environment, secrets: Secrets) -> Log:
    return await open_log(cell, environment.home, environment.owner, secrets, environment.instance)


@plugin
async def tools() -> Tools:
    return Tools()


@plugin
async def prompt() -> Prompt:
    return Prompt()

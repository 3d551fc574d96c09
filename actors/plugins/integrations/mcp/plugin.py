"""Offers the tools of the home's MCP servers to every session, and those of a trusted project to its own."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

import trio

from callboard.actors.plugins.integrations.mcp.config import FILE, Config
from callboard.actors.seams.agent import PRE_STEP, STATUS, Agent, PreStep, Reject
from callboard.actors.seams.environment import Credentials, Environment
from callboard.actors.seams.tools import Tool, Tools, ToolServers
from callboard.actors.seams.world import World
from callboard.actors.trust import PROJECT_FILE
from callboard.storage.events import Json
from callboard.storage.rows import Summary
from callboard.storage.secrets import Secrets
from callboard.supervisor.cell import Cell
from callboard.supervisor.compose import plugin
from callboard.supervisor.hooks import Hooks, Next

if TYPE_CHECKING:
    from callboard.actors.plugins.integrations.mcp.rosters import Rosters

POLL_S = 1.0


class Lookout:
    """Most runtimes have no server, so the rest is loaded only once there is a list of them."""

    _parent: Cell

    def __init__(self, home_file: str, load: Callable[[Cell, dict[str, str]], "Rosters"]) -> None:
        self.started = trio.Event()
        self._home_file, self._load = home_file, load
        self._rosters: Rosters | None = None
        self._working: dict[str, str] = {}

    def rosters(self, wanted: object) -> "Rosters | None":
        if self._parent.state != "running":
            return None
        if wanted and not self._rosters:
            self._rosters = self._load(self._parent, self._working)
        return self._rosters

    async def follow(self, cell: Cell) -> None:
        self._parent = cell
        self.started.set()
        try:
            while True:
                if rosters := self.rosters(os.path.lexists(self._home_file)):
                    rosters.look()
                await trio.sleep(POLL_S)
        finally:
            if self._rosters:
                self._rosters.stop()

    def bring(self, session: Summary, entries: Json) -> None:
        if rosters := self.rosters(entries):
            rosters.bring(session, entries)

    def tools(self, agent: Agent) -> list[Tool]:
        rosters = self.rosters(os.access(f"{agent.state.settings.cwd}/{PROJECT_FILE}", os.F_OK))
        return [tool for server in rosters.servers(agent) for tool in server.tools] if rosters else []

    def hear(self, summary: Summary) -> None:
        if summary.status in ("running", "waiting"):
            self._working[summary.session] = summary.cwd
        elif self._working.pop(summary.session, None) and self._rosters:
            self._rosters.used(summary.cwd)

    async def meet_new_servers(self, step: PreStep, next: Next[PreStep, PreStep | Reject]) -> PreStep | Reject:
        files = (self._home_file, f"{step.agent.state.settings.cwd}/{PROJECT_FILE}")
        if rosters := self.rosters(any(os.access(it, os.F_OK) for it in files)):
            await rosters.prepare(step.agent)
        return await next(step)


@plugin
async def mcp(
    cell: Cell,
    config: Config,
    environment: Environment,
    credentials: Credentials,
    secrets: Secrets,
    world: World,
    tools: Tools,
    hooks: Hooks,
) -> ToolServers:
    def load(parent: Cell, working: dict[str, str]) -> "Rosters":
        from callboard.actors.plugins.integrations.mcp.entries import Resolver
        from callboard.actors.plugins.integrations.mcp.roster import Setting
        from callboard.actors.plugins.integrations.mcp.rosters import Rosters

        resolver = Resolver(environment.variables, credentials, secrets)
        return Rosters(cell, parent, Setting(config, environment, world, resolver), working)

    lookout = Lookout(str(environment.home / FILE), load)
    cell.spawn("servers", lookout.follow)
    await lookout.started.wait()
    tools.sources.add("mcp", lookout.tools)
    hooks.on(STATUS)(lookout.hear)
    hooks.on(PRE_STEP)(lookout.meet_new_servers)
    return lookout

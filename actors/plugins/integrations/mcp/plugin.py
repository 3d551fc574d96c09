"""Offers the tools of the home's MCP servers to every session, and those of a trusted project to its own."""

import functools
import logging
from pathlib import Path

import trio

from callboard.actors.plugins.integrations.mcp.entries import Resolver
from callboard.actors.plugins.integrations.mcp.roster import Roster, Setting, stamp
from callboard.actors.plugins.integrations.mcp.server import Config, Server
from callboard.actors.seams.agent import PRE_STEP, STATUS, Agent, PreStep, Reject
from callboard.actors.seams.environment import Credentials, Environment
from callboard.actors.seams.tools import Tools
from callboard.actors.seams.world import World
from callboard.actors.trust import PROJECT_FILE, Trust
from callboard.storage.rows import Summary
from callboard.storage.secrets import Secrets
from callboard.supervisor.cell import Cell
from callboard.supervisor.compose import plugin
from callboard.supervisor.hooks import Hooks, Next

logger = logging.getLogger("callboard")

FILE = "mcp.json"
POLL_S = 1.0
IDLE_PROJECTS = 4
"""The most projects whose servers stay up with no session at work."""


class Rosters:
    _parent: Cell

    def __init__(self, row: Cell, setting: Setting) -> None:
        self.started = trio.Event()
        self._row, self._setting = row, setting
        self._home = Roster(setting, setting.environment.home / FILE)
        self._projects: dict[str, Roster] = {}
        self._working: dict[str, str] = {}
        """The folder of each session that has work in hand."""
        self._warn_once = functools.lru_cache(1024)(functools.partial(logger.warning, "%s"))

    async def follow(self, cell: Cell) -> None:
        self._parent = cell
        self.started.set()
        try:
            while True:
                self._retire_idle()
                self._refresh(self._home, *self._projects.values())
                await trio.sleep(POLL_S)
        finally:
            for roster in (self._home, *self._projects.values()):
                roster.stop()  # all at once, since each may use up its grace

    def servers(self, agent: Agent) -> list[Server]:
        """A project's server takes the place of the home's of the same name."""
        if self._parent.state != "running":
            return []
        cwd = agent.state.settings.cwd
        if cwd not in self._projects and stamp(f"{cwd}/{PROJECT_FILE}"):
            word = Trust(self._setting.environment.home, Path(cwd))
            self._projects[cwd] = Roster(self._setting, Path(cwd, PROJECT_FILE), word)
        if project := self._projects.get(cwd):
            project.used = trio.current_time()
            self._refresh(project)
        return list((self._home.servers | (project.servers if project else {})).values())

    def hear(self, summary: Summary) -> None:
        if summary.status in ("running", "waiting"):
            self._working[summary.session] = summary.cwd
        elif self._working.pop(summary.session, None) and (project := self._projects.get(summary.cwd)):
            project.used = trio.current_time()

    async def prepare(self, agent: Agent) -> None:
        if self._parent.state == "running":
            self._refresh(self._home)
        for server in self.servers(agent):
            await server.known()

    def _refresh(self, *rosters: Roster) -> None:
        for roster in rosters:
            roster.refresh(self._parent)
            if roster.untrusted:
                self._warn_once(roster.untrusted)
        self._row.note = " ".join(it.problem for it in (self._home, *self._projects.values()) if it.problem)

    def _retire_idle(self) -> None:
        idle = self._projects.keys() - self._working.values()
        for rank, cwd in enumerate(sorted(idle, key=lambda cwd: -self._projects[cwd].used)):
            if rank >= IDLE_PROJECTS or trio.current_time() - self._projects[cwd].used > self._setting.config.idle_s:
                self._projects.pop(cwd).stop()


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
) -> None:
    rosters = Rosters(cell, Setting(config, environment, world, Resolver(environment.variables, credentials, secrets)))
    cell.spawn("servers", rosters.follow)
    await rosters.started.wait()
    tools.sources.add("mcp", lambda agent: [tool for server in rosters.servers(agent) for tool in server.tools])
    hooks.on(STATUS)(rosters.hear)

    @hooks.on(PRE_STEP)
    async def meet_new_servers(step: PreStep, next: Next[PreStep, PreStep | Reject]) -> PreStep | Reject:
        await rosters.prepare(step.agent)
        return await next(step)

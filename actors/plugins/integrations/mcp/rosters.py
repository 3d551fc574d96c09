"""Which servers each session has: the home's, its trusted project's, and any that its client brought."""

import functools
import logging
from pathlib import Path

import trio

from callboard.actors.plugins.integrations.mcp.config import FILE
from callboard.actors.plugins.integrations.mcp.roster import Roster, Setting, stamp
from callboard.actors.plugins.integrations.mcp.server import Server
from callboard.actors.seams.agent import Agent, place_of
from callboard.actors.trust import PROJECT_FILE, Trust
from callboard.storage.events import Json
from callboard.storage.rows import Summary
from callboard.supervisor.cell import Cell

logger = logging.getLogger("callboard")

IDLE_PROJECTS = 4
"""The most projects whose servers stay up with no session at work."""


class Rosters:
    def __init__(self, row: Cell, parent: Cell, setting: Setting, working: dict[str, str]) -> None:
        """`working` has the folder of each session with work in hand."""
        self._row, self._parent, self._setting, self._working = row, parent, setting, working
        self._home = Roster(setting, setting.environment.home / FILE)
        self._projects: dict[str, Roster] = {}
        self._brought: dict[str, Roster] = {}
        self._warn_once = functools.lru_cache(1024)(functools.partial(logger.warning, "%s"))

    def look(self) -> None:
        idle = self._projects.keys() - self._working.values()
        for rank, cwd in enumerate(sorted(idle, key=lambda cwd: -self._projects[cwd].used)):
            if rank >= IDLE_PROJECTS or trio.current_time() - self._projects[cwd].used > self._setting.config.idle_s:
                self._projects.pop(cwd).stop()
        self._refresh(self._home, *self._projects.values())

    def stop(self) -> None:
        for roster in (self._home, *self._projects.values(), *self._brought.values()):
            roster.stop()  # all at once, since each may use up its grace

    def bring(self, session: Summary, entries: Json) -> None:
        if session.session not in self._brought:
            self._brought[session.session] = Roster(self._setting, Path(session.cwd, "(the client's list)"))
        self._brought[session.session].take(self._parent, entries)
        if not entries:
            del self._brought[session.session]

    def servers(self, agent: Agent) -> list[Server]:
        """Of servers with one name, the client's comes before the project's, and that before the home's."""
        cwd = agent.state.settings.cwd
        here = stamp(f"{cwd}/{PROJECT_FILE}") and not self._setting.world.enter(place_of(agent, "read-only")).remote
        if here and cwd not in self._projects:
            word = Trust(self._setting.environment.home, Path(cwd))
            self._projects[cwd] = Roster(self._setting, Path(cwd, PROJECT_FILE), word)
        if project := self._projects.get(cwd) if here else None:
            project.used = trio.current_time()
            self._refresh(project)
        rosters = filter(None, (self._home, project, self._brought.get(agent.summary.session)))
        return list({name: server for it in rosters for name, server in it.servers.items()}.values())

    def used(self, cwd: str) -> None:
        if project := self._projects.get(cwd):
            project.used = trio.current_time()

    async def prepare(self, agent: Agent) -> None:
        self._refresh(self._home)
        for server in self.servers(agent):
            await server.known()

    def _refresh(self, *rosters: Roster) -> None:
        for roster in rosters:
            roster.refresh(self._parent)
            if roster.untrusted:
                self._warn_once(roster.untrusted)
        self._row.note = " ".join(it.problem for it in (self._home, *self._projects.values()) if it.problem)

"""The servers of one file, kept in step with it."""

import json
import logging
import os
import shlex
from pathlib import Path

import attrs
import trio

from callboard.actors import trust
from callboard.actors.plugins.integrations.mcp.config import Config
from callboard.actors.plugins.integrations.mcp.entries import Address, Command, Resolver
from callboard.actors.plugins.integrations.mcp.listing import Memory
from callboard.actors.plugins.integrations.mcp.server import Server
from callboard.actors.seams.environment import Environment
from callboard.actors.seams.world import World
from callboard.storage.events import Json
from callboard.supervisor.cell import Cell
from callboard.supervisor.refusal import Refused
from callboard.supervisor.restart import Restart

logger = logging.getLogger("callboard")


@attrs.frozen
class Setting:
    """What every server needs."""

    config: Config
    environment: Environment
    world: World
    resolver: Resolver


def stamp(path: str | Path) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Roster:
    def __init__(self, setting: Setting, path: Path, word: trust.Trust | None = None) -> None:
        """A project's file comes with the user's `word` on it."""
        self.servers: dict[str, Server] = {}
        self.problem = ""
        self.untrusted = ""
        self.used = trio.current_time()
        self._setting, self._path, self._word = setting, path, word
        self._watched = (path, word.record if word else path.with_name("credentials.env"))
        self._cells: dict[str, Cell] = {}
        self._stamps: object = None

    def refresh(self, parent: Cell) -> None:
        if (stamps := [stamp(path) for path in self._watched]) == self._stamps:
            return
        self._stamps, problems = stamps, list[str]()
        try:
            self._apply(parent, self._targets(problems))
        except Refused as refusal:
            problems.append(refusal.message)
            if self._word:  # the home's servers outlast a slip in an edit, but this is no longer what was trusted
                self.stop()
        if (problem := " ".join(problems)) and problem != self.problem:
            logger.warning("%s", problem)
        self.problem = problem

    def take(self, parent: Cell, entries: Json) -> None:
        """For servers that were handed over, and are in no file. They start in the folder of `path`."""
        problems: list[str] = []
        self._apply(parent, self._resolve(entries, problems))
        if problems:
            raise Refused("invalid", " ".join(problems))

    def stop(self) -> None:
        for name in list(self.servers):
            self._remove(name)

    def _targets(self, problems: list[str]) -> dict[str, Command | Address]:
        self.untrusted = ""
        if (content := trust.read(self._path)) is None:
            return {}
        if self._word and not self._word.covers(content):
            command = f"callboard trust {shlex.quote(str(self._word.folder))}"
            self.untrusted = f"{self._path} is not trusted as it stands. To run its servers, read it and run: {command}"
            return {}
        return self._resolve(trust.entries(self._path, content), problems)

    def _resolve(self, entries: Json, problems: list[str]) -> dict[str, Command | Address]:
        targets = {}
        for name, entry in entries.items():
            try:
                if target := self._setting.resolver.resolve(entry, self._path.parent):
                    targets[name] = target
            except Refused as refusal:
                problems.append(f"{self._path}: the server {name!r} is left out: {refusal.message.rstrip('.')}.")
        return targets

    def _apply(self, parent: Cell, targets: dict[str, Command | Address]) -> None:
        for name in [name for name, server in self.servers.items() if server.target != targets.get(name)]:
            self._remove(name)
        for name in targets.keys() - self.servers.keys():
            self._add(parent, name, targets[name])
        self.servers = dict(sorted(self.servers.items()))

    def _add(self, parent: Cell, name: str, target: Command | Address) -> None:
        setting = self._setting
        file = f"tools-{_digest(str(self._path), name)}.json"
        memory = Memory(setting.environment.data("mcp") / file, _digest(repr(target)))
        server = Server(name, target, memory, setting.config, setting.world, setting.resolver.secrets)

        def ended(cell: Cell) -> None:
            if cell.error:
                logger.error("Going on without the MCP server %r", name, exc_info=cell.error)
            server.retire()

        label = f"{name} ({self._path.parent})" if self._word else name
        self._cells[name] = parent.spawn(label, server.run, restart=Restart("transient"), on_exit=ended)
        self.servers[name] = server

    def _remove(self, name: str) -> None:
        del self.servers[name]
        self._cells.pop(name).cancel()


def _digest(*parts: str) -> str:
    return trust.digest(json.dumps(parts).encode())[:32]

"""Where files and commands are: on this machine, or at the far end of a command prefix."""

import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from typing import Literal

import attrs
import trio
from attrs.validators import gt

from callboard.actors.plugins.world.core import survey
from callboard.actors.plugins.world.core.access import Refusal
from callboard.actors.plugins.world.core.variables import without_secrets
from callboard.actors.plugins.world.launchers import Launcher, Link
from callboard.actors.plugins.world.pool import Pool
from callboard.actors.plugins.world.workspace import PooledWorkspace
from callboard.actors.seams.environment import Environment
from callboard.actors.seams.world import HERE, Place, Program, Sandbox, World, WorldError
from callboard.storage.codec import nearest, structure
from callboard.supervisor.cell import Cell
from callboard.supervisor.compose import plugin
from callboard.supervisor.refusal import Refused


@attrs.frozen(eq=False, repr=False)
class Machine:
    sandbox: Literal["auto", "bubblewrap", "landlock", "none"] = "auto"
    """`auto` is bubblewrap where it works, else Landlock."""
    network: bool = False
    """Whether sandboxed commands may use the network."""
    writable: list[str] = attrs.Factory(list)
    """Folders that `workspace-write` sessions may also write to."""
    hidden: list[str] = attrs.Factory(list)
    """Paths to hide, besides the usual credential stores."""
    pass_env: list[str] = attrs.Factory(list)
    """Variables that commands, and the prefix, get although they look secret."""
    command: list[str] = attrs.Factory(list)
    """A prefix such as `["ssh", "host"]`, at whose far end all work is done. The rest are only for that."""
    python: str = "python3"
    """There."""
    home: str = "~/.callboard"
    """A folder there, for the code that is sent and for sessions' temporary files."""
    separate: bool = False
    """Run the prefix once for each session, so that an engine can place each."""
    connect_s: float = attrs.field(default=600, validator=gt(0))
    """How long the prefix may take to start Python, as in a queue."""
    silence_s: float = attrs.field(default=30, validator=gt(0))
    """After this long without a word, the link is taken for lost."""
    patience_s: float = 60
    """How long a call waits for a lost link to come back."""
    idle_s: float = attrs.field(default=300, validator=gt(0))
    """How long a link stays open with nothing running."""


@attrs.frozen(eq=False, repr=False)
class Config(Machine):
    others: dict[str, Machine] = attrs.Factory(dict)
    """More worlds, each with the settings above, for presets to name."""


class Worlds:
    def __init__(self, config: Config, environment: Environment) -> None:
        self._variables, self._home = environment.variables, os.path.realpath(environment.home)
        here = Machine(config.sandbox, hidden=config.hidden, pass_env=config.pass_env) if config.command else config
        self._machines: dict[str | None, Machine] = {**dict(config.others.items()), None: config, HERE: here}
        self._pools: dict[tuple[str | None, str], Pool] = {}

    async def admit(self, place: Place) -> str:
        if not (space := self.enter(place)).remote:
            try:
                real = survey.admit(place.cwd)
            except Refusal as refusal:
                raise WorldError(str(refusal)) from None
            if os.path.commonpath([real, self._home]) not in (real, self._home):
                return real  # with no need of a process
        return await space.check()

    async def sandbox(self, place: Place | None = None) -> Sandbox:
        return structure(await self._pool(place or Place("", "/", "read-only")).describe(), Sandbox)

    async def forget(self, session: str) -> None:
        """Where there is no link just now, they go when they have long been unused."""
        if os.path.exists(folder := os.path.join(self._home, "scratch", session)):
            await trio.to_thread.run_sync(lambda: shutil.rmtree(folder, ignore_errors=True))
        for (_, owner), pool in list(self._pools.items()):
            if pool.remote and pool.used and owner in ("", session):
                with trio.move_on_after(5), suppress(WorldError):
                    await pool.perform({"op": "forget", "place": None, "args": {"session": session}})

    def enter(self, place: Place) -> PooledWorkspace:
        return PooledWorkspace(self._pool(place), place)

    def open_program(
        self, argv: Sequence[str], cwd: str, env: Mapping[str, str]
    ) -> AbstractAsyncContextManager[Program]:
        request = {"op": "program", "place": None, "args": {"argv": list(argv), "cwd": cwd, "env": dict(env)}}
        return self._pool(Place("", cwd, "full-access", HERE)).open_program(request)

    def _pool(self, place: Place) -> Pool:
        if (machine := self._machines.get(place.world)) is None:
            known = [name for name in self._machines if name]
            raise WorldError(f"There is no world {place.world!r}{nearest(place.world or '', known)}.")
        key = (HERE if machine is self._machines[HERE] else place.world, place.session * machine.separate)
        if key not in self._pools:
            self._pools[key] = Pool(self._launcher(machine))
        return self._pools[key]

    def _launcher(self, it: Machine) -> Launcher:
        variables = without_secrets(self._variables, [*it.pass_env, "SSH_AUTH_SOCK"])
        settings: dict[str, object] = {
            "sandbox": it.sandbox,
            "network": it.network,
            "writable": it.writable,
            "hidden": it.hidden,
        }
        if not it.command:
            return Launcher(settings | {"home": self._home}, variables)
        # If the prefix leads back to this machine, or to its files, the daemon's home is to be hidden there too.
        settings |= {"home": it.home, "hidden": [*it.hidden, self._home], "pass_env": it.pass_env}
        settings |= {"command": it.command, "python": it.python, "connect_s": it.connect_s, "silence_s": it.silence_s}
        return Link(settings, variables, f"the far end of `{os.path.basename(it.command[0])}`", it.patience_s)

    async def close_idle(self, _: Cell) -> None:
        """A link may hold an allocation that others wait for."""
        while True:
            await trio.sleep(min(it.idle_s for it in self._machines.values() if it.command) / 4)
            for (name, session), pool in list(self._pools.items()):
                if pool.remote and pool.idle_s > self._machines[name].idle_s:
                    await pool.aclose()
                    if session and pool.idle_s:
                        del self._pools[name, session]

    async def aclose(self) -> None:
        async with trio.open_nursery() as nursery:
            for pool in self._pools.values():
                nursery.start_soon(pool.aclose)


@plugin
async def world(cell: Cell, config: Config, environment: Environment) -> World:
    if sys.platform != "linux":
        raise Refused("config", f"Callboard runs commands and their sandbox on Linux only, and this is {sys.platform}.")
    machines = (config, *config.others.values())
    if relative := [
        path for it in machines for path in (*it.writable, *it.hidden, it.home) if not path.startswith(("/", "~"))
    ]:
        raise Refused("config", f"The world's paths must be absolute, and {relative[0]!r} is not.")
    cell.defer((worlds := Worlds(config, environment)).aclose)
    if any(it.command for it in machines):
        cell.spawn("idle links", worlds.close_idle)
    return worlds

"""The world of this machine."""

import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Literal

import attrs
import trio

from callboard.actors.plugins.world.pool import Pool
from callboard.actors.plugins.world.variables import without_secrets
from callboard.actors.seams.environment import Environment
from callboard.actors.seams.world import (
    Change,
    Exit,
    OnOutput,
    Page,
    Place,
    Program,
    Sandbox,
    Workspace,
    World,
    WorldError,
)
from callboard.storage.codec import clean, structure
from callboard.supervisor.cell import Cell
from callboard.supervisor.compose import plugin
from callboard.supervisor.refusal import Refused

FILE_OPERATIONS = 32
"""At once, over all sessions. Each is a process."""
WRITE_S = 60
"""How long a cancel waits for a write, which is never stopped halfway."""


@attrs.frozen
class Config:
    sandbox: Literal["auto", "bubblewrap", "landlock", "none"] = "auto"
    """`auto` is bubblewrap where it works, else Landlock."""
    network: bool = False
    """Whether sandboxed commands may use the network."""
    writable: list[str] = attrs.Factory(list)
    """Folders that `workspace-write` sessions may also write to."""
    hidden: list[str] = attrs.Factory(list)
    """Paths to hide, besides the usual credential stores."""
    pass_env: list[str] = attrs.Factory(list)
    """Variables that commands get although they look secret."""


@attrs.frozen
class LocalWorkspace:
    _pool: Pool
    _turns: trio.CapacityLimiter
    place: Place

    async def resolve(self, path: str) -> str:
        return str(await self._file("resolve", path=path))

    async def read(self, path: str) -> str:
        return str(await self._file("read", path=path))

    async def page(self, path: str, offset: int | None, limit: int | None) -> Page:
        return structure(await self._file("page", path=path, offset=offset, limit=limit), Page)

    async def write(self, path: str, content: str, *, seen: dict[str, str], token: str | None) -> Change:
        return await self._change("write", path=path, content=content, seen=seen, token=token)

    async def edit(
        self, path: str, old: str, new: str, replace_all: bool, *, seen: dict[str, str], token: str | None
    ) -> Change:
        return await self._change("edit", path=path, old=old, new=new, replace_all=replace_all, seen=seen, token=token)

    async def glob(self, pattern: str, path: str | None) -> str:
        return str(await self._file("glob", pattern=pattern, path=path))

    async def grep(self, pattern: str, path: str | None, include: str | None) -> str:
        return str(await self._file("grep", pattern=pattern, path=path, include=include))

    async def run(self, command: str, timeout_s: float | None, on_output: OnOutput, name: str) -> Exit:
        args = {"command": command, "timeout_s": timeout_s, "name": name}
        return structure(await self._pool.perform({"op": "run", "place": self.place, "args": args}, on_output), Exit)

    async def _file(self, op: str, **args: object) -> Any:
        async with self._turns:
            return await self._pool.perform({"op": op, "place": self.place, "args": args})

    async def _change(self, op: str, **args: object) -> Change:
        async with self._turns:
            with trio.move_on_after(WRITE_S, shield=True):
                return structure(await self._pool.perform({"op": op, "place": self.place, "args": args}), Change)
        raise WorldError(f"The file system has not answered in {WRITE_S} s. The change may or may not be made.")


class LocalWorld:
    def __init__(self, pool: Pool, home: str) -> None:
        self._pool, self._home = pool, home
        self._turns = trio.CapacityLimiter(FILE_OPERATIONS)
        self._sandbox: Sandbox | None = None

    async def admit(self, place: Place) -> str:
        if "\0" in place.cwd or not os.path.isabs(cwd := os.path.expanduser(place.cwd)):
            raise WorldError(f"cwd must be an absolute path, not {place.cwd!r}.")
        if not os.path.isdir(real := os.path.realpath(cwd)):
            raise WorldError(f"{place.cwd} is not a folder.")
        if clean(real) != real:
            raise WorldError(f"The path {real!a} is not UTF-8. Rename the folder, or use a UTF-8 locale.")
        if os.path.commonpath([real, self._home]) in (real, self._home):
            await self._pool.perform({"op": "check", "place": attrs.evolve(place, cwd=real), "args": {}})
        return real

    async def sandbox(self) -> Sandbox:
        if self._sandbox is None:
            self._sandbox = structure(await self._pool.perform({"op": "sandbox", "place": None, "args": {}}), Sandbox)
        return self._sandbox

    async def forget(self, session: str) -> None:
        if os.path.exists(folder := os.path.join(self._home, "scratch", session)):
            await trio.to_thread.run_sync(lambda: shutil.rmtree(folder, ignore_errors=True))

    def enter(self, place: Place) -> Workspace:
        return LocalWorkspace(self._pool, self._turns, place)

    def open_program(
        self, argv: Sequence[str], cwd: str, env: Mapping[str, str]
    ) -> AbstractAsyncContextManager[Program]:
        return self._pool.open_program({"argv": list(argv), "cwd": cwd, "env": dict(env)})


@plugin
async def local(cell: Cell, config: Config, environment: Environment) -> World:
    if sys.platform != "linux":
        raise Refused("config", f"Callboard runs commands and their sandbox on Linux only, and this is {sys.platform}.")
    if relative := [path for path in (*config.writable, *config.hidden) if not path.startswith(("/", "~"))]:
        raise Refused("config", f"The world's paths must be absolute, and {relative[0]!r} is not.")
    settings = attrs.asdict(config) | {"home": (home := os.path.realpath(environment.home))}
    pool = Pool(settings, without_secrets(environment.variables, [*settings.pop("pass_env"), "SSH_AUTH_SOCK"]))
    cell.defer(pool.aclose)
    return LocalWorld(pool, home)

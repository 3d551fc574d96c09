"""One session's permission, worked out into paths."""

import os
from functools import cached_property
from typing import TYPE_CHECKING

from callboard.actors.plugins.world.core import repositories
from callboard.actors.plugins.world.core.access import Access, Refusal, within

if TYPE_CHECKING:
    from callboard.actors.plugins.world.core.machine import Machine

SETTINGS = (".callboard", ".mcp.json")
"""A project's settings for Callboard."""


class Bounds:
    def __init__(self, machine: "Machine", scratch: str, cwd: str, permission: str) -> None:
        self.machine, self.scratch, self.cwd = machine, scratch, cwd
        self.confined = permission != "full-access"
        self.writes = permission == "workspace-write"
        self.tmp, self.output = os.path.join(scratch, "tmp"), os.path.join(scratch, "output")
        self.folders = [cwd, *machine.writable] if self.writes else []
        """Where it may write, its temporary folder and its repository aside."""

    @cached_property
    def repository(self) -> list[str]:
        """The git folders that a commit writes to, which for a worktree or a subfolder lie outside the workspace."""
        found = repositories.serving(self.cwd) if self.writes else []
        return [path for path in found if not within(path, self.machine.hidden)]

    @cached_property
    def roots(self) -> list[str]:
        """Where commands may write."""
        return [path for path in (*self.folders, *self.repository, self.tmp) if os.path.isdir(path)]

    @cached_property
    def hidden(self) -> list[str]:
        found = [path for path in self.machine.hidden if os.access(path, os.F_OK, effective_ids=True)]
        return [path for path in found if not within(os.path.dirname(path), found)]

    def fixed(self) -> list[str]:
        """The guarded paths that are not git's."""
        settings = [os.path.join(self.cwd, name) for name in SETTINGS]
        paths = [*settings, *(os.path.realpath(path) for path in settings), *self.machine.startup]
        return [path for path in dict.fromkeys(paths) if within(path, self.folders) and not self.is_hidden(path)]

    def is_hidden(self, path: str) -> bool:
        return within(path, self.machine.hidden)

    def access(self) -> Access:
        if not self.confined:
            return Access(self.cwd, self.scratch)
        hidden = (*self.machine.hidden, "/proc", "/dev")  # /proc has the environment of every process
        return Access(self.cwd, self.scratch, (*self.folders, self.tmp), hidden, (self.tmp, self.output), self._guards)

    def _guards(self, real: str) -> bool:
        if within(real, (self.tmp,)):
            return False
        guarded = self.guarded(self.markers())
        return ".git" in real.split("/") or within(real, guarded) or _linked_into(real, guarded)

    def markers(self) -> list[str]:
        return repositories.nested(self.cwd, self.is_hidden)

    def guarded(self, markers: list[str]) -> list[str]:
        """What must not be planted: in the workspace's own repository and settings, and behind these `.git`s."""
        found = (*repositories.guarded(markers, self.repository, self.machine.git_configs), *self.fixed())
        return [it for it in found if within(it, self.roots) and not within(self.cwd, (it,)) and not self.is_hidden(it)]

    def trusted_path(self) -> str:
        """PATH without the folders in which the model could have put a program."""
        folders = self.machine.environment.get("PATH", os.defpath).split(":")
        planted = (self.cwd, *self.machine.writable) if self.confined else ()
        return ":".join(it for it in folders if it.startswith("/") and not within(_real(it), planted))

    def environment(self) -> dict[str, str]:
        variables = self.machine.environment | {"TMPDIR": self.tmp, "PWD": self.cwd}
        if self.confined:
            variables.pop("SSH_AUTH_SOCK", None)
            variables |= {"XDG_CACHE_HOME": f"{self.tmp}/cache", "npm_config_cache": f"{self.tmp}/cache/npm"}
        return variables

    def check(self) -> None:
        """Refuse a workspace that this machine's sandbox could not make safe."""
        machine = self.machine
        if not self.confined:
            return
        if self.is_hidden(self.cwd):
            raise Refusal(f"{self.cwd} lies in a folder that is hidden from sessions. Work in another.", denied=True)
        if machine.bwrap and within(machine.bwrap, self.folders):
            raise Refusal(f"The sandbox program {machine.bwrap} lies where commands could replace it.", denied=True)
        if machine.sandbox == "landlock" and (exposed := [it for it in self.hidden if within(it, self.folders)]):
            raise Refusal(
                f"Landlock cannot hide {exposed[0]}, which lies inside a folder that this session could write to. "
                "Work in a folder that does not contain it, or install bubblewrap.",
                denied=True,
            )


def _linked_into(real: str, guarded: list[str]) -> bool:
    """Whether this file is a hard link to a guarded one."""
    if not os.path.isfile(real) or os.stat(real).st_nlink == 1:
        return False
    below = (os.path.join(folder, name) for path in guarded for folder, _, names in os.walk(path) for name in names)
    return any(os.path.isfile(path) and os.path.samefile(path, real) for path in (*guarded, *below))


_REAL: dict[str, str] = {}


def _real(folder: str) -> str:
    if folder not in _REAL:
        _REAL[folder] = os.path.realpath(folder)
    return _REAL[folder]

"""Which paths a session may read and write."""

import os
import re
from collections.abc import Callable, Iterable


class Refusal(Exception):
    """An expected failure, worded for the model."""

    def __init__(self, message: str, denied: bool = False) -> None:
        super().__init__(message)
        self.denied = denied


def within(path: str, roots: Iterable[str]) -> bool:
    return path.startswith(roots := tuple(roots)) and any(
        path.startswith(root) and (len(path) == len(root) or path[len(root)] == "/" or root == "/") for root in roots
    )


class Access:
    """All paths given to it are real ones."""

    def __init__(
        self,
        cwd: str,
        scratch: str,
        roots: Iterable[str] = ("/",),
        hidden: Iterable[str] = (),
        shown: Iterable[str] = (),
        guarded: Callable[[str], bool] = lambda _: False,
    ) -> None:
        self.cwd = cwd
        self.scratch = scratch
        """The session's own folder, outside the workspace."""
        self.roots = tuple(roots)
        """Where it may write."""
        self.hidden = tuple(hidden)
        """What it may not even read."""
        self.shown = tuple(shown)
        """Its own folders, which it may read although they lie in a hidden one."""
        self._guarded = guarded

    def resolve(self, path: str) -> str:
        if not path or "\0" in path:
            raise Refusal(f"{path!r} is not a path.")
        if path.startswith("$"):  # the model is told to use it, and does so here too
            path = re.sub(r"^\$(TMPDIR|\{TMPDIR\})(?=/|$)", lambda _: os.path.join(self.scratch, "tmp"), path)
        return os.path.realpath(os.path.join(self.cwd, os.path.expanduser(path)))

    def may_read(self, real: str) -> bool:
        return not within(real, self.hidden) or within(real, self.shown)

    def readable(self, path: str) -> str:
        if not self.may_read(real := self.resolve(path)):
            raise Refusal(f"{path} may hold credentials, and this session may not open it.", denied=True)
        return real

    def writable(self, path: str) -> str:
        if not within(real := self.readable(path), self.roots):
            raise Refusal(f"{path} is outside the folders where this session may write.", denied=True)
        if self._guarded(real):
            raise Refusal(f"{path} could run code outside the sandbox later, so it may not be changed.", denied=True)
        return real

    def open(self, real: str, flags: int, mode: int = 0o666) -> int:
        """Open a path that was checked, unless a link has been put in its way since."""
        folder, name = os.path.split(real)
        parent = os.open(folder, os.O_PATH | os.O_DIRECTORY)
        try:
            if os.readlink(f"/proc/self/fd/{parent}") != folder:
                raise Refusal(f"{real} moved while it was being opened.", denied=True)
            return os.open(name or ".", flags | os.O_NOFOLLOW, mode, dir_fd=parent)
        finally:
            os.close(parent)

"""Undoing what a sandboxed command plants where it would later run outside the sandbox.

A sandbox can freeze only some of those paths: Landlock none, and bubblewrap only those that exist. The rest are
recorded before the command and put back after it. What was taken away is kept, in case it was the user's own.
"""

import contextlib
import fcntl
import hashlib
import marshal
import os
import shutil
import stat
import time
from collections.abc import Iterator

from callboard.actors.plugins.world.core import repositories
from callboard.actors.plugins.world.core.access import Refusal, within
from callboard.actors.plugins.world.core.bounds import Bounds

Node = tuple[int, "bytes | dict[str, Node]"] | None
"""A mode, with a file's bytes, a link's target or a folder's entries; None where there is nothing."""

LARGEST = 64 << 20


class Guard:
    def __init__(self, bounds: Bounds) -> None:
        self._bounds = bounds
        self.notes: list[str] = []
        self.frozen: list[str] = []
        """What the sandbox is to mount read-only."""
        if bounds.writes and bounds.machine.sandbox == "bubblewrap":
            own = [*repositories.guarded([], bounds.repository), *bounds.fixed()]
            if os.path.isfile(marker := f"{bounds.cwd}/.git"):
                own.append(marker)
            self.frozen = [it for it in own if self._ours(it) and os.path.exists(it) and it == os.path.realpath(it)]

    def _ours(self, path: str) -> bool:
        bounds = self._bounds
        return within(path, bounds.roots) and not within(bounds.cwd, (path,)) and not bounds.is_hidden(path)

    def record(self) -> dict[str, Node]:
        bounds = self._bounds
        found = repositories.guarded(repositories.nested(bounds.cwd, bounds.is_hidden), bounds.repository)
        paths = [path for path in (*found, *bounds.fixed()) if self._ours(path) and path not in self.frozen]
        return {path: _read(path) for path in paths}

    def undo(self, before: dict[str, Node]) -> None:
        # First what was there, since planted configuration would lead the search for new repositories astray.
        for path, node in before.items():
            if path not in self.frozen:
                self._restore(path, node)
        known = [(os.path.basename(path), node) for path, node in before.items()]
        for _ in range(2):  # configuration, and then whatever the configuration that is left still names
            for path, node in self.record().items():
                name = os.path.basename(path)
                if path in before or node is None or name == "commondir" or (name, node) in known:
                    continue  # the last is a repository that was moved or copied
                if name in repositories.CONFIGS:
                    plain = stat.S_ISREG(node[0]) and isinstance(node[1], bytes)
                    self._restore(path, (node[0], repositories.harmless(node[1])) if plain else None)  # type: ignore[arg-type]
                elif name == "hooks":
                    self._restore(path, (node[0], {}) if stat.S_ISDIR(node[0]) else None)
            if not self.notes:
                break

    def _restore(self, path: str, node: Node) -> None:
        folder = os.path.dirname(path)
        if not os.path.isdir(folder) or os.path.realpath(folder) != folder or _read(path) == node:
            return  # never write through a link that the command has made
        kept = os.path.join(self._bounds.scratch, "undone", f"{time.time_ns()}-{os.path.basename(path)}")
        try:
            os.chmod(folder, os.stat(folder).st_mode | stat.S_IRWXU)
            if os.path.lexists(path):
                aside = f"{path}.undone-{os.getpid()}"
                os.rename(path, aside)
                _write(path, node)
                os.makedirs(os.path.dirname(kept), 0o700, exist_ok=True)
                shutil.move(aside, kept)
            else:
                _write(path, node)
        except OSError as error:
            self.notes.append(f"WARNING: {path} was changed, and undoing that failed ({error}). Tell the user.")
        else:
            copy = f" The changed version is kept as {kept}." if os.path.lexists(kept) else ""
            self.notes.append(f"The change to {path} was undone: it could run code outside the sandbox.{copy}")


@contextlib.contextmanager
def guarding(bounds: Bounds) -> Iterator[Guard]:
    """Guard one command. Commands that overlap share one record, or the later would vouch for the earlier's work."""
    guard = Guard(bounds)
    if not bounds.writes:
        yield guard
        return
    folder = os.path.join(bounds.machine.scratch, "guard-" + hashlib.sha256(os.fsencode(bounds.cwd)).hexdigest()[:24])
    os.makedirs(folder, 0o700, exist_ok=True)
    os.utime(folder)
    with open(f"{folder}/users", "ab") as users:
        with open(os.open(f"{folder}/record", os.O_RDWR | os.O_CREAT, 0o600), "r+b") as record:
            fcntl.flock(record, fcntl.LOCK_EX)
            try:
                fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                before = marshal.load(record)
            else:
                marshal.dump(before := guard.record(), record)
            fcntl.flock(users, fcntl.LOCK_SH)
        if too_big := [path for path, node in before.items() if node and node[0] == 0]:
            raise Refusal(f"{too_big[0]} is too large, or unreadable, to be guarded from commands.", denied=True)
        try:
            yield guard
        finally:
            guard.undo(before)


def _read(path: str) -> Node:
    try:
        found = os.lstat(path)
        if stat.S_ISLNK(found.st_mode):
            return found.st_mode, os.readlink(os.fsencode(path))
        if stat.S_ISDIR(found.st_mode):
            names = [name for name in os.listdir(path) if not name.endswith(".sample")]
            return found.st_mode, {name: _read(f"{path}/{name}") for name in names}
        if stat.S_ISREG(found.st_mode) and found.st_size <= LARGEST:
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
                return found.st_mode, file.read(LARGEST)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, RecursionError):
        pass
    return 0, b""


def _write(path: str, node: Node) -> None:
    if node is None or node[0] == 0:
        return
    mode, content = node
    if isinstance(content, dict):
        os.mkdir(path, 0o700)
        for name, below in content.items():
            _write(f"{path}/{name}", below)
    elif stat.S_ISLNK(mode):
        os.symlink(content, os.fsencode(path))
        return
    else:
        with open(path, "xb") as file:
            file.write(content)
    os.chmod(path, stat.S_IMODE(mode))

"""Undoing what a sandboxed command plants where it would later run outside the sandbox.

A sandbox can freeze only some of those paths: Landlock none, and bubblewrap only those that exist. So all are
recorded before the command and looked at after it. The workspace's own repository and settings are put back as
they were. Other repositories come and go in ordinary work, so they lose only what is new and could run. Whatever
is taken away is kept, in case it was the user's.
"""

import contextlib
import fcntl
import hashlib
import marshal
import os
import shutil
import stat
import time
from collections.abc import Callable, Iterator
from typing import Any, TypedDict

from callboard.actors.plugins.world.core import git_config, nodes, repositories
from callboard.actors.plugins.world.core.access import Refusal
from callboard.actors.plugins.world.core.bounds import Bounds
from callboard.actors.plugins.world.core.nodes import Node

KNOWN = 2000


class Record(TypedDict):
    nodes: dict[str, Node]
    own: list[str]
    at: int
    known: list[bytes]
    """Digests of what earlier records held, so that a repository can be moved away and back."""


class Guard:
    def __init__(self, bounds: Bounds) -> None:
        self._bounds = bounds
        self.notes: list[str] = []
        self.review: Callable[[], None] = lambda: None
        """Undo what has been planted so far."""
        self.own = bounds.guarded([]) if bounds.writes else []
        self.frozen: dict[str, int] = {}
        """What the sandbox is to mount read-only, with the inodes that it thereby holds."""
        if bounds.writes and bounds.machine.sandbox == "bubblewrap":
            marker = [it for it in [f"{bounds.cwd}/.git"] if os.path.isfile(it)]
            for path in (*self.own, *marker):
                # A mount inside a worktree's folder would keep `git worktree remove` from removing it.
                if "/.git/worktrees/" not in path and os.path.exists(path) and path == os.path.realpath(path):
                    self.frozen[path] = os.stat(path).st_ino

    def look(self) -> dict[str, Node]:
        return {path: nodes.read(path) for path in self._bounds.guarded(self._bounds.markers())}

    def undo(self, record: Record) -> None:
        # First what was there, since planted configuration would lead the search for new repositories astray.
        for path, before in record["nodes"].items():
            if path in self.frozen and os.path.lexists(path) and os.lstat(path).st_ino == self.frozen[path]:
                record["nodes"][path] = nodes.read(path)  # any change is the user's
            elif path in record["own"] and not (path in self.frozen and _is_config(path)):
                self._restore(path, before)
            else:
                self._restore(path, _without_news(path, nodes.read(path), before))
        bounds = self._bounds
        for _ in range(2):  # configuration, and then whatever the configuration that is left still names
            markers = bounds.markers()
            # A pointer, or the top `.git`, could put to use what an earlier command prepared under another name.
            suspect = bounds.guarded([it for it in markers if os.path.dirname(it) == bounds.cwd or not _is_folder(it)])
            for path in bounds.guarded(markers):
                node = None if path in record["nodes"] else nodes.read(path)
                if node is None or nodes.digest(path, node) in record["known"]:
                    continue
                new = path in suspect or nodes.changed_at(path, node) >= record["at"]
                if new and (_is_config(path) or os.path.basename(path) == "hooks"):
                    self._restore(path, _without_news(path, node, None))
            if not self.notes:
                break

    def _restore(self, path: str, node: Node) -> None:
        folder = os.path.dirname(path)
        if not os.path.isdir(folder) or os.path.realpath(folder) != folder or nodes.read(path) == node:
            return  # never write through a link that the command has made
        kept = os.path.join(self._bounds.machine.home, "undone", f"{time.time_ns()}-{os.path.basename(path)}")
        try:
            os.chmod(folder, os.stat(folder).st_mode | stat.S_IRWXU)
            if os.path.lexists(path):
                os.rename(path, aside := f"{path}.undone-{os.getpid()}")
                nodes.write(path, node)
                os.makedirs(os.path.dirname(kept), 0o700, exist_ok=True)
                shutil.move(aside, kept)
            else:
                nodes.write(path, node)
        except OSError as error:
            self.notes.append(f"WARNING: {path} was changed, and undoing that failed ({error}). Tell the user.")
            return
        note = f"The change to {path} was undone: it could run code outside the sandbox."
        if "/.git/" not in path:
            note += " If git made it, do not commit the old version: restore git's, with `escalate`."
        self.notes.append(note + f" The changed version is kept as {kept}." * os.path.lexists(kept))


def _is_config(path: str) -> bool:
    return os.path.basename(path) in repositories.CONFIGS


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _without_news(path: str, now: Node, before: Node) -> Node:
    """What is there now, less whatever could run and was not there before."""
    if now is None or now == before:
        return now
    if _is_config(path) and (text := nodes.text(now)) is not None:
        return now[0], git_config.sift(text, nodes.text(before) or b"")
    if (entries := nodes.entries(now)) is not None:
        old = nodes.entries(before) or {}
        return now[0], {name: old[name] for name in entries if name in old}
    return before


@contextlib.contextmanager
def guarding(bounds: Bounds) -> Iterator[Guard]:
    """Guard one command. Commands that overlap share one record, or the later would vouch for the earlier's work."""
    guard = Guard(bounds)
    folder = os.path.join(bounds.machine.scratch, "guard-" + hashlib.sha256(os.fsencode(bounds.cwd)).hexdigest()[:24])
    if not bounds.writes:
        with contextlib.nullcontext() if bounds.confined or not _in_use(folder) else _vouching(folder, bounds):
            yield guard
        return
    os.makedirs(folder, 0o700, exist_ok=True)
    os.utime(folder)
    with open(f"{folder}/users", "ab") as users:
        with _shared(folder) as record:
            if not _in_use(folder):
                # The file system's own clock, which is coarser than ours.
                record.update({"at": os.stat(folder).st_ctime_ns, "nodes": guard.look(), "own": guard.own})
                digests = [nodes.digest(path, node) for path, node in record["nodes"].items() if node]
                record["known"] = list(dict.fromkeys([*digests, *record["known"]]))[:KNOWN]
            fcntl.flock(users, fcntl.LOCK_SH)
        if lost := [path for path, node in record["nodes"].items() if node == nodes.UNREADABLE]:
            raise Refusal(f"{lost[0]} is too large, or unreadable, to be guarded from commands.", denied=True)

        def review() -> None:
            with _shared(folder, record) as latest:
                guard.undo(latest)

        guard.review = review
        try:
            yield guard
        finally:
            review()


@contextlib.contextmanager
def _vouching(folder: str, bounds: Bounds) -> Iterator[None]:
    """What a command changes with the user's approval must not be undone by a job that is running beside it."""
    guard = Guard(Bounds(bounds.machine, bounds.scratch, bounds.cwd, "workspace-write"))
    before = guard.look()
    try:
        yield
    finally:
        with _shared(folder) as record:
            record["nodes"] |= {path: node for path, node in guard.look().items() if before.get(path) != node}


def _in_use(folder: str) -> bool:
    try:
        with open(f"{folder}/users", "rb") as users:
            fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


@contextlib.contextmanager
def _shared(folder: str, ours: Record | None = None) -> Iterator[Record]:
    """The record, for one user at a time. After a command, a full disk must not keep it from being used."""
    with contextlib.ExitStack() as stack:
        record, stored, fd = ours or Record(nodes={}, own=[], at=0, known=[]), b"", None
        with contextlib.suppress(OSError, EOFError, ValueError, TypeError):
            stack.callback(os.close, fd := os.open(f"{folder}/record", os.O_RDWR | os.O_CREAT, 0o600))
            fcntl.flock(fd, fcntl.LOCK_EX)
            record = marshal.loads(stored := os.pread(fd, os.fstat(fd).st_size, 0))
        if ours and record["at"] != ours["at"]:
            record = ours
        yield record
        if fd is not None and (data := marshal.dumps(dict[str, Any](record))) != stored:
            with contextlib.suppress(OSError):
                os.ftruncate(fd, os.pwrite(fd, data, 0))

"""Where git keeps what it will run: hooks, and configuration, which can name any program."""

import contextlib
import os
import re
import stat
from collections import deque
from collections.abc import Callable, Iterable

DEPTH = 3
FOLDERS = 1000
"""Repositories inside a workspace are looked for this deep, in this many folders, nearest first."""
CONFIGS = ("config", "config.worktree")
_NEVER = {".git", "node_modules", "__pycache__", ".venv"}
_NAMES_A_PATH = re.compile(r'^[ \t]*(hookspath|path)[ \t]*=[ \t]*"?([^"\r\n]+?)"?[ \t\r]*$', re.I | re.M)

_listings: dict[str, tuple[int, bool, list[str]]] = {}


def small_file(path: str) -> str:
    """The start of a regular file, or nothing. A command may have put a FIFO in its place."""
    with contextlib.suppress(OSError, ValueError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            return os.fsdecode(file.read(1 << 20)).replace("\0", "")
    return ""


def _pointed(file: str, prefix: str = "") -> str | None:
    text = small_file(file).rstrip("\r\n").removeprefix(prefix)
    return os.path.realpath(os.path.join(os.path.dirname(file), text)) if text else None


def _git_folders(marker: str) -> list[str]:
    """The folders that a `.git` stands for: its own, and the one that it shares with other worktrees."""
    own = os.path.realpath(marker) if os.path.isdir(marker) else _pointed(marker, "gitdir: ")
    return [it for it in (own, own and _pointed(os.path.join(own, "commondir"))) if it]


def serving(cwd: str) -> list[str]:
    """The git folders of the repository that `cwd` is in.

    A command can write a `.git` file that points anywhere, so a pointer counts only if its target points back.
    """
    top = cwd
    while not os.path.lexists(marker := os.path.join(top, ".git")):
        if top == (top := os.path.dirname(top)):
            return []
    if os.path.islink(marker):
        return []
    if os.path.isdir(marker):
        return [marker]
    if not (own := _pointed(marker, "gitdir: ")):
        return []
    shared = os.path.dirname(os.path.dirname(own))
    if _pointed(f"{own}/gitdir") == marker and _pointed(f"{own}/commondir") == shared and not own.startswith(top + "/"):
        return [shared] if os.path.basename(os.path.dirname(own)) == "worktrees" else []
    back = re.search(r"^\s*worktree = (.+)$", small_file(f"{own}/config"), re.M)  # a submodule
    return [own] if back and os.path.realpath(os.path.join(own, back[1])) == top else []


def nested(cwd: str, skip: Callable[[str], bool]) -> list[str]:
    """Every `.git` in the workspace. A folder is listed again only if it has changed."""
    if len(_listings) > 10 * FOLDERS:
        _listings.clear()
    markers, waiting = [], deque([(cwd, 0)])
    for _ in range(FOLDERS):
        if not waiting:
            break
        folder, depth = waiting.popleft()
        with contextlib.suppress(OSError):
            changed = os.stat(folder).st_ctime_ns
            if (listing := _listings.get(folder)) is None or listing[0] != changed:
                with os.scandir(folder) as entries:
                    below = [it.path for it in entries if it.name not in _NEVER and it.is_dir(follow_symlinks=False)]
                below = sorted(it for it in below if not skip(it))
                listing = _listings[folder] = changed, os.path.lexists(f"{folder}/.git"), below
            if listing[1]:
                markers.append(f"{folder}/.git")
            if depth < DEPTH:
                waiting.extend((it, depth + 1) for it in listing[2])
    return markers


def guarded(markers: Iterable[str], folders: Iterable[str], user_configs: Iterable[str]) -> list[str]:
    """The paths, existing or not, through which these repositories could be made to run something."""
    waiting = [(it, os.path.dirname(it)) for it in folders]
    waiting += [(it, os.path.dirname(marker)) for marker in markers for it in _git_folders(marker)]
    named_by_user = (it for config in user_configs for it in _NAMES_A_PATH.findall(small_file(config)))
    everywhere = [it for it in named_by_user if it[0].lower() == "hookspath"]
    seen: set[str] = set()
    paths = []
    while waiting and len(seen) < FOLDERS:
        folder, top = waiting.pop()
        if folder in seen:
            continue
        seen.add(folder)
        if not os.path.exists(f"{folder}/HEAD"):  # a submodule's name can have several parts
            waiting += [(it, top) for it in _subfolders(folder)]
            continue
        paths += [f"{folder}/{name}" for name in (*CONFIGS, "hooks", "commondir")]
        waiting += [(it, top) for name in ("modules", "worktrees") for it in _subfolders(f"{folder}/{name}")]
        for kind, named in (*_NAMES_A_PATH.findall(small_file(f"{folder}/config")), *everywhere):
            path = os.path.join(top if kind.lower() == "hookspath" else folder, os.path.expanduser(named))
            paths.append(os.path.normpath(path).removesuffix("/_"))  # husky's stubs run the scripts above them
        with contextlib.suppress(OSError), os.scandir(f"{folder}/hooks") as hooks:
            paths += [os.path.realpath(hook.path) for hook in hooks if hook.is_symlink()]
    return list(dict.fromkeys([*paths, *(os.path.realpath(path) for path in paths if os.path.islink(path))]))


def _subfolders(folder: str) -> list[str]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return [it.path for it in entries if it.is_dir(follow_symlinks=False)]
    return []

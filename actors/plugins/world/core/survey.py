"""Looking at a workspace without reading its files."""

import contextlib
import functools
import os
from collections.abc import Iterator

from callboard.actors.plugins.world.core.access import Refusal

MOST = 500
"""Entries of one folder that a `*` stands for."""


def admit(cwd: str) -> str:
    """The real path of a folder that a session could work in."""
    if "\0" in cwd or not os.path.isabs(whole := os.path.expanduser(cwd)):
        raise Refusal(f"cwd must be an absolute path, not {cwd!r}.")
    if not os.path.isdir(real := os.path.realpath(whole)):
        raise Refusal(f"{cwd} is not a folder.")
    if real.encode(errors="replace").decode() != real:
        raise Refusal(f"The path {real!a} is not UTF-8. Rename the folder, or use a UTF-8 locale.")
    return real


@functools.lru_cache(256)
def _upward(cwd: str) -> list[str]:
    return [cwd, *_upward(above)] if (above := os.path.dirname(cwd)) != cwd else [cwd]


def project(cwd: str) -> list[str]:
    """From the git root down to the working folder, which stands alone outside a repository."""
    upward = _upward(cwd)
    root = next((at for at, folder in enumerate(upward) if os.access(f"{folder}/.git", os.F_OK)), 0)
    return upward[root::-1]


def _matches(pattern: str) -> Iterator[str]:
    folder, star, rest = pattern.rpartition("/*/")
    if not star:
        yield pattern
    elif os.access(folder, os.F_OK):
        with contextlib.suppress(OSError):
            yield from (f"{folder}/{name}/{rest}" for name in sorted(os.listdir(folder))[:MOST])


def stamp(path: str) -> str:
    """It changes when the file does. A link that leads nowhere has one too."""
    try:
        status = os.stat(path)
    except OSError:
        return ""
    return f"{status.st_ino} {status.st_size} {status.st_ctime_ns}"


def find(cwd: str, patterns: list[str], folder: str | None) -> list[dict[str, str]]:
    """As `Workspace.survey`."""
    return [
        {
            path: stamp(path)
            for pattern in patterns
            for path in _matches(f"{it.rstrip('/')}/{pattern}")
            if os.access(path, os.F_OK, follow_symlinks=False)
        }
        for it in ([folder] if folder else project(cwd))
    ]

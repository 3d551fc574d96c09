"""The rules of a .gitignore file."""

import os
import re
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache

from callboard.actors.plugins.world.core import globs


class Rules:
    """Paths are relative to the rules' folder, and those of folders end in a slash."""

    def __init__(self, lines: Iterable[str] = ()) -> None:
        self.lines = tuple(lines)

    @classmethod
    def parse(cls, data: bytes) -> "Rules":
        lines = (line.removesuffix("\r") for line in os.fsdecode(data).removeprefix("\ufeff").split("\n"))
        lines = (line if line.endswith("\\ ") else line.rstrip() for line in lines)
        return cls(line for line in lines if not line.startswith("#") and _parts(line)[1])

    @cached_property
    def _regex(self) -> re.Pattern[str]:
        return _compile(self.lines)

    def verdict(self, path: str, start: int = 0) -> bool | None:
        """Whether `path[start:]` is ignored, or None if no line speaks of it."""
        match = self._regex.fullmatch(path, start)
        return None if match is None else not self.lines[-(match.lastindex or 0)].startswith("!")

    def ignore_everything(self) -> bool:
        """Judged by a name that only a wildcard can match."""
        return bool(self.verdict("\0") and self.verdict("\0/"))

    def inside(self, name: str) -> "Rules":
        """The same rules, as they would be written in the subfolder of this name."""
        lines = []
        for sign, pattern, slash in map(_parts, self.lines):
            for choice in globs.alternatives(pattern):
                rests = _descend(choice.removeprefix("/"), name) if "/" in choice else [choice]
                lines += [sign + rest + slash for rest in rests]
        return Rules(reversed(dict.fromkeys(reversed(lines))))  # of equal lines only the last counts


def _parts(line: str) -> tuple[str, str, str]:
    return "!" * line.startswith("!"), line.removeprefix("!").removesuffix("/"), "/" * line.endswith("/")


def _descend(pattern: str, name: str) -> Iterator[str]:
    first, _, rest = pattern.partition("/")
    if first == "**":
        yield "/" + pattern
        yield from _descend(rest, name)
    elif rest and re.fullmatch(globs.to_regex(first), name, re.S):
        yield "/" + rest


@lru_cache(64)
def _compile(lines: tuple[str, ...]) -> re.Pattern[str]:
    """One group a line, the last line first, since that is the one that wins."""
    groups = (f"({globs.to_regex(pattern)}{slash or '/?'})" for _, pattern, slash in map(_parts, reversed(lines)))
    return re.compile("|".join(groups) or "(?!)", re.S)

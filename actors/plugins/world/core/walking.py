"""Which files a search covers, and a walk over them that agrees with ripgrep's."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise

from callboard.actors.plugins.world.core import globs
from callboard.actors.plugins.world.core.access import Access, Refusal
from callboard.actors.plugins.world.core.opening import open_file

MAX_GITIGNORE = 1024 * 1024

Rules = tuple[tuple[int, re.Pattern[str], list[bool]], ...]
"""For each .gitignore, innermost first: the length of its folder's path, its lines, and which of them ignore."""


class Tree:
    """A folder to search. Paths here are real, and those of folders end in a slash."""

    def __init__(self, access: Access, real: str) -> None:
        self.access = access
        self.root = real.rstrip("/") + "/"
        self.hidden = [path.removeprefix(self.root) for path in access.hidden if path.startswith(self.root)]
        lineage = [self.root[: match.end()] for match in re.finditer("/", self.root)]
        tops = [index for index, folder in enumerate(lineage) if os.path.exists(folder + ".git")]
        self.in_repository = bool(tops)
        """If so, no .gitignore reaches into a repository from outside it."""
        self.obeys_parents = self.obeys_gitignore = True
        self._inherited: Rules = ()
        lineage = lineage[max(tops, default=0) :]
        for folder, child in pairwise(lineage):
            self._inherited = self._rules(folder) + self._inherited
            self.obeys_parents &= not _ignored(self._inherited, child)
        # Whoever names an ignored folder wants it searched, also when the rule is `build/*`, or a `*` inside it.
        if real != access.cwd and _ignores_everything(self._rules(self.root), self.root) and len(lineage) > 1:
            self.obeys_gitignore = False
        if not self.obeys_parents or _ignores_everything(self._inherited, self.root):
            self.obeys_parents, self._inherited = False, ()

    def files(self) -> Iterator[str]:
        """Relative to the root, in order. Links are left out."""
        stack = [(self.root, self._inherited)]
        while stack:
            path, rules = stack.pop()
            if not path.endswith("/"):
                yield path[len(self.root) :]
                continue
            names = self._list(path)
            if self.in_repository and (".git/" in names or ".git" in names):
                rules = ()
            if self.obeys_gitignore and ".gitignore" in names:
                rules = self._rules(path) + rules
            children = [path + name for name, plain in names.items() if plain and name not in (".git", ".git/")]
            stack += [(child, rules) for child in sorted(children, reverse=True) if not _ignored(rules, child)]

    def _list(self, folder: str) -> dict[str, bool]:
        """Each name, and whether it is a file or folder that may be searched."""
        names = {}
        with suppress(OSError, Refusal):
            fd = self.access.open(folder.rstrip("/") or "/", os.O_RDONLY | os.O_DIRECTORY)
            try:
                with os.scandir(fd) as entries:
                    for entry in entries:
                        is_folder = entry.is_dir(follow_symlinks=False)
                        plain = is_folder or entry.is_file(follow_symlinks=False)
                        names[entry.name + "/" * is_folder] = plain and folder + entry.name not in self.access.hidden
            finally:
                os.close(fd)
        return names

    def _rules(self, folder: str) -> Rules:
        if os.path.isfile(folder + ".gitignore"):
            with (
                suppress(OSError, Refusal),
                open_file(self.access, self.access.readable(folder + ".gitignore")) as file,
            ):
                return ((len(folder), *_parse(file.read(MAX_GITIGNORE))),)
        return ()


@lru_cache(64)
def _parse(gitignore: bytes) -> tuple[re.Pattern[str], list[bool]]:
    """One group a line, the last line first, since that is the one that wins."""
    groups, ignores = [], []
    for line in reversed(os.fsdecode(gitignore).removeprefix("\ufeff").split("\n")):
        line = line.removesuffix("\r")
        line = line if line.endswith("\\ ") else line.rstrip()
        if not line.startswith("#") and (pattern := line.removeprefix("!").removesuffix("/")):
            groups.append(f"({globs.to_regex(pattern)}{'/' if line.endswith('/') else '/?'})")
            ignores.append(not line.startswith("!"))
    return re.compile("|".join(groups) or "(?!)", re.S), ignores


def _ignored(rules: Rules, path: str) -> bool:
    for start, lines, ignores in rules:
        if match := lines.fullmatch(path, start):
            return ignores[(match.lastindex or 0) - 1]
    return False


def _ignores_everything(rules: Rules, folder: str) -> bool:
    """Judged by a name that only a wildcard can match."""
    return _ignored(rules, folder + "\0") and _ignored(rules, folder + "\0/")

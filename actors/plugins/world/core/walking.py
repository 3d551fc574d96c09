"""Which files a search covers, and a walk over them that agrees with ripgrep's."""

import os
from collections.abc import Iterator
from contextlib import suppress

from callboard.actors.plugins.world.core.access import Access, Refusal
from callboard.actors.plugins.world.core.gitignore import Rules
from callboard.actors.plugins.world.core.opening import open_file

MAX_GITIGNORE = 1024 * 1024

Nest = tuple[tuple[int, Rules], ...]
"""The rules that hold in a folder, innermost first, each with the length of its own folder's path."""


class Tree:
    """A folder to search. Paths here are real, and those of folders end in a slash."""

    def __init__(self, access: Access, real: str) -> None:
        self.access = access
        self.root = real.rstrip("/") + "/"
        self.hidden = [path.removeprefix(self.root) for path in access.hidden if path.startswith(self.root)]
        lineage = [self.root[: at + 1] for at, letter in enumerate(self.root) if letter == "/"]
        top = next((folder for folder in reversed(lineage) if os.path.exists(folder + ".git")), None)
        self.in_repository = top is not None
        self.inherited = self._inherit(top or "/")
        """What the folders above say of this one's contents."""
        # Whoever names a folder wants it searched, even if it ignores itself as a virtual environment does.
        self.obeys_gitignore = real == access.cwd or not self._rules(self.root).ignore_everything()

    def files(self) -> Iterator[str]:
        """Relative to the root, in order. Links are left out."""
        outermost: Nest = ((len(self.root), self.inherited),) if self.inherited.lines else ()
        stack = [(self.root, outermost)]
        while stack:
            path, nest = stack.pop()
            if not path.endswith("/"):
                yield path[len(self.root) :]
                continue
            names = self._list(path)
            if ".git/" in names or ".git" in names:  # rules stop at another repository
                nest = outermost
            if self.obeys_gitignore and ".gitignore" in names:
                nest = ((len(path), self._rules(path)), *nest)
            children = [path + name for name, plain in names.items() if plain and name not in (".git", ".git/")]
            stack += [(child, nest) for child in sorted(children, reverse=True) if not _ignored(nest, child)]

    def _inherit(self, folder: str) -> Rules:
        """Rules that would hide the whole search, as `build/` and `build/*` do for `build`, are set aside."""
        rules = Rules()
        for name in self.root[len(folder) :].split("/")[:-1]:
            rules = Rules(rules.lines + self._rules(folder).lines)
            rules = Rules() if rules.verdict(name + "/") else rules.inside(name)
            folder += name + "/"
        return Rules() if rules.ignore_everything() else rules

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
        if os.path.isfile(path := folder + ".gitignore"):
            with suppress(OSError, Refusal), open_file(self.access, self.access.readable(path)) as file:
                return Rules.parse(file.read(MAX_GITIGNORE))
        return Rules()


def _ignored(nest: Nest, path: str) -> bool:
    for start, rules in nest:
        if (verdict := rules.verdict(path, start)) is not None:
            return verdict
    return False

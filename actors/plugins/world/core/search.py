"""`glob` and `grep`. Ripgrep does the work where it can, and the answer is the same without it."""

import os
import re
import signal
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import islice

from callboard.actors.plugins.world.core import globs, ripgrep, survey
from callboard.actors.plugins.world.core.access import Access, Refusal
from callboard.actors.plugins.world.core.opening import missing, open_file, printable, shown
from callboard.actors.plugins.world.core.scanning import Scanner, portable, searchable
from callboard.actors.plugins.world.core.walking import Tree

MAX_PATHS = 100
MAX_MATCHES = 250
MAX_LINE = 500
MAX_TEXT = 50_000
TIME_LIMIT = 30.0

SKIPPED = "Files that .gitignore names are left out, unless their folder is given as path."


def glob(access: Access, pattern: str, path: str | None) -> str:
    root, pattern = _rooted(access, _existing(access, path), pattern)
    if not os.path.isdir(root):
        raise Refusal(f"{shown(access, root)} is not a folder. Give the folder to search as path.")
    found: list[str] = []
    count = 0
    with _time_limit() as notes:
        tree = Tree(access, root)
        wanted = _selector(tree, pattern)
        try:
            with closing(ripgrep.files(tree, _narrowing(pattern))) as batches:
                for batch in batches:
                    batch = list(filter(wanted, batch))
                    found, count = sorted(found + batch)[:MAX_PATHS], count + len(batch)
        except ripgrep.Unavailable:
            found, count = [], 0
            for relative in filter(wanted, tree.files()):
                count += 1
                if count <= MAX_PATHS:
                    found.append(relative)
    if count > len(found):
        notes.append(f"The first {len(found)} of {count:,} files. Narrow the pattern or the path to see others.")
    rows = [shown(access, os.path.join(root, relative)) for relative in found]
    return _answer(rows, notes, f"No files match {printable(pattern)} in {printable(root)}. {SKIPPED}")


def stamps(access: Access, suffixes: list[str]) -> dict[str, str]:
    tree = Tree(access, access.cwd)
    paths = (tree.root + it for it in tree.files() if it.endswith(tuple(suffixes)))
    return {path: survey.stamp(path) for path in islice(paths, 50_000)}


def grep(access: Access, pattern: str, path: str | None, include: str | None) -> str:
    if re.search("[\0\n\ud800-\udfff]", pattern):
        raise Refusal("The pattern must be one line of text. Each line of a file is matched on its own.")
    among = f" among files that match {printable(include)}" if include else ""
    root, regex, first = _existing(access, path), portable(pattern), _First()
    with _time_limit() as notes:
        if os.path.isdir(root):
            root, include = _rooted(access, root, include or "**")
            _grep_tree(Tree(access, root), regex, include, first)
        else:
            _grep_file(access, root, regex, first)
    rows, room = list[str](), MAX_TEXT
    for real, number, line in first.matches():
        row = f"{shown(access, real)}:{number}:{line[:MAX_LINE]}{'…' * (len(line) > MAX_LINE)}"
        if (room := room - len(row.encode()) - 1) < 0 or len(rows) == MAX_MATCHES:
            notes.append(f"The first {len(rows)} matches. Narrow the pattern, the path or include to see others.")
            break
        rows.append(row)
    hint = "Each line is matched on its own." if r"\n" in pattern else SKIPPED * os.path.isdir(root)
    return _answer(rows, notes, f"No matches in {printable(root)}{among * os.path.isdir(root)}. {hint}".strip())


class _First:
    """The matches that come first by path, out of any number that arrive in any order."""

    def __init__(self) -> None:
        self._files: dict[str, bytes] = {}
        self._beyond: str | None = None
        self._added = 0

    def add(self, real: str, lines: bytes) -> None:
        if self._beyond is None or real < self._beyond:
            self._files[real] = lines
            self._added += lines.count(b"\n") + 1
            if self._added > 10 * MAX_MATCHES:
                needed = [real for real, _, _ in islice(self.matches(), MAX_MATCHES + 1)]
                self._files, self._beyond = {real: self._files[real] for real in needed}, needed[-1]
                self._added = 0

    def matches(self) -> Iterator[tuple[str, str, str]]:
        for real in sorted(self._files):
            # Ripgrep's remarks on binary files have no line number.
            for match in re.finditer(rb"(?m)^(\d+):(.*)", self._files[real]):
                yield real, match[1].decode(), match[2].removesuffix(b"\r").decode("utf-8", "replace")


def _grep_tree(tree: Tree, regex: str, include: str, first: _First) -> None:
    wanted = _selector(tree, include)
    try:
        with closing(ripgrep.matches(tree, regex, _narrowing(include), MAX_MATCHES + 1, MAX_LINE)) as found:
            for relative, lines in found:
                if wanted(relative):
                    first.add(tree.root + relative, lines)
    except ripgrep.Unavailable:
        scanner, count = Scanner(regex), 0
        for relative in filter(wanted, tree.files()):
            with suppress(OSError, Refusal):  # it has gone, or may not be read
                count += _scan(tree.access, tree.root + relative, scanner, first)
            if count > MAX_MATCHES:
                return


def _grep_file(access: Access, real: str, regex: str, first: _First) -> None:
    with open_file(access, real) as file:
        if not searchable(file):
            raise Refusal(f"{shown(access, real)} is binary, or in an encoding that grep does not search. Try read.")
        try:
            for _, lines in ripgrep.matches(file.fileno(), regex, "**", MAX_MATCHES + 1, MAX_LINE):
                first.add(real, lines)
        except ripgrep.Unavailable:
            _scan(access, real, Scanner(regex), first)


def _scan(access: Access, real: str, scanner: Scanner, first: _First) -> int:
    with open_file(access, real) as file:
        found = islice(scanner.matches(file, encoding), MAX_MATCHES + 1) if (encoding := searchable(file)) else ()
        lines = [f"{number}:{line[: MAX_LINE + 1]}" for number, line in found]
    if lines:
        first.add(real, "\n".join(lines).encode())
    return len(lines)


def _existing(access: Access, path: str | None) -> str:
    if not os.path.lexists(real := access.readable(path or ".")):
        raise missing(access, real)
    return real


def _rooted(access: Access, root: str, pattern: str) -> tuple[str, str]:
    """The folder to search and a pattern relative to it, though the pattern be absolute or lead out of `root`."""
    if not pattern or re.search("[\0\ud800-\udfff]", pattern):
        raise Refusal("Give a glob pattern, such as *.py or src/**/*.{js,ts}.")
    if pattern.endswith("/"):
        pattern += "**"
    if pattern.startswith(root + "/"):
        return root, pattern.removeprefix(root)
    if pattern.startswith(("/", "../", "~/")) and (fixed := re.match(r"[^*?[{]*/", pattern)):
        return _existing(access, os.path.join(root, os.path.expanduser(fixed[0]))), pattern[fixed.end() - 1 :]
    return root, pattern[1:] if pattern.startswith("./") else pattern


def _selector(tree: Tree, pattern: str) -> Callable[[str], object]:
    wanted, unwanted = list[str](), list[str]()
    for reading in globs.readings(pattern):
        one = re.sub(r"^\./", "/", reading.removeprefix("!")) + "**" * reading.endswith("/")
        (unwanted if reading.startswith("!") else wanted).append(globs.to_regex(one))
    regex = "".join(rf"(?!{one}\Z)" for one in unwanted) + f"(?:{'|'.join(wanted) or '.*'})"
    if tree.hidden:  # ripgrep is told as well, but a secret should not rest on how it reads a glob
        regex = rf"(?!(?:{'|'.join(map(re.escape, tree.hidden))})(?:/|\Z)){regex}"
    return re.compile(regex, re.S).fullmatch


def _narrowing(pattern: str) -> str:
    """Ripgrep reads a pattern in one way only, so where there are more it leaves the choice to `_selector`."""
    return pattern if len(globs.readings(pattern)) == 1 else "**"


def _answer(rows: list[str], notes: list[str], nothing: str) -> str:
    return ("\n".join(rows) or nothing) + (f"\n\n({' '.join(notes)})" if notes else "")


class _OutOfTime(BaseException):
    pass


@contextmanager
def _time_limit() -> Iterator[list[str]]:
    """Ends its block early and leaves a note. Only a signal can stop a regular expression that backtracks."""

    def expire(*_: object) -> None:
        raise _OutOfTime

    notes: list[str] = []
    previous = signal.signal(signal.SIGALRM, expire)
    try:
        try:
            signal.setitimer(signal.ITIMER_REAL, TIME_LIMIT)
            yield notes
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except _OutOfTime:
        notes.append(f"The search stopped after {TIME_LIMIT:g} s and is incomplete. Narrow the path or the pattern.")
    finally:
        signal.signal(signal.SIGALRM, previous)

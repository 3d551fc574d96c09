"""Listing and searching by ripgrep, set up to give what `walking` and `scanning` give."""

import os
import re
import signal
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import IO

from callboard.actors.plugins.world.core import family, globs
from callboard.actors.plugins.world.core.walking import Tree

PR_SET_PDEATHSIG = 1
STDIN = "/proc/self/fd/0"
_GAP = re.compile(rb"\n\r?\n")


class Unavailable(Exception):
    """There is no ripgrep, or it does not take this search."""


def files(tree: Tree, pattern: str) -> Generator[list[str], None, None]:
    """Batches of relative paths: all that match the pattern, and perhaps more."""
    with _walk(tree, pattern, ["--files"]) as output:
        rest = b""
        while chunk := os.read(output.fileno(), 1 << 20):
            whole, _, rest = (rest + chunk).rpartition(b"\0")
            yield [path[2:] for path in os.fsdecode(whole).split("\0") if path]


def matches(
    where: Tree | int, pattern: str, include: str, most: int, width: int
) -> Generator[tuple[str, bytes], None, None]:
    """In a tree or an open file: each relative path that has matches, with lines of `number:text`, in no order."""
    options = ["--heading", "--with-filename", "--line-number", "--crlf", f"--max-count={most}", f"--regexp={pattern}"]
    options += [f"--max-columns={4 * width + 4}", "--max-columns-preview"]
    if isinstance(where, Tree):
        running = _walk(where, include, options)
    else:
        running = _run([*options, "--text", STDIN], "/", where)
    with running as output:
        rest = b""
        while chunk := os.read(output.fileno(), 1 << 20):
            rest, at = rest + chunk, 0
            while (split := rest.find(b"\0", at)) >= 0 and (gap := _GAP.search(rest, split)):
                yield os.fsdecode(rest[at + 2 : split]), rest[split + 1 : gap.start()]
                at = gap.end()
            rest = rest[at:]
        if rest:
            path, _, lines = rest.partition(b"\0")
            yield os.fsdecode(path[2:]), lines


@contextmanager
def _walk(tree: Tree, pattern: str, task: list[str]) -> Iterator[IO[bytes]]:
    options = [*task, "--hidden", "--no-ignore-dot", "--no-ignore-global", "--no-ignore-exclude", "--glob=!.git"]
    options += ["--no-require-git"] * (not tree.in_repository) + ["--no-ignore"] * (not tree.obeys_gitignore)
    # Ripgrep misplaces the anchored rules of parent folders, each version in its own way, so it is handed ours.
    options += ["--no-ignore-parent", f"--ignore-file={STDIN}"]
    options += ["--glob=!/" + re.sub(r"([][*?{}\\ ])", r"\\\1", path) for path in tree.hidden]
    # A --glob that selects would override .gitignore. A type does not, but it knows only a file's name.
    names = [choice.rpartition("/")[2] for choice in globs.alternatives(pattern)]
    if not pattern.startswith("!") and all(
        re.fullmatch(r"[\w.*-]+", name, re.A) and "**" not in name for name in names
    ):
        options += [*(f"--type-add=wanted:{name}" for name in names), "--type=wanted"]
    with open(family.memory_file("gitignore"), "wb", buffering=0) as inherited:
        inherited.write(os.fsencode("\n".join(tree.inherited.lines)))
        with _run([*options, "./"], tree.root, inherited.fileno()) as output:
            yield output


@contextmanager
def _run(options: list[str], cwd: str, stdin: int) -> Iterator[IO[bytes]]:
    import subprocess

    # A relative entry in PATH would run a program from the folder that is being searched.
    found = (os.path.join(folder, "rg") for folder in os.get_exec_path() if os.path.isabs(folder))
    if (program := next((path for path in found if os.access(path, os.X_OK)), None)) is None:
        raise Unavailable
    worker = os.getpid()

    def end_with_worker() -> None:
        """A search is cancelled by killing the worker, and a silent ripgrep would not notice."""
        family.prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL))
        if os.getppid() != worker:
            os._exit(1)

    command = [program, "--no-config", "--no-messages", "--color=never", "--null", *options]
    with open(family.memory_file("errors"), "rb") as errors:
        try:
            process = subprocess.Popen(
                command, cwd=cwd, stdin=stdin, stdout=subprocess.PIPE, stderr=errors, preexec_fn=end_with_worker
            )
        except OSError:
            raise Unavailable from None
        try:
            assert process.stdout
            yield process.stdout
            # Status 2 with nothing said is a file that could not be read, and the rest was searched.
            status = process.wait()
            if status not in (0, 1, 2) or (status == 2 and errors.tell()):
                raise Unavailable
        finally:
            with process:
                process.kill()

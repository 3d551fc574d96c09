"""Finding the processes that a test's commands started."""

import contextlib
import itertools
import os
import time
from pathlib import Path

_numbers = itertools.count()


def marker():
    """A duration for `sleep` that no other process has."""
    return f"300.{os.getpid()}0{next(_numbers):04}"


def stubborn_tree(mark):
    """A background child, a new session, a double fork and a child that ignores TERM, under a shell that waits."""
    nap = f"sleep {mark}"
    return f"{nap} & setsid {nap} & (setsid {nap} &); (trap '' TERM; exec {nap}) & echo up; wait"


def sleepers(mark):
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (entry / "cmdline").read_bytes().startswith(f"sleep\0{mark}".encode()):
                found.append(int(entry.name))
    return found


def descendants(pid):
    found = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            for child in map(int, listing.read_text().split()):
                found += [child, *descendants(child)]
    return found


def alive(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not so: line {condition.__code__.co_firstlineno}"
        time.sleep(0.005)
    return value

"""Running one shell command, and ending everything that it started."""

import contextlib
import os
import re
import select
import subprocess
import time

from callboard.actors.plugins.world.core import family, sandbox, scratch
from callboard.actors.plugins.world.core.access import Refusal
from callboard.actors.plugins.world.core.bounds import Bounds
from callboard.actors.plugins.world.core.guard import guarding
from callboard.actors.plugins.world.core.outbox import Outbox
from callboard.actors.plugins.world.core.output import Output

LONGEST = 128 * 1024 - 1
"""The kernel's limit on one argument, in bytes."""
_READ = 1 << 16
_REAP_S = 1.0


def prepare(bounds: Bounds, command: str) -> None:
    if "\0" in command:
        raise Refusal("A command cannot contain a NUL character.")
    if len(command.encode()) > LONGEST:
        raise Refusal(f"A command has at most {LONGEST:,} bytes. Write a script with the write tool, and run that.")
    if not os.path.isdir(bounds.cwd):
        raise Refusal(f"The workspace {bounds.cwd} is gone.")
    bounds.check()
    scratch.prepare(bounds.scratch)


def run(bounds: Bounds, outbox: Outbox, command: str, timeout_s: float | None, name: str) -> dict[str, object]:
    """It has no terminal and nothing to read, so it cannot wait for a person."""
    prepare(bounds, command)
    output = Output(os.path.join(bounds.output, re.sub(r"[^\w-]", "_", name)[:100] + ".txt"), outbox.show)
    argv = [bounds.machine.shell, "-c", command, os.path.basename(bounds.machine.shell)]
    with guarding(bounds) as guard, contextlib.ExitStack() as stack:
        reading, writing = os.pipe()
        stack.callback(os.close, reading)
        try:
            process = sandbox.spawn(bounds, list(guard.frozen), argv, subprocess.DEVNULL, writing, writing)
        finally:
            os.close(writing)
        try:
            ending = _watch(process.pid, reading, outbox, output, timeout_s)
        finally:
            code = family.end(process)
        # The pipe may have been passed to a stranger, so take what is there and do not wait for its end.
        os.set_blocking(reading, False)
        with contextlib.suppress(BlockingIOError):
            output.add(os.read(reading, 1 << 20))
    if ending == "cancel":
        output.add("".join(f"\n{note}" for note in guard.notes).encode(errors="replace"))
        output.flush()
    return {
        "output": output.close(),
        "code": code,
        "timed_out": ending == "timeout",
        "notes": guard.notes,
    }


def _watch(pid: int, pipe: int, outbox: Outbox, output: Output, timeout_s: float | None) -> str:
    """Gather output until the shell itself exits. Whoever else holds the pipe cannot keep us."""
    deadline = None if timeout_s is None else time.monotonic() + timeout_s
    reap_at = time.monotonic() + _REAP_S
    exited = family.watch(pid)
    watched = [lifeline := outbox.line.fileno(), exited, pipe]
    try:
        while True:
            due = None if outbox.waiting else output.due
            until = min(at for at in (deadline, due, reap_at) if at is not None)
            ready, room, _ = select.select(watched, [lifeline] * outbox.waiting, [], max(0, until - time.monotonic()))
            if room:
                outbox.pump()
            if lifeline in ready:
                return "cancel"
            if exited in ready:
                return "exit"
            if pipe in ready:
                if data := os.read(pipe, _READ):
                    output.add(data)
                else:
                    watched.remove(pipe)
            now = time.monotonic()
            if deadline is not None and now >= deadline:
                return "timeout"
            if due is not None and now >= due:
                output.flush()
            if now >= reap_at:
                reap_at = now + _REAP_S
                family.reap(pid)
    finally:
        os.close(exited)

"""Running a long-lived program, with its standard streams relayed over the worker's line.

The first message, an empty `{stdout}`, says that it has started. After that the line's bytes are its input, and
what it writes goes back in base64 as `{stdout}` and `{stderr}`. The result is its exit code.
"""

import base64
import contextlib
import os
import select
import signal
import subprocess

from callboard.actors.plugins.world.core import command, family, sandbox
from callboard.actors.plugins.world.core.access import Refusal
from callboard.actors.plugins.world.core.bounds import Bounds
from callboard.actors.plugins.world.core.outbox import Outbox

GRACE_S = 0.5
"""How long it has to leave once its input is closed, and again after TERM."""
_READ = 1 << 16
_REAP_MS = 5000


def run(bounds: Bounds | None, outbox: Outbox, argv: list[str], cwd: str, env: dict[str, str]) -> int:
    pipe = subprocess.PIPE
    try:
        if bounds:
            command.prepare(bounds, "")
            process = sandbox.spawn(bounds, [], argv, pipe, pipe, pipe, env)
        else:
            process = subprocess.Popen(
                argv, 0, stdin=pipe, stdout=pipe, stderr=pipe, cwd=cwd, env=os.environ | env, start_new_session=True
            )
    except ValueError as error:
        raise Refusal(f"Cannot run {argv[0]!r}: {error}.") from None
    assert process.stdin and process.stdout and process.stderr
    streams = {process.stdout.fileno(): "stdout", process.stderr.fileno(): "stderr"}
    try:
        exited = family.watch(process.pid)
        for fd in (process.stdin.fileno(), *streams):
            os.set_blocking(fd, False)
        outbox.post(stdout="")
        _relay(outbox, process.pid, exited, process.stdin.fileno(), streams)
        process.stdin.close()
        if not select.select([exited], [], [], GRACE_S)[0]:
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGTERM)
            select.select([exited], [], [], GRACE_S)
    finally:
        code = family.end(process)
    for fd, name in streams.items():
        with contextlib.suppress(BlockingIOError):
            _forward(outbox, fd, name)
    return code


def _relay(outbox: Outbox, pid: int, exited: int, stdin: int, streams: dict[int, str]) -> None:
    """Until it exits or closes its output, or the line closes. Each side is read only as fast as the other takes."""
    line, unwritten = outbox.line.fileno(), b""
    while "stdout" in streams.values():
        poll = select.poll()
        poll.register(exited, select.POLLIN)
        poll.register(line, select.POLLRDHUP | select.POLLIN * (not unwritten) | select.POLLOUT * outbox.waiting)
        if unwritten:
            poll.register(stdin, select.POLLOUT)
        for fd in () if outbox.waiting else streams:
            poll.register(fd, select.POLLIN)
        ready = dict(poll.poll(_REAP_MS))
        if exited in ready or ready.get(line, 0) & ~(select.POLLIN | select.POLLOUT):
            return
        if ready.get(line, 0) & select.POLLOUT:
            outbox.pump()
        if ready.get(line, 0) & select.POLLIN:
            unwritten = outbox.line.recv(_READ)
        if stdin in ready:
            try:
                unwritten = unwritten[os.write(stdin, unwritten) :]
            except BrokenPipeError:
                return
        for fd in ready.keys() & streams.keys():
            if not _forward(outbox, fd, streams[fd]):
                del streams[fd]
        family.reap(pid)


def _forward(outbox: Outbox, fd: int, name: str) -> bool:
    if data := os.read(fd, _READ):
        outbox.post(**{name: base64.b64encode(data).decode()})
    return bool(data)

"""Does one operation at a time for the runtime, in lines of JSON over a socket.

A request is `{op, place, args}`. The answer is any number of `{output}`, then `{result}` or `{refusal, denied}`.
The socket is also the lifeline: when the runtime closes it, to cancel or by dying, a command's processes are
killed and a read is dropped, while a write is finished.
"""

import contextlib
import fcntl
import json
import os
import select
import shutil
import signal
import socket
from collections.abc import Callable, Iterator
from typing import Any

from callboard.actors.plugins.world.core import command, family, program, reading, search, survey, writing
from callboard.actors.plugins.world.core.access import Access, Refusal
from callboard.actors.plugins.world.core.machine import Machine
from callboard.actors.plugins.world.core.outbox import Outbox

_READS: dict[str, Callable[..., object]] = {
    "resolve": Access.resolve,
    "read": reading.read,
    "page": reading.page,
    "glob": search.glob,
    "grep": search.grep,
    "stamps": search.stamps,
}
_WRITES: dict[str, Callable[..., object]] = {"write": writing.write, "edit": writing.edit}


def serve(line: socket.socket, machine: Machine) -> None:
    family.adopt_orphans()
    fcntl.fcntl(line, fcntl.F_SETOWN, os.getpid())
    signal.signal(signal.SIGIO, lambda *_: _exit_if_closed(line))

    outbox = Outbox(line)
    with contextlib.suppress(ConnectionError):
        for request in line.makefile("rb"):
            if not request.endswith(b"\n"):
                return
            asked = json.loads(request)
            try:
                outbox.send(result=_perform(line, machine, outbox, **asked))
            except Refusal as refusal:
                outbox.send(refusal=str(refusal), denied=refusal.denied)
            except OSError as error:
                outbox.send(
                    refusal=f"{error.strerror}: {error.filename}" if error.filename else str(error), denied=False
                )
            except Exception as error:  # from another machine, no traceback would be seen
                outbox.send(crash=repr(error))
                raise
            if asked["op"] in ("program", "terminal"):
                return  # what is left on the line was its input, and is no request


def _perform(line: socket.socket, machine: Machine, outbox: Outbox, op: str, place: Any, args: Any) -> object:
    if op == "sandbox":
        return machine.describe()
    if op == "forget":
        shutil.rmtree(os.path.join(machine.scratch, args["session"]), ignore_errors=True)
        return None
    if op == "admit":
        machine.bounds(**place | {"cwd": (real := survey.admit(place["cwd"]))}).check()
        return real
    if op == "program":  # nothing guards what it might plant, so a confined one cannot write
        permission = place and place["permission"].replace("workspace-write", "read-only")
        return program.run(place and machine.bounds(**place | {"permission": permission}), outbox, **args)
    bounds = machine.bounds(**place)
    if op == "survey":
        return survey.find(bounds.cwd, **args)
    if op == "terminal":
        from callboard.actors.plugins.world.core import terminal

        return terminal.run(bounds, outbox, **args)
    if op == "run":
        return command.run(bounds, outbox, **args)
    access = bounds.access()
    if op in ("glob", "grep"):  # they run ripgrep
        os.environ["PATH"] = bounds.trusted_path()
    if op in _WRITES:
        return _WRITES[op](access, **args)
    with _dying_with(line):
        return _READS[op](access, **args)


def _exit_if_closed(line: socket.socket) -> None:
    """The signal alone proves nothing: that for the request's own arrival can come late."""
    (poll := select.poll()).register(line, select.POLLRDHUP)
    if poll.poll(0):
        os._exit(0)


@contextlib.contextmanager
def _dying_with(line: socket.socket) -> Iterator[None]:
    """Have the kernel interrupt this process if the socket closes, even in the middle of a regex."""
    flags = fcntl.fcntl(line, fcntl.F_GETFL)
    fcntl.fcntl(line, fcntl.F_SETFL, flags | os.O_ASYNC)
    try:
        _exit_if_closed(line)
        yield
    finally:
        fcntl.fcntl(line, fcntl.F_SETFL, flags)

"""Starting a process within a session's bounds."""

import contextlib
import os
import socket
import subprocess

from callboard.actors.plugins.world.core import bubblewrap, landlock, seccomp
from callboard.actors.plugins.world.core.access import Refusal
from callboard.actors.plugins.world.core.bounds import Bounds
from callboard.actors.plugins.world.core.guard import Guard

_NAMESPACED = (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK)


def spawn(bounds: Bounds, guard: Guard, argv: list[str], output: int) -> "subprocess.Popen[bytes]":
    """It has no terminal and nothing to read, so it cannot wait for a person."""
    machine, confine, passed = bounds.machine, None, []
    with contextlib.ExitStack() as stack:
        if not bounds.confined:
            pass
        elif machine.bwrap:
            options = bubblewrap.arguments(bounds, list(guard.frozen))
            if seccomp.SUPPORTED:
                passed.append(fd := os.memfd_create("seccomp"))
                stack.callback(os.close, fd)
                os.pwrite(fd, seccomp.program(_NAMESPACED), 0)
                options += ["--seccomp", str(fd)]
            if machine.network:
                confine = stack.enter_context(landlock.socket_scope(machine.landlock))
            argv = [machine.bwrap, *options, "--", *argv]
        elif machine.sandbox == "landlock":
            confine = stack.enter_context(landlock.confinement(bounds))
        else:
            raise Refusal("This machine has no sandbox, so a command runs only with approval.", denied=True)
        return subprocess.Popen(
            argv,
            cwd=bounds.cwd,
            env=bounds.environment(),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=passed,
            preexec_fn=confine,
            start_new_session=True,
        )

"""Starting a process within a session's bounds."""

import contextlib
import os
import socket
import subprocess
from collections.abc import Mapping

from callboard.actors.plugins.world.core import bubblewrap, family, landlock, seccomp
from callboard.actors.plugins.world.core.access import Refusal
from callboard.actors.plugins.world.core.bounds import Bounds

_NAMESPACED = (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK)


def spawn(
    bounds: Bounds,
    frozen: list[str],
    argv: list[str],
    stdin: int,
    stdout: int,
    stderr: int,
    env: Mapping[str, str] = {},
) -> "subprocess.Popen[bytes]":
    machine, confine, passed = bounds.machine, None, []
    with contextlib.ExitStack() as stack:
        if not bounds.confined:
            pass
        elif machine.bwrap:
            options = bubblewrap.arguments(bounds, frozen)
            if seccomp.SUPPORTED:
                passed.append(fd := family.memory_file("seccomp"))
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
            env={**bounds.environment(), **env},
            bufsize=0,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            pass_fds=passed,
            preexec_fn=confine,
            start_new_session=True,
        )

"""Owning every descendant of this process, however it detaches itself."""

import contextlib
import ctypes
import os
import signal
import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import subprocess

libc = ctypes.CDLL(None, use_errno=True)

_PR_SET_CHILD_SUBREAPER = 36
_PIDFD_OPEN = 434
_CLOSE_ON_EXEC = 1
_PATIENCE_S = 2


def prctl(option: int, *values: int) -> None:
    if libc.prctl(option, *(ctypes.c_ulong(value) for value in (*values, 0, 0, 0, 0)[:4])):
        raise OSError(ctypes.get_errno(), f"prctl({option}) failed")


def adopt_orphans() -> None:
    """From now on a descendant whose parent dies becomes our child, so `setsid` and double forks hide nothing."""
    prctl(_PR_SET_CHILD_SUBREAPER, 1)


def children() -> list[int]:
    with open(f"/proc/self/task/{os.getpid()}/children", "rb") as file:
        return [int(pid) for pid in file.read().split()]


def watch(pid: int) -> int:
    """A descriptor that is readable once it has exited. Not every build of Python has `os.pidfd_open`."""
    if (fd := int(libc.syscall(_PIDFD_OPEN, pid, 0))) < 0:
        raise OSError(ctypes.get_errno(), "pidfd_open failed: it needs Linux 5.3 or later")
    return fd


def memory_file(name: str) -> int:
    """Nor `os.memfd_create`."""
    if (fd := int(libc.memfd_create(name.encode(), _CLOSE_ON_EXEC))) < 0:
        raise OSError(ctypes.get_errno(), "memfd_create failed")
    return fd


def reap(but: int) -> None:
    for orphan in set(children()) - {but}:
        os.waitpid(orphan, os.WNOHANG)


def kill(pids: list[int]) -> None:
    """Kill these children, and the groups that they lead. Unreaped, their ids cannot have been used again."""
    for pid in pids:
        for target in (-pid, pid):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(target, signal.SIGKILL)


def end(process: "subprocess.Popen[bytes]") -> int:
    """End it along with all the rest, and return its exit code as a shell gives it."""
    process.returncode = code = os.waitstatus_to_exitcode(end_all().get(process.pid, signal.SIGKILL))
    return code if code >= 0 else 128 - code


def end_all() -> dict[int, int]:
    """Kill and reap generation after generation until none is left. Returns their wait statuses.

    One that cannot be killed, because it runs as another user or is stuck in the kernel, is given up on.
    """
    statuses: dict[int, int] = {}
    deadline = time.monotonic() + _PATIENCE_S
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD})
    with contextlib.suppress(ChildProcessError):
        while time.monotonic() < deadline:
            kill(children())
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                statuses[reaped[0]] = reaped[1]
            kill(children())  # those who have just come to us
            signal.sigtimedwait({signal.SIGCHLD}, 0.01)
    signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
    return statuses

"""A small standing process that forks a worker for each socket that it is sent.

Forking from here takes a millisecond, where starting Python takes twenty. It also adopts and kills whatever a
dead worker leaves behind. Its standard input is its line to the runtime; when that closes it outlives its workers
and exits.
"""

import contextlib
import gc
import json
import os
import select
import signal
import socket
import sys
import traceback

from callboard.actors.plugins.world.core import family, scratch, worker
from callboard.actors.plugins.world.core.machine import Machine

_SWEEP_S = 24 * 3600


def main() -> None:
    line = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    serve(Machine(**json.loads(sys.argv[1])), line)


def serve(machine: Machine, line: socket.socket) -> None:
    family.adopt_orphans()
    family.children()  # fail now if this kernel cannot list them
    woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    # A service manager signals every process at once, and the runtime still needs us while it drains.
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    gc.freeze()  # so that workers go on sharing these pages

    def fork(fd: int | None) -> int:
        if pid := os.fork():
            return pid
        try:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for inherited in (woken, wake, line.detach()):
                os.close(inherited)
            if fd is None:
                scratch.sweep(machine.scratch)
            else:
                worker.serve(socket.socket(fileno=fd), machine)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)

    workers = {fork(None)}
    listening: list[int] = [line.fileno()]
    while listening or family.children():
        ready, _, _ = select.select([woken, *listening], [], [], _SWEEP_S)
        if not ready:
            workers.add(fork(None))
        if woken in ready:
            os.read(woken, 4096)
            _reap(workers)
        if line.fileno() in ready:
            _, fds, _, _ = socket.recv_fds(line, 1, 1)
            if not fds:
                listening.clear()
            for fd in fds:
                os.set_inheritable(fd, False)
                with contextlib.suppress(OSError):  # out of processes: the runtime sees its socket close
                    workers.add(fork(fd))
                os.close(fd)


def _reap(workers: set[int]) -> None:
    with contextlib.suppress(ChildProcessError):
        while (reaped := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
            if os.WIFSTOPPED(reaped[1]):
                os.kill(reaped[0], signal.SIGCONT)  # a stopped worker could not end its command
            else:
                workers.discard(reaped[0])
    family.kill([pid for pid in family.children() if pid not in workers])

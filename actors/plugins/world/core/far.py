"""The far end of a link: the same launcher as on the daemon's machine, with a tunnel in the runtime's place."""

import contextlib
import json
import os
import socket
import time
import traceback
from collections.abc import Callable

from callboard.actors.plugins.world.core import launcher
from callboard.actors.plugins.world.core.machine import Machine
from callboard.actors.plugins.world.core.tunnel import Tunnel
from callboard.actors.plugins.world.core.variables import without_secrets


def main(code: str, settings: str, say: Callable[[str], None]) -> None:
    given = json.loads(settings)
    for name in os.environ.keys() - without_secrets(os.environ, given.pop("pass_env")):
        del os.environ[name]
    silence_s, machine = given.pop("silence_s"), Machine(**given)
    ours, theirs = socket.socketpair()
    os.utime(code)
    if not os.fork():
        try:
            os.setsid()  # whatever ends the link must leave it to end the commands
            ours.close()
            os.chdir("/")
            for fd in (0, 1, 2):
                os.dup2(os.open(os.devnull, os.O_RDWR), fd)
            launcher.serve(machine, theirs)
        except BaseException:
            traceback.print_exc()
        os._exit(0)
    theirs.close()

    def accept() -> socket.socket:
        line, workers = socket.socketpair()
        with workers:
            socket.send_fds(ours, [b"w"], [workers.fileno()])
        return line

    say("ready")
    tunnel, touched = Tunnel(0, 1, silence_s, accept), time.monotonic()
    with contextlib.suppress(OSError):
        while not tunnel.turn(ours.fileno()):
            if time.monotonic() > touched + 3600:  # or it would be swept away as unused
                touched = time.monotonic()
                os.utime(code)
    tunnel.close()
    ours.close()
    os.wait()  # an engine such as Slurm takes our exit for the end of all our work
    os._exit(0)

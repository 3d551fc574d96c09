"""The near end of a link. To the runtime it is a launcher, but the sockets that it is sent lead through a tunnel.

It owns the prefix's processes. On its line it says `ready`, and in the end why the link is over.
"""

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import time

from callboard.actors.plugins.world.core import family
from callboard.actors.plugins.world.core.parcel import MARK, PYTHON_OPTIONS, Parcel
from callboard.actors.plugins.world.core.tunnel import Tunnel

_GRACE_S = 1.5
_LAST_WORDS = 600


class Link:
    def __init__(self, line: socket.socket, argv: list[str]) -> None:
        pipe = subprocess.PIPE
        self._line, self.said = line, b""
        self._tunnel: Tunnel | None = None
        self.process = process = subprocess.Popen(argv, 0, stdin=pipe, stdout=pipe, stderr=pipe)
        assert process.stdin and process.stdout and process.stderr
        self._to, self._from, self._errors = process.stdin, process.stdout.fileno(), [process.stderr.fileno()]

    def listen(self, wait_s: float = 0) -> None:
        while self._errors and select.select(self._errors, [], [], wait_s)[0]:
            data = os.read(self._errors[0], 1 << 16)
            self.said, self._errors, wait_s = (self.said + data)[-_LAST_WORDS:], self._errors * bool(data), 0

    def open(self, home: str, settings: str, connect_s: float) -> None:
        """A login may print anything, and an engine may keep us in its queue for a while."""
        parcel, deadline, heard = Parcel(), time.monotonic() + connect_s, b""
        unsent, readable = memoryview(parcel.opener(home, settings)), [self._from, self._line.fileno()]
        os.set_blocking(self._to.fileno(), False)
        while (left := deadline - time.monotonic()) > 0:
            ready, room, _ = select.select([*readable, *self._errors], [self._to] * bool(unsent), [], left)
            self.listen()
            if room:
                try:
                    unsent = unsent[os.write(self._to.fileno(), unsent) :]
                except BrokenPipeError:
                    unsent = unsent[:0]
            if self._line.fileno() in ready:
                raise ConnectionError("It was not wanted any more.")
            if self._from in ready:
                if not (byte := os.read(self._from, 1)):  # no further, since what follows is the tunnel's
                    raise ConnectionError("It ended before Python had started there.")
                if not (heard := (heard + byte)[-4000:]).endswith(b"\n"):
                    continue
                word, heard = heard.partition(MARK)[2].strip(), b""
                if word == b"ready":
                    self.said = b""
                    return
                if word == b"need":
                    unsent = memoryview(parcel.contents())
                elif word:
                    raise ConnectionError(f"Its far end {word.decode(errors='replace').replace(' ', ': ', 1)}.")
        advice = "A prefix must run the words after it, with no terminal, and read none of their input itself."
        raise ConnectionError(f"It had not started in {connect_s:g} s. {advice}")

    def carry(self, silence_s: float) -> None:
        self._tunnel = tunnel = Tunnel(self._from, self._to.fileno(), silence_s, None)
        while True:
            ready = tunnel.turn(self._line.fileno(), *self._errors)
            if self._line.fileno() in ready:
                if not (fds := socket.recv_fds(self._line, 1, 1)[1]):
                    self._to.close()
                    return self._wait()
                tunnel.add(socket.socket(fileno=fds[0]))
            elif ready:
                self.listen()

    def close(self) -> None:
        """An engine must get the chance to give its allocation back."""
        if self._tunnel:
            self._tunnel.close()
        self._to.close()
        self.process.terminate()
        self._wait()
        family.end_all()

    def _wait(self) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(_GRACE_S)


def main() -> None:
    given, line, link = json.loads(sys.argv[1]), socket.socket(fileno=0), None
    family.adopt_orphans()
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):  # as for a launcher
        signal.signal(number, lambda *_: None)
    argv, connect_s = [*given.pop("command"), given.pop("python"), *PYTHON_OPTIONS], given.pop("connect_s")
    try:
        link = Link(line, argv)
        # The far end gives up first, so that its processes are gone before anything is done again.
        link.open(given["home"], json.dumps(given | {"silence_s": given["silence_s"] * 2 / 3}), connect_s)
        line.sendall(b"ready\n")
        link.carry(given["silence_s"])
    except OSError as error:
        if link:
            link.listen(0.05)
        said = " ".join(link.said.replace(b">>>", b"").decode(errors="replace").split()) if link else ""
        why = f"{error.strerror}: {error.filename}." if error.filename else "" if error.errno else str(error)
        with contextlib.suppress(OSError):
            line.sendall(f"{why} {said}".strip().encode() + b"\n")
    finally:  # the runtime has been told why before any of its sockets is closed
        line.close()
        if link:
            link.close()

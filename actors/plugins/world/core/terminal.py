"""A program on a terminal, whose screen is kept here so that none of its raw output need travel.

The request, and after it each line that comes, is an exchange: `{number, keys, wait_s, until}`. It is answered with
`{number, screen}` once the output has shown `until` and gone quiet. The result is the last screen and the exit code.
"""

import collections
import contextlib
import fcntl
import json
import os
import re
import select
import struct
import sys
import termios
import time
from typing import Any

import pyte

from callboard.actors.plugins.world.core import command, family, sandbox
from callboard.actors.plugins.world.core.bounds import Bounds
from callboard.actors.plugins.world.core.guard import Guard, guarding
from callboard.actors.plugins.world.core.outbox import Outbox

COLUMNS, LINES = 120, 40
SCROLLED = 300
"""Lines that have left the screen since it was last shown, and are kept."""
QUIET_S = 0.2
_ESCAPES = re.compile(rb"\x1b\[[0-?]*[ -/]*[@-~]")

# Inside the sandbox, or Ctrl-C would reach the sandbox's own process too, and end all.
_TAKE_THE_TERMINAL = """
import fcntl, os, signal, sys, termios
if os.getsid(0) != os.getpid():
    os.setsid()
fcntl.ioctl(0, termios.TIOCSCTTY, 0)
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
os.execve(sys.argv[1], sys.argv[1:], os.environ | {"TERM": "linux"})
"""


class Screen(pyte.Screen):
    def __init__(self) -> None:
        self.unwritten = bytearray()
        self._scrolled: collections.deque[Any] = collections.deque(maxlen=SCROLLED)
        self._gone = 0
        super().__init__(COLUMNS, LINES)

    def index(self) -> None:
        if self.cursor.y == LINES - 1:
            self._scrolled.append(self.buffer[0])
            self._gone += 1
        super().index()

    def write_process_input(self, data: str) -> None:
        """A program may ask where the cursor is, and wait."""
        if len(self.unwritten) < 1000:
            self.unwritten += data.encode()

    def show(self) -> str:
        rows = (*self._scrolled, *(self.buffer[y] for y in range(LINES)))
        lost = [f"[… {self._gone - SCROLLED:,} lines have scrolled away …]"] * (self._gone > SCROLLED)
        self._scrolled.clear()
        self._gone = 0
        return "\n".join([*lost, *("".join(row[x].data for x in range(COLUMNS)).rstrip() for row in rows)]).rstrip()


class Terminal:
    def __init__(self, master: int, outbox: Outbox, guard: Guard) -> None:
        self._master, self._outbox, self._guard = master, outbox, guard
        self._screen = Screen()
        self._stream = pyte.ByteStream(self._screen)
        self._asked: dict[str, Any] | None = None
        self._unseen, self._deadline, self._quiet_at = b"", 0.0, 0.0

    def ask(self, exchange: dict[str, Any]) -> None:
        """It takes the place of one that is still waiting, whose call was cancelled."""
        self._asked, self._deadline = exchange, time.monotonic() + exchange["wait_s"]
        self._screen.unwritten += exchange["keys"].encode()
        self._unseen = b"" if exchange["keys"] else self._unseen

    def read(self) -> bool:
        try:
            data = os.read(self._master, 4096)
        except BlockingIOError:
            return False
        try:
            self._stream.feed(data)
        except Exception:  # a sequence that it cannot follow is no reason to lose the program
            self._stream = pyte.ByteStream(self._screen)
        self._unseen, self._quiet_at = (self._unseen + data)[-16_000:], time.monotonic() + QUIET_S
        return True

    def show(self) -> str:
        self._guard.review()
        notes, self._guard.notes, self._unseen = self._guard.notes, [], b""
        return "\n".join([self._screen.show(), *(f"[{note}]" for note in notes)])

    def _due(self, asked: dict[str, Any]) -> float:
        shown = not asked["until"] or asked["until"].encode() in _ESCAPES.sub(b"", self._unseen)
        return min(self._deadline, self._quiet_at) if self._unseen and shown else self._deadline

    def serve(self, pid: int) -> None:
        """Until it exits, or the line closes."""
        exited, line, heard = family.watch(pid), self._outbox.line, b""
        while True:
            wait_s = max(0, self._due(self._asked) - time.monotonic()) if self._asked else 5
            writing = [self._master] * bool(self._screen.unwritten) + [line.fileno()] * self._outbox.waiting
            ready, room, _ = select.select([exited, line.fileno(), self._master], writing, [], wait_s)
            if exited in ready:
                return
            if line.fileno() in ready:
                if not (data := line.recv(1 << 16)):
                    return
                *whole, heard = (heard + data).split(b"\n")
                for exchange in whole:
                    self.ask(json.loads(exchange))
            if self._master in room:
                with contextlib.suppress(BlockingIOError):
                    del self._screen.unwritten[: os.write(self._master, self._screen.unwritten)]
            if self._master in ready:
                self.read()
            if self._asked and time.monotonic() >= self._due(self._asked):
                self._outbox.post(number=self._asked["number"], screen=self.show())
                self._asked = None
            self._outbox.pump()
            family.reap(pid)


def run(bounds: Bounds, outbox: Outbox, program: str, exchange: dict[str, Any]) -> dict[str, object]:
    command.prepare(bounds, program)
    master, slave = os.openpty()  # both stay open here, so the master never reads as ended
    fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("4H", LINES, COLUMNS, 0, 0))
    os.set_blocking(master, False)
    argv = [sys.executable, "-I", "-S", "-c", _TAKE_THE_TERMINAL, bounds.machine.shell, "-c", program]
    with guarding(bounds) as guard:
        (terminal := Terminal(master, outbox, guard)).ask(exchange)
        process = sandbox.spawn(bounds, list(guard.frozen), argv, slave, slave, slave)
        try:
            terminal.serve(process.pid)
        finally:
            process.returncode = code = os.waitstatus_to_exitcode(family.end_all().get(process.pid, 9))
        while terminal.read():
            pass
        return {"screen": terminal.show(), "code": code if code >= 0 else 128 - code}

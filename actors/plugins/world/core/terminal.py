"""A program on a terminal, whose screen is kept here so that none of its raw output need travel.

The request, and after it each line that comes, is an exchange: `{number, keys, wait_s, until}`. It is answered with
`{number, screen}` once the output has shown `until` and gone quiet. The result is the last screen and the exit code.
"""

import contextlib
import fcntl
import json
import math
import os
import re
import select
import struct
import sys
import termios
import time
from typing import Any

from callboard.actors.plugins.world.core import command, family, sandbox
from callboard.actors.plugins.world.core.bounds import Bounds
from callboard.actors.plugins.world.core.guard import Guard, guarding
from callboard.actors.plugins.world.core.outbox import Outbox
from callboard.actors.plugins.world.core.screen import COLUMNS, LINES, Screen

QUIET_S = 0.2
_KEY = re.compile(r"\x1b\[[A-D]|[\x00-\x1f]")
_WRAPPING = re.compile(r"[\s\\]")
"""What a line editor may add where it breaks a long line."""

# Inside the sandbox, or Ctrl-C would reach the sandbox's own process too, and end all.
_TAKE_THE_TERMINAL = """
import fcntl, os, signal, sys, termios
if os.getsid(0) != os.getpid():
    os.setsid()
fcntl.ioctl(0, termios.TIOCSCTTY, 0)
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
os.execve(sys.argv[1], sys.argv[1:], os.environ | {"TERM": "linux"})
"""


class Terminal:
    def __init__(self, master: int, outbox: Outbox, guard: Guard) -> None:
        self._master, self._outbox, self._guard = master, outbox, guard
        self._screen = Screen()
        self._asked: dict[str, Any] | None = None
        self._unseen: str | None = None
        self._typed, self._deadline, self._quiet_at = "", 0.0, 0.0

    def ask(self, exchange: dict[str, Any]) -> None:
        """It takes the place of one that is still waiting, whose call was cancelled."""
        self._asked, self._deadline = exchange, time.monotonic() + exchange["wait_s"]
        if exchange["keys"]:
            self._typed, self._unseen = exchange["keys"], None
            self._screen.type(self._typed)

    def read(self) -> bool:
        try:
            data = os.read(self._master, 4096)
        except BlockingIOError:
            return False
        self._note(self._screen.feed(data))
        return True

    def _note(self, text: str) -> None:
        self._unseen, self._quiet_at = ((self._unseen or "") + text)[-16_000:], time.monotonic() + QUIET_S

    def show(self) -> str:
        self._guard.review()
        notes, self._guard.notes, self._unseen = self._guard.notes, [], None
        return "\n".join([self._screen.show(), *(f"[{note}]" for note in notes)])

    def last(self) -> str:
        while self.read():
            pass
        self._screen.release()
        return self.show()

    def _has_shown(self, until: str | None) -> bool:
        if not until:
            return self._unseen is not None
        return (until in (self._unseen or "") or until in self._screen.prompt()) and not self._only_echoed(until)

    def _only_echoed(self, until: str) -> bool:
        """Judged by the screen, since a line editor may send a line in pieces, and many times over."""
        wanted = _WRAPPING.sub("", until)
        typed = [line for it in _KEY.split(self._typed) if wanted in (line := _WRAPPING.sub("", it))]
        if not (wanted and typed):
            return False
        reply = _WRAPPING.sub("", self._screen.reply())
        for line in sorted(typed, key=len, reverse=True):  # what is typed ahead is echoed twice
            reply = reply.replace(line, "\n", 1 if line == wanted else -1)
        return wanted not in reply

    def _answer(self) -> float:
        """If it is time to. Returns how long there is until it may be."""
        if (now := time.monotonic()) >= self._screen.held_until:
            self._note(self._screen.release())
        if self._asked:
            quiet = now >= self._quiet_at and self._screen.held_until == math.inf
            if now >= self._deadline or (quiet and self._has_shown(self._asked["until"])):
                self._outbox.post(number=self._asked["number"], screen=self.show())
                self._asked = None
        return min(it - now for it in (self._deadline, self._quiet_at, self._screen.held_until, now + 5) if it > now)

    def serve(self, pid: int) -> None:
        """Until it exits, or the line closes."""
        exited, line, heard = family.watch(pid), self._outbox.line, b""
        while True:
            wait_s = self._answer()
            self._outbox.pump()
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
            code = family.end(process)
        return {"screen": terminal.last(), "code": code}

"""The real command in a pseudo-terminal, with pyte as the screen."""

import contextlib
import fcntl
import os
import select
import struct
import termios
import time

import pyte

ENTER, ESC, UP, ALT_ENTER = "\r", "\x1b", "\x1b[A", "\x1b\r"
CTRL_C, CTRL_D, CTRL_J, CTRL_R = "\x03", "\x04", "\n", "\x12"


class _Screen(pyte.Screen):
    """It keeps the lines that scroll off its top."""

    def __init__(self, columns, rows):
        self.scrollback, self._rows = [], {}
        super().__init__(columns, rows)

    def row(self, y):
        if y in self.dirty or y not in self._rows:
            self.dirty.discard(y)
            cells = self.buffer[y]
            self._rows[y] = "".join(cells[x].data for x in range(min(max(cells, default=0) + 1, self.columns))).rstrip()
        return self._rows[y]

    def index(self):
        if self.cursor.y == self.lines - 1:
            self.scrollback.append(self.row(0))
        super().index()


class Terminal:
    def __init__(self, home, *args, env=None, columns=100, rows=30):
        self._master, self._slave = os.openpty()
        self.raw, self.screen = b"", _Screen(columns, rows)
        self._stream = pyte.ByteStream(self.screen)
        self.resize(columns, rows)
        self._modes = termios.tcgetattr(self._slave)
        self.process = home.spawn(
            *args,
            env={"TERM": "xterm-256color", "LANG": "C.UTF-8", **(env or {})},
            **dict.fromkeys(("stdin", "stdout", "stderr"), self._slave),
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )

    def close(self):
        """As when its window is closed."""
        while self._master is not None:
            os.close(self._master)
            os.close(self._slave)
            self._master = None

    def resize(self, columns, rows):
        self.screen.resize(rows, columns)
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    @property
    def lines(self):
        """The scrollback and the screen."""
        return self.screen.scrollback + [self.screen.row(y) for y in range(self.screen.lines)]

    @property
    def text(self):
        return "\n".join(self.lines).rstrip()

    @property
    def input(self):
        """The line that the cursor is on."""
        return self.screen.row(self.screen.cursor.y)

    @property
    def status(self):
        return self.text.rpartition("\n")[2].strip()

    @property
    def restored(self):
        pasting = self.raw.rfind(b"\x1b[?2004h") > self.raw.rfind(b"\x1b[?2004l")
        return termios.tcgetattr(self._slave) == self._modes and not pasting and not self.screen.cursor.hidden

    def type(self, keys):
        os.write(self._master, keys.encode())

    def enter(self, line):
        self.type(line + ENTER)

    def paste(self, text):
        self.type(f"\x1b[200~{text}\x1b[201~")

    def until(self, condition, seconds=20):
        deadline = time.monotonic() + seconds
        while self._read(0) or not condition():
            assert time.monotonic() < deadline, f"line {condition.__code__.co_firstlineno}; on screen:\n{self.text}"
            self._read(0.01)

    def see(self, text, times=1):
        self.until(lambda: self.text.count(text) >= times)

    def idle(self):
        self.until(lambda: self.input.startswith("›") and self.status.count("/") and "Esc" not in self.status)

    def exited(self):
        self.until(lambda: self.process.poll() is not None)
        while self._read(0):
            pass
        return self.process.returncode

    def _read(self, seconds):
        with contextlib.suppress(OSError):
            if select.select([self._master], [], [], seconds)[0]:
                self.raw += (data := os.read(self._master, 1 << 16))
                self._stream.feed(data)
                return bool(data)
        return False

"""What a terminal shows. pyte loses text around much that it does not know, so it is given only what it does."""

import codecs
import collections
import contextlib
import itertools
import math
import re
import time
from collections.abc import Iterable
from typing import Any

import pyte
from wcwidth import wcwidth

COLUMNS, LINES = 120, 40
SCROLLED = 300
"""Lines that have left the screen since it was last shown, and are kept."""
STRING_S = 0.7
"""A title or the like that is not ended in this time, or on its line, has swallowed output, which is then shown."""
_OPENING, _BODY = r"\x1b[\]PX^_k]", r"[^\x07\x18\x1a\x1b\x9c\r\n]*"
_PARAMETERS = r"\[[0-?]{0,256}[ -/]{0,4}"
_UNFINISHED = re.compile(rf"(?P<string>{_OPENING}{_BODY}\x1b?)|\x1b(?:{_PARAMETERS}|[ -/]{{0,4}})")
_PIECE = re.compile(
    rf"""(?P<text>[^\x1b]+)
    | (?P<known>\x1b\[\??[0-9;]{{0,256}}[@-ln-~] | \x1b[cDEHM78])  # not m, since colours are not shown
    | (?P<palette>\x1b\](?:R|P[0-9a-fA-F]{{7}}))  # Linux's own, which have no ending
    | {_OPENING}{_BODY}(?:[\x07\x18\x1a\x9c]|\x1b\\)
    | {_OPENING}(?:[0-9]+;|tmux;)?(?P<swallowed>{_BODY})
    | \x1b{_PARAMETERS}[@-~]?
    | \x1b[ -/]{{0,4}}[0-~]?""",
    re.VERBOSE,
)
_UNPRINTABLE = re.compile(r"[\x00-\x06\x0e-\x1f\x7f-\x9f]")


class Screen(pyte.Screen):
    def __init__(self) -> None:
        self.unwritten = bytearray()
        self.held_until = math.inf
        """When to stop waiting for the end of a string, and `release` it."""
        self._scrolled: collections.deque[Any] = collections.deque(maxlen=SCROLLED)
        self._gone, self._inputs, self._held = 0, 0, ""
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        super().__init__(COLUMNS, LINES)
        self._stream = pyte.Stream(self)

    def type(self, keys: str) -> None:
        self.unwritten += keys.encode()
        self._inputs += 1

    def feed(self, data: bytes) -> str:
        """Returns the text in it."""
        text, plain = self._held + self._decoder.decode(data).replace("\x9b", "\x1b["), []
        since, self._held, self.held_until = self.held_until, "", math.inf
        for piece in _PIECE.finditer(text):
            if not piece["palette"] and (rest := _UNFINISHED.fullmatch(text, piece.start())):
                self._held = rest[0]
                if rest["string"]:
                    self.held_until = min(math.inf if piece.start() else since, time.monotonic() + STRING_S)
                break
            plain.append(self._follow(piece))
        return "".join(plain)

    def release(self) -> str:
        held, self._held, self.held_until = self._held, "", math.inf
        return "".join(map(self._follow, _PIECE.finditer(held)))

    def _follow(self, piece: re.Match[str]) -> str:
        text = _UNPRINTABLE.sub("", piece["text"] or piece["swallowed"] or "")
        with contextlib.suppress(Exception):  # such as parameters that it does not expect; it starts afresh by itself
            self._stream.feed(piece["known"] or text)
        return text

    def draw(self, data: str) -> None:
        """In place of a colour, each cell has the number of the input that it came after."""
        if self.cursor.attrs.fg != (now := str(self._inputs)):
            self.cursor.attrs = self.cursor.attrs._replace(fg=now)
        if data.isascii():
            super().draw(data)
            return
        for spacing, run in itertools.groupby(data, lambda char: wcwidth(char) > 0):
            if spacing:
                super().draw("".join(run))
            elif self.cursor.x:
                row, x = self.buffer[self.cursor.y], self.cursor.x - 1
                row[x] = row[x]._replace(data=(row[x].data + "".join(run))[:32])

    def index(self) -> None:
        if self.cursor.y == LINES - 1:
            self._scrolled.append(self.buffer[0])
            self._gone += 1
        super().index()

    def write_process_input(self, data: str) -> None:
        """A program may ask where the cursor is, and wait."""
        if len(self.unwritten) < 1000:
            self.unwritten += data.encode()

    def prompt(self) -> str:
        """What has been drawn on the cursor's line since the last input."""
        return self._fresh([self.buffer[self.cursor.y]])

    def reply(self) -> str:
        """The same for all lines, run together."""
        return self._fresh(self._rows())

    def _fresh(self, rows: Iterable[Any]) -> str:
        now = str(self._inputs)
        return "".join(row[x].data if row[x].fg == now else " " for row in rows for x in range(self.columns))

    def _rows(self) -> list[Any]:
        return [*self._scrolled, *(self.buffer[y] for y in range(LINES))]

    def show(self) -> str:
        lost = [f"[… {self._gone - SCROLLED:,} lines have scrolled away …]"] * (self._gone > SCROLLED)
        lines = ["".join(row[x].data for x in range(self.columns)).rstrip() for row in self._rows()]
        self._scrolled.clear()
        self._gone = 0
        return "\n".join(lost + lines).rstrip()

"""Server-sent events that carry JSON, as real servers write them.

Lines end at CR or LF and nowhere else. A line of data that is whole JSON is an event at once, since some
servers leave out the blank line after it.
"""

import codecs
import contextlib
from collections import deque
from typing import Any

from callboard.actors.plugins.models.failures import read_error
from callboard.storage.codec import parse_json

LONGEST_EVENT = 16 << 20
LONGEST_ERROR = 64 << 10
DONE = object()
"""The event `[DONE]`."""


class EventParser:
    """Adds each event to `events`, and raises ValueError for one it cannot read. Errors come as `{"error": …}`."""

    def __init__(self) -> None:
        self.events: deque[Any] = deque()
        self.stray = bytearray()
        """The first lines that were no part of any event, such as a web page."""
        self._partial = bytearray()
        self._data = bytearray()
        self._is_error = False
        self._after_cr = False

    def feed(self, data: bytes) -> None:
        if self._after_cr:
            data = data.removeprefix(b"\n")
        self._after_cr = data.endswith(b"\r")
        lines = data.splitlines()
        rest = lines.pop() if lines and data[-1] not in b"\r\n" else b""
        if lines and self._partial:
            lines[0] = bytes(self._partial) + lines[0]
            self._partial.clear()
        for line in lines:
            self._line(line)
        self._partial += rest
        if len(self._partial) + len(self._data) > LONGEST_EVENT:
            raise ValueError(f"an event is longer than {LONGEST_EVENT >> 20} MiB")

    def end(self) -> None:
        with contextlib.suppress(ValueError):  # the stream was cut within an event
            self.feed(b"\n\n")

    def _line(self, line: bytes) -> None:
        if line.startswith(b"data:"):
            self._add(line[5:])
        elif not line:
            if self._data:
                self._dispatch()
            self._is_error = False
        elif line.startswith(b"event:"):
            self._is_error = line[6:].strip() == b"error"
        elif line.startswith(b"error:"):  # not in the standard, but it is how some servers fail
            self._fail(line[6:])
        elif line.startswith(codecs.BOM_UTF8):
            self._line(line[3:].lstrip(codecs.BOM_UTF8))
        elif not line.startswith((b":", b"id:", b"retry:")):
            self.stray += (line + b"\n")[: LONGEST_ERROR - len(self.stray)]

    def _add(self, data: bytes) -> None:
        if not self._data and not self._is_error:
            try:
                event = DONE if len(data) < 10 and data.strip() == b"[DONE]" else parse_json(data)
            except ValueError:
                pass  # it may go on in the next line
            else:
                self.events.append(event)
                return
        self._data += data + b"\n"

    def _dispatch(self) -> None:
        data = bytes(self._data)
        self._data.clear()
        if self._is_error:
            self._fail(data)
        elif data.strip():
            self.events.append(parse_json(data))

    def _fail(self, data: bytes) -> None:
        error = read_error(data) or "an unexplained error"
        self.events.append(error if isinstance(error, dict) and error.get("error") else {"error": error})

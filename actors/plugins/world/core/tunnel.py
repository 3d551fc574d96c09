"""Many sockets over one pair of streams. Both ends of a link run this.

A frame is a line: a letter, a channel's number and base64. Lines, because some prefixes such as `srun` pass on
nothing else promptly. A socket is read only while the other end has room for it, so one that stalls holds up no
other. Each end speaks every few seconds, and takes a long silence for a link that has been cut.
"""

import binascii
import contextlib
import os
import re
import select
import socket
import time
from collections.abc import Callable

WINDOW = 1 << 20
_READ = 1 << 16
_FRAME = re.compile(rb"([ODERP])(\d+) (\S*)\r*")
"""Open, data, end of data, room for more, ping."""


class Channel:
    def __init__(self, line: socket.socket) -> None:
        self.line = line
        self.room, self.taken = WINDOW, 0
        self.unwritten = bytearray()
        self.reading = self.writing = True
        self.ending = False
        line.setblocking(False)


class Tunnel:
    def __init__(
        self, incoming: int, outgoing: int, silence_s: float, accept: Callable[[], socket.socket] | None
    ) -> None:
        """The far end has `accept`, which gives it a new worker's socket."""
        self._incoming, self._outgoing, self._silence_s, self._accept = incoming, outgoing, silence_s, accept
        self._channels: dict[int, Channel] = {}
        self._received, self._unsent = b"", bytearray()
        self._opened = 0
        self._heard = self._spoke = time.monotonic()
        os.set_blocking(outgoing, False)

    def add(self, line: socket.socket) -> None:
        self._opened += 1
        self._channels[self._opened] = Channel(line)
        self._send(b"O", self._opened)

    def close(self) -> None:
        while self._channels:
            self._channels.popitem()[1].line.close()

    def turn(self, *others: int) -> list[int]:
        """Wait, and move what can be moved. Returns which of `others` are readable, or raises ConnectionError."""
        if self._unsent:
            with contextlib.suppress(BlockingIOError):
                del self._unsent[: os.write(self._outgoing, self._unsent)]
        wanted = dict.fromkeys((self._incoming, *others), select.POLLIN)
        wanted |= {self._outgoing: select.POLLOUT} if self._unsent else {}
        for it in self._channels.values():
            events = (select.POLLRDHUP | select.POLLIN * (it.room > 0)) * it.reading | select.POLLOUT * bool(
                it.unwritten
            )
            wanted |= {it.line.fileno(): events} if events else {}
        poll = select.poll()
        for fd, events in wanted.items():
            poll.register(fd, events)
        ready, now = dict(poll.poll(self._silence_s * 100)), time.monotonic()
        for number, it in list(self._channels.items()):
            if it.line.fileno() in ready:
                self._write(number, it)
                self._read(number, it, ready[it.line.fileno()])
        if self._incoming in ready:
            self._heard = now
            self._receive()
        elif now - self._heard > self._silence_s:
            raise ConnectionError(f"Nothing has come over it for {self._silence_s:g} s.")
        if now - self._spoke > self._silence_s / 6:
            self._send(b"P", 0)
        return [fd for fd in others if fd in ready]

    def _send(self, kind: bytes, number: int, data: bytes = b"") -> None:
        self._unsent += b"%b%d %b" % (kind, number, binascii.b2a_base64(data))
        self._spoke = time.monotonic()

    def _receive(self) -> None:
        if not (data := os.read(self._incoming, 1 << 18)):
            raise ConnectionError("It was closed.")
        *lines, self._received = (self._received + data).split(b"\n")
        for line in lines:
            if not (frame := _FRAME.fullmatch(line)):
                raise ConnectionError(f"Something else wrote to it: {line[:100]!r}.")
            kind, number, data = frame[1], int(frame[2]), binascii.a2b_base64(frame[3])
            if kind == b"O" and self._accept:
                self._channels[number] = Channel(self._accept())
            elif it := self._channels.get(number):
                it.room += int(data) if kind == b"R" else 0
                it.unwritten += data if kind == b"D" else b""
                it.ending |= kind == b"E"
                if len(it.unwritten) > 4 * WINDOW:
                    raise ConnectionError("The other end sent more than there was room for.")
                self._write(number, it)

    def _read(self, number: int, it: Channel, events: int) -> None:
        # An end is a cancel, which must not wait for room. No more than the socket's buffer is ahead of it.
        if it.reading and (it.room > 0 or events & (select.POLLRDHUP | select.POLLHUP)):
            try:
                data = it.line.recv(_READ)
            except BlockingIOError:
                return
            except ConnectionError:
                data = b""
            it.room, it.reading = it.room - len(data), bool(data)
            self._send(b"D" if data else b"E", number, data)
            self._forget_if_over(number, it)

    def _write(self, number: int, it: Channel) -> None:
        if it.unwritten:
            try:
                size = it.line.send(it.unwritten)
            except BlockingIOError:
                size = 0
            except ConnectionError:
                size = len(it.unwritten)
            del it.unwritten[:size]
            it.taken += size
        if it.taken > WINDOW // 4:
            self._send(b"R", number, b"%d" % it.taken)
            it.taken = 0
        if it.ending and it.writing and (self._accept or not it.unwritten):  # nor must it wait for a worker to read
            it.unwritten.clear()
            it.writing = False
            with contextlib.suppress(OSError):
                it.line.shutdown(socket.SHUT_WR)
            self._forget_if_over(number, it)

    def _forget_if_over(self, number: int, it: Channel) -> None:
        if not (it.reading or it.writing):
            self._channels.pop(number).line.close()

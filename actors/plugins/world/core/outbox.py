"""A worker's messages to the runtime. Live output never waits for it, or a stalled log would stall a cancel."""

import contextlib
import json
import socket


class Outbox:
    def __init__(self, line: socket.socket) -> None:
        self.line = line
        self._unsent = bytearray()

    @property
    def waiting(self) -> bool:
        return bool(self._unsent)

    def show(self, text: str) -> None:
        self.post(output=text)

    def post(self, **message: object) -> None:
        self._add(message)
        self.pump()

    def pump(self) -> None:
        with contextlib.suppress(BlockingIOError, ConnectionError):
            del self._unsent[: self.line.send(self._unsent, socket.MSG_DONTWAIT)]

    def send(self, **answer: object) -> None:
        self._add(answer)
        with contextlib.suppress(ConnectionError):
            self.line.sendall(self._unsent)
        self._unsent.clear()

    def _add(self, message: dict[str, object]) -> None:
        self._unsent += json.dumps(message, ensure_ascii=False).encode(errors="replace") + b"\n"

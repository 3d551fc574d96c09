"""The socket under a websocket connection.

trio-websocket reads from it, and sends its handshake, pongs and closes. Our own frames are written here directly,
many at once: through the library each would cost two trips round the scheduler, which under load is most of a
token's delay. Every write is of whole frames, so the two writers can take turns.
"""

import struct
from typing import NamedTuple

import trio
from trio_websocket import WebSocketConnection

from callboard.supervisor.signal import Signal

TEXT, CLOSE = 0x81, 0x88


def frame(opcode: int, payload: bytes) -> bytes:
    size = len(payload)
    if size < 126:
        return struct.pack("!BB", opcode, size) + payload
    return (
        struct.pack("!BBH", opcode, 126, size) if size < 1 << 16 else struct.pack("!BBQ", opcode, 127, size)
    ) + payload


class Wire(trio.abc.Stream):
    def __init__(self, stream: trio.abc.Stream, read: bytes) -> None:
        """`read` is what the gate has taken from the stream already. Closing the stream is left to the gate too."""
        self._stream, self._read = stream, read
        self._closed = self._said_close = self._writing = False
        self._written = Signal()

    async def receive_some(self, max_bytes: int | None = None) -> bytes | bytearray:
        if self._closed:
            raise trio.ClosedResourceError
        if self._read:
            read, self._read = self._read, b""
            return read
        return await self._stream.receive_some(max_bytes)

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        await self._written.until(lambda: not self._writing)
        if self._said_close:
            raise trio.ClosedResourceError
        self._writing = self._said_close = True  # if this is cut short, nothing may follow half a frame
        try:
            await self._stream.send_all(data)
            self._said_close = data[0] == CLOSE
        finally:
            self._writing = False
            self._written.notify()

    async def say_close(self, code: int, reason: str) -> None:
        await self.send_all(frame(CLOSE, struct.pack("!H", code) + reason.encode("ascii", "replace")[:120]))

    async def wait_send_all_might_not_block(self) -> None:
        await self._stream.wait_send_all_might_not_block()

    async def aclose(self) -> None:
        self._closed = True


class SocketLine(NamedTuple):
    socket: WebSocketConnection
    wire: Wire

    @property
    def closed(self) -> object:
        return self.socket.closed

    async def receive(self) -> str | bytes:
        return await self.socket.get_message()

    async def send(self, texts: list[bytes]) -> None:
        frames = b"".join([frame(TEXT, text) for text in texts])
        texts.clear()  # or a client that stalls would hold them twice
        await self.wire.send_all(frames)

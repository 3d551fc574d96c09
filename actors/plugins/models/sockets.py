"""The sockets under httpx's transport.

Its own set up a deadline for every read and try each once in vain, which was a quarter of a token's cost. These
also say when they are about to wait: the moment to pass on all that the last read brought, and to renew the one
deadline that the caller keeps.
"""

import bisect
import contextlib
import itertools
import os
import select
import ssl
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

import httpcore
import httpx
import trio

KEEPALIVE_S = 60
"""Outlasts most tool calls, and not a router's memory of us."""
PIECE = 96 * 1024
BeforeWait = Callable[[], Awaitable[None]]
_LOST = (OSError, trio.BrokenResourceError, trio.ClosedResourceError)


class Transport(httpx.AsyncHTTPTransport):
    def __init__(self, tls: ssl.SSLContext, proxy: httpcore.Proxy | None, before_wait: BeforeWait) -> None:
        self._pool = _PoolOfOne(tls, proxy, keepalive_expiry=KEEPALIVE_S, network_backend=_Backend(before_wait))


class _PoolOfOne(httpcore.AsyncConnectionPool):
    """A session asks one thing at a time, so there is no queue to keep."""

    _only: httpcore.AsyncConnectionInterface | None = None

    async def handle_async_request(self, request: httpcore.Request) -> httpcore.Response:
        if self._only and (not self._only.is_available() or self._only.has_expired()):
            await self.aclose()
        self._only = self._only or self.create_connection(request.url.origin)
        return await self._only.handle_async_request(request)

    async def aclose(self) -> None:
        if only := self._only:
            self._only = None
            with trio.CancelScope(shield=True):  # it closes a socket, and waits for no peer
                await only.aclose()


class Body(httpx.AsyncByteStream):
    """Parts to be joined by commas, a piece at a time: a long history is never copied whole."""

    def __init__(self, parts: list[bytes]) -> None:
        self._parts, self._ends, self._at = parts, [0, *itertools.accumulate(map(len, parts))], 0
        self.size = self._ends[-1] + len(parts) - 1

    def __aiter__(self) -> "Body":  # no generator, which a cancel would leave unfinished
        self._at = 0
        return self

    async def __anext__(self) -> bytes:
        if (start := self._at) >= len(self._parts):
            raise StopAsyncIteration
        self._at = bisect.bisect_left(self._ends, self._ends[start] + PIECE)
        return b",".join([b""] * bool(start) + self._parts[start : self._at])


class _Backend(httpcore.AsyncNetworkBackend):
    def __init__(self, before_wait: BeforeWait) -> None:
        self._before_wait = before_wait

    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Iterable[Any] | None = None,
    ) -> httpcore.AsyncNetworkStream:
        socket = _Socket(await _connecting(trio.open_tcp_stream(host, port), timeout), self._before_wait)
        return _Connection(socket, socket)


async def _connecting(step: Awaitable[Any], timeout: float | None) -> Any:
    with trio.move_on_after(timeout or float("inf")):
        try:
            return await step
        except _LOST as error:
            raise httpcore.ConnectError from error
    raise httpcore.ConnectTimeout


class _Socket(trio.abc.Stream):
    def __init__(self, stream: trio.SocketStream, before_wait: BeforeWait) -> None:
        self._stream, self._before_wait = stream, before_wait
        self.fd = stream.socket.fileno()

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        await self._before_wait()
        while True:
            await trio.lowlevel.wait_readable(self._stream.socket)
            try:
                return os.read(self.fd, max_bytes or 1 << 16)
            except BlockingIOError:
                continue

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        rest = memoryview(data)
        while rest:
            await trio.lowlevel.checkpoint_if_cancelled()
            try:
                rest = rest[os.write(self._stream.socket.fileno(), rest) :]
            except BlockingIOError:
                await self._before_wait()
                await trio.lowlevel.wait_writable(self._stream.socket)
            except ConnectionError:
                return  # a server may answer and hang up before it has read it all, and TLS must still read that

    async def wait_send_all_might_not_block(self) -> None:
        await self._stream.wait_send_all_might_not_block()

    async def aclose(self) -> None:
        await self._stream.aclose()


class _Connection(httpcore.AsyncNetworkStream):
    def __init__(self, socket: _Socket, top: trio.abc.Stream) -> None:
        self._socket, self._top = socket, top
        self._request: list[bytes] = []

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        if self._request:
            await self._flush()
        try:
            return bytes(await self._top.receive_some(max_bytes))
        except _LOST as error:
            raise httpcore.ReadError from error

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        """A little is kept until the answer is wanted, so that a request's head and body go together."""
        self._request.append(buffer)
        if len(buffer) >= PIECE:
            await self._flush()

    async def _flush(self) -> None:
        parts, self._request = self._request, []
        with contextlib.suppress(*_LOST):  # the read will tell
            await self._top.send_all(b"".join(parts))

    async def aclose(self) -> None:
        await self._socket.aclose()

    async def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> httpcore.AsyncNetworkStream:
        secure = trio.SSLStream(self._top, ssl_context, server_hostname=server_hostname, https_compatible=True)
        try:
            await _connecting(secure.do_handshake(), timeout)
        except BaseException:
            await self.aclose()
            raise
        return _Connection(self._socket, secure)

    def get_extra_info(self, info: str) -> Any:
        if info != "is_readable":  # which is how the pool learns that an idle connection was closed
            return None
        (poll := select.poll()).register(self._socket.fd, select.POLLIN)
        return bool(poll.poll(0))

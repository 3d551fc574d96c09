"""Finding a daemon, and opening a websocket to it."""

import contextlib
import functools
import os
import re
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import SplitResult, urlsplit

import trio
from trio_websocket import (
    ConnectionClosed,
    ConnectionRejected,
    HandshakeError,
    WebSocketConnection,
    wrap_client_stream,
)

from callboard.storage.owners import DAEMON, Owners
from callboard.supervisor.cell import sole
from callboard.supervisor.refusal import Refused
from callboard.surfaces.home import no_daemon, notice
from callboard.surfaces.protocol import REVOKED

CONNECT_S = 10
PING_S = 20
_TOO_BIG = 1009


class Line(NamedTuple):
    send: Callable[[str], Awaitable[None]]
    receive: Callable[[], Awaitable[Sequence[str | bytes]]]


Dial = Callable[[], AbstractAsyncContextManager[Line]]
"""It raises Refused: `disconnected` if it is worth trying again, and `too_large` for what was sent."""


def _holder(home: Path) -> tuple[bool, int | None]:
    """Whether a daemon holds the home, and its pid if it has signed."""
    if not os.path.exists(home / "owners.lock"):
        return False, None
    with contextlib.closing(Owners(home / "owners.lock", "")) as owners:
        return owners.held(DAEMON), owners.pid(DAEMON)


def is_served(home: Path) -> bool:
    return _holder(home)[0]


async def _find(home: Path) -> dict[str, Any]:
    """A notice outlasts a kill, and whoever has its port by now must not be sent the token. So the lock is asked."""
    with trio.move_on_after(CONNECT_S):
        while (holder := _holder(home))[0]:
            if (daemon := notice(home)) and holder[1] in (None, daemon["pid"]):
                return daemon
            await trio.sleep(0.01)  # it is starting or stopping
    raise no_daemon(home)


def local(home: Path, token: str | None) -> Dial:
    """The home is read for each attempt, since a new daemon may have another port."""

    @contextlib.asynccontextmanager
    async def dial() -> AsyncIterator[Line]:
        daemon = await _find(home)
        async with _open(daemon["url"], token or daemon["token"], _pinned(daemon.get("certificate"))) as line:
            yield line

    return dial


def _pinned(certificate: str | None) -> ssl.SSLContext | None:
    """The daemon's own certificate is trusted, whatever names it has."""
    if certificate is None:
        return None
    try:
        context = ssl.create_default_context(cafile=certificate)
    except OSError as error:
        raise Refused("disconnected", f"Cannot read the daemon's certificate {certificate}: {error}") from None
    context.check_hostname, context.verify_flags = False, ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


def remote(url: str, token: str | None, tls: ssl.SSLContext | None) -> Dial:
    try:
        sound = (parts := urlsplit(url)).scheme in ("ws", "wss") and parts.hostname and parts.port != 0
    except ValueError:
        sound = False
    if not (sound and url.isascii()):
        raise Refused("config", f"A daemon's address is like wss://host:7420/ws, not {url!r}.")
    if parts.scheme == "ws" and not re.fullmatch(r"localhost|127(\.\d+){3}|::1", parts.hostname or ""):
        raise Refused(
            "config", f"{url} would carry the token across the network in the clear. Use wss://, or a tunnel."
        )
    if not token:
        raise Refused("config", f"{url} needs a token. Make one there with `callboard token create`.")
    return lambda: _open(url, token, tls)


@contextlib.asynccontextmanager
async def _open(url: str, token: str, tls: ssl.SSLContext | None) -> AsyncIterator[Line]:
    if not (token.isascii() and token.strip().isprintable()):
        raise Refused("config", "That is not a token: it has a line break or a character outside ASCII.")
    headers, parts = [(b"Authorization", f"Bearer {token.strip()}".encode())], urlsplit(url)
    try:
        async with contextlib.AsyncExitStack() as stack, trio.open_nursery() as nursery:
            with trio.fail_after(CONNECT_S):
                stream = await _reach(parts, tls, stack)
                socket = await wrap_client_stream(
                    nursery,
                    stream,
                    parts.netloc,
                    parts.path or "/ws",
                    extra_headers=headers,
                    max_message_size=1 << 28,
                    receive_buffer_size=1 << 16,
                )
            nursery.start_soon(_keep_alive, socket)
            yield Line(socket.send_message, functools.partial(_receive, socket))
            nursery.cancel_scope.cancel()
    except* (HandshakeError, ConnectionClosed, trio.TooSlowError, trio.BrokenResourceError, OSError) as group:
        raise _refusal(url, group) from None


async def _reach(
    url: SplitResult, tls: ssl.SSLContext | None, stack: contextlib.AsyncExitStack
) -> "trio.SocketStream | trio.SSLStream[trio.SocketStream]":
    """Left to trio-websocket, a certificate that is refused would look like a daemon that never answers."""
    stream = await trio.open_tcp_stream(url.hostname or "", url.port or (443 if url.scheme == "wss" else 80))
    stack.push_async_callback(trio.aclose_forcefully, stream)
    if url.scheme != "wss":
        return stream
    secure = trio.SSLStream(
        stream, tls or ssl.create_default_context(), server_hostname=url.hostname, https_compatible=True
    )
    await secure.do_handshake()
    return secure


async def _receive(socket: WebSocketConnection) -> list[str | bytes]:
    return [await socket.get_message()]


async def _keep_alive(socket: WebSocketConnection) -> None:
    """A link that has been cut says nothing."""
    while True:
        await trio.sleep(PING_S)
        with trio.fail_after(3 * PING_S):
            await socket.ping()


def _refusal(url: str, error: BaseException) -> Refused:
    while isinstance(error := sole(error), BaseExceptionGroup):
        error = error.exceptions[0]
    code = error.reason.code if isinstance(error, ConnectionClosed) and error.reason else None
    if code == REVOKED or (isinstance(error, ConnectionRejected) and error.status_code == 401):
        return Refused("forbidden", f"{url} does not take this token. It may have been revoked.")
    if code == _TOO_BIG:
        return Refused("too_large", "The request is larger than the daemon takes.")
    if isinstance(error, ConnectionRejected):
        said = (error.body or b"").decode(errors="replace").strip()[:200]
        return Refused("disconnected", f"{url} answered {error.status_code}. {said}")
    silent = "it does not answer" + ". If it serves TLS, use wss://" * url.startswith("ws:")
    why = silent if isinstance(error, trio.TooSlowError) else error.__cause__ or error
    return Refused("disconnected", f"There is no connection to {url}: {why}")

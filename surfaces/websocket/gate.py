"""The HTTP in front of the websocket: who may come in, and the plain pages."""

import contextlib
import hmac
import re
from collections.abc import Callable, Mapping
from http import HTTPStatus

import h11
import trio

from callboard.surfaces.websocket.wire import Wire

HEAD_S = 10
HEAD_BYTES = 32 * 1024
LINGER_S = 2
COOKIE = b"callboard_token"
_OWN_HOST = re.compile(rb"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)  # any port, for tunnels

Pages = Mapping[bytes, Callable[[], tuple[int, str]]]


async def admit(stream: trio.SocketStream, token: str, pages: Pages) -> Wire | None:
    """The stream, if it asks for the websocket and may have it. Anything else is answered here."""
    parser, read = h11.Connection(h11.SERVER, HEAD_BYTES), b""
    try:
        with trio.fail_after(HEAD_S):
            while (request := parser.next_event()) is h11.NEED_DATA:
                read += (data := bytes(await stream.receive_some()))
                parser.receive_data(data)
    except h11.RemoteProtocolError as error:
        await respond(stream, error.error_status_hint, "That is not a valid HTTP request.")
        return None
    except trio.TooSlowError:
        await respond(stream, 408, f"No request came in {HEAD_S} s.")
        return None
    if not isinstance(request, h11.Request):
        return None
    if answer := _answer(request, token.encode(), pages):
        await respond(stream, *answer)
        return None
    return Wire(stream, read)


def _answer(request: h11.Request, token: bytes, pages: Pages) -> tuple[int, str] | None:
    headers = dict(request.headers)
    host, path = headers.get(b"host", b""), request.target.partition(b"?")[0]
    # A web page can reach a loopback port, by its own origin or by a name that it has pointed here.
    if not _OWN_HOST.fullmatch(host):
        return 403, "This Host is not served."
    if any(name == b"origin" and value.lower() != b"http://" + host.lower() for name, value in request.headers):
        return 403, "This Origin is not allowed."
    if request.method != b"GET":
        return 405, "Only GET is served."
    if path == b"/healthz":
        return pages[path]()
    if path not in (b"/ws", *pages):
        return 404, "The websocket is at /ws."
    scheme, _, bearer = headers.get(b"authorization", b"").partition(b" ")
    cookies = (cookie.strip().partition(b"=") for cookie in headers.get(b"cookie", b"").split(b";"))
    offered = [bearer.strip()] * (scheme.lower() == b"bearer") + [it[2] for it in cookies if it[0] == COOKIE]
    if not any(hmac.compare_digest(it, token) for it in offered):
        return 401, "Send the token from daemon.json as `Authorization: Bearer TOKEN`."
    if path in pages:
        return pages[path]()
    upgrade = headers.get(b"upgrade", b"").lower() == b"websocket" and b"sec-websocket-key" in headers
    if not upgrade or headers.get(b"sec-websocket-version") != b"13":
        return 426, "This is a websocket, version 13."
    return None


async def respond(stream: trio.SocketStream, status: int, text: str) -> None:
    head = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\nConnection: close\r\n"
    head += "Content-Type: text/plain; charset=utf-8\r\n"
    challenge = "WWW-Authenticate: Bearer\r\n" * (status == 401)
    body = f"{text}\n".encode()
    await stream.send_all(f"{head}{challenge}Content-Length: {len(body)}\r\n\r\n".encode() + body)


async def linger(stream: trio.SocketStream) -> None:
    """Read on for a moment: closing with data unread resets the connection, and the peer loses our last words."""
    with trio.move_on_after(LINGER_S), contextlib.suppress(trio.BrokenResourceError, trio.ClosedResourceError):
        await stream.send_eof()
        while await stream.receive_some(1 << 18):
            pass

"""The HTTP in front of the websocket: who may come in, and the plain pages.

A browser's cookie goes to every port of a host. So the path for which it is set is a secret, which only the console's
own origin is told, and another local server that the user visits is never sent the token.
"""

import contextlib
import hmac
import logging
import re
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import NamedTuple

import h11
import trio

from callboard.supervisor.refusal import Refused
from callboard.surfaces.tokens import OWNER, Grant, Tokens, is_login_code, seal
from callboard.surfaces.websocket.wire import Wire

logger = logging.getLogger("callboard")

HEAD_S = 10
HEAD_BYTES = 32 * 1024
LINGER_S = 2
COOKIE = "callboard_token"
COOKIE_S = 400 * 86400
_OWN_HOST = re.compile(rb"(127(\.\d{1,3}){3}|localhost|\[::1\])(:\d+)?", re.IGNORECASE)  # any port, for tunnels
_SOCKET = re.compile(rb"/ws(/[0-9a-f]{32})?")
_LOGOUT = re.compile(rb"(/ws/[0-9a-f]{32})/logout")
_ALWAYS = {
    "Connection": "close",
    "Content-Type": "text/plain; charset=utf-8",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
}


class Response(NamedTuple):
    status: int
    body: str | bytes
    headers: Mapping[str, str] = {}


class Admitted(NamedTuple):
    wire: Wire
    token: bytes
    grant: Grant


_UNKNOWN = Response(
    401, "Send a token, such as that in daemon.json, as `Authorization: Bearer TOKEN`.", {"WWW-Authenticate": "Bearer"}
)


class Gate(NamedTuple):
    token: bytes
    tokens: Tokens
    tls: bool
    proxied: bool
    """With TLS, ours or a proxy's, clients may call this host by any name."""
    page: Callable[[str], Response | None]
    """What anyone may get."""
    metrics: Callable[[], str]

    async def admit(self, stream: trio.abc.Stream) -> Admitted | None:
        """The stream, if it asks for the websocket and may have it. Anything else is answered here."""
        parser, read = h11.Connection(h11.SERVER, HEAD_BYTES), b""
        try:
            with trio.fail_after(HEAD_S):
                while (request := parser.next_event()) is h11.NEED_DATA:
                    read += (data := bytes(await stream.receive_some()))
                    parser.receive_data(data)
        except h11.RemoteProtocolError as error:
            await respond(stream, Response(error.error_status_hint, "That is not a valid HTTP request."))
            return None
        except trio.TooSlowError:
            await respond(stream, Response(408, f"No request came in {HEAD_S} s."))
            return None
        if not isinstance(request, h11.Request):
            return None
        if isinstance(answer := self._answer(request), Response):
            await respond(stream, answer)
            return None
        return Admitted(Wire(stream, read), *answer)

    def grant(self, token: bytes) -> Grant | None:
        try:
            return OWNER if hmac.compare_digest(token, self.token) else self.tokens.find(token)
        except Refused as refusal:
            logger.error("%s", refusal)
            return None

    def _answer(self, request: h11.Request) -> Response | tuple[bytes, Grant]:
        headers = dict(request.headers)
        host, (path, _, query) = headers.get(b"host", b"").lower(), request.target.partition(b"?")
        # A web page can reach a loopback port, by its own origin or by a name that it has pointed here.
        schemes = [b"http://"] * bool(local := _OWN_HOST.fullmatch(host)) + [b"https://"] * (self.tls or self.proxied)
        if not schemes:
            return Response(403, "This Host is not served.")
        if any(name == b"origin" and it.lower() not in [s + host for s in schemes] for name, it in request.headers):
            return Response(403, "This Origin is not allowed.")
        if request.method != b"GET":
            return Response(405, "Only GET is served.")
        if page := self.page(path.decode()):
            return page
        if found := _LOGOUT.fullmatch(path):
            return Response(200, "Logged out.", {"Set-Cookie": f"{COOKIE}=; Path={found[1].decode()}; Max-Age=0"})
        if path == b"/login" and query.startswith(b"code="):
            if not is_login_code(query.removeprefix(b"code="), self.token):
                return Response(
                    303, "The link has expired. `callboard link` prints another.", {"Location": "/#expired"}
                )
            at, cookie = _cookie(self.token, self.tls or not local)
            return Response(303, "Logged in.", cookie | {"Location": f"/#at={at}"})
        if path not in (b"/login", b"/metrics") and not _SOCKET.fullmatch(path):
            return Response(404, "The websocket is at /ws.")
        for token in _offered(headers):
            if grant := self.grant(token):
                break
        else:
            return _UNKNOWN
        if path == b"/login":
            at, cookie = _cookie(token, self.tls or not local)
            return Response(200, at.encode(), cookie)
        if path == b"/metrics":
            return Response(403, "This token is for one session.") if grant.session else Response(200, self.metrics())
        upgrade = headers.get(b"upgrade", b"").lower() == b"websocket" and b"sec-websocket-key" in headers
        if not upgrade or headers.get(b"sec-websocket-version") != b"13":
            return Response(426, "This is a websocket, version 13.")
        return token, grant


def _offered(headers: Mapping[bytes, bytes]) -> list[bytes]:
    scheme, _, bearer = headers.get(b"authorization", b"").partition(b" ")
    cookies = (cookie.strip().partition(b"=") for cookie in headers.get(b"cookie", b"").split(b";"))
    return [bearer.strip()] * (scheme.lower() == b"bearer") + [it[2] for it in cookies if it[0] == COOKIE.encode()]


def _cookie(token: bytes, secure: bool) -> tuple[str, dict[str, str]]:
    terms = f"Path=/ws/{(at := seal(token, 'path'))}; Max-Age={COOKIE_S}; HttpOnly; SameSite=Strict"
    return at, {"Set-Cookie": f"{COOKIE}={token.decode()}; {terms}" + "; Secure" * secure}


async def respond(stream: trio.abc.Stream, response: Response) -> None:
    body = response.body if isinstance(response.body, bytes) else f"{response.body}\n".encode()
    headers = {**_ALWAYS, **response.headers, "Content-Length": len(body)}
    lines = [f"HTTP/1.1 {response.status} {HTTPStatus(response.status).phrase}"]
    lines += (f"{name}: {value}" for name, value in headers.items())
    await stream.send_all("\r\n".join([*lines, "", ""]).encode() + body)


async def linger(stream: trio.SocketStream) -> None:
    """Read on for a moment: closing with data unread resets the connection, and the peer loses our last words."""
    with trio.move_on_after(LINGER_S), contextlib.suppress(trio.BrokenResourceError, trio.ClosedResourceError):
        await stream.send_eof()
        while await stream.receive_some(1 << 18):
            pass

"""The daemon's listener."""

import contextlib
import ipaddress
import logging
import os
from collections.abc import Callable

import attrs
import trio
from trio_websocket import wrap_server_stream

from callboard.actors.seams.environment import Environment
from callboard.storage.codec import dumps
from callboard.storage.database import unusable
from callboard.storage.log import Log
from callboard.storage.secrets import Secrets
from callboard.supervisor.cell import Cell
from callboard.supervisor.compose import Tree, plugin
from callboard.supervisor.refusal import Refused
from callboard.surfaces.console import Console
from callboard.surfaces.home import DAEMON_FILE, write_private
from callboard.surfaces.metrics import Metrics
from callboard.surfaces.protocol import REVOKED
from callboard.surfaces.tokens import OWNER, Tokens, login_link, owners_token
from callboard.surfaces.websocket.connection import GONE, Connection
from callboard.surfaces.websocket.gate import HEAD_S, Admitted, Gate, Response, linger, respond
from callboard.surfaces.websocket.tls import Tls
from callboard.surfaces.websocket.wire import SocketLine

logger = logging.getLogger("callboard")

REVOKED_S = 0.25
"""How soon a silent connection is closed once its token is revoked. It is served nothing meanwhile."""
_picked: dict[str, int] = {}
"""The port of each runtime, so that a free one that was picked stays the same when this row restarts."""


@attrs.frozen(eq=False, repr=False)
class Config:
    port: int = attrs.field(default=7420, validator=[attrs.validators.ge(0), attrs.validators.le(65535)])
    """Zero picks a free one."""
    host: str = "127.0.0.1"
    """An IP address. Any but loopback needs `certificate` or `behind_proxy`."""
    certificate: str | None = None
    """A PEM file with which to serve TLS. It is read again when it changes."""
    key_file: str | None = None
    """The certificate's key, if that is in a file of its own."""
    behind_proxy: bool = False
    """A proxy provides TLS, and passes `Host` on."""
    public_url: str | None = None
    """What browsers call it, such as `https://agents.example`, for the link that logs in."""
    max_message: int = 16 << 20
    """Characters in one request."""
    max_connections: int = 4096
    """At once."""


class Server:
    def __init__(self, config: Config, token: str, tokens: Tokens, tls: Tls | None, tree: Tree, log: Log) -> None:
        self.metrics = Metrics(tree, log)
        self._config, self._tls, self._tree, self._log = config, tls, tree, log
        self._gate = Gate(token.encode(), tokens, bool(tls), config.behind_proxy, self._page, self.metrics.render)
        self._guests: dict[trio.CancelScope, Callable[[], bool]] = {}

    async def accept(self, socket: trio.SocketStream) -> None:
        """Nothing that happens to one connection gets past here."""
        self.metrics.connections += 1
        try:
            try:
                stream = self._tls.wrap(socket) if self._tls else socket
                if self.metrics.connections > (most := self._config.max_connections):
                    with trio.fail_after(HEAD_S):
                        await stream.receive_some()  # some clients take no answer before they have asked
                        await respond(stream, Response(503, f"{most} connections are open already."))
                else:
                    with trio.fail_after(3 * HEAD_S):
                        admitted = await self._gate.admit(stream)
                    if admitted:
                        await self._converse(admitted)
            except* GONE:
                pass
            except* Exception:
                logger.exception("A connection failed")
            await linger(socket)
        finally:
            self.metrics.connections -= 1

    async def close_revoked(self, _: Cell) -> None:
        while True:
            await trio.sleep(REVOKED_S)
            for scope, revoked in self._guests.items():
                if revoked():
                    scope.cancel()

    def _page(self, path: str) -> Response | None:
        if path == "/healthz":
            return Response(503, trouble.message) if (trouble := self._log.writer.trouble) else Response(200, "ok")
        if Console in self._tree.root.services and (found := self._tree[Console].file(path)):
            return Response(200, found[0], {"Content-Type": found[1]})
        return None

    async def _converse(self, admitted: Admitted) -> None:
        socket, (wire, token, grant), scope = None, admitted, trio.CancelScope()

        def revoked() -> bool:
            return grant is not OWNER and self._gate.grant(token) != grant

        self._guests |= {} if grant is OWNER else {scope: revoked}
        try:
            with scope:
                async with trio.open_nursery() as nursery:
                    with trio.fail_after(HEAD_S):
                        request = await wrap_server_stream(nursery, wire, 1, self._config.max_message, 1 << 16)
                        socket = await request.accept()
                    await Connection(SocketLine(socket, wire), self._tree, self._log, grant, revoked).run()
        finally:
            self._guests.pop(scope, None)
            # trio-websocket says nothing when it drops a peer for a bad frame, or is itself cancelled.
            if socket:
                ours = (REVOKED, "The token was revoked.") if revoked() else (1001, "The daemon is going away.")
                code, reason = (closed.code, closed.reason or "") if (closed := socket.closed) else ours
                with trio.move_on_after(0.1, shield=True), contextlib.suppress(*GONE):
                    if code != 1006:
                        await wire.say_close(code, reason)


def _address(config: Config) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    try:
        address = ipaddress.ip_address("127.0.0.1" if config.host == "localhost" else config.host)
    except ValueError:
        raise Refused(
            "config", f"The host to listen on is an IP address, such as 0.0.0.0, not {config.host!r}."
        ) from None
    if config.key_file and not config.certificate:
        raise Refused("config", "A key was given without its certificate.")
    if not (address.is_loopback or config.certificate or config.behind_proxy):
        advice = "Give a certificate with --cert and --key, or --behind-proxy if a proxy provides TLS."
        raise Refused("config", f"On {address}, tokens and sessions would cross the network in the clear. {advice}")
    return address


@plugin
async def websocket(
    cell: Cell, config: Config, environment: Environment, tree: Tree, log: Log, hidden: Secrets
) -> None:
    hidden.hide("daemon token", token := owners_token(environment.home))
    address, tls = _address(config), Tls(config.certificate, config.key_file) if config.certificate else None
    try:
        [listener] = await trio.open_tcp_listeners(
            config.port or _picked.get(environment.instance, 0), host=str(address)
        )
    except OSError as error:
        message = f"Cannot listen on port {config.port} of {address}: {error.strerror}. Choose another with --port."
        raise Refused("config", message) from None
    cell.defer(listener.aclose)
    _picked[environment.instance] = port = listener.socket.getsockname()[1]
    here = {4: "127.0.0.1", 6: "::1"}[address.version] if address.is_unspecified else str(address)
    url = f"{'wss' if tls else 'ws'}://{here if address.version == 4 else f'[{here}]'}:{port}/ws"
    server, notice = Server(config, token, Tokens(environment.home), tls, tree, log), environment.home / DAEMON_FILE
    cell.defer(log.tap(server.metrics.count))

    async def listen(_: Cell) -> None:
        await tree.settled()
        more = {"certificate": tls and tls.certificate, "public_url": config.public_url}
        daemon = {"url": url, "token": token, "pid": os.getpid()} | {name: it for name, it in more.items() if it}
        try:
            write_private(notice, dumps(daemon))
        except OSError as error:
            return tree.root.crash(unusable(notice, error))
        logger.info("Listening on %s", url)
        if Console in tree.root.services:
            with contextlib.suppress(OSError):
                os.write(1, f"Console: {login_link(daemon)}\n".encode())
        try:
            await trio.serve_listeners(server.accept, [listener])
        finally:
            notice.unlink(missing_ok=True)

    cell.spawn("listener", listen)
    cell.spawn("tokens", server.close_revoked)

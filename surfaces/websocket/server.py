"""The daemon's listener."""

import contextlib
import logging
import os
import secrets
from pathlib import Path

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
from callboard.surfaces.health import Metrics
from callboard.surfaces.home import DAEMON_FILE, write_private
from callboard.surfaces.websocket import gate
from callboard.surfaces.websocket.connection import GONE, Connection
from callboard.surfaces.websocket.methods import methods
from callboard.surfaces.websocket.wire import Wire

logger = logging.getLogger("callboard")

_picked: dict[str, int] = {}
"""The port of each runtime, so that a free one that was picked stays the same when this row restarts."""


@attrs.frozen
class Config:
    port: int = attrs.field(default=7420, validator=[attrs.validators.ge(0), attrs.validators.le(65535)])
    """On 127.0.0.1. Zero picks a free one."""
    max_message: int = 16 << 20
    """Characters in one request."""
    max_connections: int = 4096
    """At once."""


class Server:
    def __init__(self, config: Config, token: str, tree: Tree, log: Log, metrics: Metrics) -> None:
        self._config, self._token, self._methods, self._metrics = config, token, methods(tree, log), metrics
        self._pages = {
            b"/healthz": lambda: (503, log.writer.trouble.message) if log.writer.trouble else (200, "ok"),
            b"/metrics": lambda: (200, metrics.render()),
        }

    async def accept(self, stream: trio.SocketStream) -> None:
        """Nothing that happens to one connection gets past here."""
        self._metrics.connections += 1
        try:
            try:
                if self._metrics.connections > self._config.max_connections:
                    await gate.respond(stream, 503, f"{self._config.max_connections} connections are open already.")
                elif wire := await gate.admit(stream, self._token, self._pages):
                    await self._converse(wire)
            except* GONE:
                pass
            except* Exception:
                logger.exception("A connection failed")
            await gate.linger(stream)
        finally:
            self._metrics.connections -= 1

    async def _converse(self, wire: Wire) -> None:
        socket = None
        try:
            async with trio.open_nursery() as nursery:
                with trio.fail_after(gate.HEAD_S):
                    request = await wrap_server_stream(nursery, wire, 1, self._config.max_message, 1 << 16)
                    socket = await request.accept()
                await Connection(socket, wire, self._methods).run()
        finally:
            # trio-websocket says nothing when it drops a peer for a bad frame, or is itself cancelled.
            if socket:
                closed = socket.closed
                code, reason = (closed.code, closed.reason or "") if closed else (1001, "The daemon is going away.")
                with trio.move_on_after(0.1, shield=True), contextlib.suppress(*GONE):
                    if code != 1006:
                        await wire.say_close(code, reason)


def _token(home: Path) -> str:
    """It outlives the daemon, so that clients can come back. Deleting the file makes a new one."""
    with contextlib.suppress(FileNotFoundError):
        if token := (home / "token").read_text().strip():
            return token
    write_private(home / "token", (token := secrets.token_urlsafe(32)).encode())
    return token


@plugin
async def websocket(
    cell: Cell, config: Config, environment: Environment, tree: Tree, log: Log, hidden: Secrets
) -> None:
    hidden.hide("daemon token", token := _token(environment.home))
    try:
        [listener] = await trio.open_tcp_listeners(
            config.port or _picked.get(environment.instance, 0), host="127.0.0.1"
        )
    except OSError as error:
        message = f"Cannot listen on port {config.port}: {error.strerror}. Choose another with --port."
        raise Refused("config", message) from None
    cell.defer(listener.aclose)
    _picked[environment.instance] = port = listener.socket.getsockname()[1]
    url, metrics = f"ws://127.0.0.1:{port}/ws", Metrics(tree, log)
    cell.defer(log.tap(metrics.count))
    server, notice = Server(config, token, tree, log, metrics), environment.home / DAEMON_FILE

    async def listen(_: Cell) -> None:
        await tree.settled()
        try:
            write_private(notice, dumps({"url": url, "token": token, "pid": os.getpid()}))
        except OSError as error:
            return tree.root.crash(unusable(notice, error))
        logger.info("Listening on %s", url)
        try:
            await trio.serve_listeners(server.accept, [listener])
        finally:
            notice.unlink(missing_ok=True)

    cell.spawn("listener", listen)

"""The daemon's listener."""

import contextlib
import logging
import os
import secrets
from pathlib import Path

import attrs
import trio
from trio_websocket import wrap_server_stream

from callboard.actors.seams.agent import Sessions
from callboard.actors.seams.environment import Environment
from callboard.storage.codec import dumps
from callboard.storage.database import unusable
from callboard.storage.log import Log
from callboard.storage.secrets import Secrets
from callboard.supervisor.cell import Cell
from callboard.supervisor.compose import Tree, plugin
from callboard.supervisor.refusal import Refused
from callboard.surfaces.home import DAEMON_FILE, write_private
from callboard.surfaces.websocket import gate
from callboard.surfaces.websocket.connection import GONE, Connection, Method
from callboard.surfaces.websocket.methods import methods
from callboard.surfaces.websocket.wire import Wire

logger = logging.getLogger("callboard")


@attrs.frozen
class Config:
    port: int = attrs.field(default=7420, validator=[attrs.validators.ge(0), attrs.validators.le(65535)])
    """On 127.0.0.1. Zero picks a free one."""
    max_message: int = 16 << 20
    """Characters in one request."""
    max_connections: int = 4096


@attrs.frozen
class Listener:
    url: str


class Server:
    def __init__(self, config: Config, token: str, table: dict[str, Method]) -> None:
        self._config, self._token, self._methods = config, token, table
        self._connections = 0

    async def accept(self, stream: trio.SocketStream) -> None:
        """Nothing that happens to one connection gets past here."""
        self._connections += 1
        try:
            try:
                if self._connections > self._config.max_connections:
                    await gate.respond(stream, 503, f"{self._config.max_connections} connections are open already.")
                elif wire := await gate.admit(stream, self._token):
                    await self._converse(wire)
            except* GONE:
                pass
            except* Exception:
                logger.exception("A connection failed")
            await gate.linger(stream)
        finally:
            self._connections -= 1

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
    cell: Cell, config: Config, environment: Environment, tree: Tree, sessions: Sessions, log: Log, hidden: Secrets
) -> Listener:
    hidden.hide("daemon token", token := _token(environment.home))
    try:
        [listener] = await trio.open_tcp_listeners(config.port, host="127.0.0.1")
    except OSError as error:
        message = f"Cannot listen on port {config.port}: {error.strerror}. Choose another with --port."
        raise Refused("config", message) from None
    cell.defer(listener.aclose)
    url = f"ws://127.0.0.1:{listener.socket.getsockname()[1]}/ws"
    server, notice = Server(config, token, methods(tree, sessions, log)), environment.home / DAEMON_FILE

    async def listen(_: Cell) -> None:
        await tree.settled()
        try:
            write_private(notice, dumps({"url": url, "token": token, "pid": os.getpid()}))
        except OSError as error:
            return tree.root.crash(unusable(notice, error))
        try:
            await trio.serve_listeners(server.accept, [listener])
        finally:
            notice.unlink(missing_ok=True)

    cell.spawn("listener", listen)
    return Listener(url)

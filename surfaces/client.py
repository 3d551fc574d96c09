"""The least of a websocket client, for the commands that talk to a daemon."""

import contextlib
import json
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from trio_websocket import ConnectionClosed, HandshakeError, WebSocketConnection, open_websocket_url

from callboard.supervisor.cell import sole
from callboard.supervisor.refusal import Refused
from callboard.surfaces.home import DAEMON_FILE


def notice(home: Path) -> Any:
    with contextlib.suppress(FileNotFoundError, ValueError):
        return json.loads((home / DAEMON_FILE).read_text())
    return {}


class Client:
    def __init__(self, socket: WebSocketConnection) -> None:
        self._socket = socket

    async def send(self, method: str, **params: object) -> None:
        await self._socket.send_message(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))

    async def receive(self) -> Any:
        return json.loads(await self._socket.get_message())

    async def call(self, method: str, **params: object) -> Any:
        """Only while nothing is being watched."""
        await self.send(method, **params)
        if "error" in (reply := await self.receive()):
            raise Refused(reply["error"]["data"]["code"], reply["error"]["message"])
        return reply["result"]


@contextlib.asynccontextmanager
async def open_client(home: Path) -> AsyncIterator[Client]:
    absent = Refused("unavailable", f"No daemon is serving {home}. Start one with `callboard serve`.")
    if not (daemon := notice(home)):
        raise absent
    headers = [(b"Authorization", f"Bearer {daemon['token']}".encode())]
    try:
        async with open_websocket_url(daemon["url"], extra_headers=headers, max_message_size=1 << 28) as socket:
            yield Client(socket)
    except (HandshakeError, ConnectionClosed, BaseExceptionGroup) as error:
        raise absent if isinstance(sole(error), HandshakeError | ConnectionClosed) else sole(error) from None

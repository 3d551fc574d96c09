"""A websocket client that costs little and keeps no events, so that the delays that it sees are the daemon's."""

import asyncio
import itertools
import struct
import time
from urllib.parse import urlsplit

import orjson

from support.daemon import RpcError

_UPGRADE = (
    "GET {0.path} HTTP/1.1\r\nHost: {0.netloc}\r\nAuthorization: Bearer {1}\r\nConnection: Upgrade\r\n"
    "Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
)
TEXT, CLOSE, PING, PONG = 0x81, 0x88, 0x89, 0x8A


async def connect(home, on_event=lambda session, event, now: None):
    notice = home.notice()
    url = urlsplit(notice["url"] + "/" * (notice["url"].count("/") < 3))
    _, client = await asyncio.get_running_loop().create_connection(lambda: Client(on_event), url.hostname, url.port)
    client.transport.write(_UPGRADE.format(url, notice["token"]).encode())
    await client.awaited("upgrade")
    return client


class Client(asyncio.Protocol):
    """It fails whatever is awaited if a watched session's events have a gap or a repeat."""

    def __init__(self, on_event):
        self.on_event, self.seen = on_event, {}
        self._buffer, self._upgraded = bytearray(), False
        self._awaited, self._ids = {}, itertools.count(1)

    def awaited(self, name):
        """A reply by its id, or the data of a session's next event by (session, type)."""
        self._awaited[name] = future = asyncio.get_running_loop().create_future()
        return future

    async def call(self, method, **params):
        assert not self.transport.is_closing(), "the connection is closed"
        ident = next(self._ids)
        self._send(TEXT, orjson.dumps({"jsonrpc": "2.0", "id": ident, "method": method, "params": params}))
        if "error" in (reply := await self.awaited(ident)):
            raise RpcError(reply["error"])
        return reply["result"]

    async def watch(self, session, after=0):
        self.seen[session] = after
        await self.call("session/watch", session=session, after=after)

    async def create(self, cwd):
        await self.watch(session := (await self.call("session/create", cwd=str(cwd)))["session"])
        return session

    async def turn(self, session, text):
        ended = self.awaited((session, "turn/end"))
        await self.call("session/prompt", session=session, text=text)
        assert (end := await ended)["reason"] == "completed", end

    def close(self):
        self._awaited.clear()
        self.transport.abort()

    def connection_made(self, transport):
        self.transport = transport

    def connection_lost(self, error):
        for future in self._awaited.values():
            if not future.done():
                future.set_exception(error or ConnectionError("The daemon closed the connection."))

    def data_received(self, data):
        now, buffer, at = time.monotonic(), self._buffer, 0
        buffer += data
        if not self._upgraded:
            if b"\r\n\r\n" not in buffer:
                return
            assert buffer.startswith(b"HTTP/1.1 101"), buffer
            self._upgraded, at = True, buffer.index(b"\r\n\r\n") + 4
            self._settle("upgrade", None)
        while len(buffer) >= at + 2:
            start = at + {126: 4, 127: 10}.get(size := buffer[at + 1], 2)
            end = start + (size if size < 126 else int.from_bytes(buffer[at + 2 : start]))
            if len(buffer) < end:
                break
            if buffer[at] == PING:
                self._send(PONG, buffer[start:end])
            elif buffer[at] != CLOSE:
                self._take(orjson.loads(buffer[start:end]), now)
            at = end
        del buffer[:at]

    def _take(self, message, now):
        if "id" in message:
            self._settle(message["id"], message)
        elif message["method"] == "session/events":
            session = message["params"]["session"]
            for event in message["params"]["events"]:
                assert event["seq"] == self.seen[session] + 1, (self.seen[session], event)
                self.seen[session] += 1
                self.on_event(session, event, now)
                self._settle((session, event["type"]), event["data"])

    def _settle(self, name, value):
        if (future := self._awaited.pop(name, None)) and not future.done():
            future.set_result(value)

    def _send(self, kind, payload):
        size = len(payload)
        assert size < 1 << 16
        head = struct.pack("!BB", kind, 128 + size) if size < 126 else struct.pack("!BBH", kind, 254, size)
        self.transport.write(head + bytes(4) + payload)  # a mask of zeros changes nothing

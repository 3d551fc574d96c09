"""A client of a runtime in its own process. It is answered by the same methods as over a websocket."""

import contextlib
import math
from collections.abc import AsyncIterator
from typing import NamedTuple

import trio

from callboard.storage.log import Log
from callboard.supervisor.compose import Tree
from callboard.supervisor.refusal import Refused
from callboard.surfaces.client.client import Client, open_client
from callboard.surfaces.client.dialing import Line
from callboard.surfaces.tokens import OWNER
from callboard.surfaces.websocket.connection import Connection


class _Queues(NamedTuple):
    requests: trio.MemoryReceiveChannel[str]
    replies: trio.MemorySendChannel[list[bytes]]
    closed: bool = True
    """As far as last words go: nobody is left to hear them."""

    async def receive(self) -> str:
        return await self.requests.receive()

    async def send(self, texts: list[bytes]) -> None:
        await self.replies.send(texts)


def open_own_client(tree: Tree) -> contextlib.AbstractAsyncContextManager[Client]:
    @contextlib.asynccontextmanager
    async def dial() -> AsyncIterator[Line]:
        await tree.settled()
        (ask, requests), (replies, hear) = trio.open_memory_channel[str](1), trio.open_memory_channel[list[bytes]](1)
        ended = trio.CancelScope()
        serving = tree.root.spawn(
            "client",
            lambda _: Connection(_Queues(requests, replies), tree, tree[Log], OWNER).run(),
            on_exit=lambda _: ended.cancel(),
        )
        log = tree[Log]

        async def watch_log() -> None:
            await tree.root.services.changed.until(lambda: Log not in tree.root.services or tree[Log] is not log)
            serving.cancel()

        try:
            with ended:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(watch_log)
                    yield Line(ask.send, hear.receive)
                    nursery.cancel_scope.cancel()
                return
            raise Refused("disconnected", "The log is restarting.")
        finally:
            serving.cancel()

    return open_client(dial, math.inf)

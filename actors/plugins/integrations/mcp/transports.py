"""The two ways to a server. The package's own stdio transport owns no descendants, so the world runs the process."""

import contextlib
import ipaddress
from collections.abc import AsyncIterator
from typing import Any

import anyio
import httpx2
import trio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp import types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage

from callboard.actors.plugins.integrations.mcp.entries import Address
from callboard.actors.seams.world import Program, WorldError
from callboard.storage.codec import parse_json

LARGEST_MESSAGE = 64 << 20


@contextlib.asynccontextmanager
async def open_stdio(program: Program) -> AsyncIterator[Any]:
    """Raises WorldError when the program ends."""
    deliver, incoming = anyio.create_memory_object_stream[SessionMessage](0)
    outgoing, to_send = anyio.create_memory_object_stream[SessionMessage](0)
    with deliver, incoming, outgoing, to_send:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_read, program, deliver)
            nursery.start_soon(_write, program, to_send)
            yield incoming, outgoing
            nursery.cancel_scope.cancel()


async def _read(program: Program, deliver: MemoryObjectSendStream[SessionMessage]) -> None:
    buffer = bytearray()
    while len(buffer) <= LARGEST_MESSAGE:
        buffer += (data := await program.receive())
        if b"\n" not in data:
            continue
        *lines, buffer = buffer.split(b"\n")
        for line in (it for it in lines if b"{" in it):  # servers print banners and logs among their messages
            with contextlib.suppress(ValueError, anyio.BrokenResourceError):
                message = types.jsonrpc_message_adapter.validate_python(parse_json(bytes(line)), by_name=False)
                await deliver.send(SessionMessage(message))
    raise WorldError(f"It sent a message of more than {LARGEST_MESSAGE:,} bytes.")


async def _write(program: Program, to_send: MemoryObjectReceiveStream[SessionMessage]) -> None:
    async for it in to_send:
        await program.send(it.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")


@contextlib.asynccontextmanager
async def open_http(address: Address) -> AsyncIterator[Any]:
    async with (
        await trio.to_thread.run_sync(_http_client, address) as client,  # loading certificates takes 40 ms
        streamable_http_client(address.url, http_client=client, max_sse_event_size=LARGEST_MESSAGE) as streams,
    ):
        yield streams


def _http_client(address: Address) -> httpx2.AsyncClient:
    async def check(response: httpx2.Response) -> None:
        if response.request.method != "POST":
            return
        if response.status_code == 401:  # the package's words for it would not tell the user what to do
            raise PermissionError("It answered 401 Unauthorized. Give it a valid token in `headers`.")
        if response.status_code == 400 and "mcp-session-id" in response.request.headers:
            # Many servers, the reference one too, say this after a restart, where the protocol asks for 404.
            response.status_code = 404

    return httpx2.AsyncClient(
        headers=address.headers,
        timeout=None,  # calls and connecting have their own deadlines, and a stream of news may be silent for days
        transport=httpx2.AsyncHTTPTransport() if _loopback(httpx2.URL(address.url).host) else None,  # no proxy
        event_hooks={"response": [check]},
    )


def _loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.rpartition(".")[2] == "localhost"

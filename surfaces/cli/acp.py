"""`callboard acp`."""

import argparse
import os
from collections.abc import Awaitable, Callable

import trio

from callboard.actors.jsonrpc import Stdio
from callboard.surfaces.acp.agent import Agent
from callboard.surfaces.cli.options import UNSERVED, composition_of
from callboard.surfaces.cli.signals import open_stop
from callboard.surfaces.in_process import open_own_client
from callboard.surfaces.runtime import open_runtime

LAST_WORDS_S = 5


def main(args: argparse.Namespace) -> int:
    incoming, outgoing = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # whatever a plugin prints must not pass for a message
    return trio.run(_serve, args, incoming, outgoing)


async def _serve(args: argparse.Namespace, incoming: int, outgoing: int) -> int:
    async def stop_after(work: Callable[[], Awaitable[object]]) -> None:
        await work()
        reading.cancel()

    async with (
        trio.lowlevel.FdStream(incoming) as reader,
        trio.lowlevel.FdStream(outgoing) as writer,
        open_stop() as stop,
        open_runtime(composition_of(args, "web", UNSERVED), os.environ, "acp") as tree,
        open_own_client(tree) as client,
        trio.open_nursery() as nursery,
    ):
        stop.booting, stdio, reading = False, Stdio(reader.receive_some, writer.send_all), trio.CancelScope()
        agent = Agent(tree, client, stdio, nursery)
        nursery.start_soon(stop_after, stdio.write)
        nursery.start_soon(stop_after, stop.asked.wait)
        async with trio.open_nursery() as requests:
            with reading:
                await stdio.read(agent.handlers, requests)
            nursery.cancel_scope.deadline = trio.current_time() + LAST_WORDS_S
            await agent.cancel_all()
        await stdio.flushed()
        nursery.cancel_scope.cancel()
    return stop.status

"""`callboard serve`."""

import argparse
import os
import resource
import sys

import trio

from callboard.surfaces.cli.signals import open_stop
from callboard.surfaces.runtime import open_runtime
from callboard.surfaces.websocket.server import Listener

DESCRIPTORS = 65536


def main(args: argparse.Namespace) -> int:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, DESCRIPTORS)), hard))
    trio.run(_serve, args)
    return 0


async def _serve(args: argparse.Namespace) -> None:
    rows = {} if args.port is None else {"websocket": {"config": {"port": args.port}}}
    async with open_stop() as stop, open_runtime(os.environ, "daemon", ("base", "daemon"), args.patch, rows) as tree:
        stop.booting = False
        print(f"Callboard is listening on {tree[Listener].url}", file=sys.stderr)
        await stop.asked.wait()

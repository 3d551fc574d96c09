"""`callboard status`."""

import argparse

import trio

from callboard.surfaces.cli.output import put, put_json
from callboard.surfaces.client.client import connect
from callboard.surfaces.progress import inert
from callboard.surfaces.protocol.daemon import Health, Status


async def _ask() -> Health:
    async with connect() as client:
        return await client.call(Status())


def main(args: argparse.Namespace) -> int:
    health = trio.run(_ask)
    if args.json:
        put_json([health])
        return 0
    put(f"pid {health.pid}, profile {health.profile}\n\n{'':44}{'state':10}{'restarts':>8}{'mailbox':>9}\n")
    for it in health.cells:
        name, mailbox = "  " * it.depth + it.path.split("/", it.depth)[-1], "" if it.mailbox is None else it.mailbox
        put(inert(f"{name:43} {it.state:10}{it.restarts:8}{mailbox:>9}  {it.note}").rstrip() + "\n")
    return 0

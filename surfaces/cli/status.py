"""`callboard status`."""

import argparse
import json
import os
from typing import Any

import trio

from callboard.surfaces.client import open_client
from callboard.surfaces.home import find_home
from callboard.surfaces.progress import inert


async def _ask() -> Any:
    async with open_client(find_home(os.environ)) as client:
        return await client.call("daemon/status")


def main(args: argparse.Namespace) -> int:
    status = trio.run(_ask)
    if args.json:
        print(json.dumps(status))
        return 0
    print(f"pid {status['pid']}, profile {status['profile']}\n\n{'':44}{'state':10}{'restarts':>8}{'mailbox':>9}")
    for it in status["cells"]:
        name, mailbox = "  " * it["depth"] + it["path"].split("/", it["depth"])[-1], it["mailbox"]
        print(
            inert(
                f"{name:43} {it['state']:10}{it['restarts']:8}{'' if mailbox is None else mailbox:>9}  {it['note']}"
            ).rstrip()
        )
    return 0

"""`callboard serve`."""

import argparse
import gc
import logging
import os
import resource

import trio

from callboard.surfaces.cli import logs
from callboard.surfaces.cli.options import composition_of, print_config
from callboard.surfaces.cli.signals import open_stop
from callboard.surfaces.layers import Composition
from callboard.surfaces.runtime import open_runtime

logger = logging.getLogger("callboard")

DESCRIPTORS = 65536
_LISTENING = ("port", "host", "certificate", "key_file", "behind_proxy", "public_url")


def main(args: argparse.Namespace) -> int:
    given = {name: value for name in _LISTENING if (value := getattr(args, name)) is not None}
    composition = composition_of(args, "web", {"websocket": {"config": given}} if given else {})
    if args.dump_config:
        return print_config(composition)
    logs.configure()
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, DESCRIPTORS)), hard))
    trio.run(_serve, composition)
    return 0


async def _serve(composition: Composition) -> None:
    async with open_stop() as stop, open_runtime(composition, os.environ, "daemon") as tree:
        stop.booting = False
        gc.freeze()  # or every full collection would go through all the code
        if "websocket" not in tree.planned:
            logger.warning("The profile %r has no row `websocket`, so no client can connect.", composition.profile)
        await stop.asked.wait()
        logger.info("Stopping")

"""Commands that do one thing to a home, beside any daemon, and exit."""

import argparse
import os
from collections.abc import Awaitable, Callable

import trio

from callboard.storage.codec import clean
from callboard.storage.log import Log
from callboard.supervisor.compose import Tree
from callboard.surfaces.cli.options import composition_of
from callboard.surfaces.runtime import open_runtime

NOT_NEEDED = {name: {"disabled": True} for name in ("mcp", "audit-file", "tracing")}


def once(act: Callable[[Tree, argparse.Namespace], Awaitable[None]], args: argparse.Namespace) -> int:
    async def main() -> None:
        async with open_runtime(composition_of(args, "headless", NOT_NEEDED), os.environ, "run") as tree:
            given = argparse.Namespace(**{name: clean(value) for name, value in vars(args).items()})
            if getattr(given, "session", None) is not None:
                given.session = tree[Log].reader.complete(given.session)
            await act(tree, given)

    trio.run(main)
    return 0

"""Commands that do one thing to a home, beside any daemon, and exit."""

import argparse
import os
import sys
from collections.abc import Awaitable, Callable, Iterable, Sequence

import trio

from callboard.storage.codec import clean, dumps
from callboard.supervisor.compose import Tree
from callboard.surfaces.cli.options import composition_of
from callboard.surfaces.progress import inert
from callboard.surfaces.runtime import open_runtime

NOT_NEEDED = {name: {"disabled": True} for name in ("mcp", "audit-file", "tracing")}


def once(act: Callable[[Tree, argparse.Namespace], Awaitable[None]], args: argparse.Namespace) -> int:
    async def main() -> None:
        async with open_runtime(composition_of(args, "headless", NOT_NEEDED), os.environ, "run") as tree:
            await act(tree, argparse.Namespace(**{name: clean(value) for name, value in vars(args).items()}))

    trio.run(main)
    return 0


def put(text: str) -> None:
    """Exactly, unless it is going to a terminal."""
    sys.stdout.buffer.write((inert(text) if sys.stdout.isatty() else text).encode())


def put_json(items: Iterable[object]) -> None:
    for item in items:
        put(dumps(item).decode() + "\n")


def put_table(rows: Sequence[Sequence[str]], numbers_from: int = 99) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (
            cell.rjust(width) if at >= numbers_from else cell.ljust(width)
            for at, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        put(inert("  ".join(cells).rstrip()) + "\n")

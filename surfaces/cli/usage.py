"""`callboard usage`."""

import argparse

import attrs

from callboard.supervisor.compose import Tree
from callboard.surfaces import history
from callboard.surfaces.cli.once import once
from callboard.surfaces.cli.output import put, put_json, put_table
from callboard.surfaces.protocol.daemon import UsageLine


def main(args: argparse.Namespace) -> int:
    return once(_show, args)


async def _show(tree: Tree, args: argparse.Namespace) -> None:
    for by in (*(it for it in args.by or ("session", "day", "model") if it != "total"), "total"):
        lines = await history.usage(tree, by, args.session)
        if args.json:
            put_json(lines)
        elif lines:
            head = (by, "view", "uncached", "output", "cache read", "cache write", "cache hits", "cost")
            put_table([head, *map(_cells, lines)], numbers_from=2)
            put("\n" * (by != "total"))
    if not (lines or args.json):
        put("Nothing has been used yet.\n")


def _cells(line: UsageLine) -> tuple[str, ...]:
    hits = "-" if line.cache_hit_rate is None else f"{line.cache_hit_rate:.0%}"
    cost = "-" if line.cost is None else f"{line.cost:,.4f}"
    key = line.key if line.view == "official" else ""
    return key, line.view, *(f"{count:,}" for count in attrs.astuple(line.usage)), hits, cost

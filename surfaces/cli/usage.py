"""`callboard usage`."""

import argparse
from collections import defaultdict
from collections.abc import Iterator, Mapping

import attrs

from callboard.actors.seams.models import Models, Prices
from callboard.storage import spending
from callboard.storage.events import Usage
from callboard.storage.ledger import without_path
from callboard.storage.log import Log
from callboard.storage.spending import Spent
from callboard.supervisor.compose import Tree
from callboard.surfaces.cli.once import once, put, put_json, put_table


@attrs.frozen
class Line:
    by: str
    key: str
    view: str
    usage: Usage
    cache_hit_rate: float | None
    """The share of all input that was read from the cache."""
    cost: float | None
    """None unless every model in it has prices."""


def main(args: argparse.Namespace) -> int:
    return once(_show, args)


def _lines(by: str, rows: list[Spent], prices: Mapping[str, Prices]) -> Iterator[Line]:
    groups = defaultdict(list)
    for row in rows:
        groups[getattr(row, by, "all")].append(row)
    for key, group in sorted(groups.items()):
        for view, usage in spending.views(group).items():
            counted = [it for it in group if view in (it.view, "combined") and it.usage.total]
            priced = prices and all(it.model in prices for it in counted)
            cost = sum(prices[it.model].cost(it.usage) for it in counted) if priced else None
            given = usage.total - usage.output
            yield Line(by, key, view, usage, usage.cache_read / given if given else None, cost)


async def _show(tree: Tree, args: argparse.Namespace) -> None:
    rows = [attrs.evolve(it, model=without_path(it.model)) for it in spending.spent(tree[Log].reader, args.session)]
    prices = {without_path(model): it for model, it in tree[Models].prices.items()}
    for by in (*(args.by or ("session", "day", "model")), "total"):
        lines = list(_lines(by, rows, prices))
        if args.json:
            put_json(lines)
        elif lines:
            head = (by, "view", "uncached", "output", "cache read", "cache write", "cache hits", "cost")
            put_table([head, *map(_cells, lines)], numbers_from=2)
            put("\n" * (by != "total"))
    if not (rows or args.json):
        put("Nothing has been used yet.\n")


def _cells(line: Line) -> tuple[str, ...]:
    hits = "-" if line.cache_hit_rate is None else f"{line.cache_hit_rate:.0%}"
    cost = "-" if line.cost is None else f"{line.cost:,.4f}"
    key = line.key if line.view == "official" else ""
    return key, line.view, *(f"{count:,}" for count in attrs.astuple(line.usage)), hits, cost

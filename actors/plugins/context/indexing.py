"""Keeping the search index nearly up to date, so that no search has months to catch up on."""

import contextlib

import trio

from callboard.storage import search
from callboard.storage.log import Log
from callboard.supervisor.cell import Cell
from callboard.supervisor.compose import plugin
from callboard.supervisor.refusal import Refused

EVERY_S = 60


@plugin
async def indexing(cell: Cell, log: Log) -> None:
    async def keep_up(_: Cell) -> None:
        while True:
            await trio.sleep(EVERY_S)
            with contextlib.suppress(Refused):
                await search.catch_up(log)

    cell.spawn("indexer", keep_up)

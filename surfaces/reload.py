"""Following changes to the configuration's files."""

import logging
import os

import trio

from callboard.supervisor.cell import Cell
from callboard.supervisor.compose import Tree, plugin
from callboard.supervisor.refusal import Refused
from callboard.surfaces.layers import Composition

logger = logging.getLogger("callboard")

POLL_S = 0.4
QUIET_S = 0.15
"""An editor empties a file before it fills it, and an empty patch is a valid one."""


@plugin
async def reload(cell: Cell, tree: Tree, composition: Composition) -> None:
    def stamps() -> list[object]:
        found = (
            os.stat(path, follow_symlinks=path.exists()) if os.path.lexists(path) else None
            for path in composition.files()
        )
        return [it and (it.st_ino, it.st_size, it.st_mtime_ns, it.st_ctime_ns) for it in found]

    def complain(error: Exception) -> None:
        cell.note = f"The configuration on disk is not in use. {error if isinstance(error, Refused) else repr(error)}"
        logger.error("%s", cell.note)

    async def follow(_: Cell) -> None:
        seen = None  # they may have changed since the boot read them
        while True:
            await trio.sleep(POLL_S)
            if tree.problem and not cell.note:
                complain(tree.problem)
            try:
                if (now := stamps()) == seen:
                    continue
                await trio.sleep(QUIET_S)
                if stamps() != now:
                    continue
            except OSError:  # it is being replaced
                continue
            seen = now
            try:
                # In a thread, since importing a new plugin can take seconds.
                planned = await trio.to_thread.run_sync(lambda: tree.plan(composition.rows()), abandon_on_cancel=True)
                if planned != tree.planned or list(planned) != list(tree.planned):
                    logger.info("Reloaded the rows %s", ", ".join(await tree.reconcile(planned)))
                cell.note, tree.problem = "", None
            except Exception as error:  # whatever a new plugin does, the running rows must not pay for it
                complain(error)

    cell.spawn("follower", follow)

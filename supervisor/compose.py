"""From rows of configuration to a running tree of cells, and from one set of rows to the next."""

import contextlib
import logging
import math
from collections.abc import AsyncIterator, Callable, Mapping
from typing import TypeVar, cast

import trio

from callboard.supervisor import rows
from callboard.supervisor.cell import Cell, open_root
from callboard.supervisor.hooks import Hooks
from callboard.supervisor.refusal import Refused
from callboard.supervisor.restart import Restart
from callboard.supervisor.rows import Planned, Plugin, Row, Structure, plugin
from callboard.supervisor.signal import Signal

__all__ = ["Cell", "Plugin", "Row", "Tree", "open_tree", "plugin"]

logger = logging.getLogger("callboard")

T = TypeVar("T")
SLOW_S = 5
"""How long a row may take to start before it is named. In a reload, it has then failed."""
PROBATION_S = 60
"""A reload is also undone if one of its rows uses up its restarts within this time."""


class Tree:
    """The running rows. It is itself a service, as are `Hooks` and whatever was given at boot."""

    root: Cell

    def __init__(self, structure: Structure, given: tuple[object, ...]) -> None:
        self.planned: dict[str, Planned] = {}
        self._structure = structure
        self._given = {type(service): service for service in (self, Hooks(self.settled), *given)}
        self._cells: dict[str, Cell] = {}
        self._unready: set[str] = set()
        self._changing, self._stopped, self._changed = True, False, Signal()
        self._failures: dict[str, Refused] = {}
        self.problem: Refused | None = None
        """Why the rows are not the ones that were last asked for."""
        self._new: list[str] = []
        self._fallback: tuple[float, dict[str, Planned]] = (0, {})
        self._checks: list[Callable[[], None]] = []

    def __getitem__(self, key: Callable[..., T]) -> T:
        if cast(type, key) not in self.root.services:
            if any(it.plugin.provides is key for it in self.planned.values()):  # such a row restarts, or we all stop
                raise Refused("unavailable", f"The row that provides {key.__name__} is restarting. Ask again.")
            raise Refused("config", f"No running row provides {key.__name__}.")
        return cast(T, self.root.services[cast(type, key)])

    async def settled(self) -> None:
        """Wait until every row is up. Work that rests on registries and hooks must not begin with half of them."""
        await self._changed.until(lambda: self._stopped or not (self._changing or self._unready))
        if self._stopped:
            raise Refused("unavailable", "Callboard has stopped.")

    def check(self, check: Callable[[], None]) -> None:
        """For a plugin's setup: call this once every row is up, before any work. It can refuse the configuration."""
        self._checks += [check] * self._changing

    def plan(self, wanted: Mapping[str, Row]) -> dict[str, Planned]:
        return rows.plan(wanted, self._structure, self._given)

    async def reconcile(self, planned: dict[str, Planned]) -> list[str]:
        """Restart the rows that differ, and return their names. If one will not start, the old rows come back."""
        await self.settled()
        before, self._changing = self.planned, True
        changed = [name for name in planned | before if planned.get(name) != before.get(name)]
        self._new, self._fallback, self.problem = changed, (trio.current_time() + PROBATION_S, before), None

        async def change(cell: Cell) -> None:
            try:
                await self._become(planned, SLOW_S)
            except Refused as problem:
                self.problem = problem
                await self._go_back(cell)

        await self.root.spawn("reconcile", change).ended.wait()  # not in the caller, whose row may be among them
        if self.problem:
            raise self.problem
        return changed

    async def _go_back(self, _: Cell) -> None:
        self._new = []
        await self._become(self._fallback[1], math.inf)

    async def _become(self, planned: dict[str, Planned], patience: float) -> None:
        for name, cell in reversed(list(self._cells.items())):
            if name in self._failures or planned.get(name) != self.planned[name]:
                cell.cancel()
                await cell.ended.wait()
        self.planned, self._failures = planned, {}
        for position, name in enumerate(planned, 1):
            (self._cells.get(name) or self._start(name, planned[name])).position = position
        for wait_s in (SLOW_S, patience - SLOW_S):
            with trio.move_on_after(wait_s):
                await self._changed.until(lambda: self._failures or not self._unready)
                break
            slow = [name for name, cell in self._cells.items() if name in self._unready and cell.state == "running"]
            logger.warning("Still waiting for these rows to start: %s", ", ".join(slow))
        else:
            self._failures |= {
                name: Refused("failed", f"Row {name!r} did not start.") for name in slow or self._unready
            }
        checks, self._checks = self._checks, []
        for failure in self._failures.values():
            raise failure
        for check in checks:
            check()
        self._changing = False
        self._changed.notify()

    def _mark(self, name: str, ready: bool) -> None:
        (self._unready.discard if ready else self._unready.add)(name)
        self._changed.notify()

    def _start(self, name: str, planned: Planned) -> Cell:
        found, needed = planned.plugin, planned.row.restart == "permanent" or planned.plugin.provides

        async def body(cell: Cell) -> None:
            arguments = {
                parameter: planned.config if parameter == "config" else cell if kind is Cell else cell.services[kind]
                for parameter, kind in found.parameters.items()
            }
            try:
                service = await found.setup(**arguments)
            except (Exception, SystemExit) as error:
                if not (self._changing and (needed or name in self._new or isinstance(error, Refused))):
                    raise
                self._failures[name] = error if isinstance(error, Refused) else _failure(name, error)
                self._changed.notify()
                await trio.sleep_forever()
            if found.provides:
                cell.provide(found.provides, service)
            self._mark(name, ready=True)
            try:
                await trio.sleep_forever()
            finally:
                self._mark(name, ready=False)

        def ended(cell: Cell) -> None:
            del self._cells[name]
            if cell.error and not cell.cancelled and name in self._new and trio.current_time() < self._fallback[0]:
                self._failures[name] = self.problem = _failure(name, cell.error)
                if not self._changing:
                    self._changing = True
                    self.root.spawn("reconcile", self._go_back)
            elif cell.error and needed and not cell.cancelled:
                self.root.crash(_failure(name, cell.error))
                return
            elif cell.error:
                logger.error("Going on without row %r", name, exc_info=cell.error)
            if self.root.state == "running":
                self._mark(name, ready=True)

        self._unready.add(name)
        restart = Restart(planned.row.restart)
        self._cells[name] = self.root.spawn(name, body, needs=found.needs, restart=restart, on_exit=ended)
        return self._cells[name]


def _failure(row: str, error: BaseException) -> Refused:
    logger.error("Row %r failed", row, exc_info=error)
    return Refused("failed", f"Row {row!r} failed: {error!r}")


@contextlib.asynccontextmanager
async def open_tree(wanted: Mapping[str, Row], structure: Structure, *given: object) -> AsyncIterator[Tree]:
    """Boot these rows and wait until all are up. Each of `given` is a service under its own type."""
    tree = Tree(structure, given)
    planned = tree.plan(wanted)

    async def body(root: Cell) -> None:
        tree.root = root
        for key, service in tree._given.items():
            root.services.provide(key, service)  # never withdrawn, so that rows stop in their own order
        await tree._become(planned, math.inf)
        await trio.sleep_forever()

    try:
        async with open_root("callboard", body):
            await tree.settled()
            yield tree
    finally:
        tree._stopped = True
        tree._changed.notify()

"""From rows of configuration to a running tree of cells."""

import contextlib
import graphlib
import inspect
import logging
import pkgutil
import typing
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any, TypeVar, cast

import attrs
import trio

from callboard.supervisor.cell import Cell, open_root
from callboard.supervisor.hooks import Hooks
from callboard.supervisor.refusal import Refused
from callboard.supervisor.restart import Kind, Restart
from callboard.supervisor.signal import Signal

logger = logging.getLogger("callboard")

SLOW_BOOT_S = 5
T = TypeVar("T")
Structure = Callable[[Any, type], Any]
"""Builds a configuration class from plain data, or raises Refused."""


@attrs.frozen
class Row:
    plugin: str
    """`module:name` of a function marked `@plugin`."""
    config: dict[str, Any] = attrs.Factory(dict)
    disabled: bool = False
    restart: Kind = "permanent"
    """The runtime stops if a permanent row uses up its restarts. It goes on without any other."""


@attrs.frozen
class Plugin:
    setup: Callable[..., Awaitable[Any]]
    parameters: dict[str, type]
    provides: type | None

    @property
    def needs(self) -> tuple[type, ...]:
        return tuple(kind for name, kind in self.parameters.items() if name != "config" and kind is not Cell)


def plugin(setup: Callable[..., Awaitable[Any]]) -> Plugin:
    """Make a plugin of an async function that sets things up and returns. Its annotations say the rest.

    A parameter named `config` gets the row's configuration, one of type `Cell` gets the plugin's cell, and any
    other is a service that it needs. What it returns is the service that it provides.
    """
    hints = typing.get_type_hints(setup)
    provides = hints.pop("return", type(None))
    if missing := [name for name in inspect.signature(setup).parameters if name not in hints]:
        raise TypeError(f"{setup.__name__} needs a type annotation on {', '.join(missing)}")
    return Plugin(setup, hints, None if provides is type(None) else provides)


class Tree:
    """The running rows. It is itself a service, as are `Hooks` and whatever was given at boot."""

    root: Cell

    def __init__(self) -> None:
        self._unready: set[str] = set()
        self._changed = Signal()
        self._booted = False
        self._checks: list[Callable[[], None]] = []

    def __getitem__(self, key: Callable[..., T]) -> T:
        if cast(type, key) not in self.root.services:
            raise Refused("config", f"No running row provides {key.__name__}.")
        return cast(T, self.root.services[cast(type, key)])

    async def settled(self) -> None:
        """Wait until every row is up. Work that rests on registries and hooks must not begin with half of them."""
        await self._changed.until(lambda: self._booted and not self._unready)

    def at_boot(self, check: Callable[[], None]) -> None:
        """Call this once every row is up, before any work begins. It can refuse the configuration."""
        self._checks += [check] * (not self._booted)

    def _mark(self, row: str, ready: bool) -> None:
        (self._unready.discard if ready else self._unready.add)(row)
        try:
            while self._checks and not self._unready:
                self._checks.pop()()
        except Refused as refusal:
            self._unready.add("")
            self.root.crash(refusal)
        self._booted = self._booted or not self._unready
        self._changed.notify()

    def _start(self, name: str, row: Row, plugin: Plugin, config: object) -> None:
        needed = row.restart == "permanent" or plugin.provides

        async def body(cell: Cell) -> None:
            arguments = {
                parameter: config if parameter == "config" else cell if kind is Cell else cell.services[kind]
                for parameter, kind in plugin.parameters.items()
            }
            try:
                service = await plugin.setup(**arguments)
            except Exception as error:
                if self._booted or not (needed or isinstance(error, Refused)):
                    raise
                self.root.crash(error if isinstance(error, Refused) else _failure(name, error))
                await trio.sleep_forever()
            if plugin.provides:
                cell.provide(plugin.provides, service)
            self._mark(name, ready=True)
            try:
                await trio.sleep_forever()
            finally:
                self._mark(name, ready=False)

        def ended(cell: Cell) -> None:
            if cell.error and needed:
                self.root.crash(_failure(name, cell.error))
            elif cell.error:
                logger.error("Going on without row %r", name, exc_info=cell.error)
                self._mark(name, ready=True)

        self._unready.add(name)
        cell = self.root.spawn(name, body, needs=plugin.needs, restart=Restart(row.restart), on_exit=ended)
        cell.position = len(self.root.children)


def _failure(row: str, error: BaseException) -> Refused:
    logger.error("Row %r failed", row, exc_info=error)
    return Refused("failed", f"Row {row!r} failed: {error!r}")


def _load(name: str, row: Row, structure: Structure) -> tuple[Plugin, object]:
    try:
        found = pkgutil.resolve_name(row.plugin)
    except Exception as error:
        raise Refused("config", f"Row {name!r}: cannot load {row.plugin!r}: {error}") from error
    if not isinstance(found, Plugin):
        raise Refused("config", f"Row {name!r}: {row.plugin!r} is not a function marked @plugin.")
    if "config" not in found.parameters:
        if row.config:
            raise Refused("config", f"Row {name!r} takes no configuration.")
        return found, None
    try:
        return found, structure(row.config, found.parameters["config"])
    except Refused as refusal:
        raise Refused("config", f"Row {name!r}: {refusal}") from None


def _check(plugins: Mapping[str, Plugin], given: set[type]) -> None:
    """Refuse rows that could never all start."""
    providers: dict[type, str] = {}
    for name, found in plugins.items():
        if found.provides and providers.setdefault(found.provides, name) != name:
            both = f"{providers[found.provides]!r} and {name!r}"
            raise Refused("config", f"Rows {both} both provide {found.provides.__name__}.")
    for name, found in plugins.items():
        if missing := [key.__name__ for key in found.needs if key not in providers and key not in given]:
            raise Refused("config", f"Row {name!r} needs {' and '.join(missing)}, which no row provides.")
    graph = {name: [providers[key] for key in found.needs if key in providers] for name, found in plugins.items()}
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        raise Refused("config", f"Rows need each other in a cycle: {' → '.join(error.args[1])}.") from None


def plan(rows: Mapping[str, Row], structure: Structure, *given: type) -> dict[str, tuple[Plugin, object]]:
    """Each row's plugin and configuration, if they can all start. Nothing is started."""
    loaded = {name: _load(name, row, structure) for name, row in rows.items() if not row.disabled}
    _check({name: found for name, (found, _) in loaded.items()}, {Tree, Hooks, *given})
    return loaded


@contextlib.asynccontextmanager
async def open_tree(rows: Mapping[str, Row], structure: Structure, *given: object) -> AsyncIterator[Tree]:
    """Boot these rows and wait until all are up. Each of `given` is a service under its own type."""
    tree, loaded = Tree(), plan(rows, structure, *map(type, given))
    built_in = {type(service): service for service in (tree, Hooks(), *given)}

    async def body(root: Cell) -> None:
        tree.root = root
        for key, service in built_in.items():
            root.services.provide(key, service)  # never withdrawn, so that rows stop in their own order
        for name, (found, config) in loaded.items():
            tree._start(name, rows[name], found, config)
        tree._mark("", ready=True)
        await trio.sleep_forever()

    async with open_root("callboard", body):
        with trio.move_on_after(SLOW_BOOT_S):
            await tree.settled()
        if slow := [it.name for it in tree.root.children if it.name in tree._unready and it.state == "running"]:
            logger.warning("Still waiting for these rows to start: %s", ", ".join(slow))
        await tree.settled()
        yield tree

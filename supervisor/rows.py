"""Rows of configuration, the plugins that they name, and whether they can all start."""

import contextlib
import difflib
import graphlib
import inspect
import pkgutil
import re
import typing
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any

import attrs

from callboard.supervisor.cell import Cell
from callboard.supervisor.refusal import Refused
from callboard.supervisor.restart import Kind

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
class Placed(Row):
    """A row, with what is known of it besides its settings."""

    origins: dict[str, str] = attrs.field(factory=dict, eq=False)
    """The layer that set each value, by dotted key, in the order in which they were set."""
    given: "Plugin | None" = None
    """The plugin itself, where it was not named but handed over."""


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


@attrs.frozen
class Planned:
    row: Row
    plugin: Plugin
    config: object = attrs.field(eq=False)
    """It follows from the other two, and its class need not compare by value."""


def plan(rows: Mapping[str, Row], structure: Structure, given: Collection[type]) -> dict[str, Planned]:
    """Each row's plugin and configuration, if they can all start. Nothing is started."""
    planned = {name: _load(name, row, structure) for name, row in rows.items() if not row.disabled}
    _check({name: it.plugin for name, it in planned.items()}, set(given))
    return planned


def refusal(name: str, row: Row, problem: str) -> Refused:
    """Names the layer that set the key which the problem speaks of, or else the last to touch the row."""
    origins, words = row.origins if isinstance(row, Placed) else {}, re.findall(r"[\w-]+", problem.partition("(")[0])
    blamed = [layer for key, layer in origins.items() if key.rpartition(".")[2] in words] or list(origins.values())
    return Refused("config", f"{blamed[-1]}: row {name!r}: {problem}" if blamed else f"Row {name!r}: {problem}")


def _load(name: str, row: Row, structure: Structure) -> Planned:
    try:
        found = (isinstance(row, Placed) and row.given) or pkgutil.resolve_name(row.plugin)
    except (Exception, SystemExit) as error:
        near = isinstance(error, AttributeError) and difflib.get_close_matches(error.name or "", dir(error.obj), 1)
        hint = f" (did you mean {near[0]!r}?)" if near else ""
        raise refusal(name, row, f"cannot load the plugin {row.plugin!r}: {error}{hint}") from error
    if not isinstance(found, Plugin):
        raise refusal(name, row, f"the plugin {row.plugin!r} is not a function marked @plugin.")
    if odd := [key for key in found.needs if not isinstance(key, type)]:
        raise refusal(name, row, f"the plugin asks for {odd[0]}, but a service is named by one class.")
    if "config" not in found.parameters:
        if row.config:
            raise refusal(name, row, f"it takes no configuration, and was given {', '.join(row.config)}.")
        return Planned(row, found, None)
    kind = found.parameters["config"]
    if not row.config and attrs.has(kind):
        with contextlib.suppress(TypeError, ValueError):  # it has no need of a converter, which takes time to make
            return Planned(row, found, kind())
    try:
        return Planned(row, found, structure(row.config, kind))
    except Refused as error:
        raise refusal(name, row, error.message) from None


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

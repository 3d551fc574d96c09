"""Tools, and the hooks around each call of one."""

import enum
import inspect
import re
import types
import typing
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Annotated, Any, Literal, Protocol, TypeVar

import attrs

from callboard.actors.seams.agent import Agent, named_by, sound
from callboard.actors.seams.world import Change, OnOutput, Workspace
from callboard.storage.events import PERMISSIONS, Json, Permission, Recovery, Result, ToolSchema
from callboard.storage.rows import Summary
from callboard.supervisor.hooks import Emit, Waterfall
from callboard.supervisor.refusal import Refused
from callboard.supervisor.registry import Registry

A = TypeVar("A")
NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")


class Effect(enum.Enum):
    READS = "reads"
    """Changes nothing. It runs beside other calls, and again after a crash."""
    WORLD = "world"
    """Changes things only through `call.world`, which holds it to the session's permission."""
    ANYTHING = "anything"
    """May reach beyond the world, so a read-only session asks first."""


@attrs.frozen
class Call:
    id: str
    tool: "Tool"
    args: Any
    """An instance of the tool's argument class."""
    agent: Agent
    world: Workspace
    output: OnOutput
    """Shows text to watchers now. It is what the model gets if the call is cut short."""


Function = Callable[[A, Call], Awaitable[str | Result]]


@attrs.frozen
class Tool:
    schema: ToolSchema
    arguments: type
    """An attrs class, or `dict` to get them as they were sent."""
    run: Function[Any]
    effect: Effect
    parallel: bool
    reconcile: Function[Any] | None
    preview: Callable[[Any, Call], Awaitable[str]] | None
    waits: bool = False

    @property
    def name(self) -> str:
        return self.schema.name

    @property
    def recovery(self) -> Recovery:
        if self.waits:
            return "rejoin"
        return "again" if self.effect is Effect.READS else "reconcile" if self.reconcile else "unknown"


class Tools(Registry[Tool]):
    def __init__(self) -> None:
        super().__init__()
        self.sources = Registry[Callable[[Agent], Iterable[Tool]]]()
        """For tools that come and go, or that only some sessions have. Each is asked often, so it must be quick."""
        self.ceilings = Registry[Callable[[Agent], Permission]]()
        """Each can hold a session's calls to less than its own permission."""
        self.seals = Registry[Callable[[Agent], str]]()
        """Each can say why a session may change nothing just now. No rule and no approval lifts that."""

    def sealed(self, agent: Agent) -> str:
        return next(filter(None, (seal(agent) for seal in self.seals.values())), "")

    def permission(self, agent: Agent) -> Permission:
        """What this session's calls get just now."""
        ceilings = (ceiling(agent) for ceiling in self.ceilings.values())
        if self.sealed(agent):
            return "read-only"
        return min(agent.state.settings.permission, *ceilings, "full-access", key=PERMISSIONS.index)

    def of(self, agent: Agent) -> Mapping[str, Tool]:
        """What this session is offered, in order of name."""
        preset = agent.state.preset
        more = {tool.name: tool for source in self.sources.values() for tool in source(agent)}
        if not more and not preset:
            return self
        found = more | dict(self.items())
        return {name: found[name] for name in sorted(found) if not preset or named_by(name, preset.tools)}

    def register(
        self,
        arguments: type[A],
        *,
        name: str | None = None,
        effect: Effect = Effect.ANYTHING,
        parallel: bool | None = None,
        reconcile: Function[A] | None = None,
        preview: Callable[[A, Call], Awaitable[str]] | None = None,
        waits: bool = False,
        when: Callable[[Agent], object] | None = None,
    ) -> Callable[[Function[A]], Function[A]]:
        """Offer the decorated function under its own name, described by the docstring of `arguments`.

        A call that is not `parallel` waits for those before it and holds up those after it. If a crash loses the
        outcome of a call that changes things, `reconcile` is called in its place to find out or finish; without
        one, the model is told that the outcome is unknown. `preview` shows a person what they are asked to approve.
        A tool that `waits` for an errand is simply called again, and holds up no shutdown. `when` says which
        sessions are offered it.
        """

        def register(function: Function[A]) -> Function[A]:
            if not NAME.fullmatch(named := name or function.__name__):
                raise Refused("config", f"No provider takes a tool named {named!r}.")
            schema = ToolSchema(named, inspect.cleandoc(arguments.__doc__ or named), json_schema(arguments))
            beside = effect is Effect.READS if parallel is None else parallel
            tool = Tool(schema, arguments, function, effect, beside, function if waits else reconcile, preview, waits)
            if when:
                self.sources.add(named, lambda agent: [tool] if when(agent) else [])
            else:
                self.add(named, tool)
            return function

        return register


class ToolServers(Protocol):
    def bring(self, session: Summary, entries: Json) -> None:
        """Give one session these MCP servers, by name as in mcp.json, in place of any that it was brought before."""


_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean"}


def json_schema(kind: Any) -> Json:
    """The schema of an attrs class. `Annotated[str, "…"]` describes a field."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if kind in _SCALARS:
        return {"type": _SCALARS[kind]}
    if origin is Annotated:
        return json_schema(parts[0]) | {"description": parts[1]}
    if origin is Literal:
        return {"type": _SCALARS[type(parts[0])], "enum": list(parts)}
    if origin in (typing.Union, types.UnionType) and parts[1:] == (type(None),):
        return json_schema(parts[0])
    if origin in (list, tuple):
        return {"type": "array", "items": json_schema(parts[0])}
    if origin is dict:
        return {"type": "object"}
    if attrs.has(kind):
        hints = typing.get_type_hints(kind, include_extras=True)
        return {
            "type": "object",
            "properties": {field.name: json_schema(hints[field.name]) for field in attrs.fields(kind)},
            "required": [field.name for field in attrs.fields(kind) if field.default is attrs.NOTHING],
            "additionalProperties": False,
        }
    raise Refused("config", f"A tool cannot take an argument of type {kind!r}.")


@attrs.frozen
class Allow:
    unconfined: bool = False
    """Give this one call full access."""


@attrs.frozen
class Deny:
    reason: str
    status: Literal["denied", "error"] = "denied"


@attrs.frozen
class Ask:
    """Wait for a person. Once they have said yes the listeners are asked again, and the same Ask then allows."""

    reason: str
    preview: str
    rule: str | None = None
    """What the person may choose to allow for the rest of the session."""
    unconfined: bool = False


Verdict = Allow | Deny | Ask


@attrs.frozen
class Finished:
    call: Call
    result: Result


@attrs.frozen
class FileAccess:
    call: Call
    path: str
    write: bool


@attrs.frozen
class FileChanged:
    call: Call
    change: Change


def _closed(row: str) -> Deny:
    return Deny(f"The policy {row!r} failed, so the call was not run.")


def _withheld(row: str) -> Result:
    return Result(f"The call ran, but its result is withheld because the policy {row!r} failed.", "unknown")


PRE_EXECUTE = Waterfall[Call, Verdict]("tools/pre-execute", Verdict, sound, on_failure=_closed)
EXECUTE = Waterfall[Call, Result]("tools/execute", Result, sound)
POST_EXECUTE = Waterfall[Finished, Result]("tools/post-execute", Result, sound, on_failure=_withheld)
FS_ACCESS = Waterfall[FileAccess, Allow | Deny]("fs/access", Allow | Deny, sound, on_failure=_closed)
"""Before a file tool touches a path."""
FS_CHANGED = Emit[FileChanged]("fs/changed")

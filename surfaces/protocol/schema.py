"""The protocol's JSON Schema, from its classes and their docstrings."""

import ast
import functools
import importlib
import inspect
import itertools
import types
import typing
from collections.abc import Iterator
from typing import Any, Literal

import attrs

from callboard.storage.codec import plain
from callboard.storage.events import TYPES, Json, is_core
from callboard.surfaces.protocol import CODES, GROUPS, Request
from callboard.surfaces.protocol.sessions import ListChanged, Logged, SessionDeleted, SessionEvents

_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
_BOUNDS = {">=": "minimum", "<=": "maximum"}


@functools.cache
def notes(kind: type) -> dict[str, str]:
    """The docstring of each field that has one."""
    definition = ast.parse(inspect.getsource(kind)).body[0]
    assert isinstance(definition, ast.ClassDef)
    return {
        ast.unparse(field.target): " ".join(ast.literal_eval(note.value).split())
        for field, note in itertools.pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(note, ast.Expr)
    }


def requests() -> Iterator[type[Request[Any]]]:
    for module in (importlib.import_module(f"{__package__}.{group}") for group in GROUPS):
        for it in vars(module).values():
            if isinstance(it, type) and issubclass(it, Request) and it.__module__ == module.__name__:
                yield it


def _bounds(validator: Any) -> Json:
    parts = getattr(validator, "_validators", None) or [*filter(None, [getattr(validator, "validator", None)])]
    if bound := _BOUNDS.get(getattr(validator, "compare_op", "")):
        return {bound: validator.bound}
    if hasattr(validator, "max_length"):
        return {"maxLength": validator.max_length}
    return {key: value for part in parts for key, value in _bounds(part).items()}


class _Definitions(dict[str, Json]):
    def of(self, kind: Any) -> Json:
        origin, parts = typing.get_origin(kind), typing.get_args(kind)
        if kind in _SCALARS:
            return {"type": _SCALARS[kind]}
        if origin is Literal:
            return {"enum": list(parts)}
        if origin in (typing.Union, types.UnionType):
            return {"anyOf": [self.of(it) for it in parts]}
        if origin is tuple:
            return {"type": "array", "items": self.of(parts[0])}
        if origin is dict:
            return {"type": "object"} | ({} if parts[1] is Any else {"additionalProperties": self.of(parts[1])})
        name, found = kind.__name__ + "Params" * issubclass(kind, Request), self._object(kind)
        if self.setdefault(name, found) != found:
            raise TypeError(f"Two classes of the protocol are named {name}")
        return {"$ref": f"#/$defs/{name}"}

    def _object(self, kind: type) -> Json:
        def field(it: "attrs.Attribute[Any]") -> Json:
            found = self.of(it.type) | _bounds(it.validator)
            if it.default is not attrs.NOTHING:
                found["default"] = plain(getattr(it.default, "factory", lambda: it.default)())
            return found | ({"description": notes(kind)[it.name]} if it.name in notes(kind) else {})

        about = {"description": " ".join(text.split())} if (text := vars(kind).get("__doc__")) else {}
        return about | {
            "type": "object",
            "properties": {it.name: field(it) for it in attrs.fields(kind)},
            "required": [it.name for it in attrs.fields(kind) if it.default is attrs.NOTHING],
            **({"additionalProperties": False} if issubclass(kind, Request) else {}),
        }


def schema() -> Json:
    """It validates a request. `methods`, `notifications` and `events` lead to the definitions of all else."""
    found = _Definitions()
    methods = {
        it.method: {"needs": it.need, "params": found.of(it), "result": found.of(it.result())} for it in requests()
    }
    notifications = {
        "session/events": found.of(SessionEvents),
        "session/deleted": found.of(SessionDeleted),
        "list/changed": found.of(ListChanged),
    }
    events = {name: found.of(kind) for name, kind in TYPES.items() if is_core(kind)}

    def when(key: str, value: str, other: str, then: Json) -> Json:
        return {"if": {"properties": {key: {"const": value}}}, "then": {"properties": {other: then}}}

    found[Logged.__name__]["allOf"] = [when("type", name, "data", it) for name, it in events.items()]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Callboard's websocket protocol",
        "type": "object",
        "required": ["jsonrpc", "method"],
        "properties": {
            "jsonrpc": {"const": "2.0"},
            "id": {"type": ["string", "number", "null"]},
            "method": {"type": "string"},
        },
        "allOf": [when("method", name, "params", typing.cast(Json, it["params"])) for name, it in methods.items()],
        "methods": methods,
        "notifications": notifications,
        "events": events,
        "errors": CODES,
        "$defs": dict(sorted(found.items())),
    }

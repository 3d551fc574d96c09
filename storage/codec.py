"""The one strict converter between attrs classes and JSON."""

import difflib
import functools
import re
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar, cast, get_args, get_origin

import attrs
import cattrs
import orjson
from cattrs.cols import homogenous_tuple_structure_factory, list_structure_factory
from cattrs.errors import ForbiddenExtraKeysError
from cattrs.gen import make_dict_structure_fn

from callboard.storage import work  # noqa: F401  (it adds to TYPES)
from callboard.storage.events import TYPES, Event, Foreign, ToolSet
from callboard.supervisor.refusal import Refused

T = TypeVar("T")
_Hook = Callable[[Any, Any], Any]


def _only(what: str, *kinds: type, then: _Hook | None = None) -> _Hook:
    """Left to itself cattrs makes "None" of null, true of "false", and a list of letters of a string."""

    def hook(value: Any, kind: Any) -> Any:
        if type(value) not in kinds:
            raise ValueError(f"expected {what}, not {_shown(value)}")
        return then(value, kind) if then else value

    return hook


def _shown(value: object) -> str:
    return orjson.dumps(value, default=str).decode()[:60]


def _one_of(value: Any, kind: Any) -> Any:
    if value not in kind.__args__:
        raise ValueError(f"expected one of {', '.join(get_args(kind))}, not {_shown(value)}")
    return value


def _is_mapping(kind: Any) -> bool:
    return bool(kind == dict[str, Any])


def _is(origin: object) -> Callable[[Any], bool]:
    return lambda kind: get_origin(kind) is origin


@functools.cache
def _strict(*, explaining: bool) -> cattrs.Converter:
    """One that keeps track of where each fault is takes twice as long to set up, so it is only asked about faults."""
    made = cattrs.Converter(forbid_extra_keys=True, detailed_validation=explaining)
    made.register_structure_hook(str, _only("a string", str))
    made.register_structure_hook(int, _only("an integer", int))
    made.register_structure_hook(bool, _only("true or false", bool))
    made.register_structure_hook(float, _only("a number", int, float, then=lambda value, _: float(value)))
    made.register_structure_hook_func(_is(Literal), _one_of)
    made.register_structure_hook_func(_is_mapping, _only("an object", dict))
    made.register_structure_hook_factory(
        _is(list), lambda kind: _only("a list", list, then=list_structure_factory(kind, made))
    )
    made.register_structure_hook_factory(
        lambda kind: _is(tuple)(kind) and get_args(kind)[-1] is ...,
        lambda kind: _only("a list", list, tuple, then=homogenous_tuple_structure_factory(kind, made)),
    )
    made.register_structure_hook_factory(
        attrs.has, lambda kind: _only("an object", dict, then=make_dict_structure_fn(kind, made))
    )
    return made


@functools.lru_cache(512)
def _builder(kind: type) -> _Hook:
    return _strict(explaining=False).get_structure_hook(kind)


def structure(data: object, kind: type[T]) -> T:
    """Build `kind` from plain data, or refuse with a message that names each bad field."""
    try:
        return _builder(kind)(data, kind)  # type: ignore[arg-type, no-any-return]
    except Exception:
        return _structure_or_explain(data, kind)


def _structure_or_explain(data: object, kind: type[T]) -> T:
    try:
        return _strict(explaining=True).structure(data, kind)
    except (cattrs.BaseValidationError, ValueError) as error:
        lines = (line.rpartition(" @ $") for line in cattrs.transform_error(error, format_exception=_explain))
        problems = [f"{path.lstrip('.')}: {what}" if path else what for what, _, path in lines]
        raise Refused("invalid", "; ".join(problems)) from None


def _explain(error: BaseException, _: object) -> str:
    if isinstance(error, ForbiddenExtraKeysError):
        names = list(attrs.fields_dict(error.cl))
        return ", ".join(f"unknown field {name!r}{nearest(name, names)}" for name in sorted(error.extra_fields))
    return "required" if isinstance(error, KeyError) else str(error.args[0] if error.args else error)


def nearest(name: str, known: list[str]) -> str:
    close = difflib.get_close_matches(name, known, 1)
    return f" (did you mean {close[0]!r}?)" if close else f" (known: {', '.join(known) or 'none'})"


_ESCAPE = re.compile(r"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|(\\u[dD][89a-fA-F]..)|\\.", re.DOTALL)
_SURROGATE = re.compile("[\ud800-\udfff]")


def parse_json(text: str | bytes) -> Any:
    """Read JSON from outside, or raise ValueError. Half a surrogate pair, which nothing can store, becomes U+FFFD."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        text = clean(text) if isinstance(text, str) else text.decode(errors="replace")
        return orjson.loads(_ESCAPE.sub(lambda found: "\\ufffd" if found[1] else found[0], text))


def _opened(value: Any) -> Any:
    """One level of what JSON has no form for."""
    if fields := getattr(type(value), "__attrs_attrs__", ()):
        return {it.name: getattr(value, it.name) for it in fields}
    if isinstance(value, tuple | set | frozenset):
        return list(value)
    return _strict(explaining=False).unstructure(value)


def clean(value: T) -> T:
    """Plain data, with U+FFFD for each lone surrogate."""
    if isinstance(value, str):
        return cast(T, _SURROGATE.sub("\ufffd", value))
    if isinstance(value, dict):
        return cast(T, {clean(key): clean(item) for key, item in value.items()})
    if isinstance(value, list | tuple | set | frozenset):
        return cast(T, [clean(item) for item in value])
    return cast(T, clean(_opened(value))) if attrs.has(type(value)) else value


def dumps(value: object) -> bytes:
    try:
        return orjson.dumps(value, _opened)
    except orjson.JSONEncodeError:
        return orjson.dumps(clean(value), _opened)


def plain(value: object) -> Any:
    return orjson.loads(dumps(value))


def storable(value: T, kind: Any = None) -> T:
    """The value as it would come back from the log. Raises if it would not."""
    return cast(T, structure(plain(value), kind or type(value)))


def decode(name: str, data: bytes) -> Event:
    if name == ToolSet.type:
        return _tool_set(data)
    return structure(orjson.loads(data), TYPES[name]) if name in TYPES else Foreign(name, orjson.loads(data))


@functools.lru_cache(16)
def _tool_set(data: bytes) -> ToolSet:
    """It is large, and the same in most sessions, which thus share one."""
    return structure(orjson.loads(data), ToolSet)


@functools.cache
def lenient() -> cattrs.Converter:
    """For clients, to whom a newer daemon may send fields that they do not know."""
    return cattrs.Converter(detailed_validation=False)


def decode_leniently(name: str, data: dict[str, Any]) -> Event:
    return lenient().structure(data, TYPES[name]) if name in TYPES else Foreign(name, data)


def seal(event: Event, secrets: Mapping[bytes, bytes]) -> tuple[str, Event, bytes]:
    """An event's type, the event as a reader will get it, and its bytes with each secret replaced.

    Reading it back here means that nothing is stored that would be refused later, and that a live session
    and a reloaded one hold the same values.
    """
    name, data = (event.name, dumps(event.data)) if isinstance(event, Foreign) else (event.type, dumps(event))
    for secret, mark in secrets.items():
        data = data.replace(secret, mark)
    return name, decode(name, data), data

"""The final configuration as TOML, with the layer that set each value and without secrets."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import tomlkit

from callboard.storage.codec import plain
from callboard.storage.events import Json
from callboard.supervisor.rows import Placed, Planned, Row

HIDDEN = "[hidden]"
_NAMES = r"key(?!_variable|word)|secret|token|passw|credential|auth|bearer|cookie|webhook|dsn"
_SECRET = re.compile(rf"{_NAMES}|headers\.|env\.", re.I)
_IN_A_URL = re.compile(r"(?<=://)\S+(?=@)|(?<=\?)[^\s#]+|(?<=/)[\w-]{20,}")
_IN_TEXT = re.compile(rf"((?:{_NAMES})\w*\s*[=:]\s*|bearer\s+)\S+|\b()(?:sk|gh[a-z]|xox[a-z])[-_][\w-]{{12,}}", re.I)


def dump(rows: Mapping[str, Row], planned: Mapping[str, Planned]) -> Iterator[str]:
    for name, row in rows.items():
        origins = row.origins if isinstance(row, Placed) else {}
        defaults = plain(planned[name].config) if name in planned else None
        values = {"plugin": row.plugin, "disabled": row.disabled, "restart": row.restart}
        yield f"[rows.{tomlkit.key(name).as_string()}]"
        for path, value in (*_leaves(values), *_leaves({"config": defaults or row.config or None})):
            layer = origins.get(dotted := ".".join(path))
            if layer or path[0] == "config":
                shown = tomlkit.array()  # in which tables are written inline
                shown.append(_hidden(dotted, value) if path[0] == "config" else value)
                key = tomlkit.key(list(path)).as_string()
                yield f"{key} = {shown.as_string()[1:-1]}  # {' '.join((layer or 'default').splitlines())}"
        yield ""


def _leaves(table: Json, above: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in table.items():
        if isinstance(value, dict) and value:
            yield from _leaves(value, (*above, key))
        elif value is not None:
            yield (*above, key), value


def _hidden(key: str, value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _hidden(f"{key}.{name}", item) for name, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        flags = (it if isinstance(it, str) and it.startswith("-") else "" for it in ("", *value))
        return [_hidden(f"{key}.{flag}", item) for flag, item in zip(flags, value, strict=False)]
    if not isinstance(value, str):
        return value
    if _SECRET.search(key):
        return HIDDEN
    return _IN_TEXT.sub(lambda it: (it[1] or "") + HIDDEN, _IN_A_URL.sub(HIDDEN, value) if "://" in value else value)

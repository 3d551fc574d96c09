"""From a server's entry in mcp.json, as people write it, to a way of reaching the server."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from callboard.actors.plugins.world.core.variables import without_secrets
from callboard.actors.seams.environment import Credentials
from callboard.storage.secrets import Secrets
from callboard.supervisor.refusal import Refused

_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")


@attrs.frozen
class Command:
    argv: tuple[str, ...]
    cwd: str
    env: dict[str, str]


@attrs.frozen
class Address:
    url: str
    headers: dict[str, str]


@attrs.frozen
class Resolver:
    variables: Mapping[str, str]
    credentials: Credentials
    secrets: Secrets

    def resolve(self, entry: Any, folder: Path) -> Command | Address | None:
        """None if it is switched off. Relative paths start at `folder`."""
        if not isinstance(entry, dict):
            raise Refused("config", "its entry must be an object")
        if entry.get("disabled") in (True, "true") or entry.get("enabled") in (False, "false"):
            return None
        if entry.get("command"):
            if not isinstance(args := entry.get("args") or [], list):
                raise Refused("config", "args must be a list")
            argv = (self._path(entry["command"], "command"), *(self._text(it, "each of args") for it in args))
            return Command(argv, str(folder / self._path(entry.get("cwd") or "", "cwd")), self._table(entry, "env"))
        if not entry.get("url"):
            raise Refused("config", "it needs a command or a url")
        if entry.get("type") == "sse":
            raise Refused("config", "the sse transport is not supported; use its streamable HTTP address, often /mcp")
        if not (url := self._text(entry["url"], "url").strip()).lower().startswith(("http://", "https://")):
            raise Refused("config", "url must start with http:// or https://")
        return Address(url, {name: value.strip() for name, value in self._table(entry, "headers").items()})

    def _text(self, value: object, what: str) -> str:
        if isinstance(value, int | float):  # a port or a switch, without its quotes
            return json.dumps(value)
        if not isinstance(value, str):
            raise Refused("config", f"{what} must be a string")
        return _VARIABLE.sub(self._expand, value)

    def _path(self, value: object, what: str) -> str:
        return re.sub(r"^~(?=/|$)", lambda _: self.variables.get("HOME", "~"), self._text(value, what))

    def _table(self, entry: dict[str, Any], key: str) -> dict[str, str]:
        if not isinstance(given := entry.get(key) or {}, dict):
            raise Refused("config", f"{key} must be an object")
        table = {name: self._text(value, f"{key}.{name}") for name, value in given.items() if value is not None}
        self._hide(table)
        return table

    def _expand(self, found: re.Match[str]) -> str:
        name, default = found.groups()
        value = self.variables[name] if name in self.variables else self.credentials.get(name)
        if value:
            self._hide({name: value})
        elif default is not None:
            return str(default)
        elif value is None:
            raise Refused("config", f"it uses ${{{name}}}. {self.credentials.advice(name)}")
        return value

    def _hide(self, table: dict[str, str]) -> None:
        for name in sorted(table.keys() - without_secrets(table, ())):
            if not os.path.exists(table[name]):  # the path of a key file is no secret
                self.secrets.hide(name, re.sub(r"(?i)^(bearer|basic|token) +", "", table[name].strip()))

"""`callboard trust`."""

import argparse
import json
import os
import shlex
from collections.abc import Iterator
from typing import Any

from callboard.actors import trust
from callboard.supervisor.refusal import Refused
from callboard.surfaces.home import find_home


def main(args: argparse.Namespace) -> int:
    word = trust.Trust(find_home(os.environ), args.folder.resolve())
    path = word.folder / trust.PROJECT_FILE
    if args.revoke:
        print(f"{path} is no longer trusted." if word.revoke() else f"{path} was not trusted.")
        return 0
    if (content := trust.read(path)) is None:
        raise Refused("invalid", f"There is no {path} to trust.")
    lines = [line for name, entry in trust.entries(path, content).items() for line in _describe(name, entry)]
    word.grant(content)
    print(f"Trusted {path} until it changes. Its servers run with all your access:")
    for line in lines or ["  (none)"]:
        # The file must not be able to hide a line with a terminal's control codes.
        print("".join(it if it.isprintable() else ascii(it)[1:-1] for it in line))
    return 0


def _describe(name: str, entry: object) -> Iterator[str]:
    rest: dict[str, Any] = dict(entry) if isinstance(entry, dict) else {"entry": entry}
    if "command" in rest and isinstance(rest.get("args", []), list):
        yield f"  {name}: {shlex.join(map(str, [rest.pop('command'), *rest.pop('args', [])]))}"
    else:
        yield f"  {name}: {rest.pop('url', '')}"
    for key, value in rest.items():
        yield f"    {key}: {json.dumps(value, ensure_ascii=False)}"

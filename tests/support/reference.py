"""Writes docs/reference.md from the shipped rows' configuration classes:

python tests/support/reference.py > docs/reference.md
"""

import ast
import inspect
import itertools
import json
import pkgutil
import re
import sys
import typing

import attrs

from callboard.storage.codec import converter
from callboard.surfaces import layers


def settings(kind, above=""):
    if typing.get_origin(kind) is dict:
        yield from settings(typing.get_args(kind)[1], f"{above}NAME.")
    if not attrs.has(kind):
        return
    body = ast.parse(inspect.getsource(kind)).body[0].body
    notes = {
        field.target.id: " ".join(note.value.value.split())
        for field, note in itertools.pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(note, ast.Expr)
    }
    for field in attrs.fields(kind):
        default = field.default.factory() if isinstance(field.default, attrs.Factory) else field.default
        shown = (
            "required"
            if default is attrs.NOTHING
            else ""
            if default is None
            else json.dumps(converter.unstructure(default))
        )
        name = (
            field.type.__name__
            if isinstance(field.type, type)
            else re.sub(r"^typing.Optional.|(\w+\.)+| \| None|(?<=\])\]$", "", str(field.type))
        )
        below = list(settings(field.type, f"{above}{field.name}."))
        if not attrs.has(field.type):
            yield (
                f"`{above}{field.name}`",
                "`" + name.replace("|", "\\|") + "`",
                shown and f"`{shown}`",
                notes.get(field.name, ""),
            )
        yield from below


def page():
    lines = ["# Reference", "", "The shipped rows and their settings. `tests/support/reference.py` writes this page."]
    described = {}
    for path in sorted(layers.BUNDLES.glob("*.toml")):
        lines += ["", f"## Bundle `{path.stem}`"]
        for name, row in layers.read(path).items():
            if "plugin" not in row:
                lines += ["", f"It sets `{name}` to `{json.dumps(row['config'])}`."]
                continue
            found = pkgutil.resolve_name(row["plugin"])
            about = inspect.getdoc(found.setup) or sys.modules[found.setup.__module__].__doc__
            lines += ["", f"### `{name}`", "", about.split("\n")[0] + " Off by default." * row.get("disabled", False)]
            if (kind := found.parameters.get("config")) and described.setdefault(kind, name) != name:
                lines[-1] += f" Its settings are those of `{described[kind]}`."
            elif kind:
                lines += ["", "| Setting | Type | Default | Meaning |", "|---|---|---|---|"]
                lines += [f"| {' | '.join(cells)} |" for cells in settings(kind)]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(page(), end="")

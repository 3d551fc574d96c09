"""Writes docs/reference.md from the shipped rows' configuration classes, and docs/protocol.md from the protocol's:

python tests/support/reference.py
"""

import inspect
import json
import pkgutil
import re
import sys
import typing
from pathlib import Path

import attrs

from callboard.storage.codec import plain
from callboard.surfaces import layers
from callboard.surfaces.protocol.schema import notes, schema


def settings(kind, above=""):
    if typing.get_origin(kind) is dict:
        yield from settings(typing.get_args(kind)[1], f"{above}NAME.")
    if not attrs.has(kind):
        return
    for field in attrs.fields(kind):
        default = field.default.factory() if isinstance(field.default, attrs.Factory) else field.default
        shown = "required" if default is attrs.NOTHING else "" if default is None else json.dumps(plain(default))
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
                notes(kind).get(field.name, ""),
            )
        yield from below if not (above == "" and field.name == "others") else ()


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


def shape(schema):
    match schema:
        case {"$ref": name}:
            return f"[{(name := name.rpartition('/')[2])}](#{name.lower()})"
        case {"anyOf": kinds}:
            return " or ".join(map(shape, kinds))
        case {"enum": values}:
            return ", ".join(f"`{it}`" for it in values)
        case {"items": items}:
            return f"list of {shape(items)}"
    return schema["type"]


def protocol_page():
    whole = schema()
    definitions, lines = whole["$defs"], ["# Protocol"]

    def fields(heading, reference, more="", defaults=False):
        found = definitions[reference["$ref"].rpartition("/")[2]]
        lines.extend(["", f"### {heading}"])
        if about := f"{found.get('description', '')} {more}".strip():
            lines.extend(["", about])
        lines.extend(["", "| Field | Type | Meaning |", "|---|---|---|"] * bool(found["properties"]))
        for name, it in found["properties"].items():
            optional = defaults and name not in found["required"]
            usual = f" Default: `{json.dumps(it['default'])}`." if optional and it["default"] else ""
            lines.append(f"| `{name}{'?' * optional}` | {shape(it)} | {(it.get('description', '') + usual).strip()} |")

    lines += [
        "",
        "Every method, event and type of the [websocket](websocket.md). `callboard schema` prints them as JSON",
    ]
    lines += ["Schema, and `tests/support/reference.py` writes this page.", "", "## Methods"]
    for name, it in whole["methods"].items():
        fields(f"`{name}`", it["params"], f"Needs `{it['needs']}`. Result: {shape(it['result'])}.", defaults=True)
    for group in ("notifications", "events"):
        lines += ["", f"## {group.capitalize()}"]
        for name, it in whole[group].items():
            fields(f"`{name}`", it)
    lines += ["", "## Types"]
    shown = set()
    while linked := sorted(set(re.findall(r"\[(\w+)\]\(#", "\n".join(lines))) - shown):
        for name in linked:
            fields(name, {"$ref": name})
        shown |= set(linked)
    return "\n".join(lines) + "\n"


PAGES = {"reference.md": page, "protocol.md": protocol_page}

if __name__ == "__main__":
    for name, write in PAGES.items():
        (Path(__file__).parents[2] / "docs" / name).write_text(write())

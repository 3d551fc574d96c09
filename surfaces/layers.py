"""Configuration: layers of TOML, merged into rows."""

import tomllib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from callboard.storage.codec import nearest, structure
from callboard.storage.events import Json
from callboard.supervisor.compose import Row
from callboard.supervisor.refusal import Refused

BUNDLES = Path(__file__).with_name("bundles")


def files(bundles: Iterable[str], home: Path, patches: Iterable[Path] = ()) -> list[Path]:
    own = [path for path in [home / "patch.toml"] if path.exists()]
    return [*(BUNDLES / f"{name}.toml" for name in bundles), *own, *patches]


def read(path: Path) -> Json:
    try:
        layer = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise Refused("config", f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise Refused("config", f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise Refused("config", f"{path} is not valid TOML: {error}") from None
    rows = layer.pop("rows", {})
    if layer or not isinstance(rows, dict) or not all(isinstance(row, dict) for row in rows.values()):
        raise Refused("config", f"{path}: every setting belongs in a table [rows.ID].")
    return rows


def compose(paths: Sequence[Path], last: Json | None = None) -> dict[str, Row]:
    """The rows that these files add up to, with `last` as one more layer."""
    merged: Json = {}
    rows: dict[str, Row] = {}
    for source, layer in (*((str(path), read(path)) for path in paths), ("the command line", last or {})):
        for name, patch in layer.items():
            patch = dict(patch)
            if name not in merged and "plugin" not in patch:
                if name in (shipped := _shipped()):
                    continue  # a home's patch also serves commands that have no such row
                raise Refused("config", f"{source}: there is no row {name!r}{nearest(name, [*shipped, *merged])}.")
            if patch.pop("replace", False) is True:
                merged.get(name, {}).pop("config", None)
            merged[name] = _merge(merged.get(name), patch)
            try:
                rows[name] = structure(merged[name], Row)
            except Refused as refusal:
                raise Refused("config", f"{source}: row {name!r}: {refusal}") from None
    return rows


def _shipped() -> list[str]:
    return [name for path in sorted(BUNDLES.glob("*.toml")) for name in read(path)]


def _merge(old: Any, new: Any) -> Any:
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: _merge(old.get(key), value) for key, value in new.items()}
    return new

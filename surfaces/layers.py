"""Configuration: bundles, a profile and patches, as layers of TOML that are merged into rows."""

import importlib
import os
import re
import sys
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

from callboard.storage.codec import nearest, structure
from callboard.storage.events import Json
from callboard.supervisor.refusal import Refused
from callboard.supervisor.rows import Placed, Plugin, Row

BUNDLES = Path(__file__).with_name("bundles")
ENTRY_POINTS = "callboard.bundles"
_PROFILE = re.compile(r"\w[\w.-]*")
PROFILES = {
    "base": ["base"],
    "headless": ["base", "headless"],
    "daemon": ["base", "daemon"],
    "web": ["base", "daemon", "web"],
}


@attrs.frozen
class Added:
    """A plugin that `callboard plugin add` has put in a profile."""

    source: str
    folder: str
    """What to import it from, within the home's `plugins/`."""
    bundles: list[str]
    rows: list[str]
    removed: bool = False
    """Its entry stays, so that settings for its rows are not taken for mistakes."""


@attrs.frozen
class Profile:
    bundles: list[str] | None = None
    plugins: dict[str, Added] = attrs.Factory(dict)
    rows: Json = attrs.Factory(dict)


def _parse(path: Path) -> Json:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise Refused("config", f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise Refused("config", f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise Refused("config", f"{path} is not valid TOML: {error}") from None


def read(path: Path) -> Json:
    rows: Json = (layer := _parse(path)).pop("rows", {})
    if layer:
        raise Refused("config", f"{path}: every setting belongs in a table [rows.ID], and {min(layer)!r} is in none.")
    return rows


def own_profiles(home: Path) -> list[str]:
    return sorted(path.stem for path in home.glob("profiles/*.toml") if _PROFILE.fullmatch(path.stem))


def profile_file(home: Path, name: str) -> Path:
    if not _PROFILE.fullmatch(name):
        raise Refused("config", f"{name!r} is not a profile's name. For a file, use --patch.")
    return home / "profiles" / f"{name}.toml"


def read_profile(path: Path) -> Profile:
    data = _parse(path) if os.path.lexists(path) else {}
    try:
        return structure(data, Profile)
    except Refused as refusal:
        raise Refused("config", f"{path}: {refusal}") from None


def bundle(name: str) -> Json:
    """A bundle's rows. Its entry point is the path of a TOML file of them, or the rows themselves."""
    if re.fullmatch(r"\w+", name) and (BUNDLES / f"{name}.toml").exists():  # scanning for them would slow every start
        return read(BUNDLES / f"{name}.toml")
    from importlib import metadata

    points = metadata.entry_points(group=ENTRY_POINTS)
    if name not in points.names:
        known = [*(path.stem for path in BUNDLES.glob("*.toml")), *points.names]
        raise Refused("config", f"There is no bundle {name!r}{nearest(name, known)}.")
    try:
        found = points[name].load()
        rows = read(found) if isinstance(found, Path) else dict(found)
        if "rows" in rows or not all(isinstance(it, dict) for it in rows.values()):
            raise ValueError('it must hold rows by their ids, as in {"acme": {"plugin": "acme:acme"}}')
        return rows
    except (Exception, SystemExit) as error:
        raise Refused("config", f"Cannot load the bundle {name!r}: {error}") from error


_importable: list[str] = []


def import_from(folders: list[str]) -> None:
    """Make just these plugin folders importable. What came from others is forgotten, so that new code is loaded."""
    gone = tuple(f"{folder}/" for folder in _importable if folder not in folders)
    for name, module in list(sys.modules.items()) if gone else ():
        if str(vars(module).get("__file__") if hasattr(module, "__dict__") else "").startswith(gone):
            del sys.modules[name]
    if folders != _importable:
        sys.path[:] = [*(it for it in sys.path if it not in _importable), *folders]
        _importable[:] = folders
        importlib.invalidate_caches()


@attrs.frozen
class Composition:
    """Where a runtime's rows come from. It can be asked again, for the files as they are then."""

    home: Path
    profile: str
    usual: str = "base"
    """The shipped profile whose bundles stand in, if this one names none."""
    patches: tuple[Path, ...] = ()
    last: Json = attrs.Factory(dict)
    plugins: Mapping[str, Plugin] = attrs.Factory(dict)

    def files(self) -> list[Path]:
        return [profile_file(self.home, self.profile), self.home / "patch.toml", *self.patches]

    def rows(self) -> dict[str, Row]:
        merged: Json = {}
        origins: dict[str, dict[str, str]] = {}
        for source, layer in self._layers():
            if not (isinstance(layer, dict) and all(isinstance(patch, dict) for patch in layer.values())):
                raise Refused("config", f"{source}: every setting belongs in a table [rows.ID].")
            for name, given in layer.items():
                if name not in merged and "plugin" not in given:
                    if name in (known := self._rows_elsewhere()):
                        continue  # a home's patch also serves profiles that have no such row
                    raise Refused(
                        "config", f"{source}: there is no row {name!r}{nearest(name, sorted({*known, *merged}))}."
                    )
                patch = dict(given)
                if patch.get("replace") is True:
                    merged.get(name, {}).pop("config", None)
                if isinstance(patch.get("replace"), bool):
                    del patch["replace"]
                if "plugin" in patch and patch["plugin"] != merged.get(name, {}).get("plugin"):
                    merged.get(name, {}).pop("disabled", None)  # whoever names a plugin means it to run
                merged[name] = _merge(merged.get(name), patch)
                for key in _keys(patch):
                    origins.setdefault(name, {}).pop(key, None)
                    origins[name][key] = source
                try:
                    structure(merged[name], Row)
                except Refused as refusal:
                    raise Refused("config", f"{source}: row {name!r}: {refusal}") from None
        rows: dict[str, Row] = {name: Placed(**row, origins=origins[name]) for name, row in merged.items()}
        return rows | {name: Placed(name, given=it) for name, it in self.plugins.items()}

    def _layers(self) -> Iterator[tuple[str, Any]]:
        path, own, *patches = self.files()
        if self.profile not in PROFILES and not path.exists():
            known = [*PROFILES, *own_profiles(self.home)]
            raise Refused("config", f"There is no profile {self.profile!r}{nearest(self.profile, known)}, nor {path}.")
        profile = read_profile(path)
        added = [it for it in profile.plugins.values() if not it.removed]
        import_from([str(self.home / "plugins" / it.folder) for it in added])
        usual = PROFILES.get(self.profile, PROFILES[self.usual])
        names = [
            *(usual if profile.bundles is None else profile.bundles),
            *(name for it in added for name in it.bundles),
        ]
        for name in dict.fromkeys(names):
            try:
                yield f"bundle {name}", bundle(name)
            except Refused as refusal:
                raise Refused("config", f"{path}: {refusal}") from None
        yield str(path), profile.rows
        for patch in (*[own] * os.path.lexists(own), *patches):
            yield str(patch), read(patch)
        yield "the command line", self.last

    def _rows_elsewhere(self) -> list[str]:
        names = [name for path in sorted(BUNDLES.glob("*.toml")) for name in read(path)]
        for profile in (read_profile(profile_file(self.home, it)) for it in own_profiles(self.home)):
            names += [name for name, row in profile.rows.items() if isinstance(row, dict) and "plugin" in row]
            names += [name for it in profile.plugins.values() for name in it.rows]
        return names


def _merge(old: Any, new: Any) -> Any:
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: _merge(old.get(key), value) for key, value in new.items()}
    return new


def _keys(table: Json, above: str = "") -> Iterator[str]:
    for key, value in table.items():
        yield above + key
        if isinstance(value, dict):
            yield from _keys(value, f"{above}{key}.")

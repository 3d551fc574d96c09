"""`callboard plugin`: each plugin is installed in a folder of its own in the home, and named in profiles."""

import argparse
import importlib
import json
import os
import re
import secrets
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import attrs
import tomlkit

from callboard.storage.codec import nearest
from callboard.supervisor.refusal import Refused
from callboard.supervisor.rows import Plugin
from callboard.surfaces import layers
from callboard.surfaces.cli.output import put_json, put_table
from callboard.surfaces.home import find_home, write_private
from callboard.surfaces.layers import Added, Composition, own_profiles, profile_file, read_profile
from callboard.surfaces.runtime import plan

USUAL = ("headless", "web")
"""The profiles of `run` and `serve`."""


def main(args: argparse.Namespace) -> int:
    home = find_home(os.environ)
    every = own_profiles(home)
    present = [(profile, name, it) for profile in args.profile or every for name, it in _plugins(home, profile).items()]
    if args.action == "add":
        _add(home, args.source, args.profile or list(USUAL))
    elif args.action == "remove":
        if not (found := [it for it in present if it[1] == _normal(args.name)]):
            raise Refused(
                "not_found", f"There is no plugin {args.name!r}{nearest(args.name, [it[1] for it in present])}."
            )
        for profile, name, added in found:
            _record(home, profile, name, attrs.evolve(added, removed=True))
            print(f"Removed {name} from {profile}. Its data and events stay.")
    elif args.json:
        put_json({"profile": profile, "name": name, **attrs.asdict(it)} for profile, name, it in present)
    else:
        put_table([(name, profile, it.source, ", ".join(it.rows)) for profile, name, it in present])
    if args.action != "list":
        _sweep(home)
    return 0


def _plugins(home: Path, profile: str) -> dict[str, Added]:
    return {name: it for name, it in read_profile(profile_file(home, profile)).plugins.items() if not it.removed}


def _normal(name: str) -> str:
    return re.sub(r"[\W_]+", "-", name).lower()


def _add(home: Path, source: str, profiles: list[str]) -> None:
    before = {profile: _plugins(home, profile) for profile in profiles}
    known = [*layers.PROFILES, *own_profiles(home)]
    if unknown := [it for it in profiles if it not in known]:
        how = f"To make it, create {profile_file(home, unknown[0])}; it can be empty."
        raise Refused("not_found", f"There is no profile {unknown[0]!r}{nearest(unknown[0], known)}. {how}")
    home.mkdir(0o700, parents=True, exist_ok=True)
    (folder := home / "plugins" / secrets.token_hex(6)).mkdir(parents=True)
    source = os.path.abspath(source) if os.path.exists(source) or source.endswith(".py") else source
    try:
        name, site = _copy(Path(source), folder) if source.endswith(".py") else _install(source, folder)
        layers.import_from([str(site)])
        bundles = [it.name for it in metadata.distribution(name).entry_points.select(group=layers.ENTRY_POINTS)]
        if not bundles:
            raise Refused("invalid", f"{name} has no entry point in the group {layers.ENTRY_POINTS!r}.")
        rows = [row for it in bundles for row, patch in layers.bundle(it).items() if "plugin" in patch]
        name = _normal(name).removeprefix("callboard-plugin-" if source.endswith(".py") else "")
        for other, it in (pair for plugins in before.values() for pair in plugins.items()):
            if other != name and (shared := {*rows} & {*it.rows}):
                raise Refused("invalid", f"Its row {min(shared)!r} would replace that of the plugin {other}.")
    except BaseException:
        shutil.rmtree(folder)
        raise
    added = Added(re.sub(r"(?<=://)[^/]*:[^/]*@", "", source), str(site.relative_to(folder.parent)), bundles, rows)
    for profile in profiles:
        _record(home, profile, name, added)
        (folder / "recorded").touch()
        try:
            plan(Composition(home, profile, "web"))
        except Refused as refusal:
            if working := before[profile].get(name):
                _record(home, profile, name, working)
                raise Refused("config", f"{profile} keeps the version of {name} that it had. {refusal}") from None
            print(f"That profile will not start until this is put right: {refusal}", file=sys.stderr)
        print(f"Added {name} to {profile}, with the rows {', '.join(rows)}.")


def _install(source: str, folder: Path) -> tuple[str, Path]:
    """Under a prefix, with all that is installed pinned: pip then adds only what is missing, and removes nothing."""
    if re.match(r"(https?|file|ssh)://.*\.git/?(@.*)?$", source):
        source = f"git+{source}"
    elif found := re.fullmatch(r"(\w+@[\w.-]+):([^/].*)", source):
        source = f"git+ssh://{found[1]}/{found[2]}"
    pins = {it.name: f"{it.name}=={it.version}\n" for it in reversed(list(metadata.distributions())) if it.name}
    (folder / "pins.txt").write_text("".join(pins.values()))
    options = ["--prefix", folder, "--constraint", folder / "pins.txt", "--report", folder / "report.json"]
    pip = [
        sys.executable,
        "-P",
        "-m",
        "pip",
        "install",
        "-q",
        "--no-warn-script-location",
        "--disable-pip-version-check",
    ]
    done = subprocess.run([*pip, *map(str, options), "--", source], capture_output=True, text=True, check=False)
    if done.returncode:
        raise Refused("invalid", f"pip could not install it:\n{done.stderr.strip()[-2000:]}")
    asked = [
        it["metadata"]["name"] for it in json.loads((folder / "report.json").read_text())["install"] if it["requested"]
    ]
    if not asked and not re.match(r"[\w.-]+(?:$|[^\w./+:-])", source):
        raise Refused("invalid", "It is installed beside Callboard already. Add it by its name.")
    return asked[0] if asked else re.split(r"[^\w.-]", source)[0], next(folder.glob("lib*/*/*-packages"), folder)


def _copy(file: Path, folder: Path) -> tuple[str, Path]:
    """A single file is dressed as a package, whose bundle has a row for each plugin in it."""
    name = _normal(file.stem)
    module = "callboard_plugin_" + name.replace("-", "_")
    shutil.copyfile(file, folder / f"{module}.py")
    layers.import_from([str(folder)])
    try:
        items = vars(importlib.import_module(module)).items()
    except (Exception, SystemExit) as error:
        raise Refused("invalid", f"Cannot load {file}: {error!r}") from None
    found = [key for key, it in items if isinstance(it, Plugin) and it.setup.__module__ == module]
    if not found:
        raise Refused("invalid", f"{file} has no function marked @plugin.")
    rows = {name if len(found) == 1 else f"{name}-{_normal(key)}": {"plugin": f"{module}:{key}"} for key in found}
    if taken := [row for path in layers.BUNDLES.glob("*.toml") for row in layers.read(path) if row in rows]:
        raise Refused("invalid", f"Its row would replace Callboard's own {taken[0]!r}. Rename the file.")
    (folder / f"{module}_rows.py").write_text(f"ROWS = {rows!r}\n")
    (info := folder / f"{module}-0.dist-info").mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 0\n")
    (info / "entry_points.txt").write_text(f"[{layers.ENTRY_POINTS}]\n{name}.py = {module}_rows:ROWS\n")
    importlib.invalidate_caches()
    return module, folder


def _record(home: Path, profile: str, name: str, added: Added) -> None:
    (path := profile_file(home, profile).resolve()).parent.mkdir(exist_ok=True)
    document = tomlkit.parse(path.read_text("utf-8-sig") if path.exists() else "")  # keeps the user's comments
    document.setdefault("plugins", tomlkit.table(is_super_table=True))[name] = attrs.asdict(added)
    write_private(path, tomlkit.dumps(document).encode())


def _sweep(home: Path) -> None:
    profiles = (_plugins(home, it) for it in own_profiles(home))
    used = {Path(it.folder).parts[0] for plugins in profiles for it in plugins.values()}
    for folder in home.glob("plugins/*"):
        if folder.name not in used and re.fullmatch("[0-9a-f]{12}", folder.name) and _finished(folder):
            shutil.rmtree(folder)


def _finished(folder: Path) -> bool:
    """Another `plugin add` may be at work in it."""
    return (folder / "recorded").exists()

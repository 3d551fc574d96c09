"""`callboard doctor`."""

import argparse
import os
import shlex

import trio

from callboard.actors.seams.agent import Presets
from callboard.actors.seams.models import Models
from callboard.actors.seams.world import Place, World, WorldError
from callboard.storage.log import Log
from callboard.supervisor.compose import Tree
from callboard.supervisor.refusal import Refused
from callboard.surfaces.cli.options import UNSERVED, composition_of
from callboard.surfaces.health import nodes
from callboard.surfaces.progress import inert
from callboard.surfaces.runtime import open_runtime, plan

STARTING_S = 15


def main(args: argparse.Namespace) -> int:
    return trio.run(_examine, args)


def _say(verdict: str, text: str) -> None:
    print(f"{verdict:8}" + text.replace("\n", "\n        "))


async def _examine(args: argparse.Namespace) -> int:
    try:
        for usual in ("headless", "web"):
            plan(composition_of(args, usual))
        composition = composition_of(args, "web", UNSERVED | {"reload": {"disabled": True}})
        async with open_runtime(composition, os.environ, "run") as tree:
            _say("ok", f"Configuration: {len(tree.planned)} rows start.")
            tree[Log].sessions(1)
            _say("ok", f"Log: it opens, in {composition.home}. `callboard verify` checks every event.")
            try:
                _say("ok", f"Model: {tree[Models].usable(None)}")
            except Refused as refusal:
                _say("warning", f"Model: {refusal}")
            presets = tree[Presets].values() if Presets in tree.root.services else ()
            for world in dict.fromkeys((None, *(it.world for it in presets))):
                await _sandbox(tree[World], world)
            return await _plugins(tree)
    except (Refused, WorldError) as problem:
        _say("FAILED", str(problem))
        return 1


async def _plugins(tree: Tree) -> int:
    if any(not it.row.plugin.startswith("callboard.") for it in tree.planned.values()):
        await trio.sleep(0.5)  # for what their setups have started
    with trio.move_on_after(STARTING_S):
        while any(it.state == "waiting" or it.starting for it in tree.root.walk()):
            await trio.sleep(0.05)
    for cell in tree.root.walk():
        cell.note = cell.note or f"It has not started in {STARTING_S} s." * cell.starting
        cell.note = cell.note or "It crashes. The error is above." * bool(cell.restarts)
    troubled = [it for it in nodes(tree) if it.note]
    for it in troubled:
        _say("FAILED", f"{it.path.partition('/')[2]}: {inert(it.note)}")
    for name, planned in tree.planned.items():
        if not planned.row.plugin.startswith("callboard.") and not any(
            it.path.split("/")[1] == name for it in troubled
        ):
            _say("ok", f"Plugin: {name} ({planned.row.plugin}) starts.")
    return 1 if troubled else 0


async def _sandbox(world: World, name: str | None) -> None:
    free = world.enter(place := Place("doctor", "/", "full-access", name))
    sandbox = await world.sandbox(place)
    if free.remote or name:
        where = "its link opens, and this is its sandbox" if free.remote else "this is its sandbox"
        _say("ok", f"World{f' {name!r}' if name else ''}: {where}.")
    if sandbox.name == "none":
        advice = "Install bubblewrap, or use Linux 5.19 or later with Landlock."
        return _say("warning", f"Sandbox: none, so every command needs approval. {advice}")

    async def ignore(_: str) -> None:
        pass

    made = await free.run('it=$(mktemp -d -p /tmp) && mkdir "$it/workspace" && realpath "$it"', 30, ignore, "trial")
    if made.code or not (folder := made.output.strip()).startswith("/"):
        raise WorldError(f"Sandbox: there is no room in /tmp for a trial. {made.output}")
    confined = world.enter(Place("doctor", f"{folder}/workspace", "workspace-write", name))
    ended = await confined.run(">in; >../out", 30, ignore, "trial")
    judge = f'it={shlex.quote(folder)}; [ -e "$it/workspace/in" -a ! -e "$it/out" ]; code=$?; rm -r "$it"; exit $code'
    if (await free.run(judge, 30, ignore, "trial")).code:
        raise WorldError(f"Sandbox: {sandbox.name} did not pass a trial. {ended.output}")
    holds = [
        "Commands write only in the workspace and a private temporary folder.",
        f"They have {'the network, as configured' if sandbox.network else 'no network'}, and no service sockets.",
        "They cannot read Callboard's home or credential stores, and see no secrets in their environment.",
    ]
    _say("ok", "\n".join([f"Sandbox: {sandbox.name}, which passed a trial.", *holds, "Its limits:"]))
    return _say("", "\n".join(f"- {gap}" for gap in sandbox.gaps))

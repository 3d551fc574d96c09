"""`callboard doctor`."""

import argparse
import os
import tempfile

import trio

from callboard.actors.seams.environment import Environment
from callboard.actors.seams.models import Models
from callboard.actors.seams.world import Place, World, WorldError
from callboard.storage.codec import structure
from callboard.storage.log import Log
from callboard.storage.secrets import Secrets
from callboard.supervisor.compose import plan
from callboard.supervisor.refusal import Refused
from callboard.surfaces import layers
from callboard.surfaces.home import find_home
from callboard.surfaces.runtime import open_runtime


def main(args: argparse.Namespace) -> int:
    return trio.run(_examine, args)


def _say(verdict: str, text: str) -> None:
    print(f"{verdict:8}" + text.replace("\n", "\n        "))


async def _examine(args: argparse.Namespace) -> int:
    try:
        for surface in ("headless", "daemon"):
            rows = layers.compose(layers.files(("base", surface), find_home(os.environ), args.patch))
            plan(rows, structure, Environment, Secrets)
        async with open_runtime(os.environ, "run", ("base",), args.patch) as tree:
            _say("ok", f"Configuration: {len(tree.root.children)} rows start.")
            tree[Log].sessions(1)
            _say("ok", f"Log: it opens, in {tree[Environment].home}. `callboard verify` checks every event.")
            try:
                _say("ok", f"Model: {tree[Models].usable(None)}")
            except Refused as refusal:
                _say("warning", f"Model: {refusal}")
            await _sandbox(tree[World])
    except (Refused, WorldError) as problem:
        _say("FAILED", str(problem))
        return 1
    return 0


async def _sandbox(world: World) -> None:
    sandbox = await world.sandbox()
    if sandbox.name == "none":
        advice = "Install bubblewrap, or use Linux 5.19 or later with Landlock."
        return _say("warning", f"Sandbox: none, so every command needs approval. {advice}")

    async def ignore(_: str) -> None:
        pass

    with tempfile.TemporaryDirectory() as folder:
        os.mkdir(inside := os.path.realpath(f"{folder}/workspace"))
        ended = await world.enter(Place("doctor", inside, "workspace-write")).run(">in; >../out", 30, ignore, "trial")
        if not os.path.exists(f"{inside}/in") or os.path.exists(f"{folder}/out"):
            raise WorldError(f"Sandbox: {sandbox.name} did not pass a trial. {ended.output}")
    holds = [
        "Commands write only in the workspace and a private temporary folder.",
        f"They have {'the network, as configured' if sandbox.network else 'no network'}, and no service sockets.",
        "They cannot read Callboard's home or credential stores, and see no secrets in their environment.",
    ]
    _say("ok", "\n".join([f"Sandbox: {sandbox.name}, which passed a trial.", *holds, "Its limits:"]))
    return _say("", "\n".join(f"- {gap}" for gap in sandbox.gaps))

"""From the options that most commands share to a composition."""

import argparse
import os

from callboard.storage.events import Json
from callboard.surfaces.home import find_home
from callboard.surfaces.layers import Composition
from callboard.surfaces.runtime import plan

UNSERVED = {name: {"disabled": True} for name in ("websocket", "console")}
"""A last layer for a process that has a daemon's rows, and must not take its place."""


def composition_of(args: argparse.Namespace, usual: str, last: Json | None = None) -> Composition:
    patches = tuple(path.absolute() for path in args.patch)
    return Composition(find_home(os.environ), args.profile or usual, usual, patches, last or {})


def print_config(composition: Composition) -> int:
    from callboard.surfaces.dump import dump

    print("\n".join(dump(composition.rows(), plan(composition))), end="")
    return 0

"""Booting a runtime on a home."""

import contextlib
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path

from callboard.actors.seams.environment import Environment
from callboard.storage.codec import structure
from callboard.storage.events import Json, Owner
from callboard.storage.secrets import Secrets
from callboard.supervisor.compose import Tree, open_tree
from callboard.supervisor.refusal import Refused
from callboard.surfaces import layers
from callboard.surfaces.home import find_home


@contextlib.asynccontextmanager
async def open_runtime(
    variables: Mapping[str, str],
    owner: Owner,
    bundles: Sequence[str] = ("base",),
    patches: Sequence[Path] = (),
    rows: Json | None = None,
) -> AsyncIterator[Tree]:
    home = find_home(variables)
    try:
        home.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise Refused("config", f"Cannot use {home} as Callboard's home: {error.strerror}.") from None
    composed = layers.compose(layers.files(bundles, home, patches), rows)
    async with open_tree(composed, structure, Environment(home, variables, owner), Secrets()) as tree:
        yield tree

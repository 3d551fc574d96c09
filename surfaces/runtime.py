"""Booting a runtime on a home."""

import contextlib
from collections.abc import AsyncIterator, Mapping

from callboard.actors.seams.environment import Environment
from callboard.storage.codec import structure
from callboard.storage.events import Owner
from callboard.storage.secrets import Secrets
from callboard.supervisor.compose import Tree, open_tree
from callboard.supervisor.refusal import Refused
from callboard.supervisor.rows import Planned
from callboard.surfaces.layers import Composition


def plan(composition: Composition) -> dict[str, Planned]:
    """What `open_runtime` would start, without starting it."""
    given = Environment(composition.home, {}, "run"), Secrets(), composition
    return Tree(structure, given).plan(composition.rows())


@contextlib.asynccontextmanager
async def open_runtime(composition: Composition, variables: Mapping[str, str], owner: Owner) -> AsyncIterator[Tree]:
    try:
        composition.home.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise Refused("config", f"Cannot use {composition.home} as Callboard's home: {error.strerror}.") from None
    given = Environment(composition.home, variables, owner), Secrets(), composition
    async with open_tree(composition.rows(), structure, *given) as tree:
        yield tree

"""What each websocket method does, and who may call it. Each module here answers the protocol's of the same name."""

import importlib
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from callboard.actors.seams.commands import Methods
from callboard.storage.codec import nearest, structure
from callboard.storage.log import Log
from callboard.supervisor.compose import Tree
from callboard.supervisor.refusal import Refused
from callboard.surfaces.protocol import GROUPS, Request
from callboard.surfaces.tokens import Grant

if TYPE_CHECKING:
    from callboard.surfaces.websocket.connection import Connection

_NEEDS = {
    "control": "a token that controls",
    "manage": "a token that controls all sessions",
    "owner": "the token in daemon.json",
}


class Peer(NamedTuple):
    """Whoever is asking. Other services are looked up when they are wanted, so that connections outlive them."""

    tree: Tree
    log: Log
    grant: Grant
    connection: "Connection"


Handler = Callable[[Any, Peer], Awaitable[object]]
"""Returns the result, or its JSON as bytes."""
H = TypeVar("H", bound=Handler)
_handlers: dict[str, tuple[type[Request[Any]], Handler]] = {}


def answers(handler: H) -> H:
    """Answer the request that the parameter `it` is annotated with."""
    kind = handler.__annotations__["it"]
    _handlers[kind.method] = kind, handler
    return handler


def _admit(peer: Peer, name: str, need: str, params: object, narrows: bool) -> None:
    if not peer.grant.meets(need):
        raise Refused("forbidden", f"{name} takes {_NEEDS[need]}, and {peer.grant.name!r} is not that.")
    if peer.grant.session and not narrows and getattr(params, "session", None) != peer.grant.session:
        raise Refused("forbidden", f"The token {peer.grant.name!r} is only for the session {peer.grant.session}.")


def perform(peer: Peer, name: str, given: object) -> Awaitable[object]:
    for group in GROUPS:
        if name not in _handlers:
            importlib.import_module(f"{__name__}.{group}")
    if name in _handlers:
        kind, handler = _handlers[name]
        _admit(peer, name, kind.need, request := structure(given, kind), kind.narrows)
        return handler(request, peer)
    if (added := peer.tree[Methods].get(name)) is None:
        known = [*_handlers, *peer.tree[Methods]]
        raise Refused("protocol", f"There is no method {name[:80]!r}{nearest(name[:80], known)}.")
    params: object = structure(given, added.params)
    _admit(peer, name, "watch" if added.reads else "control", params, False)
    return added.handle(params)

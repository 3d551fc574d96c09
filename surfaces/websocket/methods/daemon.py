"""The methods about the daemon itself, and who may use it."""

import contextlib
import os

from callboard.actors.seams.agent import Presets, Sessions
from callboard.actors.seams.commands import Commands
from callboard.actors.seams.environment import Environment
from callboard.actors.seams.models import Models
from callboard.storage.secrets import Sieve
from callboard.supervisor.refusal import Refused
from callboard.surfaces import history
from callboard.surfaces.health import nodes
from callboard.surfaces.layers import Composition
from callboard.surfaces.protocol import Done
from callboard.surfaces.protocol import daemon as p
from callboard.surfaces.tokens import Tokens
from callboard.surfaces.websocket.methods import Peer, answers


@answers
async def status(it: p.Status, peer: Peer) -> p.Health:
    return p.Health(os.getpid(), peer.tree[Composition].profile, tuple(nodes(peer.tree)))


@answers
async def config(it: p.GetConfig, peer: Peer) -> p.Configuration:
    from callboard.surfaces.dump import dump

    planned = peer.tree.planned
    text = "\n".join(dump({name: row.row for name, row in planned.items()}, planned))
    return p.Configuration(Sieve(peer.log.secrets).sift(text), {name: it.row.plugin for name, it in planned.items()})


@answers
async def options(it: p.Options, peer: Peer) -> p.Choices:
    models, problem, cwd = peer.tree[Models], None, None
    try:
        names = [models.usable(None)]
    except Refused as refusal:
        names, problem = [], refusal.message
    names += [*models.offers(), *(it.model for it in peer.log.sessions(200, only=peer.grant.session))]
    with contextlib.suppress(OSError):
        cwd = os.getcwd() if peer.grant.meets("manage") else None
    permission, presets = peer.tree[Sessions].permission, tuple(peer.tree[Presets])
    return p.Choices(p.Token(*peer.grant), tuple(dict.fromkeys(names)), problem, permission, presets, cwd)


@answers
async def list_commands(it: p.ListCommands, peer: Peer) -> p.CommandList:
    return p.CommandList(tuple(p.Command(name, found.description) for name, found in peer.tree[Commands].items()))


@answers
async def usage(it: p.GetUsage, peer: Peer) -> p.UsageLines:
    return p.UsageLines(tuple(await history.usage(peer.tree, it.by, peer.grant.within(it.session))))


def _tokens(peer: Peer) -> Tokens:
    return Tokens(peer.tree[Environment].home)


@answers
async def create_token(it: p.CreateToken, peer: Peer) -> p.Issued:
    session = None if it.session is None else peer.log.reader.complete(it.session)
    return p.Issued(_tokens(peer).create(it.name, it.access, session))


@answers
async def list_tokens(it: p.ListTokens, peer: Peer) -> p.TokenList:
    return p.TokenList(tuple(p.Token(*grant) for grant in _tokens(peer).all()))


@answers
async def revoke_token(it: p.RevokeToken, peer: Peer) -> Done:
    _tokens(peer).revoke(it.name)
    return Done()

"""The methods that it takes to have a turn."""

from callboard.actors.seams.agent import Sessions
from callboard.storage.answers import Cancelled
from callboard.surfaces.protocol import Done
from callboard.surfaces.protocol import turns as p
from callboard.surfaces.websocket.methods import Peer, answers


@answers
async def create(it: p.Create, peer: Peer) -> p.Created:
    return p.Created(await peer.tree[Sessions].create(it.cwd, it.model, it.permission, it.preset, it.key))


@answers
async def prompt(it: p.Prompt, peer: Peer) -> p.Accepted:
    sessions = peer.tree[Sessions]
    return p.Accepted(await sessions.prompt(it.session, it.text, it.mode, it.key, it.images, peer.grant.name))


@answers
async def cancel(it: p.Cancel, peer: Peer) -> Cancelled:
    if it.job is not None:
        await peer.tree[Sessions].cancel_job(it.session, it.job, peer.grant.name)
        return Cancelled(None)
    return await peer.tree[Sessions].cancel(it.session, it.keep_queue, it.turn, it.call, peer.grant.name, it.jobs)


@answers
async def watch(it: p.Watch, peer: Peer) -> p.Watching:
    peer.log.check(it.session, it.after or 0, it.after_time)  # before opening can add events at that position
    await peer.tree[Sessions].open(it.session)
    approvals = peer.log.approvals(it.session)
    peer.connection.watch(it.session, cursor := peer.log.follow(it.session, it.after))
    return p.Watching(cursor.feed.head, tuple(approvals))


@answers
async def unwatch(it: p.Unwatch, peer: Peer) -> Done:
    peer.connection.unwatch(it.session)
    return Done()


@answers
async def answer(it: p.AnswerApproval, peer: Peer) -> p.Decided:
    sessions = peer.tree[Sessions]
    return p.Decided(await sessions.answer(it.session, it.approval, it.allow, it.remember, it.message, peer.grant.name))

"""The methods that find, read and change sessions."""

import io

import trio

from callboard.actors import inbox
from callboard.actors.seams.agent import Sessions
from callboard.actors.seams.auxiliary import Auxiliary, Clarifier, Compactor
from callboard.actors.seams.commands import AsPrompt, Commands
from callboard.storage import spending
from callboard.storage.answers import Capability, Clarification, Compaction, Policy
from callboard.storage.events import PERMISSIONS, AssistantMessage, Compacted, Input, ModelChoice, Settings, Title
from callboard.storage.reader import Reader
from callboard.storage.rows import PAGE_EVENTS
from callboard.storage.search import search
from callboard.supervisor.refusal import Refused
from callboard.surfaces import history
from callboard.surfaces.protocol import Done
from callboard.surfaces.protocol import sessions as p
from callboard.surfaces.protocol.turns import Created
from callboard.surfaces.websocket.methods import Peer, answers

LARGEST_EXPORT = 64 << 20


@answers
async def list_(it: p.List, peer: Peer) -> p.Listing:
    found = peer.log.sessions(it.limit + 1, it.before, it.archived, it.cwd, it.at_work, peer.grant.session)
    return p.Listing(tuple(found[: it.limit]), found[it.limit - 1].session if len(found) > it.limit else None)


@answers
async def watch_list(it: p.WatchList, peer: Peer) -> Done:
    peer.connection.watch_list(True)
    return Done()


@answers
async def unwatch_list(it: p.UnwatchList, peer: Peer) -> Done:
    peer.connection.watch_list(False)
    return Done()


@answers
async def get(it: p.Get, peer: Peer) -> p.Overview:
    log, own = peer.log, peer.grant.session
    session = peer.grant.within(own if own.startswith(it.session) else it.session) if own else None
    await peer.tree[Sessions].open(session := session or log.reader.complete(it.session))
    head = log.reader.head(key := log.reader.key(session))
    return p.Overview(log.summary(session), head, inbox.queue(log.reader, key, head), tuple(log.approvals(session)))


@answers
async def read(it: p.Read, peer: Peer) -> bytes:
    if it.brief and it.before is None:
        raise Refused("invalid", "`brief` goes with `before`.")
    log, limit = peer.log, min(it.limit or PAGE_EVENTS, 10 * PAGE_EVENTS)
    log.check(it.session, it.after, it.after_time)
    await peer.tree[Sessions].open(it.session)
    if it.before is None:
        entries, head = log.read(it.session, it.after, limit)
    else:
        key = log.reader.key(it.session)
        entries, head = log.reader.page_before(key, it.after, it.before, limit, it.brief), log.reader.head(key)
    return b'{"events":[%b],"head":%d}' % (b",".join([entry.json() for entry in entries]), head)


@answers
async def configure(it: p.Configure, peer: Peer) -> Settings:
    rank = PERMISSIONS.index
    if peer.grant.session and it.permission and rank(it.permission) > rank(peer.log.summary(it.session).permission):
        raise Refused("forbidden", "A token for one session cannot raise its permission.")
    return await peer.tree[Sessions].configure(it.session, it.model, it.permission)


@answers
async def edit(it: p.EditInput, peer: Peer) -> Done:
    await peer.tree[Sessions].edit(it.session, it.input, it.text, it.mode, it.first, peer.grant.name)
    return Done()


@answers
async def remove(it: p.RemoveInput, peer: Peer) -> Input:
    return await peer.tree[Sessions].withdraw(it.session, it.input, peer.grant.name)


@answers
async def fork(it: p.Fork, peer: Peer) -> Created:
    return Created(await peer.tree[Sessions].fork(it.session, it.at))


@answers
async def rename(it: p.Rename, peer: Peer) -> Done:
    await peer.tree[Sessions].rename(it.session, Title(it.title))
    return Done()


@answers
async def archive(it: p.Archive, peer: Peer) -> Done:
    await peer.tree[Sessions].archive(it.session, it.archived)
    return Done()


@answers
async def delete(it: p.Delete, peer: Peer) -> Done:
    await peer.tree[Sessions].delete(it.session)
    return Done()


@answers
async def find(it: p.Search, peer: Peer) -> p.Found:
    return p.Found(tuple(await search(peer.log, it.query, it.limit, peer.grant.within(it.session))))


@answers
async def export(it: p.Export, peer: Peer) -> p.Exported:
    text = io.StringIO()
    for part in history.export(peer.log, it.session, it.format):
        if text.tell() + text.write(part) > LARGEST_EXPORT:
            raise Refused("overloaded", "The session is over 64 MiB. Use `callboard export`, or `session/read`.")
        await trio.lowlevel.checkpoint()
    return p.Exported(text.getvalue())


@answers
async def import_(it: p.Import, peer: Peer) -> Created:
    return Created(await history.bring(peer.tree, io.StringIO(it.text.removeprefix("\ufeff")), it.cwd, "the text"))


@answers
async def explain(it: p.Explain, peer: Peer) -> p.Explanation:
    return await history.explain(peer.tree, it.session, it.step)


@answers
async def compact(it: p.Compact, peer: Peer) -> Compaction:
    return await peer.tree[Compactor].compact(it.session)


@answers
async def clarify(it: p.Clarify, peer: Peer) -> Clarification:
    return await peer.tree[Clarifier].clarify(it.session, it.draft, it.rounds, it.call)


def _fill(reader: Reader, key: int) -> p.Fill | None:
    asked = reader.landmark(key, ModelChoice)
    if not (asked and isinstance(model := asked.event(), ModelChoice)):
        return None
    reported = "(type != 'assistant/message' OR (json_valid(data) AND data ->> 'usage' IS NOT NULL))"
    last = reader.latest(key, AssistantMessage, Compacted, where=reported)
    usage = getattr(last.event(), "usage", None) if last else None
    return p.Fill(usage.total if usage else 0, model.context_window)


@answers
async def snapshot(it: p.Snapshot, peer: Peer) -> p.Spending:
    key = (reader := peer.log.reader).key(it.session)
    try:
        capability = await peer.tree[Auxiliary].capability(it.session)
    except Refused as refusal:
        capability = Capability(False, refusal.message)
    views = spending.views(spending.spent(reader, it.session))
    return p.Spending(
        **views, children=spending.by_children(reader, it.session), capability=capability, context=_fill(reader, key)
    )


@answers
async def cancel_auxiliary(it: p.CancelAuxiliary, peer: Peer) -> p.CallStatus:
    session = peer.log.reader.value("SELECT session FROM auxiliary_calls WHERE call = ?", it.call)
    if peer.grant.session not in (None, session):
        return p.CallStatus("not_found")
    return p.CallStatus(await peer.tree[Auxiliary].cancel(it.call) or "not_found")


@answers
async def limit(it: p.Limit, peer: Peer) -> Policy:
    if it.policy:
        await peer.tree[Auxiliary].set_policy(it.session, it.policy)
    return peer.tree[Auxiliary].policy(it.session)


@answers
async def run_command(it: p.RunCommand, peer: Peer) -> p.CommandAnswer:
    answer = await peer.tree[Commands].perform(sessions := peer.tree[Sessions], it.session, it.text)
    if isinstance(answer, AsPrompt):
        return p.CommandAnswer(None, await sessions.prompt(it.session, answer.text, by=peer.grant.name))
    return p.CommandAnswer(answer, None)

"""What each websocket method does."""

from callboard.actors.seams.agent import Cancelled, Sessions
from callboard.actors.seams.auxiliary import Auxiliary, Capability, Clarifier, Compactor
from callboard.storage import spending
from callboard.storage.events import Title
from callboard.storage.log import Log
from callboard.storage.rows import PAGE_EVENTS
from callboard.storage.search import search
from callboard.supervisor.compose import Tree
from callboard.supervisor.refusal import Refused
from callboard.surfaces import protocol
from callboard.surfaces.websocket.connection import Connection, Method


def methods(tree: Tree, sessions: Sessions, log: Log) -> dict[str, Method]:
    """Other services are looked up when they are wanted, so that connections outlive them."""

    async def create(it: protocol.Create, _: Connection) -> object:
        return {"session": await sessions.create(it.cwd, it.model, it.permission)}

    async def list_(it: protocol.List, _: Connection) -> object:
        found = log.sessions(it.limit + 1, it.before, it.archived)
        return {"sessions": found[: it.limit], "next": found[it.limit - 1].session if len(found) > it.limit else None}

    async def configure(it: protocol.Configure, _: Connection) -> object:
        return await sessions.configure(it.session, it.model, it.permission)

    async def prompt(it: protocol.Prompt, _: Connection) -> object:
        return {"input": await sessions.prompt(it.session, it.text, it.mode, it.key, it.images)}

    async def cancel(it: protocol.Cancel, _: Connection) -> object:
        if it.job is not None:
            await sessions.cancel_job(it.session, it.job)
            return Cancelled(None)
        return await sessions.cancel(it.session, it.keep_queue, it.turn, it.call)

    async def watch(it: protocol.Watch, connection: Connection) -> object:
        log.check(it.session, it.after or 0, it.after_time)  # before opening can add events at that position
        await sessions.open(it.session)
        approvals = log.approvals(it.session)
        connection.watch(it.session, cursor := log.follow(it.session, it.after))
        return {"head": cursor.feed.head, "approvals": approvals}

    async def unwatch(it: protocol.OneSession, connection: Connection) -> object:
        connection.unwatch(it.session)
        return {}

    async def read(it: protocol.Read, _: Connection) -> object:
        log.check(it.session, it.after, it.after_time)
        await sessions.open(it.session)
        entries, head = log.read(it.session, it.after, min(it.limit or PAGE_EVENTS, 10 * PAGE_EVENTS))
        return b'{"events":[%b],"head":%d}' % (b",".join([entry.json() for entry in entries]), head)

    async def answer(it: protocol.AnswerApproval, _: Connection) -> object:
        return {"allow": await sessions.answer(it.session, it.approval, it.allow, it.remember, it.message)}

    async def fork(it: protocol.Fork, _: Connection) -> object:
        return {"session": await sessions.fork(it.session, it.at)}

    async def compact(it: protocol.OneSession, _: Connection) -> object:
        return await tree[Compactor].compact(it.session)

    async def rename(it: protocol.Rename, _: Connection) -> object:
        await sessions.rename(it.session, Title(it.title))
        return {}

    async def archive(it: protocol.Archive, _: Connection) -> object:
        await sessions.archive(it.session, it.archived)
        return {}

    async def delete(it: protocol.OneSession, connection: Connection) -> object:
        await sessions.delete(it.session)
        connection.unwatch(it.session)
        return {}

    async def find(it: protocol.Search, _: Connection) -> object:
        return {"hits": await search(log, it.query, it.limit, it.session)}

    async def clarify(it: protocol.Clarify, _: Connection) -> object:
        return await tree[Clarifier].clarify(it.session, it.draft, it.rounds, it.call)

    async def snapshot(it: protocol.OneSession, _: Connection) -> object:
        log.reader.key(it.session)
        try:
            capability = await tree[Auxiliary].capability(it.session)
        except Refused as refusal:
            capability = Capability(False, refusal.message)
        return spending.views(spending.spent(log.reader, it.session)) | {"capability": capability}

    async def cancel_auxiliary(it: protocol.CancelAuxiliary, _: Connection) -> object:
        return {"status": await tree[Auxiliary].cancel(it.call) or "not_found"}

    return {
        "session/create": Method(protocol.Create, create),
        "session/list": Method(protocol.List, list_),
        "session/configure": Method(protocol.Configure, configure),
        "session/prompt": Method(protocol.Prompt, prompt),
        "session/cancel": Method(protocol.Cancel, cancel),
        "session/watch": Method(protocol.Watch, watch),
        "session/unwatch": Method(protocol.OneSession, unwatch),
        "session/read": Method(protocol.Read, read),
        "session/fork": Method(protocol.Fork, fork),
        "session/compact": Method(protocol.OneSession, compact),
        "session/rename": Method(protocol.Rename, rename),
        "session/archive": Method(protocol.Archive, archive),
        "session/delete": Method(protocol.OneSession, delete),
        "session/search": Method(protocol.Search, find),
        "session/clarify": Method(protocol.Clarify, clarify),
        "auxiliary/snapshot": Method(protocol.OneSession, snapshot),
        "auxiliary/cancel": Method(protocol.CancelAuxiliary, cancel_auxiliary),
        "approval/answer": Method(protocol.AnswerApproval, answer),
    }

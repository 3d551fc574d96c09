"""What each websocket method does."""

from callboard.actors.seams.agent import Sessions
from callboard.storage.log import Log
from callboard.storage.rows import PAGE_EVENTS
from callboard.surfaces import protocol
from callboard.surfaces.websocket.connection import Connection, Method


def methods(sessions: Sessions, log: Log) -> dict[str, Method]:
    async def create(it: protocol.Create, _: Connection) -> object:
        return {"session": await sessions.create(it.cwd, it.model, it.permission)}

    async def list_(it: protocol.List, _: Connection) -> object:
        found = log.sessions(it.limit + 1, it.before)
        return {"sessions": found[: it.limit], "next": found[it.limit - 1].session if len(found) > it.limit else None}

    async def configure(it: protocol.Configure, _: Connection) -> object:
        return await sessions.configure(it.session, it.model, it.permission)

    async def prompt(it: protocol.Prompt, _: Connection) -> object:
        return {"input": await sessions.prompt(it.session, it.text, it.mode, it.key, it.images)}

    async def cancel(it: protocol.Cancel, _: Connection) -> object:
        return await sessions.cancel(it.session, it.keep_queue, it.turn, it.call)

    async def watch(it: protocol.Watch, connection: Connection) -> object:
        log.check(it.session, it.after or 0, it.after_time)  # before opening can add events at that position
        await sessions.open(it.session)
        approvals = log.approvals(it.session)
        connection.watch(it.session, cursor := log.follow(it.session, it.after))
        return {"head": cursor.feed.head, "approvals": approvals}

    async def unwatch(it: protocol.Unwatch, connection: Connection) -> object:
        connection.unwatch(it.session)
        return {}

    async def read(it: protocol.Read, _: Connection) -> object:
        log.check(it.session, it.after, it.after_time)
        await sessions.open(it.session)
        entries, head = log.read(it.session, it.after, min(it.limit or PAGE_EVENTS, 10 * PAGE_EVENTS))
        return b'{"events":[%b],"head":%d}' % (b",".join([entry.json() for entry in entries]), head)

    async def answer(it: protocol.AnswerApproval, _: Connection) -> object:
        return {"allow": await sessions.answer(it.session, it.approval, it.allow, it.remember, it.message)}

    return {
        "session/create": Method(protocol.Create, create),
        "session/list": Method(protocol.List, list_),
        "session/configure": Method(protocol.Configure, configure),
        "session/prompt": Method(protocol.Prompt, prompt),
        "session/cancel": Method(protocol.Cancel, cancel),
        "session/watch": Method(protocol.Watch, watch),
        "session/unwatch": Method(protocol.Unwatch, unwatch),
        "session/read": Method(protocol.Read, read),
        "approval/answer": Method(protocol.AnswerApproval, answer),
    }

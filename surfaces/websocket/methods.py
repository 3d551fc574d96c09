"""What each websocket method does."""

import os

from callboard.actors.seams.agent import Cancelled, Sessions
from callboard.actors.seams.auxiliary import Auxiliary, Capability, Clarifier, Compactor
from callboard.actors.seams.commands import AsPrompt, Commands, Methods
from callboard.storage import spending
from callboard.storage.codec import nearest
from callboard.storage.events import Title
from callboard.storage.log import Log
from callboard.storage.rows import PAGE_EVENTS
from callboard.storage.search import search
from callboard.supervisor.compose import Tree
from callboard.supervisor.refusal import Refused
from callboard.surfaces import protocol
from callboard.surfaces.health import nodes
from callboard.surfaces.layers import Composition
from callboard.surfaces.websocket.connection import Connection, FindMethod, Method


def methods(tree: Tree, log: Log) -> FindMethod:
    """Other services are looked up when they are wanted, so that connections outlive them."""

    async def create(it: protocol.Create, _: Connection) -> object:
        return {"session": await tree[Sessions].create(it.cwd, it.model, it.permission, it.preset)}

    async def list_(it: protocol.List, _: Connection) -> object:
        found = log.sessions(it.limit + 1, it.before, it.archived)
        return {"sessions": found[: it.limit], "next": found[it.limit - 1].session if len(found) > it.limit else None}

    async def configure(it: protocol.Configure, _: Connection) -> object:
        return await tree[Sessions].configure(it.session, it.model, it.permission)

    async def prompt(it: protocol.Prompt, _: Connection) -> object:
        return {"input": await tree[Sessions].prompt(it.session, it.text, it.mode, it.key, it.images)}

    async def cancel(it: protocol.Cancel, _: Connection) -> object:
        if it.job is not None:
            await tree[Sessions].cancel_job(it.session, it.job)
            return Cancelled(None)
        return await tree[Sessions].cancel(it.session, it.keep_queue, it.turn, it.call)

    async def watch(it: protocol.Watch, connection: Connection) -> object:
        log.check(it.session, it.after or 0, it.after_time)  # before opening can add events at that position
        await tree[Sessions].open(it.session)
        approvals = log.approvals(it.session)
        connection.watch(it.session, cursor := log.follow(it.session, it.after))
        return {"head": cursor.feed.head, "approvals": approvals}

    async def unwatch(it: protocol.OneSession, connection: Connection) -> object:
        connection.unwatch(it.session)
        return {}

    async def read(it: protocol.Read, _: Connection) -> object:
        log.check(it.session, it.after, it.after_time)
        await tree[Sessions].open(it.session)
        entries, head = log.read(it.session, it.after, min(it.limit or PAGE_EVENTS, 10 * PAGE_EVENTS))
        return b'{"events":[%b],"head":%d}' % (b",".join([entry.json() for entry in entries]), head)

    async def answer(it: protocol.AnswerApproval, _: Connection) -> object:
        return {"allow": await tree[Sessions].answer(it.session, it.approval, it.allow, it.remember, it.message)}

    async def fork(it: protocol.Fork, _: Connection) -> object:
        return {"session": await tree[Sessions].fork(it.session, it.at)}

    async def compact(it: protocol.OneSession, _: Connection) -> object:
        return await tree[Compactor].compact(it.session)

    async def rename(it: protocol.Rename, _: Connection) -> object:
        await tree[Sessions].rename(it.session, Title(it.title))
        return {}

    async def archive(it: protocol.Archive, _: Connection) -> object:
        await tree[Sessions].archive(it.session, it.archived)
        return {}

    async def delete(it: protocol.OneSession, connection: Connection) -> object:
        await tree[Sessions].delete(it.session)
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

    async def list_commands(_: protocol.Nothing, __: Connection) -> object:
        return {"commands": [{"name": name, "description": it.description} for name, it in tree[Commands].items()]}

    async def run_command(it: protocol.RunCommand, _: Connection) -> object:
        answer = await tree[Commands].perform(tree[Sessions], it.session, it.text)
        if isinstance(answer, AsPrompt):
            return {"text": None, "input": await tree[Sessions].prompt(it.session, answer.text)}
        return {"text": answer, "input": None}

    async def status(_: protocol.Nothing, __: Connection) -> object:
        return {"pid": os.getpid(), "profile": tree[Composition].profile, "cells": nodes(tree)}

    own = {
        "command/list": Method(protocol.Nothing, list_commands),
        "command/run": Method(protocol.RunCommand, run_command),
        "daemon/status": Method(protocol.Nothing, status),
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

    async def find_method(name: str) -> Method:
        if name != "daemon/status":
            await tree.settled()
        if name in own:
            return own[name]
        if (added := tree[Methods].get(name)) is None:
            raise Refused("protocol", f"There is no method {name[:80]!r}{nearest(name[:80], [*own, *tree[Methods]])}.")
        return Method(added.params, lambda params, _: added.handle(params))

    return find_method

"""The protocol's methods."""

import contextlib
import datetime
import logging
import os

import trio

import callboard
from callboard.actors.jsonrpc import Handler, Stdio
from callboard.actors.seams.agent import Sessions
from callboard.actors.seams.commands import AsPrompt, Commands
from callboard.actors.seams.models import Models
from callboard.actors.seams.tools import ToolServers
from callboard.storage.codec import structure
from callboard.storage.events import Json
from callboard.storage.log import Log
from callboard.storage.rows import Summary
from callboard.supervisor.compose import Tree
from callboard.supervisor.refusal import Refused
from callboard.surfaces.acp import content
from callboard.surfaces.acp.content import field
from callboard.surfaces.acp.thread import Thread
from callboard.surfaces.acp.updates import said
from callboard.surfaces.client.client import Client
from callboard.surfaces.protocol.sessions import Configure, Get, List, Snapshot
from callboard.surfaces.protocol.turns import Create

logger = logging.getLogger("callboard")

_MODES = {
    "read-only": "Read only",
    "workspace-write": "Write in the workspace",
    "full-access": "Full access, with no sandbox",
}
_STOPS = {
    "completed": "end_turn",
    "cancelled": "cancelled",
    "interrupted": "cancelled",
    "max-tokens": "max_tokens",
    "budget": "max_turn_requests",
    "rejected": "refusal",
}


class Agent:
    def __init__(self, tree: Tree, client: Client, stdio: Stdio, nursery: trio.Nursery) -> None:
        self._tree, self._client, self._stdio, self._nursery = tree, client, stdio, nursery
        self._threads: dict[str, Thread] = {}
        self._servers: dict[str, Json] = {}
        self.handlers: dict[str, Handler] = {
            "initialize": self._initialize,
            "session/new": self._new,
            "session/list": self._list,
            "session/load": lambda params: self._open(params, field(params, "sessionId", str), replay=True),
            "session/resume": lambda params: self._open(params, field(params, "sessionId", str), replay=False),
            "session/close": self._close,
            "session/prompt": self._prompt,
            "session/cancel": self._cancel,
            "session/set_mode": lambda params: self._configure(params, "permission", "modeId"),
            "session/set_config_option": lambda params: self._configure(
                params, field(params, "configId", str), "value"
            ),
        }

    async def cancel_all(self) -> None:
        async with trio.open_nursery() as nursery:
            for session in (session for session, it in self._threads.items() if it.busy):
                nursery.start_soon(self._stop, session)

    async def _initialize(self, _: Json) -> Json:
        return {
            "protocolVersion": 1,
            "agentInfo": {"name": "callboard", "title": "Callboard", "version": callboard.__version__},
            "authMethods": [],
            "agentCapabilities": {
                "loadSession": True,
                "promptCapabilities": {"image": True, "embeddedContext": True},
                "mcpCapabilities": {"http": True, "sse": False},
                "sessionCapabilities": {"list": {}, "resume": {}, "close": {}},
            },
        }

    async def _new(self, params: Json) -> Json:
        content.servers(params)
        session = (await self._client.call(Create(field(params, "cwd", str)))).session
        return {"sessionId": session, **await self._open(params, session, replay=False)}

    async def _list(self, params: Json) -> Json:
        cwd = field(params, "cwd", str, "").replace("\0", "")
        request = List(before=field(params, "cursor", str, "") or None, cwd=os.path.realpath(cwd) if cwd else None)
        page = await self._client.call(request)
        sessions = [
            {
                "sessionId": it.session,
                "cwd": cwd or it.cwd,
                "title": it.title or None,
                "updatedAt": datetime.datetime.fromtimestamp(it.updated, datetime.UTC).isoformat(),
            }
            for it in page.sessions
        ]
        return {"sessions": sessions, "nextCursor": page.next}

    async def _open(self, params: Json, session: str, replay: bool) -> Json:
        now, servers = await self._client.call(Get(session)), content.servers(params)
        if now.summary.session != session:
            raise Refused("not_found", f"There is no session {session!r}.")
        if os.path.realpath(field(params, "cwd", str).replace("\0", "")) != now.summary.cwd:
            raise Refused("invalid", f"This session works in {now.summary.cwd}. Open that folder.")
        self._servers[session] = servers
        self._bring_servers(now.summary)
        fill = (await self._client.call(Snapshot(session))).context if now.head > 1 else None
        thread = Thread(self._client, self._stdio, now.summary, fill.window if fill else 0, self._tree)
        if replay:
            await thread.replay(now.head)
        if session not in self._threads:
            self._threads[session] = thread
            await self._nursery.start(thread.run, now.head)
        self._nursery.start_soon(self._offer_commands, thread)  # after the answer, which names the session
        return self._settings(now.summary.model, now.summary.permission)

    async def _offer_commands(self, thread: Thread) -> None:
        if commands := [{"name": name, "description": it.description} for name, it in self._tree[Commands].items()]:
            thread.tell({"sessionUpdate": "available_commands_update", "availableCommands": commands})

    def _bring_servers(self, summary: Summary) -> None:
        try:
            self._tree[ToolServers].bring(summary, self._servers.get(summary.session, {}))
        except Refused as refusal:  # the session is of use without them
            if self._servers.get(summary.session):
                logger.warning("%s", refusal)

    def _settings(self, model: str, permission: str) -> Json:
        def select(name: str, category: str, value: str, names: dict[str, str]) -> Json:
            options = [{"value": it, "name": names[it]} for it in names]
            about = {"id": name, "name": name.capitalize(), "category": category}
            return about | {"type": "select", "currentValue": value, "options": options}

        models = {it: it for it in (model, *self._tree[Models].offers())}
        return {
            "modes": {"currentModeId": permission, "availableModes": [{"id": it, "name": _MODES[it]} for it in _MODES]},
            "configOptions": [
                select("permission", "mode", permission, _MODES),
                select("model", "model", model, models),
            ],
        }

    def _thread(self, params: Json) -> Thread:
        if (session := field(params, "sessionId", str)) not in self._threads:
            raise Refused("not_found", f"The session {session!r} is not open here. Load or resume it first.")
        return self._threads[session]

    async def _configure(self, params: Json, setting: str, name: str) -> Json:
        if setting not in ("model", "permission"):
            raise Refused("invalid", f"The options are model and permission, not {setting!r}.")
        given = {"session": self._thread(params).summary.session, setting: field(params, name, str)}
        now = await self._client.call(structure(given, Configure))
        return {"configOptions": self._settings(now.model, now.permission)["configOptions"]} if name == "value" else {}

    async def _prompt(self, params: Json) -> Json:
        thread, (text, images) = self._thread(params), content.prompt(field(params, "prompt", list))
        if self._servers.get(thread.summary.session):
            self._bring_servers(thread.summary)  # their row may have been reloaded
        said_back: str | AsPrompt = AsPrompt(text)
        if (commands := self._tree[Commands]).find(text):
            at_work = self._tree[Log].summary(thread.summary.session).status != "idle"
            try:
                said_back = await commands.perform(self._tree[Sessions], thread.summary.session, text)
            except Refused as refusal:
                if refusal.code == "cancelled":
                    return {"stopReason": "cancelled"}
                raise
            if isinstance(said_back, str):
                thread.tell(said("agent_message_chunk", f"{said_back}\n\n"))
                if at_work or self._tree[Log].summary(thread.summary.session).status == "idle":
                    return {"stopReason": "end_turn"}
        ended = await (thread.prompt(said_back.text, images) if isinstance(said_back, AsPrompt) else thread.rest())
        if ended.reason not in _STOPS:
            raise Refused("failed", f"{ended.error.code}: {ended.error.message}" if ended.error else "The turn failed.")
        if ended.error:
            thread.tell(said("agent_message_chunk", f"\n\n{ended.error.message}"))
        return {"stopReason": _STOPS[ended.reason]}

    async def _cancel(self, params: Json) -> Json:
        await self._stop(self._thread(params).summary.session)
        return {}

    async def _stop(self, session: str) -> None:
        with contextlib.suppress(Refused):  # another process has it, so there is nothing of ours to stop
            await self._client.cancel(session)

    async def _close(self, params: Json) -> Json:
        await self._stop(session := (thread := self._thread(params)).summary.session)
        self._threads.pop(session, thread).scope.cancel()
        self._servers.pop(session, None)
        self._bring_servers(thread.summary)
        return {}

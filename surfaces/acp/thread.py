"""One session that an editor has open."""

import contextlib
import secrets

import trio

from callboard.actors.jsonrpc import Stdio
from callboard.storage.events import ApprovalAsked, Image, Input, JobStart, JobStop, Json, TurnStart
from callboard.storage.log import Log
from callboard.storage.rows import Summary
from callboard.supervisor.compose import Tree
from callboard.supervisor.refusal import Refused
from callboard.supervisor.signal import Signal
from callboard.surfaces.acp.updates import Updates
from callboard.surfaces.client.client import Client
from callboard.surfaces.following import QUESTION, Following, options_of
from callboard.surfaces.protocol.sessions import Logged, Read
from callboard.surfaces.protocol.turns import AnswerApproval


class Thread:
    def __init__(self, client: Client, stdio: Stdio, summary: Summary, window: int, tree: Tree) -> None:
        self._tree, self._all = tree, Following("", taken=True)
        self._after = self.errands = 0
        """How many it has seen start."""
        self._last = Following("", reason="cancelled")
        """The latest turn, or a stop of its errands since."""
        self.summary, self.scope = summary, trio.CancelScope()
        self._client, self._stdio, self._session = client, stdio, summary.session
        self._updates = Updates(summary.cwd, summary.permission, window)
        self._prompts: dict[str, Following | None] = {}
        """By key. Each is followed from its own event, which may come before the answer that names it."""
        self._asking: dict[str, trio.CancelScope] = {}
        self._shown, self._over = Signal(), False

    @property
    def busy(self) -> bool:
        return bool(self._prompts) or self._ours()

    def _ours(self) -> bool:
        """Only the process that has a session in hand can answer its approvals."""
        return self._tree[Log].is_ours(self._session)

    async def rest(self) -> Following:
        """Return once its children and its goal are over, and all has been shown."""

        def idle() -> bool:
            log = self._tree[Log]
            return log.summary(self._session).status == "idle" and log.read(self._session, 0, 1)[1] <= self._after

        await self._shown.until(lambda: self._over or idle())
        return self._last if self._last.reason else Following("", reason="cancelled")

    def tell(self, update: Json) -> None:
        self._stdio.notify("session/update", {"sessionId": self._session, "update": update})

    async def replay(self, head: int) -> None:
        pages, before = list[tuple[Logged, ...]](), head + 1
        while page := (await self._client.call(Read(self._session, before=before, brief=True))).events:
            pages.append(page)
            before = page[0].seq
        while pages:
            for it in pages.pop():
                for update in self._updates.of(it.event()):
                    self.tell(update)
            await self._stdio.room()

    async def run(self, after: int, task_status: trio.TaskStatus[None]) -> None:
        try:
            with self.scope:
                async with self._client.watch(self._session, after) as watch, trio.open_nursery() as nursery:
                    task_status.started()
                    with contextlib.suppress(Refused):  # it was deleted
                        while True:
                            self._show(await watch.next(), nursery)
                            await self._stdio.room()
                    nursery.cancel_scope.cancel()
        finally:
            self._over = True
            self._shown.notify()

    async def prompt(self, text: str, images: tuple[Image, ...]) -> Following:
        """Return once all of its turn has been shown. One that is sent during a turn steers it."""
        steers, key = bool(self._prompts), secrets.token_hex(12)
        self._prompts[key], errands = None, self.errands
        try:
            await self._client.prompt(self._session, text, "steer" if steers else "queue", key, images)
            await self._shown.until(lambda: self._over or ((it := self._prompts[key]) and it.reason))
            if self.errands > errands:
                return await self.rest()
            return it if (it := self._prompts[key]) and it.reason else Following("", reason="cancelled")
        finally:
            del self._prompts[key]

    def _show(self, page: list[Logged], nursery: trio.Nursery) -> None:
        for event in (it.event() for it in page):
            self.errands += isinstance(event, JobStart) and event.kind is not None
            if isinstance(event, TurnStart) or (isinstance(event, JobStop) and self._last.reason):
                self._last = Following("", taken=True, reason="cancelled" if isinstance(event, JobStop) else None)
            if isinstance(event, Input) and event.key in self._prompts:
                self._prompts[event.key] = Following(event.input)
                self._updates.own.add(event.input)
            for following in filter(None, (self._all, self._last, *self._prompts.values())):
                following.apply(event)
            self._all.reason = None  # a child can ask after the turn that started it
            for update in self._updates.of(event):
                self.tell(update)
        self._after = page[-1].seq
        waiting = {it.approval: it for it in self._all.approvals if self._ours()}
        for approval in self._asking.keys() - waiting.keys():
            self._asking.pop(approval).cancel()
        for approval in (it for it in waiting if it not in self._asking):
            self._asking[approval] = scope = trio.CancelScope()
            nursery.start_soon(self._ask, waiting[approval], scope)
        self._shown.notify()

    async def _ask(self, asked: ApprovalAsked, scope: trio.CancelScope) -> None:
        names = {"allow_once": "Allow", "allow_always": "Allow for the rest of the session", "reject_once": "Deny"}
        if asked.name == QUESTION:  # the protocol has no way to answer in one's own words
            names |= {"allow_once": "You decide", "reject_once": "Do not go on"}
        answers = {f"answer_{at}": it for at, it in enumerate(options_of(asked))}
        options = [{"optionId": it, "kind": "allow_once", "name": answers[it]} for it in answers]
        options += (
            {"optionId": it, "kind": it, "name": names[it]} for it in names if asked.rule or it != "allow_always"
        )
        params = {"sessionId": self._session, "toolCall": self._updates.approval(asked), "options": options}
        with scope, contextlib.suppress(Refused):  # the call was cancelled meanwhile
            try:
                answer = await self._stdio.ask("session/request_permission", params)
            except Refused:
                answer = None
            match answer:
                case {"_meta": {"message": str(message)}}:  # from another Callboard, which has a person's words
                    pass
                case _:
                    message = ""
            match answer:
                case {"outcome": {"outcome": "cancelled"}}:
                    await self._client.cancel(self._session)
                    return
                case {"outcome": {"outcome": "selected", "optionId": str(chosen)}}:
                    pass
                case _:
                    chosen = ""
            allow, always = chosen in (*answers, "allow_once", "allow_always"), chosen == "allow_always"
            await self._client.call(
                AnswerApproval(self._session, asked.approval, allow, always, answers.get(chosen, message))
            )

"""The client itself."""

import contextlib
import os
import secrets
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any, TypeVar

import trio

from callboard.storage.answers import Cancelled
from callboard.storage.codec import lenient, structure
from callboard.storage.events import ApprovalAsked, Image, Input, Mode, Permission
from callboard.storage.rows import END
from callboard.supervisor.cell import sole
from callboard.supervisor.refusal import Refused
from callboard.surfaces.client import dialing
from callboard.surfaces.client.link import Link
from callboard.surfaces.client.watch import Watch
from callboard.surfaces.following import Answer, Following
from callboard.surfaces.home import find_home
from callboard.surfaces.protocol import Request, sessions, turns

R = TypeVar("R")
Approve = bool | Callable[[ApprovalAsked], Awaitable[bool]] | None
"""The answer to each approval. With None they wait for someone else, such as a person at the console."""
PATIENCE_S = 60.0


class Client:
    """Its methods raise Refused, and any number of tasks may use it at once."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self._watches: dict[str, list[Watch]] = {}
        link.listeners.append(self._hear)

    async def call(self, request: Request[R]) -> R:
        """Any method of the protocol. If the connection is lost it is sent again, where that can do no harm."""
        return lenient().structure(
            await self.link.request(request.method, request, request.repeatable), request.result()
        )

    async def request(self, method: str, /, **params: object) -> Any:
        """A plugin's method, with plain data both ways. It is never sent twice."""
        return await self.link.request(method, params, False)

    async def create(
        self,
        cwd: str | Path = ".",
        model: str | None = None,
        permission: Permission | None = None,
        preset: str | None = None,
        key: str | None = None,
    ) -> str:
        """As for every client, CALLBOARD_MODEL and CALLBOARD_PERMISSION stand in for what is not given."""
        given = {
            "cwd": os.path.abspath(os.path.expanduser(cwd)),
            "model": model or os.environ.get("CALLBOARD_MODEL") or None,
            "permission": permission or os.environ.get("CALLBOARD_PERMISSION") or None,
            "preset": preset,
            "key": key or secrets.token_hex(12),
        }
        return (await self.call(structure(given, turns.Create))).session

    async def prompt(
        self, session: str, text: str, mode: Mode = "queue", key: str | None = None, images: tuple[Image, ...] = ()
    ) -> str:
        """Return the input's id once it is on disk. It is taken once, however often it has to be sent."""
        return (await self.call(turns.Prompt(session, text, mode, key or secrets.token_hex(12), images))).input

    async def cancel(self, session: str, keep_queue: bool = False) -> Cancelled:
        return await self.call(turns.Cancel(session, keep_queue))

    async def approve(self, session: str, approval: str, allow: bool = True) -> bool:
        """Return whether the call was allowed, which is up to whoever answered first."""
        return (await self.call(turns.AnswerApproval(session, approval, allow))).allow

    async def ask(self, session: str, text: str, *, key: str | None = None, approve: Approve = None) -> Answer:
        """Send a prompt and wait for the end of its turn. With the `key` of an earlier one, wait for that."""
        if key:
            return await self.result(session, await self.prompt(session, text, key=key), approve=approve)
        async with self.watch(session) as watch:
            return await self._follow(watch, await self.prompt(session, text), approve)

    async def result(self, session: str, input: str, *, approve: Approve = None) -> Answer:
        """Wait for the end of the turn that takes this input, or give it if that has come."""
        async with self.watch(session, await self.position(session, input) - 1) as watch:
            return await self._follow(watch, input, approve)

    async def position(self, session: str, input: str) -> int:
        """The `seq` at which an input was accepted."""
        return (await self.latest(session, Input.type, "input", input)).seq

    async def latest(self, session: str, kind: str, field: str, value: str) -> sessions.Logged:
        before, limit = END, 20
        while page := (await self.call(sessions.Read(session, before=before, limit=limit, brief=True))).events:
            for it in reversed(page):
                if it.type == kind and it.data[field] == value:
                    return it
            before, limit = page[0].seq, 1000
        raise Refused("not_found", f"Session {session} has no {field} {value!r}.")

    @contextlib.asynccontextmanager
    async def watch(
        self, session: str, after: int | None = None, after_time: float | None = None
    ) -> AsyncIterator[Watch]:
        """A session's events past `after`, or from now."""
        others = self._watches.setdefault(session, [])
        others.append(watch := Watch(self.link, session, after, after_time, others))
        try:
            await watch.start()
            yield watch
        finally:
            others.remove(watch)
            if not others:
                del self._watches[session]
                self.link.notify(turns.Unwatch.method, turns.Unwatch(session))

    async def _follow(self, watch: Watch, input: str, approve: Approve) -> Answer:
        following = Following(input, events=[])
        while following.reason is None:
            while approve is not None and following.approvals and not watch.behind:
                asked = following.approvals.pop(0)
                allow = approve if isinstance(approve, bool) else await approve(asked)
                try:
                    await self.approve(watch.session, asked.approval, allow)
                except Refused as refusal:
                    if refusal.code != "not_found":  # or its call was cancelled meanwhile
                        raise
            for it in await watch.next():
                following.apply(it.event())
        return following.outcome()

    def _hear(self, method: str, params: Any) -> None:
        for watch in self._watches.get(params.get("session"), ()):
            if method == "session/events":
                watch.hear(params["events"])
            elif method == "session/deleted":
                watch.lose()


@contextlib.asynccontextmanager
async def open_client(dial: dialing.Dial, patience_s: float = PATIENCE_S) -> AsyncIterator[Client]:
    if not trio.lowlevel.in_trio_run():
        raise RuntimeError("This client runs on trio. Elsewhere use connect_blocking, in a thread under asyncio.")
    link = Link(dial, patience_s)
    try:
        async with trio.open_nursery() as nursery:
            await nursery.start(link.run)
            yield Client(link)
            nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        error = sole(group)
        raise error from error.__cause__
    finally:
        link.close()


def connect(
    url: str | None = None,
    token: str | None = None,
    *,
    home: str | Path | None = None,
    tls: ssl.SSLContext | None = None,
    patience_s: float = PATIENCE_S,
) -> contextlib.AbstractAsyncContextManager[Client]:
    """A client of the daemon at `url`, or else of the one that serves the home.

    With neither given, CALLBOARD_URL and CALLBOARD_TOKEN are used if they are set. A lost connection is made again,
    and calls wait for that for `patience_s`.
    """
    if url is None and home is None:
        url, token = os.environ.get("CALLBOARD_URL"), token or os.environ.get("CALLBOARD_TOKEN")
    if url:
        return open_client(dialing.remote(url, token, tls), patience_s)
    return open_client(dialing.local(Path(home).expanduser() if home else find_home(os.environ), token), patience_s)

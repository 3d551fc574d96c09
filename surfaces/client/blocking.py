"""The client for programs without trio. It runs in a thread of its own."""

import concurrent.futures
import contextlib
import functools
import ssl
import threading
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import trio

from callboard.storage.events import ApprovalAsked
from callboard.supervisor.refusal import Refused
from callboard.surfaces.client.client import PATIENCE_S, Approve, Client, connect
from callboard.surfaces.following import Answer
from callboard.surfaces.protocol import Request
from callboard.surfaces.protocol.sessions import Logged

P = ParamSpec("P")
R = TypeVar("R")
Decide = bool | Callable[[ApprovalAsked], bool] | None


def _blocking(method: Callable[Concatenate[Client, P], Awaitable[R]]) -> Callable[Concatenate["BlockingClient", P], R]:
    def call(self: "BlockingClient", /, *args: P.args, **options: P.kwargs) -> R:
        return self._wait(lambda: method(self._client, *args, **options))

    return functools.update_wrapper(call, method)


def _in_a_thread(decide: Decide) -> Approve:
    if decide is None or isinstance(decide, bool):
        return decide
    return lambda asked: trio.to_thread.run_sync(decide, asked, abandon_on_cancel=True)


class BlockingClient:
    """Its methods are those of `Client`."""

    def __init__(self, client: Client, token: trio.lowlevel.TrioToken) -> None:
        self._client, self._token = client, token

    create = _blocking(Client.create)
    prompt = _blocking(Client.prompt)
    cancel = _blocking(Client.cancel)
    approve = _blocking(Client.approve)
    request = _blocking(Client.request)

    def call(self, request: Request[R]) -> R:
        return self._wait(lambda: self._client.call(request))

    def ask(self, session: str, text: str, *, key: str | None = None, approve: Decide = None) -> Answer:
        return self._wait(lambda: self._client.ask(session, text, key=key, approve=_in_a_thread(approve)))

    def result(self, session: str, input: str, *, approve: Decide = None) -> Answer:
        return self._wait(lambda: self._client.result(session, input, approve=_in_a_thread(approve)))

    @contextlib.contextmanager
    def watch(
        self, session: str, after: int | None = None, after_time: float | None = None
    ) -> Iterator[Iterator[Logged]]:
        stack = contextlib.AsyncExitStack()
        watch = self._wait(lambda: stack.enter_async_context(self._client.watch(session, after, after_time)))
        try:
            yield (event for page in iter(lambda: self._wait(watch.next), None) for event in page)
        finally:
            self._wait(stack.aclose)

    def _wait(self, work: Callable[[], Awaitable[R]]) -> R:
        async def run() -> R:
            return await work()

        try:
            return trio.from_thread.run(run, trio_token=self._token)
        except trio.RunFinishedError:
            raise Refused("disconnected", "The client has been closed.") from None


@contextlib.contextmanager
def connect_blocking(
    url: str | None = None,
    token: str | None = None,
    *,
    home: str | Path | None = None,
    tls: ssl.SSLContext | None = None,
    patience_s: float = PATIENCE_S,
) -> Iterator[BlockingClient]:
    """As `connect`."""
    started: concurrent.futures.Future[Any] = concurrent.futures.Future()

    async def keep() -> None:
        try:
            async with connect(url, token, home=home, tls=tls, patience_s=patience_s) as client:
                started.set_result((client, trio.lowlevel.current_trio_token(), done := trio.Event()))
                await done.wait()
        except Exception as error:
            if started.done():
                raise
            started.set_exception(error)

    (thread := threading.Thread(target=trio.run, args=(keep,), name="callboard-client", daemon=True)).start()
    client, loop, done = started.result()
    try:
        yield BlockingClient(client, loop)
    finally:
        with contextlib.suppress(trio.RunFinishedError):
            loop.run_sync_soon(done.set)
        thread.join()

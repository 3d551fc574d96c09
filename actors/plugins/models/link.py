"""One session's HTTP connection to a model server, in any dialect."""

import time
from collections.abc import AsyncIterable, Callable
from typing import cast

import attrs
import httpx
import trio

from callboard.actors.plugins.models.dialect import Dialect
from callboard.actors.plugins.models.encoder import Encoder
from callboard.actors.plugins.models.endpoint import Endpoint
from callboard.actors.plugins.models.failures import cause, classify, read_error, rejects_replay, retry_after
from callboard.actors.plugins.models.replay import AFRESH
from callboard.actors.plugins.models.sockets import BeforeWait, Body
from callboard.actors.plugins.models.sse import LONGEST_ERROR
from callboard.actors.seams.models import Emitter, Failure, Reply
from callboard.storage.events import Json
from callboard.storage.transcript import Request
from callboard.supervisor.refusal import Refused

LINGER_S = 0.25
"""How long the end of the body may trail the end of the reply. Only a connection read to its end can be reused."""
ERROR_BODY_S = 5.0
LONGEST_MESSAGE = 600

_BROKEN = (httpx.TransportError, OSError)  # httpx lets some errors of TLS through


class HttpLink:
    def __init__(
        self, dialect: Dialect, locate: Callable[[], Endpoint], extra_body: Json, connect_s: float, idle_s: float
    ) -> None:
        self._dialect, self._locate = dialect, locate
        self._encoder = Encoder(dialect, extra_body)
        self._connect_s, self._idle_s = connect_s, idle_s
        self._before_wait: BeforeWait
        self._endpoint: Endpoint | None = None
        self._transport: httpx.AsyncHTTPTransport | None = None
        self._warm = False

    async def stream(self, request: Request, emit: Emitter) -> Reply | Failure:
        try:
            endpoint = self._locate()  # each time, since a key can change while a session lives
        except Refused as refusal:
            return Failure("AUTH", str(refusal))
        if endpoint != self._endpoint:
            await self.aclose()
            self._endpoint = endpoint
        body = self._encoder.parts(request)
        outcome = await self._ask(endpoint, body, emit)
        if isinstance(outcome, Failure) and rejects_replay(outcome):
            outcome = await self._ask_afresh(endpoint, request, body, emit) or outcome
        return _presentable(outcome, endpoint.key) if isinstance(outcome, Failure) else outcome

    async def aclose(self) -> None:
        transport, self._transport, self._warm = self._transport, None, False
        if transport:
            await transport.aclose()

    async def _ask_afresh(
        self, endpoint: Endpoint, request: Request, refused: list[bytes], emit: Emitter
    ) -> Reply | Failure | None:
        """The server would refuse its old reasoning for ever, and the session with it. Go on without."""
        if (body := self._encoder.parts(request, afresh=True)) == refused:
            return None
        outcome = await self._ask(endpoint, body, emit)
        if isinstance(outcome, Failure):
            return outcome
        return attrs.evolve(outcome, replay={**(outcome.replay or {}), AFRESH: True})

    async def _ask(self, endpoint: Endpoint, body: list[bytes], emit: Emitter) -> Reply | Failure:
        reader = self._dialect.reader()
        patience = trio.move_on_after(self._connect_s + self._idle_s)
        faults: list[Exception] = []

        async def before_wait() -> None:
            """Any byte either way, even a keep-alive, puts the deadline off. Moving it costs, so it moves in steps."""
            try:
                for item in reader.news():
                    await emit(item)
            except Exception as error:  # httpx must not take it for trouble with the socket
                faults.append(error)
                patience.cancel()
            now = trio.current_time()
            if reader.over:
                patience.deadline = min(patience.deadline, now + (0 if reader.failure else LINGER_S))
            elif not self._idle_s <= patience.deadline - now <= 1.1 * self._idle_s:
                patience.deadline = now + 1.05 * self._idle_s

        self._before_wait = before_wait
        broken: Failure | None = Failure("TIMEOUT", f"Nothing came from {endpoint.name} for {self._idle_s:g} s.")
        with patience:
            try:
                response = await self._send(endpoint, body)
                try:
                    if response.status_code != 200:
                        return await _refusal(response)
                    async for data in _body(response):
                        reader.feed(data)
                finally:
                    await response.aclose()
                broken = None
            except _BROKEN as error:
                broken = self._broken(endpoint, error)
            finally:
                del self._before_wait  # it refers to us, and would keep the whole session from being freed
        if faults:
            raise faults[0]
        reader.end()
        for item in reader.news():
            await emit(item)
        return reader.outcome(broken)

    async def _send(self, endpoint: Endpoint, parts: list[bytes]) -> httpx.Response:
        self._transport = self._transport or endpoint.open(lambda: self._before_wait())
        body, timeout = Body(parts), {"connect": self._connect_s}
        request = httpx.Request(
            "POST", endpoint.url, headers=endpoint.head, stream=body, extensions={"timeout": timeout}
        )
        request.headers["content-length"] = str(body.size)
        warm, self._warm = self._warm, False
        try:
            response = await self._transport.handle_async_request(request)
        except (httpx.RemoteProtocolError, httpx.ReadError):
            if not warm:
                raise
            # The server closed an idle connection just as we used it.
            response = await self._transport.handle_async_request(request)
        self._warm = True
        return response

    def _broken(self, endpoint: Endpoint, error: Exception) -> Failure:
        if isinstance(error, httpx.ConnectTimeout):
            return Failure("TIMEOUT", f"No connection to {endpoint.name} within {self._connect_s:g} s.")
        what = "Cannot connect to" if isinstance(error, httpx.ConnectError | httpx.ProxyError) else "Lost"
        return Failure("NETWORK", f"{what} {endpoint.name}: {cause(error) or 'the connection was closed'}")


def _body(response: httpx.Response) -> AsyncIterable[bytes]:
    """Leave it by cancelling, not by `break`: it is a stack of generators that would be cleaned up late."""
    return cast(httpx.AsyncByteStream, response.stream)


async def _refusal(response: httpx.Response) -> Failure:
    status = response.status_code
    if 300 <= status < 400:
        target = response.headers.get("location", "another address").partition("?")[0]
        return Failure("BAD_REQUEST", f"HTTP {status}: redirects are not followed. Is the base URL {target}?")
    body = bytearray()
    with trio.move_on_after(ERROR_BODY_S) as scope:
        try:
            async for data in _body(response):
                body += data[: LONGEST_ERROR - len(body)]
                if len(body) == LONGEST_ERROR:
                    scope.cancel()
        except _BROKEN:
            body = body or bytearray(b"the explanation was cut off")
    return classify(read_error(bytes(body)), status, retry_after(response.headers, time.time()))


def _presentable(failure: Failure, key: str | None) -> Failure:
    """One short line that cannot drive a terminal, without the key, which some servers echo."""
    message = failure.message.replace(key, "[redacted]") if key and len(key) >= 8 else failure.message
    line = " ".join("".join(it if it.isprintable() else " " for it in message[:LONGEST_ERROR]).split())
    return attrs.evolve(failure, message=line if len(line) <= LONGEST_MESSAGE else line[:LONGEST_MESSAGE] + "…")

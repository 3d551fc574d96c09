"""The seam between the loop and model providers."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Literal, Protocol

import attrs

from callboard.storage.codec import dumps, nearest
from callboard.storage.events import Chunk, Json, ModelChoice, Usage, UsageReport
from callboard.storage.transcript import Request
from callboard.supervisor.refusal import Refused
from callboard.supervisor.registry import Registry

Emitter = Callable[[Chunk | UsageReport], Awaitable[None]]
"""Takes a reply as it comes. Its text, reasoning and usage are what was emitted, whether or not it ends well."""


@attrs.frozen
class RawCall:
    """A tool call as the server sent it. The loop mends its id and reads its arguments."""

    id: str
    name: str
    arguments: str


@attrs.frozen
class Reply:
    calls: tuple[RawCall, ...] = ()
    truncated: bool = False
    """It was cut by the output limit. Its calls are dropped."""
    replay: Json | None = None
    """Comes back in `AssistantMessage.replay`. It refers to calls by position, since their ids may change."""


Code = Literal[
    "AUTH",
    "QUOTA",
    "RATE_LIMIT",
    "CONTEXT_WINDOW_EXCEEDED",
    "BAD_REQUEST",  # the server will say the same again
    "REFUSED",  # by the model or a content filter
    "SERVER",  # 5xx, overload, or an error within the stream
    "NETWORK",  # no connection, or a stream that was cut
    "TIMEOUT",
    "MALFORMED",
    "EMPTY",
    "NO_PROVIDER",
]


@attrs.frozen
class Failure:
    code: Code
    message: str
    retry_after_s: float | None = None


class Link(Protocol):
    """One session's line to a provider: its connection, and whatever it has encoded already."""

    async def stream(self, request: Request, emit: Emitter) -> Reply | Failure: ...

    async def aclose(self) -> None: ...


class Provider(Protocol):
    def choose(self, name: str) -> ModelChoice:
        """The settings with which to call this model. An unknown name is passed through."""

    def offer(self) -> tuple[int, str] | None:
        """If it can serve as the default: its rank, lowest first, and the model's name."""
        return None

    def problem(self) -> str | None:
        """Why it cannot be called at all, such as a missing key, and how to mend that. At most two lines."""
        return None

    def connect(self) -> Link: ...

    def encode(self, request: Request, replay: Json | None) -> bytes:
        """What is sent for this request, given the `replay` of the reply that it got."""
        return dumps(request)


@attrs.frozen
class Prices:
    uncached_input: float
    """For a million tokens, as are the rest."""
    output: float
    cache_read: float | None = None
    """That of uncached input unless it is given, as is the next."""
    cache_write: float | None = None

    def cost(self, usage: Usage) -> float:
        prices = (self.uncached_input if it is None else it for it in attrs.astuple(self))
        return sum(price * tokens for price, tokens in zip(prices, attrs.astuple(usage), strict=True)) / 1e6


class Models(Registry[Provider]):
    def __init__(
        self, default: str | None, advice: str, window: int | None = None, prices: Mapping[str, Prices] = {}
    ) -> None:
        super().__init__()
        self.prices = prices
        self._default, self._advice, self._window = default, advice, window

    def choose(self, label: str) -> ModelChoice:
        provider, _, name = label.partition("/")
        if not name:
            raise Refused("config", f"A model is written provider/model, not {label!r}. Providers: {', '.join(self)}.")
        if provider not in self:
            raise Refused("config", f"There is no provider {provider!r}{nearest(provider, list(self))}.")
        choice = self[provider].choose(name)
        return attrs.evolve(choice, context_window=self._window) if self._window else choice

    def require(self, label: str | None) -> None:
        """Refuse a configured model whose provider is not there."""
        if label:
            self.choose(label)

    def usable(self, label: str | None) -> str:
        """This `provider/model`, or the default for None, if it can be called."""
        if not (label := label or self._default or next(iter(self.offers()), None)):
            raise Refused("config", f"No model key is set.\n{self._advice}")
        if problem := self[self.choose(label).provider].problem():
            raise Refused("config", problem)
        return label

    def offers(self) -> list[str]:
        """The usual model of each provider that can serve as the default, best first."""
        offers = [(offer[0], f"{name}/{offer[1]}") for name, it in self.items() if (offer := it.offer())]
        return [label for _, label in sorted(offers)]

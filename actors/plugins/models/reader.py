"""What reading a reply is like in every dialect: bytes go in, and chunks and at last an outcome come out."""

import abc
from collections.abc import Callable
from typing import Any, Literal

import attrs
import orjson

from callboard.actors.plugins.models.failures import classify, read_error
from callboard.actors.plugins.models.replay import pack
from callboard.actors.plugins.models.sse import DONE, EventParser
from callboard.actors.seams.models import Code, Failure, RawCall, Reply
from callboard.storage.events import Chunk, Json, Usage, UsageReport

Kind = Literal["text", "reasoning", "tool-call"]

LONGEST_STREAM = 256 << 20
"""In bytes. A token comes wrapped in some 300 of them."""
LONGEST_REPLY = 16 << 20
"""In characters."""

_WRONG_SHAPE = (ValueError, TypeError, LookupError, AttributeError)
_TRUNCATED = {"length", "model_length", "max_tokens", "max_output_tokens"}
_FAILED: dict[str, Code] = {
    "content_filter": "REFUSED",
    "refusal": "REFUSED",
    "model_context_window_exceeded": "CONTEXT_WINDOW_EXCEEDED",
    "insufficient_system_resource": "SERVER",
    "schema_enforcement_failed": "SERVER",
    "error": "SERVER",
}


@attrs.define(eq=False, repr=False)
class OpenCall:
    id: str = ""
    name: str = ""
    arguments: list[str] = attrs.Factory(list)


class Reader(abc.ABC):
    """A dialect's `_read` takes each event at its word. If it trips over a wrong shape, the reply is malformed."""

    def __init__(self) -> None:
        self.over = False
        """The stream's terminator has come, or it has failed. Any more bytes are ignored."""
        self.failure: Failure | None = None
        self._finish: str | None = None
        self._calls: list[OpenCall] = []
        self._usage: Usage | None = None
        self._reported: Usage | None = None
        self._fresh: dict[Kind, list[str]] = {}
        self._reasoning: list[str] = []
        self._bytes = self._characters = self._events = 0
        self._parser = EventParser()

    @abc.abstractmethod
    def _read(self, event: Json) -> None: ...

    @abc.abstractmethod
    def _replay(self) -> Json | None:
        """What the vendor wants back, in its own words."""

    def feed(self, data: bytes) -> None:
        self._bytes += len(data)
        if self._bytes > LONGEST_STREAM or self._characters > LONGEST_REPLY:
            self._fail(Failure("MALFORMED", "The reply is too long."))
        elif not self.over:
            self._guarded(self._parser.feed, data)

    def end(self) -> None:
        self._guarded(self._parser.end)

    def news(self) -> list[Chunk | UsageReport]:
        """All that came since this was last asked, as one chunk of each kind."""
        news: list[Chunk | UsageReport] = [Chunk(kind, "".join(pieces)) for kind, pieces in self._fresh.items()]
        self._fresh.clear()
        if self._usage is not self._reported and self._usage and self._usage != self._reported:
            self._reported = self._usage
            news.append(UsageReport(self._usage))
        return news

    def outcome(self, cut: Failure | None = None) -> Reply | Failure:
        """Ask after `end`. `cut` is what broke the connection, which does not matter if the reply was whole."""
        if self.failure:
            return self.failure
        if not self.over and self._finish is None:
            return cut or self._unfinished()
        if code := _FAILED.get(self._finish or ""):
            return Failure(code, f"The model stopped with the reason {self._finish!r}.")
        truncated = self._finish in _TRUNCATED
        calls = tuple(RawCall(call.id, call.name, "".join(call.arguments).strip() or "{}") for call in self._calls)
        try:
            replay = self._replay()
            return Reply(() if truncated else calls, truncated, replay and pack(replay, "".join(self._reasoning)))
        except _WRONG_SHAPE as error:
            return _malformed(error)

    def _unfinished(self) -> Failure:
        stray = read_error(bytes(self._parser.stray))
        if isinstance(stray, dict) and stray.get("error"):
            return classify(stray)
        if self._events or not self._parser.stray:
            return Failure("NETWORK", "The stream ended before the reply did.")
        what = f"text or a web page: {stray}" if isinstance(stray, str) else "plain JSON."
        return Failure("MALFORMED", f"Check the base URL. The answer is not a stream of events, but {what}")

    def _guarded(self, step: Callable[..., None], *arguments: bytes) -> None:
        try:
            try:
                step(*arguments)
            finally:
                while self._parser.events:
                    self._take(self._parser.events.popleft())
        except _WRONG_SHAPE as error:
            if not self.over:
                self._fail(_malformed(error))

    def _take(self, event: Any) -> None:
        if self.over:
            return
        self._events += 1
        if event is DONE:
            self.over = True
            return
        try:
            self._read(event)
        finally:  # an error can come beside the last usage, or beside nonsense
            if error := event.get("error"):
                self._fail(classify(error))

    def _fail(self, failure: Failure) -> None:
        self.failure, self.over = self.failure or failure, True

    def _say(self, kind: Kind, value: Any) -> str:
        if text := string(value):
            self._characters += len(text)
            self._fresh.setdefault(kind, []).append(text)
            if kind == "reasoning":
                self._reasoning.append(text)
        return text

    def _open_call(self, call: Any = None, name: Any = None) -> OpenCall:
        self._calls.append(OpenCall(string(call), string(name)))
        return self._calls[-1]

    def _add_arguments(self, call: OpenCall, value: Any) -> None:
        text = orjson.dumps(value).decode() if isinstance(value, dict) else value
        if text := self._say("tool-call", text):
            call.arguments.append(text)


def _malformed(error: Exception) -> Failure:
    return Failure("MALFORMED", f"The reply cannot be read ({type(error).__name__}: {error}).")


def string(value: Any) -> str:
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    raise TypeError(f"expected a string, not {type(value).__name__}")


def count(report: Json | None, name: str) -> int:
    value = (report or {}).get(name) or 0
    if not 0 <= value < 1 << 53:
        raise ValueError(f"{name} is not a number of tokens")
    return int(value)


def split_usage(total_input: int, output: int, cache: Json | None, cache_read: int = 0) -> Usage:
    """For OpenAI's dialects, whose count of input includes what was read from the cache and written to it."""
    read, write = cache_read or count(cache, "cached_tokens"), count(cache, "cache_write_tokens")
    return Usage(max(total_input - read - write, 0), output, read, write)

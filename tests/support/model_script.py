"""What the scripted model is told to say, and what it was asked."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

USAGE = {"uncached_input": 11, "output": 7, "cache_read": 64, "cache_write": 5}


@attrs.frozen
class Say:
    text: str = ""
    reasoning: str = ""
    calls: Sequence[tuple[Any, ...]] = ()
    """Each is (name, arguments) or (name, arguments, id). Arguments that are a string are sent as they stand."""
    chunks: Sequence[str] | None = None
    """The text, piece by piece."""
    gap: float = 0.0
    """Seconds between pieces."""
    hold: threading.Event | None = None
    """Waited on after the text, before the calls and the end of the stream."""
    truncated: bool = False
    status: int | None = None
    error_body: Any = None
    """Bytes, a string, or data to be sent as JSON."""
    headers: Mapping[str, str] | None = None
    cut: bool = False
    """Drop the connection after the text."""
    raw: bytes | None = None
    """The whole body. `hold` and `cut` act after it."""

    @property
    def pieces(self) -> Sequence[str]:
        return self.chunks if self.chunks is not None else [self.text] if self.text else []


@attrs.define
class Seen:
    """One request. From `system` on, its fields read the same in every dialect."""

    dialect: str
    """`deepseek`, `openai`, `openai-responses` or `anthropic`."""
    raw: bytes = attrs.field(repr=False)
    headers: dict[str, str] = attrs.field(repr=False)
    """Names are in lower case."""
    connection: int
    """Which of the server's connections it came on, from 1."""
    body: Any = attrs.field(default=None, repr=False)
    hung_up: threading.Event = attrs.field(factory=threading.Event, repr=False)
    """Set if the client left before the reply ended."""
    system: str = attrs.field(default="", repr=False)
    tools: list[str] = attrs.Factory(list)
    user_texts: list[str] = attrs.Factory(list)
    assistant_texts: list[str] = attrs.Factory(list)
    """Those that are not empty."""
    call_ids: list[str] = attrs.Factory(list)
    results: list[str] = attrs.Factory(list)
    results_since_user: int = 0
    steps_since_user: int = 0
    images: int = 0


def route(lines):
    """A script for many sessions at once, by how their latest message begins: a reply for each step since."""

    def reply(seen):
        replies = next(lines[start] for start in lines if seen.user_texts[-1].startswith(start))
        found = replies[min(seen.steps_since_user, len(replies) - 1)]
        return found(seen) if callable(found) else found

    return reply

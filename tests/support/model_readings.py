"""Collects what a provider makes of a reply."""

from collections.abc import Iterable

import attrs

from callboard.actors.plugins.models.chat import ChatReader
from callboard.actors.plugins.models.messages import MessagesReader
from callboard.actors.plugins.models.responses import ResponsesReader
from callboard.actors.seams.models import Failure, Reply
from callboard.storage.events import Chunk, Usage, UsageReport

READERS = {"chat": ChatReader, "anthropic": MessagesReader, "responses": ResponsesReader}


@attrs.define
class Reading:
    emitted: list[Chunk | UsageReport] = attrs.Factory(list)
    outcome: Reply | Failure | None = None

    async def emit(self, item: Chunk | UsageReport) -> None:
        self.emitted.append(item)

    def chunks(self, kind: str) -> list[str]:
        return [item.text for item in self.emitted if isinstance(item, Chunk) and item.kind == kind]

    @property
    def text(self) -> str:
        return "".join(self.chunks("text"))

    @property
    def reasoning(self) -> str:
        return "".join(self.chunks("reasoning"))

    @property
    def usage(self) -> Usage | None:
        return next((item.usage for item in reversed(self.emitted) if isinstance(item, UsageReport)), None)

    @property
    def code(self) -> str | None:
        return self.outcome.code if isinstance(self.outcome, Failure) else None

    @property
    def calls(self) -> list[tuple[str, str, str]]:
        return [attrs.astuple(call) for call in self.outcome.calls] if isinstance(self.outcome, Reply) else []

    @property
    def meaning(self) -> tuple[object, ...]:
        return self.text, self.reasoning, self.usage, self.outcome


def read_pieces(dialect: str, pieces: Iterable[bytes]) -> Reading:
    reader, reading = READERS[dialect](), Reading()
    for piece in pieces:
        reader.feed(piece)
        reading.emitted += reader.news()
    reader.end()
    reading.emitted += reader.news()
    reading.outcome = reader.outcome()
    return reading


def read(dialect: str, *events: bytes) -> Reading:
    """Read a stream whole, and check that it means the same byte by byte."""
    body = b"".join(events)
    whole = read_pieces(dialect, [body])
    assert read_pieces(dialect, (body[at : at + 1] for at in range(len(body)))).meaning == whole.meaning
    return whole

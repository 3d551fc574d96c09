"""A provider that is no model: it plays replies from its configuration, one for each step of a session."""

import re

import attrs
import trio

from callboard.actors.seams.models import Emitter, Failure, Link, Models, Provider, RawCall, Reply
from callboard.storage.codec import dumps
from callboard.storage.events import AssistantMessage, Chunk, Json, ModelChoice
from callboard.storage.transcript import Request
from callboard.supervisor.compose import plugin


@attrs.frozen
class Line:
    text: str
    tool: str | None = None
    arguments: Json = attrs.Factory(dict)


@attrs.frozen
class Script(Provider):
    lines: list[Line]
    word_s: float = 0
    aside: str = ""
    """The answer to auxiliary calls."""

    def choose(self, name: str) -> ModelChoice:
        return ModelChoice("scripted", name)

    def connect(self) -> Link:
        return self

    async def stream(self, request: Request, emit: Emitter) -> Reply | Failure:
        position = sum(isinstance(message, AssistantMessage) for message in request.messages)
        if request.tools and position >= len(self.lines):
            return Failure("BAD_REQUEST", "The script has ended.")
        line = self.lines[position] if request.tools else Line(self.aside)
        for word in re.findall(r"\S+\s*", line.text):
            await emit(Chunk("text", word))
            await trio.sleep(self.word_s)
        return Reply((RawCall("", line.tool, dumps(line.arguments).decode()),) if line.tool else ())

    async def aclose(self) -> None:
        pass


@plugin
async def scripted(models: Models, config: Script) -> None:
    models.add("scripted", config)

"""A provider that is no model: it plays replies from its configuration, one for each step of a session."""

import re

import attrs
import trio

from callboard.actors.seams.models import Emitter, Failure, Link, Models, RawCall, Reply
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
class Script:
    lines: list[Line]
    word_s: float = 0

    def choose(self, name: str) -> ModelChoice:
        return ModelChoice("scripted", name)

    def offer(self) -> None:
        return None

    def problem(self) -> None:
        return None

    def connect(self) -> Link:
        return self

    def encode(self, request: Request, replay: Json | None) -> bytes:
        return dumps(request)

    async def stream(self, request: Request, emit: Emitter) -> Reply | Failure:
        position = sum(isinstance(message, AssistantMessage) for message in request.messages)
        if position >= len(self.lines):
            return Failure("BAD_REQUEST", "The script has ended.")
        line = self.lines[position]
        for word in re.findall(r"\S+\s*", line.text):
            await emit(Chunk("text", word))
            await trio.sleep(self.word_s)
        return Reply((RawCall("", line.tool, dumps(line.arguments).decode()),) if line.tool else ())

    async def aclose(self) -> None:
        pass


@plugin
async def scripted(models: Models, config: Script) -> None:
    models.add("scripted", config)

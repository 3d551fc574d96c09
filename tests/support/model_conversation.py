"""The model plugins, booted without a loop, and a history to put through them."""

import contextlib
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import Any

import attrs

from callboard.actors.seams.environment import Environment
from callboard.actors.seams.models import Link, Models, Reply
from callboard.storage.codec import parse_json, seal, structure
from callboard.storage.events import (
    AssistantMessage,
    Event,
    SystemPrompt,
    ToolCall,
    ToolResult,
    ToolSchema,
    ToolSet,
    UserMessage,
)
from callboard.storage.secrets import Secrets
from callboard.storage.transcript import Transcript
from callboard.supervisor.compose import Row, open_tree
from support.model_readings import Reading
from support.model_server import PROVIDERS, ModelServer

_PACKAGE = "callboard.actors.plugins.models"
TOOLS = (ToolSchema("read", "Read a file.", {"type": "object", "properties": {"path": {"type": "string"}}}),)


def provider_row(provider: str, **config: Any) -> Row:
    return Row(f"{_PACKAGE}.providers:{provider.replace('-', '_')}", config)


@contextlib.asynccontextmanager
async def open_models(
    home: Path, variables: Mapping[str, str], secrets: Secrets | None = None, **rows: Row
) -> AsyncIterator[Models]:
    shipped = {"credentials": Row(f"{_PACKAGE}.credentials:plugin"), "models": Row(f"{_PACKAGE}.registry:plugin")}
    shipped |= {provider: provider_row(provider) for provider in PROVIDERS}
    async with open_tree(shipped | rows, structure, Environment(home, variables, "run"), secrets or Secrets()) as tree:
        yield tree[Models]


class Conversation:
    """Each event goes through its stored form, as it would in a session."""

    def __init__(self, models: Models, secrets: Secrets) -> None:
        self.models, self.transcript, self._secrets = models, Transcript(), secrets
        self.links: dict[str, Link] = {}
        self.add(SystemPrompt("Be brief."), ToolSet(TOOLS))

    def add(self, *events: Event) -> None:
        for event in events:
            self.transcript.apply(seal(event, self._secrets.marks)[1])

    def use(self, label: str) -> None:
        self.add(self.models.choose(label))

    async def ask(self, text: str | None = None, reading: Reading | None = None) -> Reading:
        """One step. Each call is answered with `result of ID`."""
        if text is not None:
            self.add(UserMessage(text))
        request, reading = self.transcript.request(), reading or Reading()
        provider = request.model.provider
        link = self.links[provider] = self.links.get(provider) or self.models[provider].connect()
        reading.outcome = reply = await link.stream(request, reading.emit)
        if isinstance(reply, Reply):
            calls = tuple(ToolCall(call.id, call.name, parse_json(call.arguments)) for call in reply.calls)
            said = AssistantMessage(reading.text, reading.reasoning, calls, reading.usage, False, request.model.label)
            self.add(attrs.evolve(said, replay=reply.replay))
            self.add(*(ToolResult(call.call, f"result of {call.call}", "ok") for call in calls))
        return reading

    async def disconnect(self) -> None:
        while self.links:
            await self.links.popitem()[1].aclose()


@contextlib.asynccontextmanager
async def open_conversation(
    server: ModelServer, home: Path, provider: str = "deepseek", variables: Mapping[str, str] = {}, **config: Any
) -> AsyncIterator[Conversation]:
    """Every provider is pointed at `server`. `config` is for the row of `provider`."""
    everything = {name: value for each in PROVIDERS for name, value in server.env(each).items()} | dict(variables)
    secrets = Secrets()
    async with open_models(home, everything, secrets, **{provider: provider_row(provider, **config)}) as models:
        conversation = Conversation(models, secrets)
        conversation.use(f"{config.get('name', provider)}/scripted")
        try:
            yield conversation
        finally:
            await conversation.disconnect()

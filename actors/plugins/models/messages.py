"""Anthropic's Messages format."""

from collections.abc import Sequence

import attrs

from callboard.actors.plugins.models.catalogue import always_thinks, thinks_adaptively
from callboard.actors.plugins.models.dialect import Dialect, content, present
from callboard.actors.plugins.models.reader import OpenCall, Reader, count, string
from callboard.actors.plugins.models.replay import arrange
from callboard.storage.events import AssistantMessage, Json, ModelChoice, ToolCall, ToolResult, Usage, UserMessage
from callboard.storage.transcript import Request

_CACHED = {"cache_control": {"type": "ephemeral"}}
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16_384}
_BUCKETS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class Messages(Dialect):
    path = "/v1/messages"
    signs_prefix = True

    def headers(self, key: str | None) -> dict[str, str]:
        return {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})

    def head(self, request: Request) -> Json:
        tools: list[Json] = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
            for tool in request.tools
        ]
        if tools:
            tools[-1] |= _CACHED
        system = [{"type": "text", "text": request.system, **_CACHED}] if request.system.strip() else []
        max_tokens = request.model.max_tokens or 8192
        head = {"model": request.model.name, "stream": True, "max_tokens": max_tokens}
        return head | _thinking(request.model, max_tokens) | present(tools=tools, system=system)

    def user(self, message: UserMessage, model: ModelChoice) -> Json:
        return {"role": "user", "content": _blocks(message, model)}

    def exchange(
        self, message: AssistantMessage, results: Sequence[ToolResult], replay: Json, model: ModelChoice
    ) -> list[Json]:
        said = [self._said(block) for block, _ in arrange(message, replay)]
        answers = [
            {"type": "tool_result", "tool_use_id": self.call_id(result.call), "content": _blocks(result, model)}
            | present(is_error=result.status != "ok")
            for result in results
        ]
        return [
            {"role": role, "content": blocks} for role, blocks in (("assistant", said), ("user", answers)) if blocks
        ]

    def _said(self, block: Json | str | ToolCall) -> Json:
        if isinstance(block, ToolCall):
            return {"type": "tool_use", "id": self.call_id(block.call), "name": block.name, "input": block.arguments}
        return {"type": "text", "text": block} if isinstance(block, str) else block

    def mark(self, history: list[bytes]) -> None:
        """Mark where this request ends and where the last did, since the cache looks back only 20 blocks."""
        ends = {len(history) - 1}
        for at in range(len(history) - 1, 0, -1):
            if history[at].startswith(b'{"role":"assistant"'):
                ends.add(at - 1)
                break
        for at in ends:
            if history[at].startswith(b'{"role":"user"'):
                history[at] = history[at].removesuffix(b"}]}") + b',"cache_control":{"type":"ephemeral"}}]}'

    def reader(self) -> Reader:
        return MessagesReader()


def _thinking(model: ModelChoice, max_tokens: int) -> Json:
    effort = "low" if model.effort == "none" and always_thinks(model.name) else model.effort
    if effort == "none":
        return {"thinking": {"type": "disabled"}}
    if thinks_adaptively(model.name):
        thinking = {"type": "adaptive", "display": "summarized"}  # or the newer models would stream none of it
        return present(thinking=thinking, output_config=present(effort=effort))
    budget = min(_BUDGETS.get(effort, 32_768), max_tokens // 2) if effort else 0
    return {"thinking": {"type": "enabled", "budget_tokens": budget}} if budget >= 1024 else {}


def _blocks(message: UserMessage | ToolResult, model: ModelChoice) -> list[Json]:
    text, images = content(message, model)
    sources = ({"type": "base64", "media_type": image.media_type, "data": image.data} for image in images)
    return [{"type": "text", "text": text}, *({"type": "image", "source": source} for source in sources)]


@attrs.define(eq=False, repr=False)
class _Block:
    start: Json
    pieces: list[str] = attrs.Factory(list)
    signature: str = ""
    call: OpenCall | None = None


class MessagesReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._blocks: list[_Block] = []
        self._by_index: dict[int, _Block] = {}
        self._tokens: Json = {}

    def _read(self, event: Json) -> None:
        match event.get("type"):
            case "content_block_delta":
                self._grow(self._by_index[event["index"]], event["delta"])
            case "content_block_start":
                block = self._by_index[event["index"]] = _Block(start := event["content_block"])
                self._blocks.append(block)
                if start["type"] == "tool_use":  # and not `server_tool_use`, which the vendor runs
                    block.call = self._open_call(start.get("id"), start.get("name"))
                self._grow(block, start)
            case "content_block_stop":
                block = self._by_index[event["index"]]
                if block.call and not block.call.arguments:
                    self._add_arguments(block.call, block.start.get("input") or None)
            case "message_start":
                self._count(event["message"].get("usage"))
            case "message_delta":
                self._count(event.get("usage"))
                self._finish = string(event["delta"].get("stop_reason")) or self._finish
            case "message_stop":
                self.over = True

    def _grow(self, block: _Block, change: Json) -> None:
        if block.start["type"] == "text":
            block.pieces.append(self._say("text", change.get("text")))
        elif block.start["type"] == "thinking":
            block.pieces.append(self._say("reasoning", change.get("thinking")))
            block.signature += string(change.get("signature"))
        elif block.call:
            self._add_arguments(block.call, change.get("partial_json"))

    def _count(self, usage: Json | None) -> None:
        """Each count is a running total, and a later one may be lower."""
        if usage:
            self._tokens |= {name: usage[name] for name in _BUCKETS if usage.get(name) is not None}
            self._usage = Usage(*(count(self._tokens, name) for name in _BUCKETS))

    def _replay(self) -> Json | None:
        parts: list[Json] = []
        calls = iter(range(len(self._calls)))
        for block in self._blocks:
            text = "".join(block.pieces)
            match block.start["type"]:
                case "thinking" if block.signature:
                    parts.append({"kept": {"type": "thinking", "thinking": text, "signature": block.signature}})
                case "redacted_thinking" if data := string(block.start.get("data")):
                    parts.append({"kept": {"type": "redacted_thinking", "data": data}})
                case "text":
                    parts.append({"text": len(text)})
                case "tool_use":
                    parts.append({"call": next(calls)})
        return {"parts": parts} if any("kept" in part for part in parts) else None

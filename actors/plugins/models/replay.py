"""The stored form of what a vendor wants back.

Reasoning that the message holds already is not stored twice: `"text": "…"` becomes `"text@": [start, end]`.
Where order matters, `parts` lists the reply's blocks: `{"kept": item}`, `{"text": length}` or `{"call": position}`,
the last two with any more `fields` that the vendor gave them.
"""

from collections.abc import Iterator
from typing import Any

import orjson

from callboard.storage.events import AssistantMessage, Json, ToolCall

AFRESH = "afresh"
"""Marks the replay of a reply that was asked for with no earlier replay. The earlier ones stay out from then on."""

_PROSE = ("text", "thinking", "summary")
_DEEPEST = 16
_LARGEST = 8 << 20


def pack(replay: Json, reasoning: str) -> Json:
    """Raises ValueError for one that could not be stored."""

    def shrink(value: Any, depth: int) -> Any:
        if depth > _DEEPEST:
            raise ValueError("its opaque state is nested too deep")
        if isinstance(value, list):
            return [shrink(item, depth + 1) for item in value]
        if not isinstance(value, dict):
            return value
        small: Json = {}
        for key, item in value.items():
            if key in _PROSE and item and isinstance(item, str) and (start := reasoning.find(item)) >= 0:
                small[f"{key}@"] = [start, start + len(item)]
            elif not key.endswith("@"):
                small[key] = shrink(item, depth + 1)
        return small

    packed = {**shrink(replay, 0), "length": len(reasoning)}
    if len(orjson.dumps(packed)) > _LARGEST:
        raise ValueError("its opaque state is too large")
    return packed


def unpack(message: AssistantMessage) -> Json:
    """Nothing, if the reasoning was changed on its way into the log, as when a secret was taken out of it."""

    def grow(value: Any) -> Any:
        if isinstance(value, list):
            return [grow(item) for item in value]
        if not isinstance(value, dict):
            return value
        return {
            key.removesuffix("@"): message.reasoning[slice(*item)] if key.endswith("@") else grow(item)
            for key, item in value.items()
        }

    intact = message.replay and message.replay.get("length") == len(message.reasoning)
    return dict(grow(message.replay)) if intact else {}


def arrange(message: AssistantMessage, replay: Json) -> list[tuple[Json | str | ToolCall, Json]]:
    """A message's kept items, texts and calls in the order they came, each with its fields.

    No vendor takes blank text, or reasoning that nothing follows, so these are left out.
    """
    plain = [{"text": len(message.text)}, *({"call": at} for at in range(len(message.tool_calls)))]
    blocks = list(_blocks(message, replay.get("parts") or plain))
    while blocks and isinstance(blocks[-1][0], dict):
        blocks.pop()
    return blocks


def _blocks(message: AssistantMessage, parts: list[Json]) -> Iterator[tuple[Json | str | ToolCall, Json]]:
    rest, texts = message.text, sum("text" in part for part in parts)
    for part in parts:
        fields = part.get("fields", {})
        if "kept" in part:
            yield part["kept"], fields
        elif "text" in part:
            texts -= 1
            end = part["text"] if texts else len(rest)  # the last takes the rest, in case the length has changed
            text, rest = rest[:end], rest[end:]
            if text.strip():
                yield text, fields
        elif part["call"] < len(message.tool_calls):
            yield message.tool_calls[part["call"]], fields

"""Chat completions: OpenAI's format, as the many servers that copy it speak it, and DeepSeek's variant."""

import re
from collections.abc import Sequence
from typing import Any

import attrs

from callboard.actors.plugins.models.dialect import Dialect, arguments_text, content, data_url, present
from callboard.actors.plugins.models.reader import OpenCall, Reader, count, split_usage, string
from callboard.storage.events import AssistantMessage, Image, Json, ModelChoice, ToolResult, UserMessage
from callboard.storage.transcript import Request


class Chat(Dialect):
    path = "/chat/completions"
    legal_id = re.compile(r"[!-~]{1,40}")

    def head(self, request: Request) -> Json:
        tools = [{"type": "function", "function": attrs.asdict(tool, recurse=False)} for tool in request.tools]
        head = {"model": request.model.name, "stream": True, "stream_options": {"include_usage": True}}
        return head | self._settings(request.model) | present(tools=tools)

    def _settings(self, model: ModelChoice) -> Json:
        # OpenAI's own models want the newer name for the cap, which other servers may not know.
        cap = "max_completion_tokens" if re.match(r"o\d|gpt-\d", model.name) else "max_tokens"
        return present(**{cap: model.max_tokens}, reasoning_effort=model.effort)

    def opening(self, system: str) -> list[Json]:
        return [{"role": "system", "content": system}] if system.strip() else []

    def user(self, message: UserMessage, model: ModelChoice) -> Json:
        return _user(*content(message, model))

    def exchange(
        self, message: AssistantMessage, results: Sequence[ToolResult], replay: Json, model: ModelChoice
    ) -> list[Json]:
        call_id = str if "reasoning_details" in replay else self.call_id  # the details name calls by their own ids
        extras = replay.get("extra_content", {})
        calls = [
            {"id": call_id(call.call), "type": "function"}
            | {"function": {"name": call.name, "arguments": arguments_text(call)}}
            | present(extra_content=extras.get(str(at)))
            for at, call in enumerate(message.tool_calls)
        ]
        reply = {"role": "assistant", "content": message.text} | self._reasoning(message, replay, model)
        items = [reply | present(tool_calls=calls)] if calls or self._worth_sending(message) else []
        shown = []
        for result in results:
            text, images = content(result, model)
            items.append({"role": "tool", "tool_call_id": call_id(result.call), "content": text})
            if images:  # a tool message can hold only text, and nothing may come between two of them
                shown.append(_user(f"Images from the tool call {call_id(result.call)}:", images))
        return items + shown

    def _reasoning(self, message: AssistantMessage, replay: Json, model: ModelChoice) -> Json:
        """It goes back in the form it came in, which is the one form that this server is known to take."""
        if "reasoning_details" in replay:
            return {"reasoning_details": replay["reasoning_details"]}
        return {replay["field"]: message.reasoning} if "field" in replay else {}

    def _worth_sending(self, message: AssistantMessage) -> bool:
        return bool(message.text.strip())

    def reader(self) -> Reader:
        return ChatReader()


class DeepSeek(Chat):
    def _settings(self, model: ModelChoice) -> Json:
        if model.effort == "none":
            return present(max_tokens=model.max_tokens, thinking={"type": "disabled"})
        thinking = model.effort and {"type": "enabled"}
        return present(max_tokens=model.max_tokens, thinking=thinking, reasoning_effort=model.effort)

    def _reasoning(self, message: AssistantMessage, replay: Json, model: ModelChoice) -> Json:
        """DeepSeek refuses an assistant message without this field, whoever wrote it."""
        return {"reasoning_content": message.reasoning if message.model.startswith(f"{model.provider}/") else ""}

    def _worth_sending(self, message: AssistantMessage) -> bool:
        return True


def _user(text: str, images: Sequence[Image]) -> Json:
    pictures = [{"type": "image_url", "image_url": {"url": data_url(image)}} for image in images]
    return {"role": "user", "content": [{"type": "text", "text": text}, *pictures] if pictures else text}


class ChatReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._by_index: dict[Any, OpenCall] = {}
        self._field: str | None = None
        self._details: list[Json] = []
        self._extras: dict[int, Any] = {}

    def _read(self, event: Json) -> None:
        for choice in event.get("choices") or ():
            if delta := choice.get("delta"):
                self._delta(delta)
            if reason := choice.get("finish_reason"):
                self._finish = string(reason)
            if error := choice.get("error"):
                event["error"] = error
        if usage := event.get("usage"):
            self._count(usage, event.get("timings"))

    def _delta(self, delta: Json) -> None:
        for field in "reasoning_content", "reasoning":  # some servers send the same text in both
            if (reasoning := delta.get(field)) is not None:
                if self._say("reasoning", reasoning):
                    self._field = field
                    break
                self._field = self._field or field
        if isinstance(text := delta.get("content") or delta.get("refusal"), list):
            self._parts(text)
        elif text is not None:
            self._say("text", text)
        for detail in delta.get("reasoning_details") or ():
            self._detail(detail)
        for change in delta.get("tool_calls") or ():
            self._call(change)

    def _parts(self, parts: list[Json]) -> None:
        for part in parts:
            if part["type"] == "text":
                self._say("text", part["text"])
            elif part["type"] == "thinking":
                for thought in part["thinking"]:
                    self._say("reasoning", thought.get("text"))

    def _detail(self, detail: Json) -> None:
        """Readable details come in pieces, which must go back joined. Encrypted ones come whole."""
        prose = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail.get("type", ""))
        last = self._details[-1] if self._details else {}
        if prose and all(last.get(key) == detail.get(key) for key in ("type", "index")):
            joined = string(last.get(prose)) + string(detail.get(prose))
            last.update(present(**detail) | {prose: joined})
        else:
            self._details.append(detail)

    def _call(self, change: Json) -> None:
        function = change.get("function") or {}
        index, given, name = change.get("index"), string(change.get("id")), string(function.get("name"))
        call = self._by_index.get(index)
        if index is None and self._calls:
            call = self._calls[-1]
        if call and given and call.id and given != call.id:
            # Some servers give all calls one index, or none, and tell them apart by id.
            call = next((other for other in self._calls if other.id == given), None)
        elif call and name and call.name and name != call.name and not given:
            call = None
        call = self._by_index[index] = call or self._open_call()
        call.id, call.name = call.id or given, call.name or name
        self._add_arguments(call, function.get("arguments"))
        if extra := change.get("extra_content"):
            self._extras[id(call)] = extra

    def _count(self, usage: Json, timings: Json | None) -> None:
        prompt, output = count(usage, "prompt_tokens"), count(usage, "completion_tokens")
        reasoning = count(usage.get("completion_tokens_details"), "reasoning_tokens")
        if count(usage, "total_tokens") == prompt + output + reasoning:  # xAI and Gemini count it apart
            output += reasoning
        read = count(usage, "prompt_cache_hit_tokens") or count(timings, "cache_n")
        self._usage = split_usage(prompt, output, usage.get("prompt_tokens_details"), read)

    def _replay(self) -> Json | None:
        extras = {str(at): self._extras[id(call)] for at, call in enumerate(self._calls) if id(call) in self._extras}
        return present(field=self._field, reasoning_details=self._details, extra_content=extras) or None

"""OpenAI's Responses format, with nothing stored at the vendor."""

from collections.abc import Sequence

import attrs

from callboard.actors.plugins.models.catalogue import is_openai_reasoner
from callboard.actors.plugins.models.dialect import Dialect, arguments_text, content, data_url, present
from callboard.actors.plugins.models.failures import classify
from callboard.actors.plugins.models.reader import OpenCall, Reader, count, split_usage, string
from callboard.actors.plugins.models.replay import arrange
from callboard.storage.events import AssistantMessage, Json, ModelChoice, ToolCall, ToolResult, UserMessage
from callboard.storage.transcript import Request


class Responses(Dialect):
    path = "/responses"
    history_field = "input"

    def head(self, request: Request) -> Json:
        model, reasons = request.model, is_openai_reasoner(request.model.name)
        # Left to itself the server makes schemas strict, and with that every optional argument required.
        tools = [{"type": "function", **attrs.asdict(tool, recurse=False), "strict": False} for tool in request.tools]
        return {"model": model.name, "stream": True, "store": False} | present(
            max_output_tokens=model.max_tokens,
            reasoning=present(effort=model.effort, summary=reasons and model.effort != "none" and "auto"),
            include=reasons and ["reasoning.encrypted_content"],
            tools=tools,
            instructions=request.system,
        )

    def user(self, message: UserMessage, model: ModelChoice) -> Json:
        return {"role": "user", "content": _content(message, model)}

    def exchange(
        self, message: AssistantMessage, results: Sequence[ToolResult], replay: Json, model: ModelChoice
    ) -> list[Json]:
        return [self._said(block, fields) for block, fields in arrange(message, replay)] + [
            {"type": "function_call_output", "call_id": self.call_id(result.call), "output": _content(result, model)}
            for result in results
        ]

    def _said(self, block: Json | str | ToolCall, fields: Json) -> Json:
        if isinstance(block, dict):
            return block
        if isinstance(block, ToolCall):
            call = {"call_id": self.call_id(block.call), "name": block.name, "arguments": arguments_text(block)}
            return {"type": "function_call", **call, **fields}
        if "id" not in fields:
            return {"type": "message", "role": "assistant", "content": block, **fields}
        text = {"type": "output_text", "text": block, "annotations": []}
        return {"type": "message", "role": "assistant", "status": "completed", "content": [text], **fields}

    def reader(self) -> Reader:
        return ResponsesReader()


def _content(message: UserMessage | ToolResult, model: ModelChoice) -> str | list[Json]:
    text, images = content(message, model)
    pictures = [{"type": "input_image", "image_url": data_url(image), "detail": "auto"} for image in images]
    return [{"type": "input_text", "text": text}, *pictures] if pictures else text


@attrs.define(eq=False, repr=False)
class _Item:
    body: Json
    streamed: int = 0
    """How many characters of text or reasoning it has given."""
    call: OpenCall | None = None
    done: bool = False


class ResponsesReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._items: dict[int, _Item] = {}

    def _read(self, event: Json) -> None:
        match event.get("type"):
            case "response.output_text.delta" | "response.refusal.delta":
                self._item(event, "message").streamed += len(self._say("text", event["delta"]))
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self._item(event, "reasoning").streamed += len(self._say("reasoning", event["delta"]))
            case "response.function_call_arguments.delta":
                self._add_arguments(self._call(self._item(event, "function_call")), event["delta"])
            case "response.output_item.added":
                self._update(self._item(event, event["item"]["type"]), event["item"])
            case "response.output_item.done":
                self._complete(self._item(event, event["item"]["type"]), event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                self._conclude(event["response"], failed=event["type"] == "response.failed")
            case "error":
                self._fail(classify(event))

    def _item(self, event: Json, kind: str) -> _Item:
        index = event.get("output_index", 0)
        item = self._items.get(index) or self._items.setdefault(index, _Item({"type": kind}))
        if item.body["type"] != kind:
            raise ValueError(f"output {index} changed its type")
        return item

    def _call(self, item: _Item) -> OpenCall:
        item.call = item.call or self._open_call()
        return item.call

    def _update(self, item: _Item, body: Json) -> None:
        item.body = body
        if body["type"] == "function_call":
            call = self._call(item)
            call.id, call.name = call.id or string(body.get("call_id")), call.name or string(body.get("name"))

    def _complete(self, item: _Item, body: Json) -> None:
        """A server may send an item whole, with no deltas."""
        self._update(item, body)
        item.done = True
        if item.call and (arguments := body.get("arguments")):
            if item.call.arguments and isinstance(arguments, str):
                item.call.arguments = [arguments]
            elif not item.call.arguments:
                self._add_arguments(item.call, arguments)
        elif body["type"] in ("message", "reasoning") and not item.streamed:
            for part in body.get("summary") or body.get("content") or ():
                text = part.get("text") or part.get("refusal")
                item.streamed += len(self._say("text" if body["type"] == "message" else "reasoning", text))

    def _conclude(self, response: Json, failed: bool) -> None:
        if usage := response.get("usage"):
            tokens = count(usage, "input_tokens"), count(usage, "output_tokens")
            self._usage = split_usage(*tokens, usage.get("input_tokens_details"))
        if failed or response.get("error"):
            self._fail(classify(response.get("error")))
        if not self._items:
            for index, body in enumerate(response.get("output") or ()):
                self._complete(self._item({"output_index": index}, body["type"]), body)
        if response.get("status") == "incomplete" or response.get("incomplete_details"):
            self._finish = string((response.get("incomplete_details") or {}).get("reason")) or "max_output_tokens"
        self.over = True

    def _replay(self) -> Json | None:
        parts: list[Json] = []
        positions = {id(call): at for at, call in enumerate(self._calls)}
        reasoned = False
        for item in self._items.values():
            body = item.body
            # An id ties an item to the reasoning before it. Without that reasoning, it would be refused.
            fields = present(id=reasoned and string(body.get("id")), phase=string(body.get("phase")))
            if item.call:
                parts.append({"call": positions[id(item.call)], **present(fields=fields)})
            elif body["type"] == "message":
                parts.append({"text": item.streamed, **present(fields=fields)})
            elif body["type"] == "reasoning" and item.done and (body.get("encrypted_content") or body.get("content")):
                kept = present(**{name: body.get(name) for name in ("id", "summary", "content", "encrypted_content")})
                parts.append({"kept": {"type": "reasoning", "summary": [], **kept}})
                reasoned = True
        return {"parts": parts} if reasoned or any("fields" in part for part in parts) else None

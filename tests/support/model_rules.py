"""Reads a request as its vendor would, and refuses what that vendor refuses."""

import hashlib
import json
import re
from collections.abc import Iterator
from typing import Any

import orjson

from support.model_script import Seen

_COMMON = {"model", "stream", "tools", "tool_choice", "temperature", "top_p"}
_CHAT = _COMMON | {"messages", "stream_options", "max_tokens", "reasoning_effort", "stop"}
FIELDS = {
    "deepseek": _CHAT | {"thinking"},
    "openai": _CHAT | {"max_completion_tokens", "parallel_tool_calls", "store", "seed"},
    "openai-responses": _COMMON | {"input", "instructions", "store", "include", "reasoning", "max_output_tokens"},
    "anthropic": _COMMON | {"messages", "system", "max_tokens", "thinking", "output_config", "cache_control"},
}
IDS = {"deepseek": r".+", "openai": r".{1,40}", "openai-responses": r"[\w-]{1,64}", "anthropic": r"[\w-]+"}

Issued = dict[tuple[str, str], str]
"""For (scope, call id), the reasoning that must come back with that call. See `scope`."""


class Refusal(Exception):
    def __init__(self, why: str, status: int = 400) -> None:
        super().__init__(why)
        self.status = status


def need(condition: object, why: str, status: int = 400) -> None:
    if not condition:
        raise Refusal(why, status)


def seal(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def scope(seen: Seen) -> str:
    """What a reply's reasoning is bound to: the model, and for Anthropic all that came before."""
    return [*_prefixes(seen.body)][-1] if seen.dialect == "anthropic" else f"{seen.dialect}/{seen.body['model']}"


def _prefixes(body: Any) -> Iterator[str]:
    """A hash of what precedes each message, and last of the whole request."""
    digest = hashlib.sha256()

    def add(value: Any) -> str:
        digest.update(orjson.dumps(value, option=orjson.OPT_SORT_KEYS))
        return digest.hexdigest()

    yield add([body["model"], _unmarked(body.get("system", [])), _unmarked(body.get("tools", []))])
    for message in body["messages"]:
        yield add([message["role"], _unmarked(message["content"])])


def _blocks(content: Any) -> list[Any]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _unmarked(content: Any) -> list[Any]:
    return [{key: value for key, value in block.items() if key != "cache_control"} for block in _blocks(content)]


class _Reading:
    """The rules that all vendors share. It fills in `Seen` as it goes."""

    def __init__(self, seen: Seen, issued: Issued) -> None:
        self.seen, self.issued = seen, issued
        self.owed: list[str] = []
        self.withheld: list[str] = []
        """Calls since the user last spoke that came back without their reasoning."""
        self._ids: set[str] = set()

    def name(self, name: str) -> str:
        need(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII), f"illegal tool name {name!r}")
        return name

    def call(self, call: str, name: str, arguments: Any) -> None:
        need(re.fullmatch(IDS[self.seen.dialect], call, re.ASCII), f"illegal call id {call!r}")
        need(call not in self._ids, f"duplicate call id {call!r}")
        need(isinstance(arguments, dict), f"the arguments of {call!r} are not an object")
        self.name(name)
        self._ids.add(call)
        self.owed.append(call)
        self.seen.call_ids.append(call)

    def paired(self) -> None:
        need(not self.owed, f"calls without a result: {self.owed}")

    def result(self, call: str, text: str) -> None:
        need(call in self.owed, f"a result without a call: {call!r}")
        self.owed.remove(call)
        self.seen.results.append(text)
        self.seen.results_since_user += 1
        self.seen.steps_since_user += not self.owed

    def user(self, text: str) -> None:
        self.paired()
        if text:
            self.seen.user_texts.append(text)
            self.seen.results_since_user = self.seen.steps_since_user = 0
            self.withheld.clear()

    def assistant(self, text: str) -> None:
        if text:
            self.seen.assistant_texts.append(text)

    def text(self, content: Any, text_type: str = "text", image_type: str | None = None) -> str:
        need(isinstance(content, str | list), "content must be a string or a list")
        if isinstance(content, str):
            return content
        need(content, "empty content")
        for part in content:
            need(part["type"] in (text_type, image_type), f"a part of type {part['type']!r} is not allowed here")
            need(part["type"] == image_type or part["text"].strip(), "empty text block")
            self.seen.images += part["type"] == image_type
        return "\n".join(part["text"] for part in content if part["type"] == text_type)


def _chat(read: _Reading, body: Any) -> None:
    seen = read.seen
    seen.tools = [read.name(tool["function"]["name"]) for tool in body.get("tools", [])]
    thinks = seen.dialect == "deepseek" and body.get("thinking", {}).get("type") != "disabled"
    known = {"role", "content", "tool_calls", "tool_call_id", "reasoning_content", "reasoning", "reasoning_details"}
    need(body["messages"], "no messages")
    for message in body["messages"]:
        need(set(message) <= known, f"unknown message fields {set(message) - known}")
        role = message["role"]
        text = read.text(message["content"], image_type="image_url" if role == "user" else None)
        if role == "tool":
            read.result(message["tool_call_id"], text)
        elif role == "user":
            need(message["content"], "empty content")
            read.user(text)
        elif role == "assistant":
            read.paired()
            read.assistant(text)
            calls = message.get("tool_calls")
            need(calls != [], "empty tool_calls")
            need(calls or text or seen.dialect == "deepseek", "an assistant message needs content or tool_calls")
            need(not thinks or isinstance(message.get("reasoning_content"), str), "reasoning_content is missing")
            for call in calls or []:
                read.call(call["id"], call["function"]["name"], orjson.loads(call["function"]["arguments"]))
                if thinks and (due := read.issued.get((scope(seen), call["id"]))):
                    need(message["reasoning_content"] == due, "reasoning_content was changed")
        else:
            need(role == "system" and text, f"bad {role} message")
            seen.system = text


def _responses(read: _Reading, body: Any) -> None:
    seen = read.seen
    seen.system = body.get("instructions", "")
    seen.tools = [read.name(tool["name"]) for tool in body.get("tools", [])]
    need(body.get("store") is False, "the conversation would be stored")
    need(body["input"], "no input")
    returned = set()
    for item, following in zip(body["input"], [*body["input"][1:], {"role": "user"}], strict=True):
        match item.get("type", "message"), item.get("role"):
            case "message", "user":
                need(item["content"], "empty content")
                read.user(read.text(item["content"], "input_text", "input_image"))
            case "message", "assistant":
                need("type" in item, "Cannot determine type of 'item'")  # llama.cpp's rule
                need(item["content"], "empty content")
                read.assistant(read.text(item["content"], "output_text"))
            case "reasoning", None:
                need(isinstance(item["summary"], list), "summary must be a list")
                need("encrypted_content" in item, "items are not persisted when store is false")
                need(item["encrypted_content"] == seal(scope(seen), item["id"]), "invalid encrypted content")
                need(following.get("role") != "user", "reasoning without its required following item")
                need(item["id"] not in returned, "duplicate item")
                returned.add(item["id"])
            case "function_call", None:
                read.call(item["call_id"], item["name"], orjson.loads(item["arguments"]))
                due = read.issued.get((scope(seen), item["call_id"]))
                read.withheld += [item["call_id"]] if due and due not in returned else []
            case "function_call_output", None:
                read.result(item["call_id"], read.text(item["output"], "input_text", "input_image"))
            case other:
                raise Refusal(f"unknown item {other}")


def _anthropic(read: _Reading, body: Any) -> None:
    seen, messages = read.seen, body["messages"]
    need(seen.headers.get("anthropic-version") == "2023-06-01", "anthropic-version is missing")
    need(isinstance(body.get("max_tokens"), int), "max_tokens is required")
    if body.get("thinking", {}).get("type") == "enabled":
        need(1024 <= body["thinking"]["budget_tokens"] < body["max_tokens"], "budget_tokens is out of range")
    seen.system = read.text(body.get("system", ""))
    seen.tools = [read.name(tool["name"]) for tool in body.get("tools", [])]
    need(messages and messages[0]["role"] == messages[-1]["role"] == "user", "must begin and end with the user")
    marked = [body, *body.get("tools", []), *_blocks(body.get("system", []))]
    for message, prefix in zip(messages, _prefixes(body), strict=False):
        blocks = _blocks(message["content"])
        need(blocks, "empty content")
        marked += blocks
        if message["role"] == "assistant":
            read.paired()
            _anthropic_assistant(read, blocks, prefix)
            continue
        for block in blocks:
            if block["type"] == "tool_result":
                text = read.text(block.get("content", ""), image_type="image")
                need(block.get("content") or not block.get("is_error"), "an error result cannot be empty")
                read.result(block["tool_use_id"], text)
            else:
                read.user(read.text([block], image_type="image"))
        read.paired()
    need(sum("cache_control" in block for block in marked) <= 4, "more than 4 cache markers")


def _anthropic_assistant(read: _Reading, blocks: list[Any], prefix: str) -> None:
    need(blocks[-1]["type"] != "thinking", "the final block of an assistant message cannot be thinking")
    returned = set()
    for block in blocks:
        if block["type"] == "thinking":
            need(set(block) == {"type", "thinking", "signature"}, "unknown fields in a thinking block")
            need(block["signature"] == seal(prefix, block["thinking"]), "invalid signature, or a changed prefix")
            returned.add(block["signature"])
        elif block["type"] == "tool_use":
            read.call(block["id"], block["name"], block["input"])
            due = read.issued.get((prefix, block["id"]))
            read.withheld += [block["id"]] if due and due not in returned else []
        else:
            read.assistant(read.text([block]))


def check(seen: Seen, key: str | None, issued: Issued) -> None:
    """Fill in `seen`, or raise Refusal."""
    header, expected = ("x-api-key", key) if seen.dialect == "anthropic" else ("authorization", key and f"Bearer {key}")
    need(seen.headers.get(header) == expected, f"wrong or missing {header}", 401)
    need(seen.headers.get("content-type") == "application/json", "wrong content-type")
    try:
        seen.body = body = orjson.loads(seen.raw)  # which also refuses invalid UTF-8 and lone surrogates
        need(set(body) <= FIELDS[seen.dialect], f"unknown fields {set(body) - FIELDS[seen.dialect]}")
        need(body["model"] and body["stream"] is True, "model and stream are required")
        need(body.get("tools") != [], "empty tools")
        read = _Reading(seen, issued)
        {"anthropic": _anthropic, "openai-responses": _responses}.get(seen.dialect, _chat)(read, body)
        read.paired()
        need(not read.withheld, f"the reasoning that led to {read.withheld} was not returned")
        need(len(set(seen.tools)) == len(seen.tools), "duplicate tool names")
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise Refusal(f"malformed request: {error!r}") from error

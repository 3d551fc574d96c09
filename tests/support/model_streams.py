"""A scripted reply, as each vendor would stream it."""

import json
from collections.abc import Iterator
from typing import Any, Literal

from support.model_rules import Issued, scope, seal
from support.model_script import USAGE, Say, Seen

Call = tuple[str, str, str]
"""Id, name and arguments."""
Stream = Iterator[bytes | Literal["gap", "said"]]
"""Events, with a mark between pieces of text and one after the last."""

_INPUT = USAGE["uncached_input"] + USAGE["cache_read"] + USAGE["cache_write"]
_CACHE = {"cached_tokens": USAGE["cache_read"], "cache_write_tokens": USAGE["cache_write"]}


def data(value: Any) -> bytes:
    return f"data: {json.dumps(value)}\n\n".encode()


def typed(kind: str, **fields: Any) -> bytes:
    return f"event: {kind}\n".encode() + data({"type": kind, **fields})


def delta(finish_reason: str | None = None, **fields: Any) -> bytes:
    return data({"choices": [{"index": 0, "delta": fields, "finish_reason": finish_reason}]})


def _halves(text: str) -> list[str]:
    return [half for half in (text[: len(text) // 2], text[len(text) // 2 :]) if half]


def _spaced(events: list[bytes]) -> Stream:
    for index, event in enumerate(events):
        if index:
            yield "gap"
        yield event
    yield "said"


def _chat(say: Say, calls: list[Call], seen: Seen, issued: Issued) -> Stream:
    issued.update({(scope(seen), call[0]): say.reasoning for call in calls})
    yield delta(role="assistant", content="")
    yield from (delta(content=None, reasoning_content=half) for half in _halves(say.reasoning))
    yield from _spaced([delta(content=piece) for piece in say.pieces])
    for index, (call, name, arguments) in enumerate(calls):
        yield delta(tool_calls=[{"index": index, "id": call, "function": {"name": name, "arguments": ""}}])
        for half in _halves(arguments):
            yield delta(tool_calls=[{"index": index, "function": {"arguments": half}}])
    yield delta("length" if say.truncated else "tool_calls" if calls else "stop")
    if seen.body.get("stream_options", {}).get("include_usage"):
        usage = {"prompt_tokens": _INPUT, "completion_tokens": USAGE["output"], "prompt_tokens_details": _CACHE}
        yield data({"choices": [], "usage": usage})
    yield b"data: [DONE]\n\n"


def block(index: int, start: dict[str, Any], *deltas: dict[str, Any]) -> list[bytes]:
    return [
        typed("content_block_start", index=index, content_block=start),
        *(typed("content_block_delta", index=index, delta=change) for change in deltas),
        typed("content_block_stop", index=index),
    ]


def _anthropic(say: Say, calls: list[Call], seen: Seen, issued: Issued) -> Stream:
    usage = {
        "input_tokens": USAGE["uncached_input"],
        "cache_read_input_tokens": USAGE["cache_read"],
        "cache_creation_input_tokens": USAGE["cache_write"],
        "output_tokens": 1,
    }
    yield typed("message_start", message={"role": "assistant", "content": [], "usage": usage})
    yield typed("ping")
    if say.reasoning:
        prefix = scope(seen)
        signature = seal(prefix, say.reasoning)
        issued.update({(prefix, call[0]): signature for call in calls})
        deltas = [{"type": "thinking_delta", "thinking": half} for half in _halves(say.reasoning)]
        start = {"type": "thinking", "thinking": "", "signature": ""}
        yield from block(0, start, *deltas, {"type": "signature_delta", "signature": signature})
    index = int(bool(say.reasoning))
    if say.pieces:
        deltas = [{"type": "text_delta", "text": piece} for piece in say.pieces]
        begin, *pieces, end = block(index, {"type": "text", "text": ""}, *deltas)
        yield from (begin, *_spaced(pieces), end)
    else:
        yield "said"
    for at, (call, name, arguments) in enumerate(calls, index + bool(say.pieces)):
        deltas = [{"type": "input_json_delta", "partial_json": half} for half in _halves(arguments)]
        yield from block(at, {"type": "tool_use", "id": call, "name": name, "input": {}}, *deltas)
    reason = "max_tokens" if say.truncated else "tool_use" if calls else "end_turn"
    yield typed("message_delta", delta={"stop_reason": reason}, usage={"output_tokens": USAGE["output"]})
    yield typed("message_stop")


def _responses(say: Say, calls: list[Call], seen: Seen, issued: Issued) -> Stream:
    output: list[dict[str, Any]] = []

    def added(**item: Any) -> bytes:
        output.append(item)
        return typed("response.output_item.added", output_index=len(output) - 1, item=item)

    def more(kind: str, text: str) -> bytes:
        return typed(f"response.{kind}.delta", output_index=len(output) - 1, delta=text)

    def done(**rest: Any) -> bytes:
        output[-1].update(rest)
        return typed("response.output_item.done", output_index=len(output) - 1, item=output[-1])

    yield typed("response.created", response={"status": "in_progress", "output": [], "usage": None})
    if say.reasoning:
        item = f"rs_{seal(seen.raw.decode())[:24]}"
        issued.update({(scope(seen), call[0]): item for call in calls})
        yield added(type="reasoning", id=item, summary=[])
        yield from (more("reasoning_summary_text", half) for half in _halves(say.reasoning))
        yield done(summary=[{"type": "summary_text", "text": say.reasoning}], encrypted_content=seal(scope(seen), item))
    if say.pieces:
        yield added(type="message", id="msg_1", role="assistant", content=[])
        yield from _spaced([more("output_text", piece) for piece in say.pieces])
        yield done(content=[{"type": "output_text", "text": "".join(say.pieces)}])
    else:
        yield "said"
    for call, name, arguments in calls:
        yield added(type="function_call", id=f"fc_{len(output)}", call_id=call, name=name, arguments="")
        yield from (more("function_call_arguments", half) for half in _halves(arguments))
        yield done(arguments=arguments)
    status, details = ("incomplete", {"reason": "max_output_tokens"}) if say.truncated else ("completed", None)
    usage = {"input_tokens": _INPUT, "output_tokens": USAGE["output"], "input_tokens_details": _CACHE}
    response = {"status": status, "incomplete_details": details, "output": output, "usage": usage}
    yield typed(f"response.{status}", response=response)


STREAMS = {"deepseek": _chat, "openai": _chat, "openai-responses": _responses, "anthropic": _anthropic}

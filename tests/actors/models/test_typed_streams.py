"""Anthropic's and the Responses streams, and what must hold for any stream at all."""

import json

import pytest

from callboard.actors.plugins.models.chat import Chat
from callboard.actors.plugins.models.encoder import Encoder
from callboard.actors.plugins.models.messages import Messages
from callboard.actors.plugins.models.responses import Responses
from callboard.actors.seams.models import Reply
from callboard.storage.codec import seal
from callboard.storage.events import AssistantMessage, ModelChoice, ToolCall, ToolResult, Usage, UserMessage
from callboard.storage.transcript import Request
from support.model_readings import read, read_pieces
from support.model_script import Say, Seen
from support.model_streams import STREAMS, block, data, delta, typed

DIALECTS = {"chat": Chat(), "anthropic": Messages(), "responses": Responses()}


def sent_back(dialect, reading):
    """The history of the next request, after the first user message."""
    calls = tuple(ToolCall(call, name, {}) for call, name, _ in reading.calls)
    said = AssistantMessage(reading.text, reading.reasoning, calls, None, False, "p/m", reading.outcome.replay)
    results = (ToolResult(call.call, "ok", "ok") for call in calls)
    request = Request(ModelChoice("p", "m"), "", (), (UserMessage("go"), seal(said, {})[1], *results))
    return json.loads(Encoder(DIALECTS[dialect], {}).encode(request))[DIALECTS[dialect].history_field][1:]


def stop(reason="end_turn", **usage):
    return typed("message_delta", delta={"stop_reason": reason}, usage=usage) + typed("message_stop")


def thinking(index, text, signature):
    deltas = {"type": "thinking_delta", "thinking": text}, {"type": "signature_delta", "signature": signature}
    return block(index, {"type": "thinking", "thinking": ""}, *deltas)


def text(index, words):
    return block(index, {"type": "text", "text": ""}, {"type": "text_delta", "text": words})


def test_anthropic_counts_are_running_totals_that_can_go_down():
    start = typed("message_start", message={"usage": {"input_tokens": 10, "output_tokens": 1}})
    assert read("anthropic", start, stop(input_tokens=10, output_tokens=15)).usage == Usage(10, 15)
    assert read("anthropic", start, stop(input_tokens=None, output_tokens=15)).usage == Usage(10, 15)
    assert read("anthropic", start, stop(input_tokens=2, cache_read_input_tokens=8)).usage == Usage(2, 1, 8)


@pytest.mark.parametrize(
    ("end", "code"),
    [
        (stop("pause_turn"), None),
        (stop("refusal"), "REFUSED"),
        (stop("model_context_window_exceeded"), "CONTEXT_WINDOW_EXCEEDED"),
        (stop("schema_enforcement_failed"), "SERVER"),
        (typed("error", error={"type": "overloaded_error", "message": "Overloaded"}), "SERVER"),
        (typed("error", error={"type": "rate_limit_error", "message": "Wait"}), "RATE_LIMIT"),
        (typed("ping"), "NETWORK"),
    ],
)
def test_how_an_anthropic_stream_ends(end, code):
    reading = read("anthropic", *text(0, "hi"), typed("something_new"), end)
    assert (reading.text, reading.code) == ("hi", code)


def test_only_our_own_tools_are_called():
    arguments = {"type": "input_json_delta", "partial_json": '{"q":1}'}
    events = [
        *block(0, {"type": "server_tool_use", "id": "s", "name": "search", "input": {}}, arguments),
        *block(1, {"type": "tool_use", "id": "a", "name": "f", "input": {}}, arguments | {"partial_json": ""}),
        *block(2, {"type": "tool_use", "id": "b", "name": "g", "input": {"x": 1}}),
    ]
    assert read("anthropic", *events, stop("tool_use")).calls == [("a", "f", "{}"), ("b", "g", '{"x":1}')]


def test_thinking_blocks_go_back_unchanged_and_in_order_but_never_unsigned():
    reading = read(
        "anthropic",
        *thinking(0, "at first", "s1"),
        *text(1, "one"),
        *block(2, {"type": "redacted_thinking", "data": "xyz"}),
        *thinking(3, "", "s2"),
        *thinking(4, "unsigned", ""),
        *text(5, "two"),
        *block(6, {"type": "tool_use", "id": "a", "name": "f", "input": {}}),
        stop("tool_use"),
    )
    assert "at first" not in str(reading.outcome.replay)
    assert sent_back("anthropic", reading)[0]["content"] == [
        {"type": "thinking", "thinking": "at first", "signature": "s1"},
        {"type": "text", "text": "one"},
        {"type": "redacted_thinking", "data": "xyz"},
        {"type": "thinking", "thinking": "", "signature": "s2"},
        {"type": "text", "text": "two"},
        {"type": "tool_use", "id": "a", "name": "f", "input": {}},
    ]


def item(event, index, **body):
    return typed(f"response.output_item.{event}", output_index=index, item=body)


def more(kind, index, piece):
    return typed(f"response.{kind}.delta", output_index=index, delta=piece)


def conclusion(status="completed", **fields):
    return typed(f"response.{status}", response={"status": status, **fields})


def test_responses_arguments_are_keyed_on_the_output_index():
    reading = read(
        "responses",
        item("added", 3, type="function_call", call_id="a", name="f"),
        item("added", 4, type="function_call", call_id="b", name="g"),
        *(more("function_call_arguments", *piece) for piece in [(3, '{"x"'), (4, '{"y"'), (3, ":1}"), (4, ":2}")]),
        conclusion(),
    )
    assert reading.calls == [("a", "f", '{"x":1}'), ("b", "g", '{"y":2}')]


def test_responses_items_may_come_with_no_deltas():
    output = [
        {"type": "message", "content": [{"type": "output_text", "text": "hi"}]},
        {"type": "function_call", "call_id": "a", "name": "f", "arguments": '{"x":1}'},
    ]
    for events in [item("done", 0, **output[0]), item("done", 1, **output[1])], []:
        reading = read("responses", *events, conclusion(output=output))
        assert (reading.text, reading.calls) == ("hi", [("a", "f", '{"x":1}')])


@pytest.mark.parametrize(
    ("end", "code"),
    [
        (typed("error", code="insufficient_quota", message="Pay") + conclusion("failed"), "QUOTA"),
        (conclusion("failed", error={"code": "context_length_exceeded", "message": "Long"}), "CONTEXT_WINDOW_EXCEEDED"),
        (conclusion("failed"), "SERVER"),
        (conclusion("incomplete", incomplete_details={"reason": "content_filter"}), "REFUSED"),
        (b"", "NETWORK"),
    ],
)
def test_how_a_responses_stream_fails(end, code):
    reading = read("responses", more("output_text", 0, "hi"), end)
    assert (reading.text, reading.code) == ("hi", code)


def test_reasoning_items_go_back_as_completed_with_the_phase_of_what_followed():
    encrypted = {"id": "r1", "summary": [{"type": "summary_text", "text": "hm"}], "encrypted_content": "whole"}
    plain = {"id": "r2", "summary": [], "content": [{"type": "reasoning_text", "text": "so"}]}
    reading = read(
        "responses",
        item("added", 0, type="reasoning", id="r1", encrypted_content="partial"),
        more("reasoning_summary_text", 0, "hm"),
        item("done", 0, type="reasoning", **encrypted),
        more("reasoning_text", 1, "so"),
        item("done", 1, type="reasoning", status="completed", **plain),
        item("done", 2, type="reasoning", id="held-only-by-the-server", summary=[]),
        more("output_text", 3, "hi"),
        item("done", 3, type="message", id="m1", phase="commentary"),
        conclusion(),
    )
    first, second, message = sent_back("responses", reading)
    assert reading.reasoning == "hmso"
    assert (first, second) == ({"type": "reasoning", **encrypted}, {"type": "reasoning", **plain})
    assert (message["id"], message["phase"], message["content"][0]["text"]) == ("m1", "commentary", "hi")


def test_the_opaque_state_of_chat_servers_goes_back():
    detail = {"type": "reasoning.text", "index": 0}
    encrypted = {"type": "reasoning.encrypted", "data": "xyz", "id": "a" * 50}
    extra = {"google": {"thought_signature": "sig"}}
    reading = read(
        "chat",
        delta(reasoning="h", reasoning_details=[detail | {"text": "h", "signature": ""}]),
        delta(reasoning="m", reasoning_details=[detail | {"text": "m"}]),
        delta(reasoning_details=[detail | {"signature": "s"}, encrypted]),
        delta("stop", tool_calls=[{"id": "a" * 50, "function": {"name": "f"}, "extra_content": extra}]),
    )
    said, result = sent_back("chat", reading)
    assert said["reasoning_details"] == [detail | {"text": "hm", "signature": "s"}, encrypted]
    assert said["tool_calls"][0]["extra_content"] == extra
    assert said["tool_calls"][0]["id"] == result["tool_call_id"] == "a" * 50


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_chat_reasoning_goes_back_in_the_field_it_came_in(field):
    reading = read("chat", delta("stop", content="hi", **{field: "hm"}))
    assert sent_back("chat", reading) == [{"role": "assistant", "content": "hi", field: "hm"}]


def mutations(value):
    yield from (None, True, -1, 1e300, "", "x", [], [None], [{}], {}, {"text@": "x"})
    if isinstance(value, dict):
        for key, inner in value.items():
            yield {other: kept for other, kept in value.items() if other != key}
            yield from (value | {key: changed} for changed in mutations(inner))
    elif isinstance(value, list):
        for at, inner in enumerate(value):
            yield from ([*value[:at], changed, *value[at + 1 :]] for changed in mutations(inner))


@pytest.mark.parametrize(
    ("dialect", "provider"), [("chat", "openai"), ("anthropic", "anthropic"), ("responses", "openai-responses")]
)
def test_no_wrong_shape_raises_or_spoils_the_next_request(dialect, provider):
    seen = Seen(provider, b"", {}, 1, {"model": "m", "messages": [], "stream_options": {"include_usage": True}})
    stream = STREAMS[provider](Say("hi", "hm"), [("a", "f", "{}")], seen, {})
    events = [event for event in stream if isinstance(event, bytes) and b"[DONE]" not in event]
    if dialect == "chat":
        events.insert(1, delta(reasoning_details=[{"type": "reasoning.text", "text": "hm", "index": 0}] * 2))
    codes = set()
    for at, event in enumerate(events):
        for changed in mutations(json.loads(event.partition(b"data: ")[2])):
            reading = read_pieces(dialect, [*events[:at], data(changed), *events[at + 1 :]])
            codes.add(reading.code)
            assert [seal(news, {})[1] for news in reading.emitted] == reading.emitted
            if isinstance(reading.outcome, Reply):
                assert bool(sent_back(dialect, reading)) == bool(reading.text or reading.calls)
    assert {None, "MALFORMED"} <= codes <= {None, "MALFORMED", "NETWORK"}

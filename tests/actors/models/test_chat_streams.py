import pytest

from callboard.actors.plugins.models import reader, sse
from callboard.actors.seams.models import Reply
from callboard.storage.events import Chunk, Usage, UsageReport
from support.model_readings import read, read_pieces
from support.model_streams import data, delta

DONE = b"data: [DONE]\n\n"
HI = delta(content="hi")


def call(name=None, arguments=None, finish=None, **fields):
    return delta(finish, tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


TWO = [("a", "f", '{"x":1}'), ("b", "g", '{"y":2}')]
ONE = TWO[:1]
CALLS = {
    "no index": ([call("f", '{"x"', id="a"), call("g", '{"y":2}', id="b"), call(None, ":1}", id="a")], TWO),
    "neither index nor id": ([call("f", '{"x"', id="a"), call(None, ":1}")], ONE),
    "interleaved from index 1": (
        [
            call("f", '{"x"', id="a", index=1),
            call("g", '{"y"', id="b", index=2),
            call(None, ":1}", index=1),
            call(None, ":2}", index=2),
        ],
        TWO,
    ),
    "all at index 0": (
        [call("f", '{"x":1}', id="a", index=0), call("g", '{"y"', id="b", index=0), call(None, ":2}", index=0)],
        TWO,
    ),
    "later id and name empty": ([call("f", '{"x"', id="a", index=0), call("", ":1}", id="", index=0)], ONE),
    "later id and name null": ([call("f", '{"x"', id="a", index=0), call(None, ":1}", id=None, index=0)], ONE),
    "id and name late": ([call(None, '{"x"', index=0), call("f", ":1}", id="a", index=0)], ONE),
    "name repeated": ([call("f", '{"x"', id="a", index=0), call("f", ":1}", id="a", index=0)], ONE),
    "no ids": ([call("f", "{}", index=0), call("f", "{}", index=1)], [("", "f", "{}")] * 2),
    "told apart only by name": ([call("f", "{}"), call("g", "{}")], [("", "f", "{}"), ("", "g", "{}")]),
    "one id twice": ([call("f", "{}", id="0", index=0), call("f", "{}", id="0", index=1)], [("0", "f", "{}")] * 2),
    "whole on the finish chunk": ([call("f", '{"x":1}', "tool_calls", id="a", index=0)], ONE),
    "finished by stop": ([call("f", '{"x":1}', id="a", index=0), delta("stop")], ONE),
    "empty arguments": ([call("f", "", id="a", index=0)], [("a", "f", "{}")]),
    "null arguments": ([call("f", None, id="a", index=0)], [("a", "f", "{}")]),
    "arguments as an object": ([call("f", {"x": 1}, id="a", index=0)], ONE),
}


@pytest.mark.parametrize(("events", "expected"), CALLS.values(), ids=CALLS)
def test_calls_are_put_together(events, expected):
    assert read("chat", *events, DONE).calls == expected


def test_a_reply_cut_by_length_has_no_calls():
    assert read("chat", call("f", '{"x', id="a"), delta("length"), DONE).outcome == Reply(truncated=True)


def test_length_can_come_with_no_content():
    assert read("chat", delta("length"), DONE).outcome == Reply(truncated=True)


REASONING = {
    "reasoning_content": [delta(reasoning_content=""), delta(reasoning_content="hm", content=None), HI],
    "reasoning": [delta(reasoning="hm"), HI],
    "both at once": [delta(reasoning="hm", reasoning_content="hm"), HI],
    "one of them empty": [delta(reasoning="hm", reasoning_content=""), HI],
    "parts": [
        delta(content=[{"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}]),
        delta(content=[{"type": "text", "text": "hi"}]),
    ],
    "repeated in details": [delta(reasoning="hm", reasoning_details=[{"type": "reasoning.text", "text": "hm"}]), HI],
}


@pytest.mark.parametrize("events", REASONING.values(), ids=REASONING)
def test_reasoning_is_read_once(events):
    reading = read("chat", *events, DONE)
    assert (reading.reasoning, reading.text) == ("hm", "hi")


def usage(timings=None, **fields):
    return data({"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 10, **fields}, "timings": timings})


USAGES = {
    "none": ([], None),
    "plain": ([usage()], Usage(100, 10)),
    "DeepSeek": (
        [usage(prompt_cache_hit_tokens=64, prompt_cache_miss_tokens=36, prompt_tokens_details={"cached_tokens": 64})],
        Usage(36, 10, 64),
    ),
    "write": ([usage(prompt_tokens_details={"cached_tokens": 60, "cache_write_tokens": 30})], Usage(10, 10, 60, 30)),
    "clamped": ([usage(prompt_tokens_details={"cached_tokens": 90, "cache_write_tokens": 30})], Usage(0, 10, 90, 30)),
    "reasoning apart": ([usage(total_tokens=117, completion_tokens_details={"reasoning_tokens": 7})], Usage(100, 17)),
    "reasoning over": ([usage(total_tokens=110, completion_tokens_details={"reasoning_tokens": 11})], Usage(100, 10)),
    "llama.cpp": ([usage({"cache_n": 99})], Usage(1, 10, 99)),
    "last wins": ([usage(completion_tokens=50), usage(), data({"choices": [], "usage": None})], Usage(100, 10)),
}


@pytest.mark.parametrize(("events", "expected"), USAGES.values(), ids=USAGES)
def test_usage_after_the_finish_lands_in_disjoint_buckets(events, expected):
    assert read("chat", data({"choices": []}), HI, delta("stop"), *events, DONE).usage == expected


def test_one_read_gives_one_chunk_of_each_kind_and_usage_only_if_it_changed():
    first = delta(reasoning="a") + delta(reasoning="b") + HI + HI + usage()
    emitted = read_pieces("chat", [first, HI + usage(), DONE]).emitted
    assert emitted == [
        Chunk("reasoning", "ab"),
        Chunk("text", "hihi"),
        UsageReport(Usage(100, 10)),
        Chunk("text", "hi"),
    ]


WHOLE = {
    "keep-alive comments": b": keep-alive\n\n\n" + HI + b": keep-alive\n\n" + DONE,
    "CRLF": (HI + DONE).replace(b"\n", b"\r\n"),
    "CR": (HI + DONE).replace(b"\n", b"\r"),
    "no blank lines": (HI + DONE).replace(b"\n\n", b"\n"),
    "no last line break": HI + DONE.strip(),
    "no space": (HI + DONE).replace(b"data: ", b"data:"),
    "byte order mark": b"\xef\xbb\xbf" + HI + DONE,
    "data on two lines": (HI.replace(b"[", b"\ndata: [") + DONE).replace(b"\n", b"\r\n"),
    "other fields": b"id: 1\nretry: 5\nevent: message\n" + HI + b"data:\n\n" + DONE,
    "a finish and no terminator": HI + delta("stop"),
    "nonsense after the terminator": HI + DONE + HI + b"data: {\n\n",
}


@pytest.mark.parametrize("body", WHOLE.values(), ids=WHOLE)
def test_framing(body):
    assert read("chat", body).meaning == ("hi", "", None, Reply())


def test_only_cr_and_lf_end_a_line():
    text = "a\u2028b\u0085c界😀"
    assert read("chat", HI.replace(b"hi", text.encode()), DONE).text == text


def test_what_cannot_be_stored_is_replaced():
    assert read("chat", delta(content="a\ud83d"), HI.replace(b"hi", b"\xff"), DONE).text == "a\ufffd\ufffd"


FAILURES = {
    "error after the finish": (delta("stop") + data({"error": {"code": 502, "message": "gone"}}) + DONE, "SERVER"),
    "error in a choice": (data({"choices": [{"error": {"code": 429, "message": "slow"}}]}) + DONE, "RATE_LIMIT"),
    "error event": (b"event: error\n" + data({"error": {"code": "tool_use_failed", "message": "bad"}}), "SERVER"),
    "error event in words": (b"event: error\ndata: rate limit reached\n\n", "RATE_LIMIT"),
    "error field": (b'error: {"error": {"message": "failed to decode"}}\n\n', "SERVER"),
    "bare error": (b'{"error": "maximum context length"}\n', "CONTEXT_WINDOW_EXCEEDED"),
    "just stops": (b"", "NETWORK"),
    "stops within an event": (HI[:20], "NETWORK"),
    "content_filter": (delta("content_filter") + DONE, "REFUSED"),
    "insufficient_system_resource": (delta("insufficient_system_resource") + DONE, "SERVER"),
    "not JSON": (b"data: {oops\n\n" + DONE, "MALFORMED"),
    "not an object": (data([1]) + DONE, "MALFORMED"),
    "a number for text": (delta(content=5) + DONE, "MALFORMED"),
    "negative usage": (usage(prompt_tokens=-1) + DONE, "MALFORMED"),
}


@pytest.mark.parametrize(("rest", "code"), FAILURES.values(), ids=FAILURES)
def test_a_failure_keeps_the_text_before_it(rest, code):
    reading = read("chat", HI, rest)
    assert (reading.text, reading.code) == ("hi", code)


@pytest.mark.parametrize(
    ("module", "limit", "piece"),
    [(sse, "LONGEST_EVENT", b"x" * 100), (reader, "LONGEST_STREAM", b": ping\n"), (reader, "LONGEST_REPLY", HI)],
)
def test_a_reply_is_bounded(monkeypatch, module, limit, piece):
    monkeypatch.setattr(module, limit, 1000)
    assert read_pieces("chat", [piece] * 1000 + [b"\n", DONE]).code == "MALFORMED"


def test_opaque_state_that_could_not_be_stored_is_malformed():
    deep = b'{"a":' * 300 + b"1" + b"}" * 300
    assert read("chat", delta(reasoning_details=["X"]).replace(b'"X"', deep), DONE).code == "MALFORMED"

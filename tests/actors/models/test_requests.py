"""Requests, as judged by a server that is as strict as the vendors."""

import itertools
import json

import attrs
import pytest

from callboard.actors.plugins.models.chat import DeepSeek
from callboard.actors.plugins.models.encoder import Encoder
from callboard.storage.events import (
    AssistantMessage,
    Image,
    ModelChoice,
    SystemPrompt,
    ToolCall,
    ToolResult,
    ToolSet,
    Usage,
    UserMessage,
)
from callboard.storage.transcript import Request
from support.model_conversation import open_conversation
from support.model_server import PROVIDERS, USAGE, Say

READ = [("read", {"path": "a"})]
MARKER = b',"cache_control":{"type":"ephemeral"}'
PICTURE = (Image("image/png", "aGk="),)


def foreign(text="", *calls):
    calls = tuple(ToolCall(call, "read", {}) for call in calls)
    return AssistantMessage(text, "foreign thought", calls, None, False, "other/model", {"length": 15, "field": "x"})


def extends(later, earlier):
    return later.raw.replace(MARKER, b"").startswith(earlier.raw.replace(MARKER, b"").removesuffix(b"]}"))


async def test_a_tool_turn_passes_reasoning_back_on_one_connection(server, tmp_path, provider):
    server.script = [Say("Looking.", "thought one", READ * 2), Say("Done.", "thought two"), Say("Bye.")]
    async with open_conversation(server, tmp_path, provider) as talk:
        first = await talk.ask("go")
        await talk.ask()
        await talk.ask("thanks")
    assert (first.text, first.reasoning, first.usage) == ("Looking.", "thought one", Usage(**USAGE))
    assert first.calls == [("call_1", "read", '{"path": "a"}'), ("call_2", "read", '{"path": "a"}')]
    last = server.requests[-1]
    assert (last.system, last.tools, last.user_texts) == ("Be brief.", ["read"], ["go", "thanks"])
    assert last.results == ["result of call_1", "result of call_2"]
    assert b"thought one" in last.raw and b"thought two" in last.raw
    assert all(extends(later, earlier) for earlier, later in itertools.pairwise(server.requests))
    assert last.connection == 1


async def test_a_session_moves_between_every_pair_of_providers(server, tmp_path):
    def reply(seen):
        thought = f"<{seen.dialect} thinks>"
        return Say("Done.", thought) if seen.results_since_user else Say("", thought, READ)

    server.script = reply
    async with open_conversation(server, tmp_path) as talk:
        for provider in itertools.chain.from_iterable(itertools.permutations(PROVIDERS, 2)):
            talk.use(f"{provider}/scripted")
            assert (await talk.ask("go")).calls
            assert (await talk.ask()).text == "Done."
            assert [it for it in PROVIDERS if f"<{it} thinks>".encode() in server.requests[-1].raw] == [provider]


async def test_a_new_link_sends_the_same_bytes(server, tmp_path, provider):
    server.script = [Say("a", "hm", READ), Say("b", "so"), Say(status=500), Say()]
    async with open_conversation(server, tmp_path, provider) as talk:
        for text in "go", None, "more":
            await talk.ask(text)
        await talk.disconnect()
        await talk.ask()
    assert server.requests[-1].raw == server.requests[-2].raw


async def test_an_awkward_history_is_accepted(server, tmp_path, provider):
    ids = ["functions.read:0", "x" * 200, "界 1", "legal_1"]
    server.script = [Say("ok")]
    async with open_conversation(server, tmp_path, provider) as talk:
        talk.add(UserMessage("one"), UserMessage(" "), foreign(), UserMessage(""), foreign(" \n", *ids))
        talk.add(*map(ToolResult, ids, ["", " ", "", "fine"], ["ok", "error", "cancelled", "ok"]))
        talk.add(SystemPrompt(""), ToolSet(()))
        assert (await talk.ask("two")).text == "ok"
    seen = server.requests[0]
    assert seen.results == ["(no output)", "(error)", "(cancelled)", "fine"]
    assert seen.call_ids[-1] == "legal_1"
    assert b"foreign thought" not in seen.raw


@pytest.mark.parametrize(
    "say",
    [Say("", "only thought"), Say(" ", "hm", READ), Say("cut", "hm", READ, truncated=True), Say("\ud83d", "hm", READ)],
)
async def test_an_odd_reply_leaves_the_session_usable(server, tmp_path, provider, say):
    server.script = [say, *[Say("ok")] * len(PROVIDERS)]
    async with open_conversation(server, tmp_path, provider) as talk:
        assert (await talk.ask("go")).outcome.truncated == say.truncated
        for other in PROVIDERS:
            talk.use(f"{other}/scripted")
            assert (await talk.ask("again")).text == "ok"


@pytest.mark.parametrize("where", ["text", "reasoning"])
async def test_a_key_taken_out_of_a_reply_leaves_the_session_usable(server, tmp_path, provider, where):
    server.script = [attrs.evolve(Say("a", "hm", READ), **{where: f"it is {server.key}."}), Say("ok")]
    async with open_conversation(server, tmp_path, provider) as talk:
        await talk.ask("go")
        assert (await talk.ask()).text == "ok"
    assert server.key.encode() not in server.requests[-1].raw


@pytest.mark.parametrize("images", [True, False])
async def test_images_go_only_to_a_model_that_takes_them(server, tmp_path, provider, images):
    server.script = [Say("ok")]
    async with open_conversation(server, tmp_path, provider, images=images) as talk:
        talk.add(UserMessage("look", images=PICTURE), foreign("", "a", "b"))
        talk.add(ToolResult("a", "", "ok", PICTURE), ToolResult("b", "plain", "ok"))
        await talk.ask()
    seen = server.requests[0]
    assert (seen.images, seen.raw.count(b"left out")) == ((2, 0) if images else (0, 2))


async def test_a_new_system_prompt_drops_only_the_thinking_before_it(server, tmp_path):
    server.script = [Say("a", "old thought", READ), Say("b", "new thought", READ), Say("ok")]
    async with open_conversation(server, tmp_path, "anthropic") as talk:
        await talk.ask("go")
        talk.add(SystemPrompt("Be long."))
        await talk.ask()
        await talk.ask()
    assert b"old thought" not in server.requests[-1].raw and b"new thought" in server.requests[-1].raw


@pytest.mark.parametrize("provider", ["anthropic", "openai-responses"])
async def test_reasoning_that_the_server_disowns_is_dropped_for_good(server, tmp_path, provider):
    disowned = Say(status=400, error_body={"error": {"message": "Invalid `signature` in `thinking` block"}})
    server.script = [Say("a", "old thought"), disowned, Say("b", "new thought"), Say("ok")]
    async with open_conversation(server, tmp_path, provider) as talk:
        await talk.ask("one")
        assert (await talk.ask("two")).text == "b"
        await talk.disconnect()
        await talk.ask("three")
    assert b"old thought" not in server.requests[-1].raw and b"new thought" in server.requests[-1].raw
    assert extends(server.requests[-1], server.requests[-2])


async def test_anthropic_gets_four_cache_markers(server, tmp_path):
    server.script = [Say(calls=READ), Say(calls=READ * 30), Say("ok")]
    async with open_conversation(server, tmp_path, "anthropic") as talk:
        for text in "go", None, None:
            await talk.ask(text)
    body = server.requests[-1].body
    assert ["cache_control" in it["content"][-1] for it in body["messages"]] == [False, False, True, False, True]
    assert "cache_control" in body["system"][-1] and "cache_control" in body["tools"][-1]


ADAPTIVE = {"type": "adaptive", "display": "summarized"}


@pytest.mark.parametrize(
    ("label", "config", "expected"),
    [
        ("deepseek/deepseek-flash", {}, {}),
        ("deepseek/deepseek-flash", {"effort": "none"}, {"thinking": {"type": "disabled"}}),
        ("deepseek/x", {"effort": "max"}, {"thinking": {"type": "enabled"}, "reasoning_effort": "max"}),
        ("openai/qwen3", {"max_tokens": 9}, {"max_tokens": 9}),
        ("openai/gpt-5.5", {"max_tokens": 9}, {"max_completion_tokens": 9}),
        ("openai/gpt-5.6-luna", {}, {"reasoning_effort": "none"}),
        ("openai/qwen3", {"extra_body": {"seed": 1, "messages": []}}, {"seed": 1}),
        ("openai-responses/x", {}, {}),
        ("openai-responses/o3", {}, {"reasoning": {"summary": "auto"}, "include": ["reasoning.encrypted_content"]}),
        ("anthropic/x", {}, {"max_tokens": 8192}),
        ("anthropic/claude-sonnet-4-20250514", {}, {"max_tokens": 32000}),
        ("anthropic/claude-sonnet-5-6", {}, {"max_tokens": 64000, "thinking": ADAPTIVE}),
        (
            "anthropic/claude-opus-5-5",
            {"effort": "none"},
            {"max_tokens": 64000, "thinking": ADAPTIVE, "output_config": {"effort": "low"}},
        ),
        (
            "anthropic/claude-haiku-4-5",
            {"effort": "high", "max_tokens": 4000},
            {"max_tokens": 4000, "thinking": {"type": "enabled", "budget_tokens": 2000}},
        ),
    ],
)
async def test_settings_are_in_the_words_each_model_takes(server, tmp_path, label, config, expected):
    common = {"model", "stream", "stream_options", "store", "tools", "system", "instructions", "messages", "input"}
    server.script = [Say("ok")]
    async with open_conversation(server, tmp_path, label.partition("/")[0], **config) as talk:
        talk.use(label)
        await talk.ask("go")
    assert {name: value for name, value in server.requests[0].body.items() if name not in common} == expected


def test_a_message_is_encoded_once_unless_the_history_is_replaced():
    encoded = []

    class Counting(DeepSeek):
        def user(self, message, model):
            encoded.append(message.text)
            return super().user(message, model)

    encoder, (a, b, summary) = Encoder(Counting(), {}), map(UserMessage, ["a", "b", "summary"])
    for messages in (a,), (a, b), (a, b), (summary, b):
        body = json.loads(encoder.encode(Request(ModelChoice("deepseek", "m"), "", (), messages)))
        assert [it["content"] for it in body["messages"]] == [it.text for it in messages]
    assert encoded == ["a", "b", "summary", "b"]

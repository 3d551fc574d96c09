"""Turns, the inbox and the hooks, against the scripted server."""

import gc
import itertools
import threading
import weakref

import attrs
import pytest

from callboard.actors.seams import agent
from callboard.actors.seams.agent import Prompt, Reject, Retry
from callboard.actors.seams.models import Reply
from callboard.api import Credentials, Models
from callboard.storage.events import Chunk, UserMessage
from callboard.supervisor.compose import plugin
from callboard.supervisor.hooks import Hooks
from callboard.supervisor.refusal import Refused
from support.model_server import PROVIDERS, USAGE, Say
from support.runtime import row, running, soon

GLOB = ("glob", {"pattern": "*"})


def listening(hook):
    def make(listener):
        @plugin
        async def listens(hooks: Hooks) -> None:
            hooks.on(hook)(listener)

        return listens

    return make


async def test_a_turn_is_logged_in_the_documented_order(tmp_path, server):
    server.script = [Say("Look.", "Hm.", [GLOB]), Say("Done.")]
    async with running(tmp_path, server, provider="anthropic") as app:
        session = await app.create()
        assert await app.turn(session) == {"turn": 1, "reason": "completed", "error": None}
        events = app.events(session)
    assert [it["seq"] for it in events] == list(range(1, len(events) + 1))
    assert " ".join(it["type"] for it in events if it["type"] not in ("assistant/chunk", "assistant/usage")) == (
        "session/settings inbox/add turn/start step/start user/message request/model request/system request/tools "
        "assistant/message tool/call tool/start tool/result step/end step/start assistant/message step/end turn/end"
    )
    first = next(it["data"] for it in events if it["type"] == "assistant/message")
    assert (first["text"], first["reasoning"], first["usage"], first["interrupted"]) == ("Look.", "Hm.", USAGE, False)
    assert first["tool_calls"][0].items() >= {"call": "call_1", "name": "glob", "arguments": {"pattern": "*"}}.items()


async def test_queue_gets_its_own_turn_steer_the_next_step_and_inject_wakes_nothing(tmp_path, server):
    server.script = [Say("One.", hold=(hold := threading.Event())), Say("Two."), Say("Three."), Say("Four.")]
    async with running(tmp_path, server) as app:
        session = await app.create()
        await app.sessions.prompt(session, "noted", "inject")
        assert app.log.summary(session).status == "idle"
        await app.sessions.prompt(session, "first")
        await app.until(session, "assistant/chunk")
        for text, mode in [("second", "queue"), ("steered", "steer"), ("injected", "inject"), ("third", "queue")]:
            await app.sessions.prompt(session, text, mode)
        hold.set()
        await app.until(session, "turn/end", 3)
        assert (app.log.summary(session).status, app.log.summary(session).title) == ("idle", "first")
    texts = ["noted", "first", "steered", "injected", "second", "third"]
    assert [it.user_texts for it in server.requests] == [texts[:2], texts[:4], texts[:5], texts]


async def test_a_key_is_accepted_once_even_across_a_restart(tmp_path, server):
    server.script = [Say("Once.")]
    async with running(tmp_path, server) as app:
        session = await app.create()
        first = await app.sessions.prompt(session, "Go.", key="k")
        await app.until(session, "turn/end")
    async with running(tmp_path, server) as app:
        assert await app.sessions.prompt(session, "Go.", key="k") == first
        assert len(app.of(session, "inbox/add")) == 1


@pytest.mark.parametrize("provider", PROVIDERS)
async def test_each_request_extends_the_last_and_a_restart_changes_no_byte(tmp_path, server, provider):
    server.script = [Say("Look.", "Hm.", [GLOB, GLOB]), Say("Done.", "So."), Say(hold=threading.Event()), Say("Yes.")]
    async with running(tmp_path, server, provider=provider) as app:
        await app.turn(session := await app.create())
        await app.sessions.prompt(session, "Sure?")
        await soon(lambda: len(server.requests) == 3)
    async with running(tmp_path, server, provider=provider) as app:
        assert (await app.until(session, "turn/end", 2))["reason"] == "completed"
    assert server.requests[2].raw == server.requests[3].raw
    bodies = [it.raw.replace(b',"cache_control":{"type":"ephemeral"}', b"") for it in server.requests]
    assert all(later.startswith(earlier[:-2]) for earlier, later in itertools.pairwise(bodies))


async def test_a_session_changes_provider_between_turns_with_whatever_a_model_sent(tmp_path, server):
    odd = [
        ("glob", '{"pattern": "\\ud83d"}', "functions.glob:0"),
        ("glob", {"pattern": "*"}, "functions.glob:0"),
        ("no such tool!", "", ""),
        ("glob", '{"pattern": ', "0"),
        ("glob", "[1]", "x" * 100),
        ("glob", '{"pattern": ' + "[" * 500 + "]" * 500 + "}"),
        ("glob", '{"pattern": 123456789012345678901234567890}'),
    ]
    server.script = [Say(calls=odd), Say(reasoning="Only thought.")]
    server.script += [say for _ in range(8) for say in (Say("", "Hm.", [GLOB]), Say("Done.", "So."))]
    env = {name: value for provider in PROVIDERS for name, value in server.env(provider).items()}
    async with running(tmp_path, server, env=env) as app:
        session = await app.create(model="deepseek/scripted")
        assert (await app.turn(session))["reason"] == "completed"
        for provider in [*PROVIDERS] * 2:
            await app.sessions.configure(session, f"{provider}/scripted")
            assert (await app.turn(session))["reason"] == "completed"
            assert server.requests[-1].dialect == provider
        calls = [it["call"] for it in app.of(session, "tool/call")]
    assert calls[0] == "functions.glob:0" == server.requests[1].call_ids[0]
    assert len(set(calls)) == len(calls) == len(odd) + 8


async def test_a_reply_cut_by_the_output_limit_runs_no_call(tmp_path, server):
    server.script = [Say("Half", calls=[("bash", {"command": "touch made"})], truncated=True), Say("Fine.")]
    async with running(tmp_path, server) as app:
        assert (await app.turn(session := await app.create()))["reason"] == "max-tokens"
        assert (await app.turn(session))["reason"] == "completed"
        assert not app.of(session, "tool/call")


async def test_pre_step_can_rewrite_and_reject(tmp_path, server):
    @listening(agent.PRE_STEP)
    async def censor(step, next):
        if step.messages[0].text == "rude":
            return Reject("Be nice.")
        return await next(attrs.evolve(step, messages=(*step.messages, UserMessage("Be brief.", origin="style"))))

    server.script = [Say("Yes.")]
    async with running(tmp_path, server, censor) as app:
        ended = await app.turn(session := await app.create(), "rude")
        assert (ended["reason"], ended["error"]["message"]) == ("rejected", "Be nice.")
        await app.turn(session, "kind")
        assert [it["text"] for it in app.of(session, "user/message")] == ["kind", "Be brief."]
    assert server.requests[0].user_texts == ["kind", "Be brief."]


async def test_what_the_request_hook_and_prompt_sections_change_is_logged(tmp_path, server):
    @listening(agent.REQUEST)
    async def narrow(setup, next):
        return await next(attrs.evolve(setup, tools=setup.tools[:1], model=attrs.evolve(setup.model, max_tokens=77)))

    @plugin
    async def sections(prompt: Prompt) -> None:
        prompt.add("00-broken", lambda _: 1 / 0)
        prompt.add("90-last", lambda _: "Mind the gap.")

    server.script = [Say("Yes.")]
    async with running(tmp_path, server, narrow, sections) as app:
        await app.turn(session := await app.create())
        [seen] = server.requests
        assert seen.tools == ["ask_user"] == [it["name"] for it in app.of(session, "request/tools")[0]["tools"]]
        assert seen.body["max_tokens"] == 77 == app.of(session, "request/model")[0]["max_tokens"]
        assert seen.system == app.of(session, "request/system")[0]["text"]
        assert seen.system.endswith("Mind the gap.")


async def test_the_stream_hook_can_answer_in_the_model_s_place(tmp_path, server):
    @listening(agent.STREAM)
    async def cached(stream, next):
        await stream.emit(Chunk("text", "From the cache."))
        return Reply()

    async with running(tmp_path, server, cached) as app:
        await app.turn(session := await app.create())
        assert (app.of(session, "assistant/message")[0]["text"], server.requests) == ("From the cache.", [])


async def test_the_error_hook_can_retry_what_the_default_would_not(tmp_path, server):
    @listening(agent.REQUEST_ERROR)
    async def insist(error, next):
        return Retry(0) if error.failure.code == "AUTH" and not error.retries else await next(error)

    server.script = [Say(status=401), Say(status=401)]
    async with running(tmp_path, server, insist) as app:
        assert (await app.turn(await app.create()))["error"]["code"] == "AUTH"
    assert len(server.requests) == 2


async def test_a_steer_at_turn_stopping_keeps_the_turn_going_and_status_is_announced(tmp_path, server):
    statuses = []

    @listening(agent.TURN_STOPPING)
    async def nag(it):
        if it.state.turn.steps == 1:
            await it.send("Run the tests.", "steer", "nag")

    server.script = [Say("Done."), Say("Now done.")]
    async with running(tmp_path, server, nag, listening(agent.STATUS)(lambda it: statuses.append(it.status))) as app:
        await app.turn(session := await app.create())
        assert len(app.of(session, "turn/start")) == 1
    assert (server.requests[1].user_texts[-1], statuses) == ("Run the tests.", ["running", "idle"])


@pytest.mark.parametrize(
    "hook", [agent.PRE_STEP, agent.REQUEST, agent.STREAM, agent.TURN_STOPPING], ids=lambda it: it.name
)
async def test_a_failing_listener_does_not_fail_the_turn(tmp_path, server, hook):
    async def fails(*_):
        raise KeyError

    server.script = [Say("Fine.")]
    async with running(tmp_path, server, listening(hook)(fails)) as app:
        assert (await app.turn(await app.create()))["reason"] == "completed"


async def test_the_key_stays_out_of_the_log_wherever_it_turns_up(tmp_path, server):
    (tmp_path / "leak").write_text(server.key)
    calls = [("bash", {"command": "env; cat ../leak; sleep 0.05"}), ("read", {"file_path": "../leak"})]
    server.script = [Say(calls=calls), Say(status=401, error_body={"error": {"message": f"Bad key {server.key}"}})]
    async with running(tmp_path, server) as app:
        await app.turn(await app.create(permission="full-access"), f"My key is {server.key}")
        stored = b"".join(path.read_bytes() for path in (tmp_path / "home").glob("log.*"))
    assert b"[redacted DEEPSEEK_API_KEY]" in stored
    assert server.key.encode() not in stored


async def test_an_idle_session_leaves_memory_and_comes_back_whole(tmp_path, server):
    server.script = [Say("One."), Say("Two.")]
    async with running(tmp_path, server, rows={"loop": {"config": {"idle_s": 0.01}}}) as app:
        await app.turn(session := await app.create())
        await soon(lambda: len(app.cell("loop").children) == 1 and not server._peers)
        await app.turn(session, "Again.")
    assert (server.requests[1].user_texts, server.requests[1].assistant_texts) == (["Go.", "Again."], ["One."])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cwd": "relative"}, "absolute path"),
        ({"cwd": "/no/such/folder"}, "is not a folder"),
        ({"model": "gpt"}, "provider/model"),
        ({"model": "antropic/x"}, "did you mean 'anthropic'"),
        ({"model": "anthropic/x"}, "no key for anthropic"),
    ],
)
async def test_a_session_that_could_not_work_is_not_created(tmp_path, server, options, message):
    async with running(tmp_path, server) as app:
        with pytest.raises(Refused, match=message):
            await app.sessions.create(**{"cwd": str(app.workspace), **options})
        assert app.log.sessions(10) == []


async def test_a_key_in_pieces_stays_out_and_its_mark_is_never_written_in_its_place(tmp_path, server):
    (tmp_path / "leak").write_text(key := server.key)
    calls = [("bash", {"command": "head -c 20 ../leak; sleep 0.1; tail -c +21 ../leak; sleep 0.1"})]
    calls += [("write", {"file_path": ".env", "content": "KEY=[redacted DEEPSEEK_API_KEY]"})]
    server.script = [
        Say(chunks=["It is ", *key, " not sk-scr", "atch but sk-scr"], gap=0.002, calls=calls),
        Say("Done."),
    ]
    async with running(tmp_path, server) as app:
        first = await app.sessions.prompt(session := await app.create(permission="full-access"), "Go.", key=key)
        await app.until(session, "turn/end")
        assert await app.sessions.prompt(session, "Go.", key=key) == first
        assert app.of(session, "assistant/message")[0]["text"].endswith(
            "[redacted DEEPSEEK_API_KEY] not sk-scratch but sk-scr"
        )
        for kind in ("assistant/chunk", "tool/output"):
            assert key[10:16] not in "".join(it["text"] for it in app.of(session, kind))
        assert "stands for a key" in app.of(session, "tool/result")[1]["text"]
        assert not (app.workspace / ".env").exists()


@pytest.mark.parametrize(
    ("hook", "change"), [(agent.PRE_STEP, {"messages": ("text",)}), (agent.REQUEST, {"system": None})]
)
@pytest.mark.parametrize("passes_on", [False, True])
async def test_a_listener_s_bad_value_is_passed_over(tmp_path, server, hook, change, passes_on):
    async def spoils(value, next):
        return await next(attrs.evolve(value, **change)) if passes_on else attrs.evolve(await next(value), **change)

    server.script = [Say("Fine.")]
    async with running(tmp_path, server, listening(hook)(spoils)) as app:
        assert (await app.turn(session := await app.create()))["reason"] == "completed"
        assert not app.of(session, "turn/resume")


async def test_a_turn_in_each_of_many_folders_leaves_nothing_in_memory(tmp_path, server):
    @listening(agent.STREAM)
    async def answer(stream, next):
        await stream.emit(Chunk("text", "Done."))
        return Reply()

    counts = []
    async with running(tmp_path, server, answer, rows={"loop": {"config": {"idle_s": 0}}}) as app:
        for number in range(200):
            (folder := app.workspace / str(number)).mkdir()
            await app.turn(await app.sessions.create(str(folder)))
            if number in (99, 199):
                await soon(lambda: len(app.cell("loop").children) == 1)
                gc.collect()
                counts.append(len(gc.get_objects()))
    assert counts[1] - counts[0] < 750  # the reader remembers the lineage of 1,024 sessions


async def test_an_idle_session_is_freed_without_the_collector(tmp_path, server):
    @listening(agent.STREAM)
    async def note(stream, next):
        held.add(stream.agent._session.journal)
        return await next(stream)

    server.script, held = (
        [Say(calls=[("glob", {"pattern": "*"})]), Say("Done."), Say("So", hold=threading.Event())],
        weakref.WeakSet(),
    )
    async with running(tmp_path, server, note, rows={"loop": {"config": {"idle_s": 0}}}) as app:
        gc.disable()
        try:
            await app.turn(await app.create())
            await app.sessions.prompt(session := await app.create(), "Go.")
            await app.until(session, "assistant/chunk")
            assert held
            await app.sessions.cancel(session)
            await soon(lambda: not held)
        finally:
            gc.enable()


async def test_a_vault_that_holds_only_keys_does_not_lose_the_gateway_s_address(tmp_path, server):
    class Vault:
        def get(self, name):
            return server.key if name == "DEEPSEEK_API_KEY" else None

        def advice(self, name):
            return "Ask the vault."

    @plugin
    async def vault() -> Credentials:
        return Vault()

    async with running(tmp_path, server, rows={"credentials": row(vault)}) as app:
        assert str(app.tree[Models]["deepseek"]._locate().url).startswith(server.url)

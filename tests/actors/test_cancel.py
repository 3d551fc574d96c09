import threading
import time

import attrs
import pytest
import trio

from callboard.actors import session as session_actor
from callboard.actors.seams import agent
from callboard.actors.seams import tools as seam
from callboard.actors.seams.tools import Tools
from callboard.supervisor.compose import plugin
from callboard.supervisor.hooks import Hooks
from callboard.supervisor.refusal import Refused
from support.model_server import PROVIDERS, USAGE, Say
from support.processes import marker, sleepers
from support.runtime import running, soon


def held(*chunks):
    return Say(chunks=chunks, hold=threading.Event())


@pytest.mark.parametrize("provider", PROVIDERS)
async def test_a_cancelled_stream_is_closed_and_its_text_is_kept(tmp_path, server, provider):
    server.script = [attrs.evolve(held("a ", "b ", "c"), reasoning="Hm."), Say("Next.")]
    async with running(tmp_path, server, provider=provider) as app:
        await app.sessions.prompt(session := await app.create(), "Go.")
        await soon(lambda: "".join(it["text"] for it in app.of(session, "assistant/chunk")).endswith("c"))
        assert (await app.sessions.cancel(session)).turn == 1
        [message], [ended] = app.of(session, "assistant/message"), app.of(session, "turn/end")
        assert (message["text"], message["reasoning"], message["interrupted"]) == ("a b c", "Hm.", True)
        assert ended["reason"] == "cancelled"
        if provider == "anthropic":  # the only one that reports before the end
            assert message["usage"]["cache_read"] == USAGE["cache_read"]
        await soon(server.requests[0].hung_up.is_set)
        assert (await app.turn(session))["reason"] == "completed"
    assert server.requests[1].assistant_texts == ["a b c"]


HOOKS = [agent.PRE_STEP, agent.REQUEST, agent.STREAM, agent.REQUEST_ERROR, agent.TURN_STOPPING]
HOOKS += [seam.PRE_EXECUTE, seam.EXECUTE, seam.POST_EXECUTE, seam.FS_ACCESS]


@pytest.mark.parametrize("hook", HOOKS, ids=lambda it: it.name)
async def test_a_cancel_reaches_into_any_hook(tmp_path, server, hook):
    entered = trio.Event()

    @plugin
    async def stuck(hooks: Hooks) -> None:
        @hooks.on(hook)
        async def listener(value, next=None):
            if not entered.is_set():
                entered.set()
                await trio.sleep_forever()
            return next and await next(value)

    write = Say(calls=[("write", {"file_path": "a", "content": "a"})])
    server.script = lambda seen: {1: Say(status=500), 2: write}.get(len(server.requests), Say("Done."))
    async with running(tmp_path, server, stuck) as app:
        await app.sessions.prompt(session := await app.create(), "Go.")
        await entered.wait()
        hit = await app.sessions.cancel(session)
        assert [it.text for it in hit.withdrawn] == ["Go."] * (hook is agent.PRE_STEP)
        assert [it["reason"] for it in app.of(session, "turn/end")] == ["cancelled"]
        statuses = [it["status"] for it in app.of(session, "tool/result")]
        assert len(statuses) == len(app.of(session, "tool/call"))
        assert (app.workspace / "a").exists() == (statuses == ["ok"])
        assert (await app.turn(session))["reason"] == "completed"


async def test_a_cancel_ends_a_backoff_and_a_wait_for_the_first_byte(tmp_path, server):
    answer = threading.Event()
    limited = Say(status=429, headers={"Retry-After": "600"})
    server.script = lambda seen: limited if len(server.requests) == 1 else answer.wait(20) and Say("Late.")
    async with running(tmp_path, server) as app:
        await app.sessions.prompt(session := await app.create(), "Go.")
        assert (await app.until(session, "step/retry"))["delay_s"] == 600
        await app.sessions.cancel(session)
        await app.sessions.prompt(session, "Again.")
        await soon(lambda: len(server.requests) == 2)
        await app.sessions.cancel(session)
        assert [it["reason"] for it in app.of(session, "turn/end")] == ["cancelled"] * 2
    answer.set()


def three_commands(mark):
    commands = ["echo first", f"echo partial; sleep {mark}", "touch third"]
    return Say(calls=[("bash", {"command": command}, f"c{number}") for number, command in enumerate(commands)])


async def test_each_call_of_a_cancelled_step_gets_its_one_result(tmp_path, server):
    server.script = [three_commands(mark := marker()), Say("Next.")]
    async with running(tmp_path, server) as app:
        await app.sessions.prompt(session := await app.create(permission="full-access"), "Go.")
        await soon(lambda: sleepers(mark))
        await app.sessions.cancel(session)
        assert not sleepers(mark)
        first, second, third = app.of(session, "tool/result")
        assert [it["status"] for it in (first, second, third)] == ["ok", "cancelled", "cancelled"]
        assert second["text"].endswith("partial\n")
        assert "Nothing was done" in third["text"]
        assert (await app.turn(session))["reason"] == "completed"
        assert not (app.workspace / "third").exists()


@pytest.mark.parametrize(("calls", "statuses"), [(["c1"], "ok cancelled ok"), (["c2", "c1"], "ok cancelled cancelled")])
async def test_one_call_can_be_cancelled_while_the_turn_goes_on(tmp_path, server, calls, statuses):
    server.script = [three_commands(mark := marker()), Say("Done.")]
    async with running(tmp_path, server) as app:
        await app.sessions.prompt(session := await app.create(permission="full-access"), "Go.")
        await soon(lambda: sleepers(mark))
        with pytest.raises(Refused, match="no call 'c9'"):
            await app.sessions.cancel(session, call="c9")
        assert (await app.sessions.cancel(session, call="c0")).turn is None
        for call in calls:
            assert (await app.sessions.cancel(session, call=call)).turn == 1
        assert not sleepers(mark)
        assert (await app.until(session, "turn/end"))["reason"] == "completed"
        assert " ".join(it["status"] for it in app.of(session, "tool/result")) == statuses


@pytest.mark.parametrize("keep_queue", [False, True])
async def test_queued_input_is_returned_or_runs_at_once(tmp_path, server, keep_queue):
    server.script = [held("a"), Say("Next.")]
    async with running(tmp_path, server) as app:
        await app.sessions.prompt(session := await app.create(), "first")
        await app.until(session, "assistant/chunk")
        ids = [await app.sessions.prompt(session, mode, mode) for mode in ("queue", "steer")]
        hit = await app.sessions.cancel(session, keep_queue)
        assert [it.input for it in hit.withdrawn] == ([] if keep_queue else ids)
        if not keep_queue:
            await app.sessions.prompt(session, "new")
        await app.until(session, "turn/end", 2)
    assert server.requests[1].user_texts[1:] == (["queue", "steer"] if keep_queue else ["new"])


async def test_a_late_cancel_that_names_its_turn_misses_the_next(tmp_path, server):
    server.script = [Say("One."), second := held("a")]
    async with running(tmp_path, server) as app:
        await app.turn(session := await app.create())
        await app.sessions.prompt(session, "Two.")
        await soon(lambda: len(server.requests) == 2)
        assert await app.sessions.cancel(session, turn=1) == agent.Cancelled(None)
        second.hold.set()
        assert (await app.until(session, "turn/end", 2))["reason"] == "completed"
        assert await app.sessions.cancel(session) == agent.Cancelled(None)


async def test_a_cancel_stops_the_work_past_a_blocked_log_and_a_full_mailbox(tmp_path, server, monkeypatch):
    monkeypatch.setattr(session_actor, "MAILBOX", 3)
    server.script = [three_commands(mark := marker())]
    answers = []

    async def attempt(method, *args):
        try:
            answers.append(await method(*args))
        except Refused as refusal:
            answers.append(refusal.code)

    async with running(tmp_path, server) as app, trio.open_nursery() as nursery:
        await app.sessions.prompt(session := await app.create(permission="full-access"), "Go.")
        await app.until(session, "tool/output")
        app.log.reader.db.execute("PRAGMA query_only = OFF; BEGIN IMMEDIATE")
        for _ in range(5):
            nursery.start_soon(attempt, app.sessions.prompt, session, "More.")
            await trio.sleep(0.01)
        nursery.start_soon(attempt, app.sessions.cancel, session)
        await soon(lambda: not sleepers(mark))
        assert answers == ["overloaded"]
        app.log.reader.db.execute("ROLLBACK")
        await soon(lambda: len(answers) == 6)
        assert [it.input for it in answers[-1].withdrawn] == answers[1:-1]


async def test_an_effect_that_may_outlive_its_cancel_is_reported_as_unknown(tmp_path, server):
    @attrs.frozen
    class Slow:
        pass

    @plugin
    async def threaded(tools: Tools) -> None:
        @tools.register(Slow)
        async def slow(args, call):
            return await trio.to_thread.run_sync(time.sleep, 0.3, abandon_on_cancel=True)

    server.script = [Say(calls=[("slow", {})])]
    async with running(tmp_path, server, threaded) as app:
        await app.sessions.prompt(session := await app.create(), "Go.")
        await app.until(session, "tool/start")
        await app.sessions.cancel(session)
        assert "outcome is unknown" in app.of(session, "tool/result")[0]["text"]

import threading

import pytest

from support.model_server import USAGE, Say
from support.processes import marker, sleepers
from support.runtime import running

STEP = sum(USAGE.values())


def busy(server):
    return lambda seen: Say(calls=[("glob", {"pattern": f"a{len(server.requests)}"})])


def budget(**scopes):
    return {"provider": "anthropic", "rows": {"budgets": {"config": scopes}}}


@pytest.mark.parametrize(("limit", "code"), [({"steps": 3}, "STEPS"), ({"tokens": 2 * STEP + 1}, "TOKENS")])
@pytest.mark.parametrize("scope", ["turn", "session"])
async def test_a_budget_ends_the_turn_and_a_session_s_lasts_until_a_fork(tmp_path, server, scope, limit, code):
    server.script = busy(server)
    async with running(tmp_path, server, **budget(**{scope: limit})) as app:
        ended = await app.turn(session := await app.create())
        assert (ended["reason"], ended["error"]["code"], len(server.requests)) == (
            "budget",
            f"{scope.upper()}_{code}",
            3,
        )
    async with running(tmp_path, server, **budget(**{scope: limit})) as app:
        assert (await app.turn(session))["reason"] == "budget"
        assert len(server.requests) == (before := 6 if scope == "turn" else 3)
        await app.turn(await app.sessions.fork(session))
        assert len(server.requests) == before + 3


@pytest.mark.parametrize("scope", ["turn", "session"])
async def test_a_budget_of_time_stops_a_running_command(tmp_path, server, scope):
    server.script = [Say(calls=[("bash", {"command": f"sleep {(mark := marker())}"})]), Say("Quick.")]
    async with running(tmp_path, server, **budget(**{scope: {"seconds": 1}})) as app:
        ended = await app.turn(session := await app.create())
        assert (ended["reason"], ended["error"]["code"], sleepers(mark)) == ("budget", f"{scope.upper()}_SECONDS", [])
        assert app.of(session, "tool/result")[0]["status"] == "cancelled"
        assert (await app.turn(session))["reason"] == ("completed" if scope == "turn" else "budget")
        assert len(server.requests) == (2 if scope == "turn" else 1)


@pytest.mark.parametrize(
    ("command", "steps"), [(lambda n: "true", 8), (lambda n: f"echo {n % 2}", 9), (lambda n: "echo >> f; wc -l f", 48)]
)
async def test_repeated_calls_draw_reminders_and_then_stop_the_turn(tmp_path, server, command, steps):
    server.script = lambda seen: Say(calls=[("bash", {"command": command(len(server.requests))})])
    async with running(tmp_path, server) as app:
        ended = await app.turn(session := await app.create(permission="full-access"))
        assert (ended["reason"], ended["error"]["code"], len(server.requests)) == ("budget", "REPEATED_CALLS", steps)
        assert [it["origin"] for it in app.of(session, "user/message")] == ["user", "repeats", "repeats"]
        await app.turn(session)
        assert len(server.requests) == 2 * steps


async def test_by_default_nothing_limits_a_turn_that_makes_progress(tmp_path, server):
    server.script = lambda seen: busy(server)(seen) if len(server.requests) < 120 else Say("Done.")
    async with running(tmp_path, server) as app:
        assert (await app.turn(session := await app.create()))["reason"] == "completed"
        assert len(app.of(session, "user/message")) == 1


async def test_compaction_does_not_hide_repeats(tmp_path, server):
    server.script = lambda seen: Say(calls=[("read", {"file_path": "a"})])
    async with running(tmp_path, server, env={"CALLBOARD_CONTEXT_WINDOW": "32000"}) as app:
        (app.workspace / "a").write_text(f"{'a' * 99}\n" * 440)
        assert (await app.turn(session := await app.create()))["error"]["code"] == "REPEATED_CALLS"
        assert (len(server.requests), bool(app.of(session, "context/compacted"))) == (8, True)


async def test_a_budget_loses_no_input_that_came_during_the_last_step(tmp_path, server):
    server.script = [Say("So", calls=[("glob", {"pattern": "*"})], hold=(hold := threading.Event())), Say("Heard.")]
    async with running(tmp_path, server, **budget(turn={"steps": 1})) as app:
        await app.sessions.prompt(session := await app.create(), "Go.")
        await app.until(session, "assistant/chunk")
        for mode in ("inject", "steer"):
            await app.sessions.prompt(session, mode, mode)
        hold.set()
        await app.until(session, "turn/end", 2)
    assert server.requests[1].user_texts == ["Go.", "inject", "steer"]

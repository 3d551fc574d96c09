"""Crashed actors, provider trouble, a full disk and damaged rows. Dead processes are in tests/e2e."""

import contextlib
import threading

import apsw
import attrs
import pytest
import trio

from callboard.actors.plugins.policies.retry import Config as RetryConfig
from callboard.actors.seams import agent
from callboard.actors.seams.models import Failure, Models, Reply
from callboard.actors.seams.tools import Effect, Tools
from callboard.storage.events import Chunk
from callboard.supervisor.compose import plugin
from callboard.supervisor.hooks import Hooks
from callboard.supervisor.refusal import Refused
from support.model_server import Say
from support.runtime import running, soon


@attrs.frozen
class Nothing:
    pass


@pytest.mark.parametrize("victim", ["loop/{}/lead", "loop/{}", "loop", "log/writer", "models"])
async def test_a_turn_outlives_the_crash_of_any_actor_under_it(tmp_path, server, victim):
    server.script = [Say("Half", hold=threading.Event()), Say("Whole."), Say("Queued.")]
    async with running(tmp_path, server) as app:
        await app.sessions.prompt(session := await app.create(), "Go.")
        await app.until(session, "assistant/chunk")
        await app.sessions.prompt(session, "Then this.")
        app.cell(victim.format(session)).crash(RuntimeError("planted"))
        await soon(lambda: len(server.requests) == 3)
        await app.until(session, "turn/end", 2)
        said = [(it["text"], it["interrupted"]) for it in app.of(session, "assistant/message")]
        assert said == [("Half", True), ("Whole.", False), ("Queued.", False)]
        assert [(it["turn"], it["reason"]) for it in app.of(session, "turn/end")] == [
            (1, "completed"),
            (2, "completed"),
        ]


@pytest.mark.parametrize(
    ("way", "runs", "status", "text"),
    [("again", 2, "ok", "ran"), ("reconcile", 1, "ok", "looked"), ("unknown", 1, "unknown", "so far")],
)
async def test_a_plugin_s_tool_declares_what_becomes_of_a_call_that_had_begun(
    tmp_path, server, way, runs, status, text
):
    began = []

    async def look(args, call):
        return "looked"

    @plugin
    async def slow(tools: Tools) -> None:
        @tools.register(Nothing, **{"again": {"effect": Effect.READS}, "reconcile": {"reconcile": look}}.get(way, {}))
        async def work(args, call):
            began.append(call.id)
            await call.output("so far")
            if len(began) == 1:
                await trio.sleep_forever()
            return "ran"

    server.script = [Say(calls=[("work", {}), ("write", {"file_path": "later", "content": ""})]), Say("Done.")]
    async with running(tmp_path, server, slow) as app:
        await app.sessions.prompt(session := await app.create(), "Go.")
        await app.until(session, "tool/output")
        app.cell(f"loop/{session}").crash(RuntimeError("planted"))
        await app.until(session, "turn/end")
        first, second = app.of(session, "tool/result")
    assert (len(began), first["status"], second["status"]) == (runs, status, "ok")
    assert first["text"].endswith(text)


async def test_a_turn_that_keeps_crashing_is_parked_and_harms_no_other(tmp_path, server):
    @plugin
    async def broken(models: Models) -> None:
        class Broken:
            def __getattr__(self, name):
                return getattr(models["deepseek"], name)

            def choose(self, name):
                return attrs.evolve(models["deepseek"].choose(name), provider="broken")

            def connect(self):
                raise KeyError("planted")

        models.add("broken", Broken())

    server.script = [Say("Fine", hold=(hold := threading.Event())), Say("Mended.")]
    async with running(tmp_path, server, broken) as app:
        await app.sessions.prompt(other := await app.create(), "Go.")
        ended = await app.turn(session := await app.create(model="broken/x"))
        assert (ended["reason"], ended["error"]["code"]) == ("interrupted", "PARKED")
        hold.set()
        assert (await app.until(other, "turn/end"))["reason"] == "completed"
        assert not app.of(other, "turn/resume")
        await app.sessions.configure(session, "deepseek/scripted")
        assert (await app.turn(session))["reason"] == "completed"


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        (Say(status=500), "SERVER"),
        (Say(status=429), "RATE_LIMIT"),
        (Say("Half", cut=True), "NETWORK"),
        (Say(raw=b"data: {nonsense\n\n"), "MALFORMED"),
        (Say(raw=b""), "NETWORK"),
        (Say(""), "EMPTY"),
        (Say("Half", hold=threading.Event()), "TIMEOUT"),
    ],
)
async def test_a_passing_fault_is_logged_and_retried_with_the_same_request(tmp_path, server, fault, code):
    server.script = [fault, Say("Whole.")]
    rows = {"model-deepseek": {"config": {"idle_timeout_s": 0.5}}}
    async with running(tmp_path, server, rows=rows) as app:
        assert (await app.turn(session := await app.create()))["reason"] == "completed"
        assert [it["error"]["code"] for it in app.of(session, "step/retry")] == [code]
    assert server.requests[0].raw == server.requests[1].raw


@pytest.mark.parametrize(("status", "code"), [(401, "AUTH"), (402, "QUOTA"), (400, "BAD_REQUEST")])
async def test_a_lasting_fault_ends_the_turn_at_once_and_the_queue_goes_on(tmp_path, server, status, code):
    server.script = [Say(status=status), Say("Fine.")]
    async with running(tmp_path, server) as app:
        session = await app.create()
        for _ in range(2):
            await app.sessions.prompt(session, "Go.")
        await app.until(session, "turn/end", 2)
        first, second = app.of(session, "turn/end")
    assert (first["reason"], first["error"]["code"], second["reason"]) == ("error", code, "completed")


async def test_a_retry_after_is_still_honoured_after_a_restart(tmp_path, server):
    server.script = [Say(status=429, headers={"Retry-After": "1"}), Say("Fine.")]
    async with running(tmp_path, server) as app:
        await app.sessions.prompt(session := await app.create(), "Go.")
        retry = await app.until(session, "step/retry")
    async with running(tmp_path, server) as app:
        await app.until(session, "turn/end")
        assert next(it["time"] for it in app.events(session) if it["type"] == "assistant/chunk") >= retry["at"]


@pytest.mark.parametrize(
    ("failure", "outage_s", "reason"),
    [
        (Failure("SERVER", "down"), 45 * 60, "completed"),
        (Failure("RATE_LIMIT", "later", 7200), 7000, "completed"),
        (Failure("NETWORK", "down"), 10**9, "error"),
        (Failure("EMPTY", "nothing"), 10**9, "error"),
    ],
)
async def test_the_daemon_rides_out_a_long_outage_but_not_an_endless_one(
    tmp_path, server, mock_clock, failure, outage_s, reason
):
    @plugin
    async def outage(hooks: Hooks) -> None:
        @hooks.on(agent.STREAM)
        async def answer(stream, next):
            if trio.current_time() < outage_s:
                return failure
            await stream.emit(Chunk("text", "Back."))
            return Reply()

    async with running(tmp_path, server, outage, rows={"retry": {}}) as app:
        await app.sessions.prompt(session := await app.create(), "Go.")
        while not (ended := app.of(session, "turn/end")):
            await trio.to_thread.run_sync(lambda: None)
            mock_clock.jump(10)
        retries = len(app.of(session, "step/retry"))
    assert ended[0]["reason"] == reason
    assert retries == RetryConfig().paid_attempts if failure.code == "EMPTY" else retries < 100


@contextlib.contextmanager
def full_disk(log):
    """SQLite's own limit on the file's size, which fails a write as a full disk does."""
    db = log.writer._db
    db.pragma("max_page_count", 1)
    yield
    db.pragma("max_page_count", 1 << 30)


async def test_on_a_full_disk_nothing_is_acknowledged_or_begun_and_work_goes_on_later(tmp_path, server):
    command = "touch made # " + "x" * 50_000
    server.script = [
        Say("Now.", calls=[("bash", {"command": command})], hold=(hold := threading.Event())),
        Say("Done."),
    ]
    async with running(tmp_path, server) as app:
        await app.sessions.prompt(session := await app.create(permission="full-access"), "Go.")
        await app.until(session, "assistant/chunk")
        with full_disk(app.log):
            with pytest.raises(Refused, match="disk is full"):
                await app.sessions.prompt(session, "y" * 50_000)
            hold.set()
            await soon(lambda: app.log.writer.trouble)
            for refused in (app.sessions.prompt(session, "z"), app.create()):
                with pytest.raises(Refused, match="disk is full"):
                    await refused
            assert not (app.workspace / "made").exists()
            assert not app.of(session, "tool/call")
        assert (await app.until(session, "turn/end"))["reason"] == "completed"
        assert (app.workspace / "made").exists()
        assert len(app.of(session, "inbox/add")) == 1


async def test_a_session_goes_on_whichever_one_of_its_rows_is_damaged(tmp_path, server):
    globs = Say("Look.", "Hm.", [("glob", {"pattern": "*"})] * 2)
    server.script = lambda seen: (
        globs if seen.user_texts[-1] == "Look." and not seen.results_since_user else Say("Done.")
    )
    async with running(tmp_path, server, provider="anthropic") as app:
        sessions, seq = [], 0
        while seq == 0 or len(sessions) < seq:
            sessions.append(session := await app.create())
            await app.turn(session, "Look.")
            await app.turn(session, "More.")
            seq = max(seq, len(app.events(session)))
    with contextlib.closing(apsw.Connection(str(tmp_path / "home/log.sqlite"))) as db:
        db.execute("UPDATE events SET data = CAST(x'ff' AS TEXT) || substr(data, 2) WHERE seq = session")
    server.expect_refusals = True
    async with running(tmp_path, server, provider="anthropic") as app:
        for session in sessions:
            before = len(app.of(session, "user/message"))
            await app.sessions.prompt(session, "After.")
            await soon(lambda session=session: app.log.summary(session).status == "idle")
            assert app.of(session, "turn/end")[-1]["reason"] == "completed"
            assert [it["text"] for it in app.of(session, "user/message")[before:]] == ["After."]
        assert sum(len(app.of(session, "log/damaged")) for session in sessions) >= seq - 2
    assert set(server.refusals) <= {"anthropic: invalid signature, or a changed prefix"}  # then it is sent without


async def test_a_start_paces_interrupted_turns_but_not_one_that_a_client_opens(tmp_path, server):
    server.script = lambda seen: Say("Half", hold=threading.Event())
    async with running(tmp_path, server) as app:
        for session in (sessions := [await app.create() for _ in range(9)]):
            await app.sessions.prompt(session, session)
            await app.until(session, "assistant/chunk")
    server.script = lambda seen: Say("Whole.")
    async with running(tmp_path, server, rows={"loop": {"config": {"resume_per_s": 1}}}) as app:
        await app.sessions.open(sessions[-1])
        await app.until(sessions[-1], "turn/end")
        assert not app.of(sessions[-2], "turn/resume")
    async with running(tmp_path, server) as app:
        assert {(await app.until(session, "turn/end"))["reason"] for session in sessions} == {"completed"}

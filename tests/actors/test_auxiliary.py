import contextlib
import json
import threading

import apsw
import attrs
import pytest
import trio

from callboard.actors.seams.auxiliary import LONGEST_OUTPUT, Auxiliary, Clarifier, Compactor, ModelConfig, Question
from callboard.storage import spending
from callboard.storage.answers import Exchange, Policy
from callboard.storage.events import Title, Usage, UserMessage
from callboard.storage.ledger import CallFailure, without_path
from callboard.supervisor.compose import plugin
from callboard.supervisor.refusal import Refused
from support.model_server import PROVIDERS, USAGE, Say
from support.runtime import running, soon

REPORTED = Usage(**USAGE)
DAEMON = {"profile": "web", "rows": {"websocket": {"disabled": True}, "titles": {"config": {"idle_s": 0.01}}}}


def asking(text="Well?", tokens=10):
    return Question("Be brief.", (UserMessage(text),), Usage(tokens))


async def ask(app, session, call="c", request=None, purpose="clarify", **model):
    return await app.tree[Auxiliary].run(call, session, purpose, ModelConfig(**model), request or asking())


def rows(app):
    return app.log.reader.all("SELECT call, state FROM auxiliary_calls ORDER BY started")


def views(app, session):
    return spending.views(spending.spent(app.log.reader, session))


@contextlib.asynccontextmanager
async def session_of(tmp_path, server, *plugins, provider="anthropic", **options):
    async with running(tmp_path, server, *plugins, provider=provider, **options) as app:
        yield app, await app.create()


@contextlib.asynccontextmanager
async def in_flight(app, server, session, call="held", request=None):
    """A call that has reported its input and is still streaming. Its outcome is put in the list."""
    server.auxiliary, outcomes = (
        lambda seen, usual=server.auxiliary: Say("So", hold=hold) if first.pop() else usual(seen),
        [],
    )
    hold, first = threading.Event(), [False] * 99 + [True]

    async def run():
        outcomes.append(await ask(app, session, call, request))

    async with trio.open_nursery() as nursery:
        nursery.start_soon(run)
        await soon(lambda: app.log.reader.value("SELECT usage_recorded FROM auxiliary_calls WHERE call = ?", call))
        yield outcomes, nursery
        hold.set()


@pytest.mark.parametrize("provider", PROVIDERS)
async def test_a_call_offers_no_tools_stays_out_of_the_transcript_and_replays_without_output(
    tmp_path, server, provider
):
    async with session_of(tmp_path, server, provider=provider) as (app, session):
        live, again = await ask(app, session), await ask(app, session)
        assert (live.state, live.output, live.replayed, live.usage_recorded) == ("succeeded", "In short.", False, True)
        assert again == attrs.evolve(live, replayed=True, output=None)
        assert len(app.events(session)) == 1
    [seen] = server.asides
    assert (seen.system, seen.user_texts, "tools" in seen.body) == ("Be brief.", ["Well?"], False)


async def test_the_row_is_committed_before_the_callback_which_gets_the_resolved_configuration(tmp_path, server):
    given = []

    async def prepare(resolved):
        given.extend([rows(app), len(server.asides), resolved])
        return asking("Prepared.")

    async with session_of(tmp_path, server, env={"CALLBOARD_CONTEXT_WINDOW": "9000"}) as (app, session):
        await ask(app, session, request=prepare, max_tokens=55)
    before, sent, resolved = given
    assert (before, sent) == ([("c", "running")], 0)
    assert (resolved.model.max_tokens, resolved.defaults.max_tokens, resolved.context_window) == (55, 8192, 9000)
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        resolved.model.max_tokens = 1
    assert (server.asides[0].user_texts, server.asides[0].body["max_tokens"]) == (["Prepared."], 55)


async def test_of_two_racing_reservations_only_one_fits_even_across_processes(tmp_path, server):
    server.auxiliary, outcomes = lambda seen: Say("So", hold=hold), []
    hold, prepared = threading.Event(), []

    async def prepare(_):
        prepared.append(1)
        await soon(lambda: len(prepared) == 2)
        return asking(tokens=600)

    async def race(racer, call):
        outcomes.append(await ask(racer, session, call, prepare))
        hold.set()

    async with (
        session_of(tmp_path, server) as (app, session),
        running(tmp_path, server, provider="anthropic", owner="run") as other,
    ):
        await app.tree[Auxiliary].set_policy(session, Policy(total_tokens=1000))
        async with trio.open_nursery() as nursery:
            nursery.start_soon(race, app, "a")
            nursery.start_soon(race, other, "b")
    assert [it.failure for it in outcomes] == [CallFailure("limit", "TOTAL_TOKENS"), None]
    assert len(server.asides) == 1


async def test_the_report_is_the_truth_even_above_the_reservation_and_the_limit(tmp_path, server):
    async with session_of(tmp_path, server, rows={"auxiliary": {"config": {"total_tokens": 20}}}) as (app, session):
        assert (await ask(app, session)).usage == REPORTED == views(app, session)["auxiliary"]
        assert (await ask(app, session, "d", asking(tokens=1))).failure.code == "TOTAL_TOKENS"
        await app.tree[Auxiliary].set_policy(session, Policy(total_tokens=REPORTED.total + 1))
    async with running(tmp_path, server, provider="anthropic") as app:
        assert app.tree[Auxiliary].policy(session) == Policy(4, 10_000, REPORTED.total + 1)
        assert (await ask(app, session, "e", asking(tokens=1))).state == "succeeded"


async def test_limits_on_calls_and_conflicts_leave_every_row_as_it_was(tmp_path, server):
    async with session_of(tmp_path, server, rows={"auxiliary": {"config": {"ledger_rows": 3}}}) as (app, session):
        auxiliary, other = app.tree[Auxiliary], await app.create()
        await auxiliary.set_policy(session, Policy(concurrent_calls=1, total_calls=2))
        async with in_flight(app, server, session):
            assert (await ask(app, session)).failure == CallFailure("limit", "CONCURRENT_CALLS")
            assert (await ask(app, session, "held")).failure == CallFailure("conflict", "CALL_ACTIVE")
        for outcome in (await ask(app, other, "held"), await ask(app, session, "held", purpose="compaction")):
            assert outcome.failure == CallFailure("conflict", "CALL_ID_REUSED")
        assert [(await ask(app, session, call)).failure for call in "ab"] == [None, CallFailure("limit", "TOTAL_CALLS")]
        await auxiliary.set_policy(session, Policy())
        assert [(await ask(app, session, call)).failure for call in "bc"] == [None, CallFailure("limit", "LEDGER_ROWS")]
        assert rows(app) == [(call, "succeeded") for call in ("held", "a", "b")]


def chat(usage):
    chunk = {"choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}], "usage": usage}
    return Say(raw=f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode())


@pytest.mark.parametrize(
    ("provider", "say", "failure", "recorded"),
    [
        ("openai", chat(None), None, False),
        ("openai", chat({"prompt_tokens": 0, "completion_tokens": 0}), None, True),
        ("openai", Say(status=402), ("quota", "QUOTA"), False),
        (
            "openai",
            Say(status=400, error_body="maximum context length"),
            ("context_window", "CONTEXT_WINDOW_EXCEEDED"),
            False,
        ),
        ("anthropic", Say("Half", cut=True), ("error", "NETWORK"), True),
        ("openai", Say("😀" * (LONGEST_OUTPUT // 2)), None, True),
        ("openai", Say("😀" * (LONGEST_OUTPUT // 2) + "!"), ("limit", "OUTPUT_TOO_LONG"), True),
    ],
)
async def test_a_failure_is_a_category_and_a_code_and_keeps_its_usage(
    tmp_path, server, provider, say, failure, recorded
):
    server.auxiliary = lambda seen: say
    async with session_of(tmp_path, server, provider=provider) as (app, session):
        live, replayed = await ask(app, session), await ask(app, session)
    assert (live.failure, live.usage_recorded, live.output is None) == (
        failure and CallFailure(*failure),
        recorded,
        bool(failure),
    )
    assert replayed == attrs.evolve(live, replayed=True, output=None)


@pytest.mark.parametrize("by", ["caller", "client", "withdrawal", "storage"])
async def test_a_call_is_stopped_by_its_caller_a_client_or_the_end_of_the_service(tmp_path, server, by):
    async with session_of(tmp_path, server) as (app, session):
        handle = app.tree[Auxiliary]
        async with in_flight(app, server, session) as (outcomes, nursery):
            if by == "caller":
                nursery.cancel_scope.cancel()
            elif by == "client":
                assert await handle.cancel("held") == "cancelled"
            else:
                app.cell("log" if by == "storage" else "auxiliary").crash(RuntimeError())
            with trio.CancelScope(shield=True):
                await soon(server.asides[0].hung_up.is_set)
        assert [it.failure for it in outcomes] == [CallFailure("aborted", "ABORTED")] * (by != "caller")
        await app.tree.settled()
        replayed = await ask(app, session, "held")
        assert (replayed.state, replayed.usage.cache_read) == ("cancelled", USAGE["cache_read"])
        assert (await app.tree[Auxiliary].cancel("held"), await app.tree[Auxiliary].cancel("x")) == ("cancelled", None)
        if by in ("withdrawal", "storage"):
            stale = await handle.run("d", session, "clarify", ModelConfig(), asking())
            assert stale.failure == CallFailure("unavailable", "SERVICE_WITHDRAWN")
            with pytest.raises(Refused, match="withdrawn"):
                handle.policy(session)
            assert (await ask(app, session, "d")).state == "succeeded"


@pytest.mark.parametrize(
    ("spoil", "code"),
    [
        ("PRAGMA user_version = 99", "WRONG_FORMAT"),
        ("UPDATE auxiliary_calls SET output = -1", "INVALID_ROW"),
        ("UPDATE auxiliary_calls SET state = 'odd'", "INVALID_ROW"),
        ("UPDATE auxiliary_calls SET state = 'failed'", "INVALID_ROW"),
        ("INSERT INTO auxiliary_policies SELECT session, created, NULL, -1, NULL FROM sessions", "INVALID_ROW"),
    ],
)
async def test_a_ledger_that_cannot_be_trusted_stops_calls_and_says_so(tmp_path, server, spoil, code):
    async with session_of(tmp_path, server) as (app, session):
        await ask(app, session)
        assert (await app.tree[Auxiliary].capability(session)).healthy
        with contextlib.closing(apsw.Connection(str(tmp_path / "home/log.sqlite"))) as db:
            db.execute(spoil)
        assert (await ask(app, session, "d")).failure == CallFailure("unavailable", code)
        capability = await app.tree[Auxiliary].capability(session)
    assert (capability.healthy, bool(capability.reason), len(server.asides)) == (False, True, 1)


async def test_what_is_wrong_with_a_call_is_found_before_any_provider_is_called(tmp_path, server):
    @plugin
    async def reviewer(auxiliary: Auxiliary) -> None:
        auxiliary.register_purpose("review")

    async def broken(_):
        raise KeyError

    async with session_of(tmp_path, server, reviewer) as (app, session):
        outcomes = [
            await ask(app, "nope"),
            await ask(app, session, "/a/path"),
            await ask(app, session, purpose="gossip"),
            await ask(app, session, "a", model="nobody/x"),
            await ask(app, session, "b", broken),
            await ask(app, session, "c", asking(tokens=-1)),
        ]
        codes = "NO_SESSION INVALID_CALL_ID UNKNOWN_PURPOSE NO_PROVIDER CRASHED INVALID_REQUEST"
        assert (" ".join(it.failure.code for it in outcomes), server.asides) == (codes, [])
        assert (await ask(app, session, "d", purpose="review")).state == "succeeded"


async def test_a_fork_and_a_reused_id_start_clean(tmp_path, server):
    server.script = [Say("Done.")]
    async with session_of(tmp_path, server) as (app, session):
        await app.turn(session)
        await ask(app, session)
        await app.tree[Auxiliary].set_policy(session, Policy(total_calls=0))
        assert views(app, session) == {"official": REPORTED, "auxiliary": REPORTED, "combined": REPORTED + REPORTED}
        fork = await app.sessions.fork(session)
        assert views(app, fork)["combined"] == Usage()
        assert (await ask(app, fork, "d")).state == "succeeded"
        await app.log.transact(lambda db: db.execute("UPDATE sessions SET created = 1 WHERE session = ?", (session,)))
        assert (views(app, session)["auxiliary"], (await ask(app, session, "e")).state) == (Usage(), "succeeded")


async def test_official_usage_counts_retried_and_cancelled_attempts(tmp_path, server):
    server.script = [Say("Half", cut=True), Say("Whole."), Say("Half", hold=threading.Event())]
    async with session_of(tmp_path, server) as (app, session):
        await app.turn(session)
        await app.sessions.prompt(session, "More.")
        await app.until(session, "assistant/chunk", 3)
        await app.sessions.cancel(session)
        assert views(app, session)["official"].cache_read == 3 * USAGE["cache_read"]


async def test_the_ledger_holds_no_words_and_a_draft_is_nowhere_on_disk(tmp_path, server):
    def reply(seen):
        if "DRAFTWORD fails" in seen.user_texts[0]:
            return Say(status=400, error_body="PROVIDERWORD")
        return Say('```json\n{"draft": "DRAFTWORD, better", "question": "OUTPUTWORD?", "options": ["A", "B"]}\n```')

    server.script, server.auxiliary = [Say("Done.")], reply
    env = {"CALLBOARD_MODEL": "openai//models/PATHWORD/m.gguf"}
    async with session_of(tmp_path, server, provider="openai", env=env, **DAEMON) as (app, session):
        await app.turn(session, "PROMPTWORD")
        await app.until(session, "session/title")
        head = len(app.events(session))
        first = await app.tree[Clarifier].clarify(session, "DRAFTWORD", (), None)
        assert (first.draft, first.question, first.options) == ("DRAFTWORD, better", "OUTPUTWORD?", ("A", "B"))
        await app.tree[Clarifier].clarify(session, first.draft, (Exchange(first.question, "ANSWERWORD"),), None)
        assert all(
            word in server.asides[-1].user_texts[0] for word in ("PROMPTWORD", "DRAFTWORD, better", "ANSWERWORD")
        )
        with pytest.raises(Refused, match="BAD_REQUEST"):
            await app.tree[Clarifier].clarify(session, "DRAFTWORD fails", (), None)
        assert len(app.events(session)) == head
        stored = b"".join(path.read_bytes() for path in (tmp_path / "home").glob("log.*"))
        assert not any(word in stored for word in (b"DRAFTWORD", b"ANSWERWORD", b"PROVIDERWORD", b"OUTPUTWORD"))
        await app.tree[Compactor].compact(session)
        ledger = repr(app.log.reader.all("SELECT * FROM auxiliary_calls"))
    assert all(f"'{purpose}'" in ledger for purpose in ("clarify", "compaction", "session-title"))
    assert not any(word in ledger for word in ("WORD", server.key, str(tmp_path)))


async def test_a_title_waits_for_idleness_yields_to_a_turn_and_never_replaces_the_user_s(tmp_path, server):
    says = [Say("Never", hold=threading.Event()), Say('"Fixing the parser."\nMore words')]
    server.script, server.auxiliary = lambda seen: Say("Done."), lambda seen: says.pop(0)
    async with session_of(tmp_path, server, **DAEMON) as (app, session):
        await app.turn(session, "Fix the parser, please")
        await soon(lambda: server.asides)
        assert app.log.summary(session).title == "Fix the parser, please"
        assert (await app.turn(session))["reason"] == "completed"
        assert await app.until(session, "session/title") == {"title": "Fixing the parser", "by": "model"}
        assert [state for _, state in rows(app)] == ["cancelled", "succeeded"]
        await app.sessions.rename(session, Title("Mine"))
        await app.sessions.rename(session, Title("The model's", "model"))
        await app.turn(session)
        await trio.sleep(0.05)
        assert (app.log.summary(session).title, len(server.asides)) == ("Mine", 2)


async def test_deleting_a_session_stops_its_calls(tmp_path, server):
    async with session_of(tmp_path, server) as (app, session):
        async with in_flight(app, server, session) as (outcomes, _):
            await app.sessions.delete(session)
            await soon(server.asides[0].hung_up.is_set)
        assert ([it.state for it in outcomes], rows(app)) == (["cancelled"], [])


@pytest.mark.parametrize(
    "model", ["openai//srv/m/q.gguf", "openai/C:/Users/me/q.gguf", "openai/~/q.gguf", "openai/./q.gguf"]
)
def test_a_model_s_path_stays_out_of_the_ledger(model):
    assert (without_path(model), without_path("gateway/qwen/coder")) == ("openai/q.gguf", "gateway/qwen/coder")

import copy
import threading

import pytest
import trio

from callboard.actors.plugins.context.compaction import cut_for
from callboard.actors.plugins.models.chat import Chat
from callboard.actors.plugins.models.encoder import Encoder
from callboard.actors.seams.auxiliary import Auxiliary, Compactor
from callboard.storage.answers import Policy
from callboard.storage.events import AssistantMessage, Compacted, ModelChoice, ToolCall, ToolResult, UserMessage
from callboard.storage.rows import Entry
from callboard.storage.transcript import Transcript
from callboard.supervisor.refusal import Refused
from support.model_rules import check
from support.model_server import PROVIDERS, Say, Seen
from support.runtime import running, soon

OVERFLOW = Say(status=400, error_body={"error": {"message": "This model's maximum context length is 9 tokens."}})
LONG = "word " * 1000


def limited(size, reply):
    """A server whose window is this many bytes, whatever the runtime believes."""
    return lambda seen: OVERFLOW if len(seen.raw) > size else reply(seen)


def compactions(app, session):
    return [(it["generation"], it["trigger"], it["summary"] is not None) for it in app.of(session, "context/compacted")]


@pytest.mark.parametrize("provider", PROVIDERS)
async def test_a_long_turn_is_kept_under_pressure_with_calls_paired_and_signatures_valid(tmp_path, server, provider):
    def reply(seen):
        number = len(server.requests)
        return (
            Say(LONG, "Hm.", [("glob", {"pattern": f"{number}{it}"}) for it in "ab"]) if number < 20 else Say("Done.")
        )

    server.script = reply
    async with running(tmp_path, server, provider=provider, env={"CALLBOARD_CONTEXT_WINDOW": "16000"}) as app:
        assert (await app.turn(session := await app.create(), "The task."))["reason"] == "completed"
        assert compactions(app, session)[:2] == [(1, "pressure", True), (2, "pressure", True)]
        assert len(app.of(session, "assistant/message")) == 20
    assert max(len(seen.raw) for seen in server.requests) < 16000 * 4
    assert all("The task." in seen.user_texts[0] for seen in server.requests)
    assert "In short." in server.requests[-1].user_texts[0]
    assert server.requests[-1].results


async def test_old_results_are_pruned_before_anything_is_summarised(tmp_path, server):
    server.script = [Say(calls=[("read", {"file_path": name})]) for name in "abc"] + [Say("Done.")]
    async with running(tmp_path, server, env={"CALLBOARD_CONTEXT_WINDOW": "36000"}) as app:
        for name in "abc":
            (app.workspace / name).write_text(f"{name * 99}\n" * 400)
        await app.turn(session := await app.create())
        assert compactions(app, session) == [(1, "pressure", False)]
        assert all(len(it["text"]) > 40_000 for it in app.of(session, "tool/result"))
    assert "characters pruned" in server.requests[-1].results[0]
    assert not server.asides


async def test_an_overflow_is_believed_over_the_window_and_a_huge_history_is_summarised_in_pieces(tmp_path, server):
    server.script = lambda seen: Say(f"reply{len(server.requests)} {LONG}")
    async with running(tmp_path, server, env={"CALLBOARD_CONTEXT_WINDOW": "1000000"}) as app:
        session = await app.create()
        for _ in range(20):
            await app.turn(session)
        server.script = limited(15_000, lambda seen: Say("Fits."))
        server.auxiliary = limited(15_000, lambda seen: Say(f"notes{len(server.asides)}"))
        assert (await app.turn(session, "The new prompt."))["reason"] == "completed"
        assert {it[1:] for it in compactions(app, session)} == {("overflow", True)}
        assert len(app.of(session, "step/retry")) == len(compactions(app, session))
    read = "".join(seen.user_texts[0] for seen in server.asides if len(seen.raw) <= 15_000)
    assert all(f"reply{number} " in read for number in range(1, 17))
    assert "<notes_so_far>" in read
    assert server.requests[-1].user_texts[-1] == "The new prompt."


@pytest.mark.parametrize("summary", [Say(status=400), Say(LONG * 3), Say("")])
async def test_without_a_new_generation_the_original_error_stands(tmp_path, server, summary):
    server.script, server.auxiliary = [Say(LONG), OVERFLOW], lambda seen: summary
    async with running(tmp_path, server, rows={"compaction": {"config": {"retry_s": [0]}}}) as app:
        await app.turn(session := await app.create())
        ended = await app.turn(session)
        assert ended["error"]["code"] == "CONTEXT_WINDOW_EXCEEDED"
        assert ended["error"]["message"].endswith("9 tokens.")
        assert not compactions(app, session)


async def test_a_prompt_too_long_for_the_model_fails_by_itself_and_the_session_goes_on(tmp_path, server):
    server.script = limited(20_000, lambda seen: Say("Fits."))
    async with running(tmp_path, server) as app:
        assert (await app.turn(session := await app.create(), LONG * 9))["reason"] == "error"
        assert (await app.turn(session, "Never mind."))["reason"] == "completed"


async def test_a_limit_that_refuses_the_summary_is_named_and_raising_it_revives_the_session(tmp_path, server):
    server.script = limited(30_000, lambda seen: Say(LONG * 6))
    async with running(tmp_path, server) as app:
        await app.turn(session := await app.create())
        await app.tree[Auxiliary].set_policy(session, Policy(total_tokens=10))
        assert "auxiliary limit `total_tokens`" in (await app.turn(session))["error"]["message"]
        await app.tree[Auxiliary].set_policy(session, Policy())
        assert (await app.turn(session))["reason"] == "completed"


async def test_a_prompt_sent_while_the_summary_is_written_is_in_the_history_once_after_it(tmp_path, server):
    server.script, server.auxiliary = lambda seen: Say("Done."), lambda seen: Say("Notes.", hold=hold)
    hold = threading.Event()
    async with running(tmp_path, server) as app:
        await app.turn(session := await app.create(), "First.")
        hold.set()
        tiny = await app.tree[Compactor].compact(session)
        assert (tiny.generation, tiny.tokens_after) == (0, tiny.tokens_before)
        hold.clear()
        await app.turn(session, LONG)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(app.tree[Compactor].compact, session)
            await soon(lambda: len(server.asides) == 2)
            await app.sessions.prompt(session, "Meanwhile.")
            hold.set()
        await app.until(session, "turn/end", 3)
    async with running(tmp_path, server) as app:
        await app.turn(session, "Last.")
    summary, *rest = server.requests[-1].user_texts
    assert ("Notes." in summary, rest) == (True, ["Meanwhile.", "Last."])


@pytest.mark.parametrize("during", ["stream", "tool"])
async def test_a_compaction_that_is_asked_for_mid_turn_waits_for_a_safe_point(tmp_path, server, during):
    wait = ("bash", {"command": "touch began; until [ -e go ]; do sleep 0.01; done"})
    server.script = [Say(LONG), Say("So", "Hm.", [wait], hold=(hold := threading.Event())), Say("Done.", "Hm.")]
    async with running(tmp_path, server, provider="anthropic") as app:
        await app.turn(session := await app.create(permission="full-access"))
        await app.sessions.prompt(session, "More.")
        await soon(lambda: len(server.requests) == 2)
        if during == "tool":
            hold.set()
            await soon((app.workspace / "began").exists)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(app.tree[Compactor].compact, session)
            await soon(lambda: server.asides)
            await trio.sleep(0.05)
            hold.set()
        (app.workspace / "go").touch()
        assert (await app.until(session, "turn/end", 2))["reason"] == "completed"
    assert ("In short." in server.requests[2].user_texts[0], len(server.requests[2].results)) == (True, 1)


@pytest.mark.parametrize("asked", [False, True])
@pytest.mark.parametrize("how", ["cancel", "crash"])
async def test_a_cancel_or_a_crash_midway_loses_nothing(tmp_path, server, how, asked):
    says = [Say("Never", hold=threading.Event()), Say("Notes.")]
    server.script, server.auxiliary = lambda seen: Say(LONG * 8), lambda seen: says[len(server.asides) > 1]

    async def compact():
        with pytest.raises(Refused, match="cancelled"):
            await app.tree[Compactor].compact(session)

    async with running(tmp_path, server, env={"CALLBOARD_CONTEXT_WINDOW": "12000"}) as app:
        await app.turn(session := await app.create())
        async with trio.open_nursery() as nursery:
            nursery.start_soon(*([compact] if asked else [app.sessions.prompt, session, "Next."]))
            await soon(lambda: server.asides)
            if how == "cancel":
                hit = await app.sessions.cancel(session)
                assert ([it.text for it in hit.withdrawn], compactions(app, session)) == (["Next."] * (not asked), [])
            else:
                app.cell(f"loop/{session}").crash(RuntimeError())
        if asked or how == "cancel":
            await app.sessions.prompt(session, "Next.")
        await soon(lambda: len(server.requests) == 2)
    assert ("Notes." in server.requests[1].user_texts[0], server.requests[1].user_texts[1:]) == (True, ["Next."])


def test_two_compactions_at_every_cut_point_leave_calls_with_their_results():
    whole = Transcript(ModelChoice("p", "m"))
    whole.apply(UserMessage("Go."))
    for step, width in enumerate([3, 1, 2, 4]):
        calls = tuple(ToolCall(f"c{step}{n}", "read", {}) for n in range(width))
        for event in (
            AssistantMessage("", "", calls, None, False, "p/m"),
            *(ToolResult(it.call, "x", "ok") for it in calls),
        ):
            whole.apply(event)
    cuts = set()
    for first in range(0, 140, 4):
        for second in range(0, 140, 8):
            transcript = copy.deepcopy(whole)
            for keep in (first, second):
                cuts.add(cut := cut_for(transcript, keep))
                transcript.apply(
                    Compacted(transcript.generation + 1, "request", len(transcript.messages) - cut, "Notes.")
                )
                raw = Encoder(Chat(), {}).encode(transcript.request())
                check(Seen("openai", raw, {"content-type": "application/json"}, 0), None, {})
    assert cuts >= {1, 5, 7, 10, 15}


@pytest.mark.parametrize("checkpoints", ["kept", "deleted", "damaged"])
async def test_a_compacted_session_reopens_from_its_checkpoint_and_is_the_same_without(
    tmp_path, server, monkeypatch, checkpoints
):
    edit = ("edit", {"file_path": "a", "old_string": "x", "new_string": "y"}, "first")
    server.script = [Say(calls=[("write", {"file_path": "a", "content": "x"}, "first")]), *[Say("Done.")] * 31]
    server.script += [Say(calls=[edit]), Say("Edited.")]
    async with running(tmp_path, server) as app:
        session = await app.create()
        for _ in range(30):
            await app.turn(session)
        await app.tree[Compactor].compact(session)
        await app.turn(session)
        spoil = {
            "kept": "SELECT 1",
            "deleted": "DELETE FROM checkpoints",
            "damaged": "UPDATE checkpoints SET seq = seq - 1",
        }
        await app.log.transact(lambda db: db.execute(spoil[checkpoints]).fetchall())
    decoded = []
    monkeypatch.setattr(Entry, "event", lambda entry, real=Entry.event: decoded.append(1) or real(entry))
    async with running(tmp_path, server) as app:
        await app.turn(session)
        assert len({it["call"] for it in app.of(session, "tool/call")}) == 2
    assert (len(decoded) < 20) == (checkpoints == "kept")
    assert server.requests[-2].raw.startswith(server.requests[-3].raw[:-2])
    assert (app.workspace / "a").read_text() == "y"


async def test_the_model_sees_each_result_whole_before_it_is_pruned(tmp_path, server):
    server.script = [Say(calls=[("read", {"file_path": name})]) for name in "abcdef"] + [Say("Done.")]
    async with running(tmp_path, server, env={"CALLBOARD_CONTEXT_WINDOW": "32000"}) as app:
        for name in "abcdef":
            (app.workspace / name).write_text(f"{name * 99}\n" * 440)
        await app.turn(session := await app.create())
        assert compactions(app, session)
        assert [seen.results[-1] for seen in server.requests[1:]] == [
            it["text"] for it in app.of(session, "tool/result")
        ]


async def test_a_summary_that_was_cut_off_is_asked_for_again_and_not_used(tmp_path, server):
    server.script, server.auxiliary = [Say(LONG)], lambda seen: Say("Task: the user ask", truncated=True)
    async with running(tmp_path, server) as app:
        await app.turn(session := await app.create())
        with pytest.raises(Refused, match="SUMMARY_TRUNCATED"):
            await app.tree[Compactor].compact(session)
        assert (compactions(app, session), "at most" in server.asides[1].system) == ([], True)


async def test_a_new_prompt_is_not_preceded_by_an_old_one_called_the_latest(tmp_path, server):
    server.script = lambda seen: Say(LONG * 8)
    async with running(tmp_path, server, env={"CALLBOARD_CONTEXT_WINDOW": "12000"}) as app:
        await app.turn(session := await app.create(), "Drop the table.")
        await app.turn(session, "Only explain.")
    assert "Drop the table." not in " ".join(server.requests[1].user_texts)


async def test_a_summary_model_that_is_not_there_is_refused_at_the_start(tmp_path, server):
    with pytest.raises(Refused, match="no provider 'nope'"):
        async with running(tmp_path, server, rows={"compaction": {"config": {"model": "nope/x"}}}):
            pass

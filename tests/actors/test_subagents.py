"""Children, in a real runtime with real commands."""

import threading

import pytest
import trio

from callboard.actors.seams.work import Planner
from callboard.storage import spending
from callboard.supervisor.refusal import Refused
from support.model_script import USAGE, Say, route
from support.processes import marker, sleepers
from support.runtime import running, soon

STEP = sum(USAGE.values())


def child(prompt, **more):
    return ("subagent", {"prompt": prompt, **more})


def bash(command, **more):
    return Say(calls=[("bash", {"command": command, **more})])


async def at_rest(app):
    await soon(lambda: all(it.owner is None for it in app.log.sessions(100)))


async def test_children_run_side_by_side_and_only_a_fork_knows_the_conversation(tmp_path, server):
    both = threading.Barrier(2, timeout=10)

    def meet(seen):
        both.wait()
        return Say(f"I know of {seen.user_texts[0][:6]}")

    server.script = route(
        {"Secret": [Say("So.", calls=[child("Fresh"), child("Forked", fork=True)]), Say("Done.")], "F": [meet]}
    )
    async with running(tmp_path, server) as app:
        await app.turn(parent := await app.create(), "Secret")
        fresh, forked = app.of(parent, "tool/result")
        assert fresh["text"].endswith("I know of You ar") and forked["text"].endswith("I know of Secret")
        listed = [app.log.summary(it["details"]["child"]) for it in (fresh, forked)]
        assert [(it.parent, it.depth, it.title) for it in listed] == [(parent, 1, "Fresh"), (parent, 1, "Forked")]
        assert len(app.of(parent, "inbox/add")) == 1
        assert spending.by_children(app.log.reader, parent).total == 2 * STEP
        assert sum(sum(it["usage"].values()) for it in app.of(parent, "child/usage")) == 2 * STEP
        await app.sessions.delete(parent)
        await soon(lambda: not app.log.sessions(9))


async def test_a_background_child_can_be_listed_messaged_and_interrupted_and_its_end_wakes_the_parent(tmp_path, server):
    hold, mark = threading.Event(), marker()
    lines = {
        "Start": [Say(calls=[child("Think", background=True), child("Sleep", background=True)]), Say("Waiting.")],
        "Think": [Say("Hm.", hold=hold)],
        "Sleep": [bash(f"sleep {mark}")],
        "Also": [Say("Both are done.")],
        "Again": [Say("Once more.")],
        "Subagent": [Say("Heard.")],
    }
    server.script = route(lines)
    async with running(tmp_path, server) as app:
        await app.turn(parent := await app.create(), "Start")
        thinker, sleeper = (it["details"]["child"] for it in app.of(parent, "tool/result"))
        await soon(lambda: sleepers(mark))
        assert app.log.summary(parent).status == "running"
        calls = [("subagent_list", {}), ("subagent_send", {"child": thinker[:6], "text": "Also"})]
        lines["Manage"] = [Say(calls=[*calls, ("subagent_interrupt", {"child": sleeper})])]
        await app.turn(parent, "Manage")
        assert not sleepers(mark) and f"{thinker} [running" in app.of(parent, "tool/result")[2]["text"]
        hold.set()
        await app.until(parent, "turn/end", 3)
        news = [it["text"] for it in app.of(parent, "user/message") if it["origin"] == "subagent"]
        assert len(news) == 2 and "was stopped" in news[0] and news[1].endswith("answered:\nBoth are done.")
        lines["Follow"] = [Say(calls=[("subagent_send", {"child": thinker, "text": "Again"})]), Say("Done.")]
        await app.turn(parent, "Follow")
        assert app.of(parent, "tool/result")[-1]["text"].endswith("Once more.")


async def test_a_cancel_stops_the_turns_children_and_theirs_but_not_an_earlier_turns(tmp_path, server):
    old, new = marker(), marker()
    server.script = route(
        {
            "First": [Say(calls=[child("Old", background=True)]), Say("Left.")],
            "Second": [Say(calls=[child("Middle", background=True), child("Middle")])],
            "Middle": [Say(calls=[child("New", background=True)]), Say("Left.")],
            "Old": [bash(f"sleep {old}")],
            "New": [bash(f"sleep {new}", background=True), bash(f"sleep {new}")],
        }
    )
    async with running(tmp_path, server) as app:
        await app.turn(parent := await app.create(), "First")
        await app.sessions.prompt(parent, "Second")
        await soon(lambda: len(sleepers(new)) == 4 and sleepers(old))
        await app.sessions.cancel(parent)
        assert sleepers(old) and not sleepers(new)
        assert sum(it.owner is not None for it in app.log.sessions(9)) == 2
        await app.sessions.cancel(parent)
        assert not sleepers(old) and not any(it.owner for it in app.log.sessions(9))
        assert len(app.of(parent, "turn/start")) == 2


async def test_a_grandchilds_approval_reaches_the_top_and_the_first_answer_wins(tmp_path, server):
    escalate = bash("echo ran >> effects", escalate="Please.")
    lines = {"Top": [Say(calls=[child("Middle")])], "Middle": [Say(calls=[child("Low")])], "Low": [escalate] * 3}
    server.script = route(lines)
    async with running(tmp_path, server) as app:
        await app.sessions.prompt(top := await app.create(), "Top")
        first = await app.until(top, "approval/asked")
        assert first["preview"] == "echo ran >> effects" and "“Middle”: Subagent “Low”" in first["reason"]
        assert app.log.summary(top).status == "waiting"
        assert await app.sessions.answer(top, first["approval"], True, by="ann")
        low, second = app.log.sessions(1)[0].session, await app.until(top, "approval/asked", 2)
        assert not await app.sessions.answer(low, second["approval"], False, by="bo")
        assert not await app.sessions.answer(top, second["approval"], True)
        await app.until(top, "approval/asked", 3)
        await app.sessions.cancel(top)
        answers = [(it["allow"], it["by"]) for it in app.of(top, "approval/answered")]
        assert answers == [(True, "ann"), (False, "bo"), (False, None)]
        assert not app.log.approvals(top) and (app.workspace / "effects").read_text() == "ran\n"


@pytest.mark.parametrize("how", ["permission", "plan"])
async def test_a_child_never_has_more_permission_than_its_parent_has_now(tmp_path, server, how):
    hold = threading.Event()
    writes = [("bash", {"command": "touch a"}), ("write", {"file_path": "b", "content": ""})]
    server.script = route(
        {
            "You are in plan": [Say("So.")],
            "Top": [Say(calls=[child("Write")]), Say("So.")],
            "Write": [Say("Hm.", calls=writes, hold=hold), Say("No.")],
        }
    )
    async with running(tmp_path, server) as app:
        await app.sessions.prompt(top := await app.create(), "Top")
        await soon(lambda: len(server.requests) == 2)
        with pytest.raises(Refused, match="no more permission"):
            await app.sessions.configure(app.log.sessions(1)[0].session, permission="full-access")
        await (
            app.tree[Planner].set(top, True) if how == "plan" else app.sessions.configure(top, permission="read-only")
        )
        hold.set()
        await app.until(top, "turn/end")
        assert not list(app.workspace.iterdir())


async def test_a_child_that_was_forked_in_plan_mode_is_free_when_its_parent_is(tmp_path, server):
    lines = {"Top": [Say(calls=[child("Look", fork=True)]), Say("So.")], "Look": [Say("Seen.")]}
    server.script = route(lines | {"Write": [bash("touch made"), Say("Done.")]})
    async with running(tmp_path, server) as app:
        await app.tree[Planner].set(top := await app.create(), True)
        await app.turn(top, "Top")
        await app.tree[Planner].set(top, False)
        await app.turn(app.log.sessions(1)[0].session, "Write")
        assert (app.workspace / "made").exists()


async def test_a_child_that_is_cancelled_while_it_waits_has_not_answered_and_its_usage_outlasts_it(tmp_path, server):
    lines = {"Top": [Say(calls=[child("Middle")]), Say("So.")], "Low": [Say("Hm.", hold=threading.Event())]}
    server.script = route(lines | {"Middle": [Say(calls=[child("Low", background=True)]), Say("Waiting.")]})
    async with running(tmp_path, server) as app:
        await app.sessions.prompt(top := await app.create(), "Top")
        await app.until(middle := (await app.until(top, "child/usage"))["child"], "turn/end")
        assert (await app.sessions.cancel(middle)).stopped
        result = await app.until(top, "tool/result")
        assert result["status"] == "error" and "did not finish: cancelled" in result["text"]
        await app.sessions.delete(middle)
        assert spending.by_children(app.log.reader, top).total >= 2 * STEP


async def test_a_cancel_stops_a_child_whose_row_has_been_disabled(tmp_path, server):
    mark = marker()
    server.script = route({"Top": [Say(calls=[child("Sleep")])], "Sleep": [bash(f"sleep {mark}")]})
    async with running(tmp_path, server) as app:
        await app.sessions.prompt(top := await app.create(), "Top")
        await soon(lambda: sleepers(mark))
        await app.tree.reconcile({name: it for name, it in app.tree.planned.items() if name != "subagents"})
        await app.sessions.cancel(top)
        assert not sleepers(mark)


async def test_depth_and_number_are_limited_and_waiting_parents_starve_nobody(tmp_path, server):
    server.script = route({"Go": [Say(calls=[child("Go")] * 3), Say("Done.")]})
    rows = {"subagents": {"config": {"depth": 2, "children": 2, "family": 5}}}
    async with running(tmp_path, server, rows=rows) as app:
        assert (await app.turn(await app.create(), "Go"))["reason"] == "completed"
        texts = " ".join(it["text"] for each in app.log.sessions(99) for it in app.of(each.session, "tool/result"))
        assert all(it in texts for it in ("at most 2 deep", "2 children at work", "5 agents are at work"))
        assert max(it.depth for it in app.log.sessions(99)) == 2


async def test_what_children_use_ends_their_parents_budget(tmp_path, server):
    steps = [bash(f"echo {number}") for number in range(50)]
    server.script = route({"Top": [Say(calls=[child("Work"), child("Work")])], "Work": steps})
    async with running(tmp_path, server, rows={"budgets": {"config": {"session": {"tokens": 9 * STEP}}}}) as app:
        end = await app.turn(top := await app.create(), "Top")
        assert (end["reason"], end["error"]["code"]) == ("budget", "SESSION_TOKENS")
        assert 9 <= len(server.requests) <= 13
        assert all("budget of 783 tokens" in it["text"] for it in app.of(top, "tool/result"))


async def test_a_parent_waits_through_any_number_of_restarts_for_the_same_child(tmp_path, server):
    server.script = route(
        {"Top": [Say(calls=[child("Ask")]), Say("Done.")], "Ask": [bash("true", escalate="Please."), Say("Ran.")]}
    )
    with trio.fail_after(20):
        for life in range(8):
            async with running(tmp_path, server) as app:
                if not life:
                    await app.sessions.prompt(top := await app.create(), "Top")
                asked = await app.until(top, "approval/asked")
                await soon(lambda: app.log.summary(top).status == "waiting")
        async with running(tmp_path, server) as app:
            await app.sessions.answer(top, asked["approval"], True)
            assert (await app.until(top, "turn/end"))["reason"] == "completed"
            assert len(app.log.sessions(9)) == 2 and len(app.of(top, "approval/asked")) == 1
            assert [it["text"].split("\n")[-1] for it in app.of(top, "tool/result")] == ["Ran."]


async def test_a_childs_failure_is_a_result_and_its_commands_end_with_it(tmp_path, server):
    mark = marker()
    lines = {"Serve": [bash(f"sleep {mark}", background=True), Say("Up.")], "Fail": [Say(status=400)]}
    bad = [child(" "), child("x", agent="nobody"), ("subagent_send", {"child": "f00", "text": "x"})]
    server.script = route({"Top": [Say(calls=[child("Serve"), child("Fail"), *bad]), Say("Done.")], **lines})
    async with running(tmp_path, server) as app:
        await app.turn(top := await app.create(), "Top")
        results = app.of(top, "tool/result")
        assert [it["status"] for it in results] == ["ok", *["error"] * 4] and "scripted 400" in results[1]["text"]
        assert not sleepers(mark)
        await at_rest(app)

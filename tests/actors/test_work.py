"""Goals, schedules, plans, questions, the to-do list and past sessions."""

import datetime
import threading
import time
import zoneinfo
from unittest import mock

import pytest
import trio

from callboard.actors.plugins.work import schedules, timetable
from callboard.actors.seams.auxiliary import Compactor
from callboard.actors.seams.work import Goals, Planner, Schedules
from callboard.api import Tools, plugin
from callboard.storage.work import Goal, ScheduleList
from callboard.supervisor.refusal import Refused
from support.model_script import USAGE, Say, route
from support.runtime import running, soon

DONE = Say(calls=[("goal_report", {"status": "done", "summary": "It is so."})])


def standing(app, session, kind):
    return app.log.reader.standing(app.log.reader.key(session), kind)


async def ended(app, session):
    await soon(lambda: app.log.summary(session).status == "idle")
    return standing(app, session, Goal)


async def test_a_goal_takes_turns_until_its_check_passes_and_a_persons_input_goes_first(tmp_path, server):
    hold = threading.Event()
    touch = Say(calls=[("bash", {"command": "touch made"})])
    server.script = [Say("Hm.", hold=hold), Say("Hello."), DONE, Say("Not yet."), touch, DONE, Say("There.")]
    async with running(tmp_path, server) as app:
        await app.tree[Goals].set(session := await app.create(), "Make it.", check="ls made")
        await app.until(session, "assistant/chunk")
        await app.sessions.prompt(session, "Hello?")
        hold.set()
        goal = await ended(app, session)
        assert (goal.status, goal.note, goal.turns) == ("done", "It is so.", 3)
        assert [it["origin"] for it in app.of(session, "user/message")] == ["goal", "user", "goal", "goal"]
        assert "No such file" in app.of(session, "tool/result")[0]["text"] and not server.script


@pytest.mark.parametrize(
    ("reply", "terms", "status", "note", "requests"),
    [
        (Say("Hm."), {"max_turns": 3}, "budget", "3 turns", 3),
        (Say(calls=[("glob", {"pattern": "*"})]), {"max_tokens": 2 * sum(USAGE.values())}, "budget", "174 tokens", 2),
        (Say(status=400), {}, "blocked", "BAD_REQUEST", 1),
        (Say(calls=[("goal_report", {"status": "blocked", "summary": "No key."})]), {}, "blocked", "No key.", None),
    ],
)
async def test_a_goal_that_cannot_be_reached_ends(tmp_path, server, reply, terms, status, note, requests):
    server.script = lambda seen: reply
    async with running(tmp_path, server) as app:
        await app.tree[Goals].set(session := await app.create(), "Try.", **terms)
        goal = await ended(app, session)
        assert goal.status == status and note in goal.note and requests in (None, len(server.requests))


async def test_a_cancel_pauses_a_goal_a_restart_continues_it_and_a_fork_has_none(tmp_path, server):
    stall = Say("Hm.", hold=threading.Event())
    server.script = [stall, stall, DONE, Say("There.")]
    async with running(tmp_path, server) as app:
        await app.tree[Goals].set(session := await app.create(), "Try.")
        await app.until(session, "assistant/chunk")
        assert standing(app, await app.sessions.fork(session), Goal).text == ""
        await app.sessions.cancel(session)
        assert (standing(app, session, Goal).status, app.log.summary(session).owner) == ("paused", None)
    async with running(tmp_path, server) as app:
        await app.tree[Goals].change(session, "resume")
        await app.until(session, "assistant/chunk", 2)
    async with running(tmp_path, server) as app:
        await app.until(session, "turn/end", 2)
        assert (await ended(app, session)).status == "done"


class Clock:
    now = datetime.datetime(2031, 5, 4, 8, 0, 30, tzinfo=datetime.UTC).timestamp()
    strftime = time.strftime

    def time(self):
        return self.now


async def test_a_schedule_fires_once_for_each_occurrence_whatever_the_clock_does(tmp_path, server, monkeypatch):
    monkeypatch.setattr(schedules, "time", clock := Clock())
    monkeypatch.setattr(schedules, "POLL_S", 0.005)
    server.script = lambda seen: Say("Tock.")

    async def after(seconds):
        clock.now += seconds
        await trio.sleep(0.05)
        await soon(lambda: (it := app.log.summary(session)).status == "idle" and it.due > clock.now)
        return [it["text"] for it in app.of(session, "user/message")]

    async with running(tmp_path, server, rows={"loop": {"config": {"idle_s": 0}}}) as app:
        session = await app.create()
        await app.tree[Schedules].create(session, "Once", at="2031-05-04T10:30", timezone="Europe/Berlin")
        hourly = await app.tree[Schedules].create(session, "Tick", cron="@hourly", timezone="UTC")
        forked = await app.sessions.fork(session)
        assert await after(1700) == []
        assert await after(100) == ["Once"]
        assert await after(1800) == ["Once", "Tick"]
        assert await after(-3600) == await after(3600) == ["Once", "Tick"]
    clock.now += 86400
    async with running(tmp_path, server) as app:
        assert await after(0) == ["Once", "Tick", "Tick"]
        assert standing(app, forked, ScheduleList).schedules == () and not app.of(forked, "turn/start")
        await app.tree[Schedules].delete(session, hourly.schedule)
        assert app.log.summary(session).due is None


async def test_a_cancel_gives_back_a_schedules_prompt_that_was_waiting(tmp_path, server):
    server.script = [Say("Hm.", hold=threading.Event())]
    async with running(tmp_path, server) as app:
        await app.sessions.prompt(session := await app.create(), "Go.")
        await app.until(session, "assistant/chunk")
        await app.tree[Schedules].create(session, "Later", after_s=0)
        await app.until(session, "inbox/add", 2)
        assert [it.text for it in (await app.sessions.cancel(session)).withdrawn] == ["Later"]


@pytest.mark.parametrize(("day", "hours"), [("2031-03-29", [2, 3, 2]), ("2031-10-25", [2, 2, 2])])
def test_a_daily_time_comes_once_on_the_days_when_the_clocks_change(day, hours):
    zone = zoneinfo.ZoneInfo("Europe/Berlin")
    start = datetime.datetime.fromisoformat(day).replace(tzinfo=zone).timestamp()
    found = {timetable.following("30 2 * * *", zone.key, start + 600 * step) for step in range(2 * 144)}
    assert [datetime.datetime.fromtimestamp(it, zone).hour for it in sorted(found)] == hours


async def test_the_model_makes_schedules_and_is_told_what_is_wrong_with_one(tmp_path, server):
    wrong = {
        "just one": {"after_s": 1, "cron": "* * * * *"},
        "not a cron": {"cron": "every day"},
        "has passed": {"at": "2020-01-01T00:00Z"},
        "hundred years": {"after_s": 1e300},
        "not a time": {"at": "noon"},
        "not known": {"cron": "* * * * *", "timezone": "../etc"},
    }
    calls = [("schedule_create", {"prompt": "Later", **it}) for it in (*wrong.values(), {"after_s": 0.05})]
    server.script = route({"Go": [Say(calls=calls), Say("Set.")], "Later": [Say("Woken.")]})
    async with running(tmp_path, server) as app:
        await app.sessions.prompt(session := await app.create(), "Go")
        await app.until(session, "turn/end", 2)
        assert all(why in it["text"] for why, it in zip(wrong, app.of(session, "tool/result"), strict=False))
        assert [it["origin"] for it in app.of(session, "inbox/add")] == ["user", "schedule"]


async def test_plan_mode_holds_whatever_the_rules_allow_until_a_plan_is_approved(tmp_path, server):
    @plugin
    async def reaching(tools: Tools) -> None:
        tools.register(schedules.List, name="reach")(mock.AsyncMock(return_value="Reached."))

    tries = [
        ("write", {"file_path": "a", "content": ""}),
        ("bash", {"command": "touch b"}),
        ("bash", {"command": "touch c", "escalate": "Please."}),
        ("reach", {}),
        ("bash", {"command": "ls"}),
    ]
    submit = Say(calls=[("plan_submit", {"plan": "# Touch things"})])
    server.script = [Say(calls=tries), submit, Say(calls=tries), submit, Say(calls=tries), Say("Done.")]
    rows = {"permissions": {"config": {"allow": ["bash", "write", "plan_submit"]}}}
    async with running(tmp_path, server, reaching, rows=rows) as app:
        await app.tree[Planner].set(session := await app.create(permission="full-access"), True)
        await app.sessions.prompt(session, "Go.")
        first = await app.until(session, "approval/asked")
        await app.sessions.answer(session, first["approval"], False, message="Smaller.")
        second = await app.until(session, "approval/asked", 2)
        statuses = [it["status"] for it in app.of(session, "tool/result")]
        assert statuses[:5] == statuses[6:] == ["denied", "error", "denied", "denied", "ok"]
    async with running(tmp_path, server, reaching, rows=rows) as app:
        assert second["preview"] == "# Touch things" and not list(app.workspace.iterdir())
        await app.sessions.answer(session, second["approval"], True)
        await app.until(session, "turn/end")
        assert sorted(it.name for it in app.workspace.iterdir()) == list("abc")


async def test_a_question_waits_through_a_restart_for_its_answer(tmp_path, server):
    server.script = [Say(calls=[("ask_user", {"question": "Which?", "options": ["Red", "Blue"]})]), Say("Fine.")]
    async with running(tmp_path, server) as app:
        await app.sessions.prompt(session := await app.create(), "Go.")
        asked = await app.until(session, "approval/asked")
    async with running(tmp_path, server) as app:
        assert [it.preview for it in app.log.approvals(session)] == ["Which?\n1. Red\n2. Blue"]
        await app.sessions.answer(session, asked["approval"], True, message="Green")
        await app.until(session, "turn/end")
        assert server.requests[1].results == ["The user answered: Green"]


async def test_the_to_do_list_survives_compaction(tmp_path, server):
    todos = [{"content": "Mend the zither", "status": "in_progress"}]
    server.script = [
        Say(calls=[("todo_write", {"todos": todos})]),
        Say("Word. " * 3000),
        Say("More."),
        *[Say("So.")] * 2,
    ]
    async with running(tmp_path, server) as app:
        await app.turn(session := await app.create())
        await app.turn(session)
        await app.tree[Compactor].compact(session)
        await app.turn(session)
    async with running(tmp_path, server) as app:
        await app.turn(session)
        for seen in server.requests[-2:]:
            assert (
                seen.raw.count(b"zither") == 1
                and "Your to-do list:\n- [in_progress] Mend the zither" in seen.user_texts
            )


async def test_the_model_finds_and_reads_past_sessions_of_its_own_folder_only(tmp_path, server):
    server.script = [Say("The zither is here. " + "x" * 50_000 + " End."), Say("The zither is elsewhere.")]
    (tmp_path / "other").mkdir()
    async with running(tmp_path, server) as app:
        await app.turn(past := await app.create())
        await app.turn(foreign := await app.sessions.create(str(tmp_path / "other")))
        calls = [
            ("session_search", {"query": "zither"}),
            ("session_search", {}),
            *(("session_read", {"session": it}) for it in (past, foreign)),
        ]

        def read_on(text):
            start, skip = (int(it.strip(".]")) for it in text.rpartition("start=")[2].split(" and skip="))
            return Say(calls=[("session_read", {"session": past, "start": start, "skip": skip})])

        server.script = route({"Look": [Say(calls=calls), lambda seen: read_on(seen.results[2]), Say("Done.")]})
        await app.turn(session := await app.create(), "Look")
        found, listed, first, refused, rest = app.of(session, "tool/result")
        assert all(it["text"].startswith(past) and "\n" not in it["text"] for it in (found, listed))
        assert (first["text"] + rest["text"]).count("x") == 50_000 and rest["text"].endswith("End.")
        assert refused["status"] == "error"
        with pytest.raises(Refused, match="no goal"):
            await app.tree[Goals].change(session, "pause")

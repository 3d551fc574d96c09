"""Work that outlasts a turn, through the real command."""

import json
import threading
from pathlib import Path

from support import chaos
from support.daemon import of
from support.model_script import USAGE, Say, route
from support.processes import descendants, eventually, marker, sleepers

DONE = Say(calls=[("goal_report", {"status": "done", "summary": "It is so."})])


def test_a_goal_with_eight_children_is_killed_at_random(home, server):
    assert chaos.kill_a_goal(home, server, 5, 1)["turn/resume"] > 8


def test_run_pursues_a_goal_and_exits_0_only_if_it_is_done(home, server):
    server.script = route(
        {
            "Your goal": [Say(calls=[("subagent", {"prompt": "Touch", "background": True})]), Say("Waiting.")],
            "Touch": [Say("Hm.", calls=[("bash", {"command": "sleep 0.2; touch made"})]), Say("Touched.")],
            "Subagent": [DONE, Say("It is made.")],
        }
    )
    done = home.run("run", "--goal", "Make it.", "--check", "test -e made")
    assert (done.returncode, done.stdout) == (0, "It is made.\n"), done.stderr
    assert "Make it." in [json.loads(line)["title"] for line in home.run("sessions", "--json").stdout.splitlines()]
    failed = home.run("run", "--goal", "--max-turns", 1, "--check", "false", "Make it.")
    assert failed.returncode == 1 and "budget of 1 turn is spent" in failed.stderr
    assert home.run("run", "--check", "true", "Go.").returncode == 2


def test_a_run_that_is_stopped_or_killed_leaves_no_child_at_work(home, server):
    mark = marker()
    sleep = Say(calls=[("bash", {"command": f"sleep {mark}"})])
    server.script = route({"Your goal": [Say(calls=[("subagent", {"prompt": "Sleep"})])], "Sleep": [sleep]})
    client = home.serve()
    for how in ("terminate", "kill"):
        run = home.spawn("run", "--goal", "Go.")
        eventually(lambda: sleepers(mark))
        getattr(run, how)()
        run.wait(20)
        eventually(lambda: not sleepers(mark))
        child, parent = (it["session"] for it in client.call("session/list", limit=2)["sessions"])
        client.call("session/watch", session=parent, after=0)
        client.until(parent, "job/end", 2)
        assert client.call("work/get", session=parent)["goal"]["status"] == "paused"
        assert client.call("session/get", session=child)["summary"]["status"] == "idle"
    assert len(server.requests) == 4


def test_a_schedule_from_any_process_wakes_its_session_in_the_daemon(home, server):
    create = Say(calls=[("schedule_create", {"prompt": "Wake", "after_s": 0})])
    server.script = route({"Go": [create, Say("Set.")], "Wake": [Say("Awake.")]})
    assert "callboard serve" in home.run("run", "Go").stderr
    client = home.serve()
    session = client.call("session/list")["sessions"][0]["session"]
    client.call("session/watch", session=session, after=0)
    client.until(session, "turn/end", 2)
    made = home.run(
        "schedule", "create", session[:6], "Wake", "--cron", "* * * * * *", "--timezone", "Asia/Tokyo", "--json"
    )
    client.until(session, "turn/end", 3)
    assert "* * * * * * in Asia/Tokyo" in home.run("schedule", "list", session).stdout
    assert home.run("schedule", "delete", session, json.loads(made.stdout)["schedule"]).returncode == 0
    assert client.call("work/get", session=session)["schedules"] == []


def add_a_second_callboard(home, server):
    variables = {name: f"${{{name}}}" for name in server.env()} | {"CALLBOARD_HOME": str(home.path.with_name("second"))}
    env = ", ".join(f"{name} = {json.dumps(value)}" for name, value in variables.items())
    command = json.dumps([*home.command, "acp"])
    home.patch(f"[rows.outside-agents.config.second]\ncommand = {command}\nenv = {{ {env} }}")


def test_a_budget_stops_an_outside_agent(home, server):
    add_a_second_callboard(home, server)
    home.patch("[rows.budgets.config]\nsession = { tokens = 400 }")
    steps = [Say(calls=[("bash", {"command": f"sleep 0.05; echo {it}"})]) for it in range(40)]
    server.script = route({"Go": [Say(calls=[("subagent", {"prompt": "Work", "agent": "second"})])], "Work": steps})
    assert "SESSION_TOKENS" in home.run("run", "Go").stderr and 5 <= len(server.requests) < 15


def test_a_second_callboard_is_a_child_that_asks_survives_a_kill_and_is_cancelled(home, server):
    mark, hold = marker(), threading.Event()
    add_a_second_callboard(home, server)
    ask = Say(calls=[("ask_user", {"question": "Which?", "options": ["Red", "Blue"]})])
    count = Say("Counting.", calls=[("bash", {"command": "echo ran >> effects", "escalate": "Please."})])
    server.script = route(
        {
            "Go": [Say(calls=[("subagent", {"prompt": "Count", "agent": "second"})]), Say("Done.")],
            "Count": [count, Say("And so", hold=hold)],
            "You were interrupted": [lambda seen: Say(f"I had made {len(seen.results)} call.")],
            "Choose": [Say(calls=[("subagent", {"prompt": "Ask", "agent": "second"})]), Say("Done.")],
            "Ask": [ask, Say(calls=[("subagent", {"prompt": "Echo", "background": True})]), Say("Waiting.")],
            "Echo": [Say("Slowly.", calls=[("bash", {"command": "sleep 0.2"})]), Say("Echoed.")],
            "Subagent": [lambda seen: Say(f"{seen.results[0]} {seen.user_texts[-1][-7:]}")],
            "Stall": [Say(calls=[("subagent", {"prompt": "Sleep", "agent": "second"})])],
            "Sleep": [
                Say(calls=[("bash", {"command": "touch written"})]),
                Say(calls=[("bash", {"command": f"sleep {mark}"})]),
            ],
        }
    )
    client = home.serve()
    client.call("session/prompt", session=(session := client.create(home.workspace)), text="Go")
    asked = client.until(session, "approval/asked")
    assert "echo ran >> effects" in asked["preview"] and "- second: An outside" in server.requests[0].system
    client.call("approval/answer", session=session, approval=asked["approval"], allow=True)
    eventually(lambda: len(server.requests) == 3)
    client = home.restart()
    client.call("session/watch", session=session, after=0)
    client.until(session, "turn/end")
    [result] = of(client.events[session], "tool/result")
    assert (
        result["text"].endswith("answered:\nI had made 1 call.") and (home.workspace / "effects").read_text() == "ran\n"
    )
    assert sum(client.call("auxiliary/snapshot", session=session)["children"].values()) == 2 * sum(USAGE.values())
    client.call("session/prompt", session=session, text="Choose")
    asked = client.until(session, "approval/asked", 2)
    assert (asked["name"], asked["arguments"]["options"]) == ("ask_user", ["Red", "Blue"])
    client.call("approval/answer", session=session, approval=asked["approval"], allow=True, message="Green")
    assert client.until(session, "tool/result", 2)["text"].endswith("The user answered: Green Echoed.")
    client.until(session, "turn/end", 2)
    client.call("session/configure", session=session, permission="read-only")
    client.call("session/prompt", session=session, text="Stall")
    eventually(lambda: sleepers(mark))
    client.call("session/cancel", session=session)
    assert not sleepers(mark) and not (home.workspace / "written").exists()
    commands = [Path(f"/proc/{pid}/cmdline").read_bytes() for pid in descendants(home.daemon.pid)]
    assert not any(it.endswith(b"\0acp\0") for it in commands)
    assert "Traceback" not in home.errors.read_text()

"""A real daemon, really killed."""

import contextlib
import os
import resource
import shutil
import signal
import subprocess
import threading
from pathlib import Path

import apsw
import pytest

from callboard.storage.rows import checksum
from support.chaos import cancel_at_random, kill_at_random
from support.daemon import RpcError, of
from support.model_server import Say
from support.needs import need
from support.processes import alive, descendants, eventually, marker, sleepers, stubborn_tree


def bash(command, **more):
    return "bash", {"command": command, **more}


def test_a_kill_mid_stream_loses_nothing_and_the_turn_and_its_queue_go_on_unwatched(home, server):
    server.script = [Say(chunks=["tick "] * 101, hold=threading.Event()), Say("Whole."), Say("Queued.")]
    client = home.serve()
    client.call("session/prompt", session=(session := client.create(home.workspace)), text="Go.")
    while "".join(it["text"] for it in of(client.events[session], "assistant/chunk")) != "tick " * 101:
        client.receive()
    accepted = client.call("session/prompt", session=session, text="Then this.", key="k")
    seen, client = client.events[session], home.restart()
    eventually(lambda: client.call("session/list")["sessions"][0]["status"] == "idle")
    assert client.call("session/prompt", session=session, text="Then this.", key="k") == accepted
    events = client.read(session)
    assert events[: len(seen)] == seen
    said = [(it["text"], it["interrupted"]) for it in of(events, "assistant/message")]
    assert said == [("tick " * 101, True), ("Whole.", False), ("Queued.", False)]
    assert [(it["turn"], it["reason"]) for it in of(events, "turn/end")] == [(1, "completed"), (2, "completed")]


@pytest.mark.parametrize(
    ("number", "permission"),
    [
        (signal.SIGKILL, "workspace-write"),
        (signal.SIGKILL, "full-access"),
        (signal.SIGTERM, "workspace-write"),
        (signal.SIGHUP, "full-access"),
    ],
)
def test_a_command_dies_with_the_daemon_and_is_not_run_again(home, server, number, permission):
    calls = [bash(f"echo once >> count; {stubborn_tree(mark := marker())}"), bash("echo second")]
    server.script = [Say(calls=calls), Say("Done.")]
    home.patch("[rows.loop.config]\ngrace_s = 0.1")
    client = home.serve()
    client.call("session/prompt", session=(session := client.create(home.workspace, permission=permission)), text="Go.")
    client.until(session, "tool/output")
    eventually(lambda: len(sleepers(mark)) == 4)
    family = descendants(home.daemon.pid)
    assert home.stop(number) == (-number if number == signal.SIGKILL else 0)
    eventually(lambda: not any(map(alive, family)), 5)
    client = home.serve()
    client.call("session/watch", session=session, after=0)
    assert client.until(session, "turn/end")["reason"] == "completed"
    first, second = of(client.events[session], "tool/result")
    assert (first["status"], first["text"].endswith("up\n"), second["text"]) == ("unknown", True, "second")
    assert (home.workspace / "count").read_text() == "once\n"


def test_sigterm_lets_a_running_tool_finish_and_begins_nothing_more(home, server):
    calls = [bash("echo began; until [ -e go ]; do sleep 0.01; done; echo finished"), bash("touch second")]
    server.script = [Say(calls=calls), Say("Done."), Say("Queued.")]
    client = home.serve()
    client.call("session/prompt", session=(session := client.create(home.workspace)), text="Go.")
    client.until(session, "tool/output")
    for pid in (home.daemon.pid, *descendants(home.daemon.pid)[:2]):  # the launcher and its worker hear it too
        os.kill(pid, signal.SIGTERM)
    client.call("session/prompt", session=session, text="Then this.")
    (home.workspace / "go").touch()
    assert client.until(session, "tool/result")["text"] == "began\nfinished"
    assert home.daemon.wait(20) == 0
    assert (home.notice(), (home.workspace / "second").exists()) == ({}, False)
    client = home.serve()
    client.call("session/watch", session=session, after=0)
    assert client.until(session, "turn/end", 2)["reason"] == "completed"
    assert (home.workspace / "second").exists()


def test_an_approval_asked_before_a_kill_is_answered_after_it(home, server):
    server.script = [Say(calls=[bash("echo once >> ../outside", escalate="It lies outside.")]), Say("Done.")]
    client = home.serve()
    client.call("session/prompt", session=(session := client.create(home.workspace)), text="Go.")
    asked = client.until(session, "approval/asked")
    for _ in range(7):  # more restarts than would park a turn that was running
        client = home.restart()
        assert client.call("session/watch", session=session)["approvals"] == [asked]
    assert client.call("session/list")["sessions"][0]["status"] == "waiting"
    assert client.call("approval/answer", session=session, approval=asked["approval"], allow=True) == {"allow": True}
    assert client.call("approval/answer", session=session, approval=asked["approval"], allow=False) == {"allow": True}
    assert client.until(session, "turn/end")["reason"] == "completed"
    assert len(of(client.read(session), "approval/asked")) == 1
    assert (home.workspace / "../outside").read_text() == "once\n"


def test_a_job_that_is_lost_in_a_restart_is_reported_to_the_model(home, server):
    server.script = [Say(calls=[bash(f"sleep {(mark := marker())}", background=True)]), Say("Waiting."), Say("Noted.")]
    client = home.serve()
    client.turn(session := client.create(home.workspace))
    eventually(lambda: sleepers(mark))
    home.restart()
    eventually(lambda: len(server.requests) == 3)
    assert "job1" in server.requests[2].user_texts[-1]
    assert "was lost" in server.requests[2].user_texts[-1]
    assert not sleepers(mark)
    assert of(home.connect().read(session), "job/end")[0]["status"] == "unknown"


def test_an_edit_whose_result_was_lost_is_settled_by_looking(home, server):
    edit = ("edit", {"file_path": "a", "old_string": "x", "new_string": "xx"})
    server.script = [Say(calls=[("write", {"file_path": "a", "content": "x"}), edit]), Say("Done.")]
    (home.workspace.parent / "die.py").write_text(
        "import os\n"
        "from callboard.actors.seams.tools import FS_CHANGED\n"
        "from callboard.supervisor.compose import plugin\n"
        "from callboard.supervisor.hooks import Hooks\n"
        "@plugin\n"
        "async def die(hooks: Hooks) -> None:\n"
        "    hooks.on(FS_CHANGED)(lambda it: it.change.replacements and os.environ.get('DIE') and os._exit(9))\n"
    )
    home.patch('[rows.die]\nplugin = "die:die"')
    home.env["PYTHONPATH"] = str(home.workspace.parent)
    client = home.serve(env={"DIE": "1"})
    client.call("session/prompt", session=(session := client.create(home.workspace)), text="Go.")
    assert home.daemon.wait(20) == 9
    client = home.serve()
    client.call("session/watch", session=session, after=0)
    client.until(session, "turn/end")
    assert [it["status"] for it in of(client.events[session], "tool/result")] == ["ok", "ok"]
    assert [(path.name, path.read_text()) for path in home.workspace.iterdir()] == [("a", "xx")]


def test_when_files_cannot_grow_a_prompt_is_refused_and_later_accepted(home, server):
    server.script = [Say("Fine.")]
    client = home.serve()
    session = client.create(home.workspace)
    unlimited = resource.prlimit(home.daemon.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(home.daemon.pid, resource.RLIMIT_FSIZE, (1000, unlimited[1]))
    with pytest.raises(RpcError, match="disk is full") as refusal:
        client.call("session/prompt", session=session, text="Refused.")
    assert refusal.value.code == "disk_full"
    resource.prlimit(home.daemon.pid, resource.RLIMIT_FSIZE, unlimited)
    assert client.turn(session, "Accepted.")["reason"] == "completed"
    assert server.requests[0].user_texts == ["Accepted."]


def test_a_live_log_is_backed_up_and_a_cursor_from_after_the_backup_is_refused(home, server, tmp_path):
    server.script = lambda seen: Say("Yes.")
    client = home.serve()
    client.turn(session := client.create(home.workspace))
    assert home.run("backup", copy := tmp_path / "copy.sqlite").returncode == 0
    assert (home.run("backup", copy).returncode, copy.stat().st_mode & 0o777) == (2, 0o600)
    assert home.run("verify", copy).stdout == "Sessions checked: 1. Problems: 0.\n"
    client.turn(session)
    last = client.events[session][-1]
    home.stop(signal.SIGTERM)
    assert [path.name for path in home.path.glob("log.*")] == ["log.sqlite"]
    shutil.copy(copy, home.path / "log.sqlite")
    client = home.serve()
    client.call("session/watch", session=session)
    for _ in range(3):  # first the position is missing, and then it holds another event
        with pytest.raises(RpcError, match="Reload"):
            client.call("session/watch", session=session, after=last["seq"], after_time=last["time"])
        client.turn(session)


def test_verify_names_what_is_damaged(home, server):
    server.script = lambda seen: Say("Yes.")
    client = home.serve()
    sessions = [client.create(home.workspace) for _ in range(5)]
    for session in sessions:
        client.turn(session)
    with contextlib.closing(apsw.Connection(str(home.path / "log.sqlite"))) as db, db:
        db.execute("UPDATE events SET data = 'x' WHERE session = 1 AND seq = 5")
        at, end = db.execute("SELECT time FROM events WHERE session = 2 AND seq = 5").fetchone()[0], '{"step":9}'
        change = "UPDATE events SET type = 'step/end', data = ?, crc = ? WHERE session = 2 AND seq = 5"
        db.execute(change, (end, checksum(5, at, b"step/end", end.encode())))
        db.execute("UPDATE sessions SET title = CAST(x'c7' AS TEXT) WHERE id = 4")
        db.execute("UPDATE sessions SET cwd = '/elsewhere' WHERE id = 5")
    assert len(client.call("session/list")["sessions"]) == 5
    done = home.run("verify")
    assert done.returncode == 1
    assert f"session {sessions[0]}: event 5 is damaged (it was user/message)" in done.stdout
    assert f"session {sessions[1]}: it does not fold at event 5" in done.stdout
    assert [it in done.stdout for it in sessions] == [True, True, False, True, True]


def test_random_kills_lose_nothing_repeat_nothing_and_leave_nothing(home, server):
    assert kill_at_random(home, server, rounds=8, seed=1)["turn/resume"] > 0


def test_random_cancels_lose_nothing_repeat_nothing_and_leave_nothing(home, server):
    assert cancel_at_random(home, server, rounds=60, seed=1)["turn/cancel"] > 0


def test_a_daemon_takes_back_its_turn_from_a_run_that_took_it_over_and_died(home, server):
    server.script = [Say("Half", hold=threading.Event())] * 2 + [Say("Whole.")]
    client = home.serve()
    client.call("session/prompt", session=(session := client.create(home.workspace)), text="Go.")
    eventually(lambda: server.requests)
    home.stop()
    run = home.spawn("run", "--session", session, "Mine.")
    eventually(lambda: len(server.requests) == 2)
    client = home.serve()
    run.kill()
    eventually(lambda: client.call("session/list")["sessions"][0]["status"] == "idle")
    assert [it["reason"] for it in of(client.read(session), "turn/end")] == ["completed"]


def test_a_second_daemon_is_refused_while_the_first_drains_and_a_second_client_changes_nothing(home, server):
    server.script = [Say(calls=[bash("echo began; until [ -e go ]; do sleep 0.01; done")]), Say("Done.")]
    client = home.serve()
    client.call("session/prompt", session=(session := client.create(home.workspace)), text="Go.")
    client.until(session, "tool/output")
    assert not of(home.connect().read(session), "tool/result")
    home.daemon.terminate()
    assert "already serves" in home.run("serve", "--port", "0").stderr
    (home.workspace / "go").touch()
    assert home.daemon.wait(20) == 0
    client = home.serve()
    client.call("session/watch", session=session, after=0)
    client.until(session, "turn/end")
    assert [it["status"] for it in of(client.events[session], "tool/result")] == ["ok"]


def test_a_client_can_kill_a_job(home, server):
    server.script = [Say(calls=[bash(f"sleep {(mark := marker())}", background=True)]), Say("Waiting.")]
    client = home.serve()
    client.turn(session := client.create(home.workspace))
    eventually(lambda: sleepers(mark))
    client.call("session/cancel", session=session, job="job1")
    assert (sleepers(mark), of(client.read(session), "job/end")[0]["status"]) == ([], "cancelled")
    with pytest.raises(RpcError, match="No job"):
        client.call("session/cancel", session=session, job="job1")


def test_on_a_really_full_disk_work_stops_on_time_and_goes_on_when_there_is_room(home, server):
    mount = f"mount -t tmpfs -o size=32m none {home.path}"
    home.path.mkdir()
    need(subprocess.run(["unshare", "-rm", "sh", "-c", mount], capture_output=True).returncode == 0, "no namespaces")
    with subprocess.Popen(["unshare", "-rm", "sh", "-c", f"{mount}; echo; cat"], stdin=-1, stdout=-1) as holder:
        holder.stdout.readline()
        home.path = Path(f"/proc/{holder.pid}/root{home.path}")
        home.command = ["nsenter", "-U", "-m", "-t", str(holder.pid), "--preserve-credentials", *home.command]
        flood = f"sleep {(mark := marker())} & echo up; until [ -e go ]; do sleep 0.01; done; "
        flood += "while :; do seq 20000; sleep 0.01; done"
        server.script = lambda seen: Say("Done.") if seen.results else Say(calls=[bash(flood)])
        client = home.serve(env={"CALLBOARD_PERMISSION": "full-access"})
        sessions = [client.create(home.workspace) for _ in range(4)]
        for session in sessions:
            client.call("session/prompt", session=session, text="Go.")
            client.until(session, "tool/output")
        with contextlib.suppress(OSError), open(home.path / "filler", "wb", buffering=0) as filler:
            while filler.write(bytes(4096)):
                pass
        (home.workspace / "go").touch()
        eventually(lambda: "Work waits" in home.errors.read_text(), 60)
        with pytest.raises(RpcError, match="disk is full"):
            client.call("session/prompt", session=sessions[0], text="More.")
        cancels = [client.send("session/cancel", session=session) for session in sessions]
        eventually(lambda: not sleepers(mark), 4)
        (home.path / "filler").unlink()
        assert [client.reply(it)["turn"] for it in cancels] == [1] * 4
        assert client.until(sessions[0], "turn/end")["reason"] == "cancelled"
        assert client.turn(sessions[0])["reason"] == "completed"
        home.stop()

"""`callboard run`, as a process."""

import json
import os
import pty
import select
import signal
import subprocess
import sys
import threading

import pytest

from support.daemon import RpcError, of
from support.model_server import PROVIDERS, Say
from support.processes import eventually, marker, sleepers, stubborn_tree

TASK = [
    Say("Reading.", "First look.", [("read", {"file_path": "add.py"}), ("grep", {"pattern": "def "})]),
    Say("", "Wrong sign.", [("edit", {"file_path": "add.py", "old_string": "a - b", "new_string": "a + b"})]),
    Say(calls=[("bash", {"command": f"{sys.executable} -B -c 'from add import add; print(add(20, 22))'"})]),
    Say(chunks=["Fixed", " it."]),
]


@pytest.mark.parametrize("provider", PROVIDERS)
def test_run_reads_edits_and_tests_a_file_while_a_daemon_does_the_same(home, server, provider):
    server.script = lambda seen: TASK[{0: 0, 2: 1, 3: 2, 4: 3}[len(seen.results)]]
    home.env |= server.env(provider)
    (other := home.workspace.with_name("other")).mkdir()
    for folder in (home.workspace, other):
        (folder / "add.py").write_text("def add(a, b):\n    return a - b\n")
    client = home.serve()
    client.call("session/prompt", session=(session := client.create(other)), text="Fix add.")
    done = home.run("run", "Fix add.")
    assert (done.returncode, done.stdout) == (0, "Fixed it.\n"), done.stderr
    assert all(shown in done.stderr for shown in ("First look.", "> read add.py", "+    return a + b", "42"))
    assert client.until(session, "turn/end")["reason"] == "completed"
    assert [it["status"] for it in of(client.events[session], "tool/result")] == ["ok"] * 4
    assert [seen.results[3] for seen in server.requests if len(seen.results) == 4] == ["42", "42"]
    assert {(folder / "add.py").read_text() for folder in (home.workspace, other)} == {
        "def add(a, b):\n    return a + b\n"
    }


def test_json_prints_the_events_and_a_session_can_be_continued_on_another_model(home, server):
    server.script = [Say("One\u2028."), Say("Two.")]
    first = [
        json.loads(line) for line in home.run("run", "--json", "-", stdin=b"\xef\xbb\xbfHi").stdout.split("\n")[:-1]
    ]
    session = first[0]["session"]
    done = home.run("run", "--json", "--session", session[:5], "More", env=server.env("anthropic"))
    events = first + [json.loads(line) for line in done.stdout.split("\n")[:-1]]
    assert [(it["session"], it["seq"]) for it in events] == [(session, seq + 1) for seq in range(len(events))]
    assert (events[-1]["type"], done.stderr) == ("turn/end", "")
    assert (server.requests[1].dialect, server.requests[1].user_texts) == ("anthropic", ["Hi", "More"])


@pytest.mark.parametrize(
    ("say", "message"),
    [(Say(status=401), "AUTH"), (Say(status=402), "QUOTA"), (Say("Half", truncated=True), "max-tokens")],
)
def test_a_turn_that_did_not_complete_exits_with_1(home, server, say, message):
    server.script = [say]
    done = home.run("run", "Go.")
    assert done.returncode == 1
    assert message in done.stderr


@pytest.mark.parametrize(
    ("args", "env", "message"),
    [
        ([" "], {}, "The prompt is empty."),
        (["-"], {}, "The prompt is empty."),
        (["Go", "--session", "nope"], {}, "There is no session 'nope'."),
        (["Go", "--profile", "web"], {}, "needs the bundle `headless`"),
        (["Go", "--patch", "none.toml"], {}, "none.toml: No such file"),
        (["Go", "--image", "none.png"], {}, "Cannot read none.png"),
        (["Go"], {"CALLBOARD_MODEL": "gpt"}, "provider/model"),
        (["Go"], {"CALLBOARD_PERMISSION": "all"}, "expected one of read-only, workspace-write, full-access"),
        (["Go"], {"CALLBOARD_HOME": "/dev/null/home"}, "Cannot use /dev/null/home"),
    ],
)
def test_bad_usage_exits_with_2_and_says_why(home, args, env, message):
    done = home.run("run", *args, env=env)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_with_no_key_it_says_in_two_lines_how_to_set_one(home, server):
    unset = {"CALLBOARD_MODEL": None, "DEEPSEEK_API_KEY": None}
    done = home.run("run", "Go.", env=unset)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 2)
    assert "DEEPSEEK_API_KEY" in done.stderr
    (home.path / "credentials.env").touch(0o600)
    (home.path / "credentials.env").write_text(f"DEEPSEEK_API_KEY={server.key}\n")
    server.script = [Say("Hello.")]
    assert home.run("run", "Go.", env=unset).stdout == "Hello.\n"
    assert home.path.stat().st_mode & 0o777 == 0o700


def test_several_runs_share_a_new_home(home, server):
    server.script = lambda seen: Say(chunks=list(seen.user_texts[0]), gap=0.01)
    runs = [home.spawn("run", f"number {n}") for n in range(6)]
    assert [(run.communicate()[0], run.returncode) for run in runs] == [(b"number %d\n" % n, 0) for n in range(6)]
    assert home.run("verify").stdout == "Sessions checked: 6. Problems: 0.\n"


def test_a_daemon_shows_a_run_s_session_live_and_cannot_change_it_meanwhile(home, server):
    server.script = [Say("Live", hold=(hold := threading.Event())), Say("Mine.")]
    client, run = home.serve(), home.spawn("run", "Go.")
    eventually(lambda: server.requests)
    [listed] = client.call("session/list")["sessions"]
    assert (listed["status"], listed["title"], listed["parent"]) == ("running", "Go.", None)
    client.call("session/watch", session=(session := listed["session"]), after=0)
    with pytest.raises(RpcError, match=f"callboard run.*pid {run.pid}") as refusal:
        client.call("session/prompt", session=session, text="Me too.")
    assert refusal.value.code == "busy"
    hold.set()
    assert client.until(session, "turn/end")["reason"] == "completed"
    assert run.wait() == 0
    assert client.turn(session)["reason"] == "completed"
    assert server.requests[1].assistant_texts == ["Live"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_is_a_cancel(home, server, number):
    server.script = [Say(calls=[("bash", {"command": stubborn_tree(mark := marker())})])]
    run = home.spawn("run", "--json", "Go.")
    eventually(lambda: len(sleepers(mark)) == 4)
    run.send_signal(number)
    events = [json.loads(line) for line in run.communicate()[0].splitlines()]
    assert (run.returncode, sleepers(mark)) == (128 + number, [])
    assert (of(events, "tool/result")[0]["status"], events[-1]["data"]["reason"]) == ("cancelled", "cancelled")


def test_a_killed_run_is_settled_when_opened_and_not_continued(home, server):
    server.script = [Say(calls=[("bash", {"command": f"sleep {(mark := marker())}"})]), Say("New.")]
    run = home.spawn("run", "Go.")
    eventually(lambda: sleepers(mark))
    run.kill()
    client = home.serve()
    [listed] = client.call("session/list")["sessions"]
    assert listed["status"] == "interrupted"
    events = client.read(listed["session"])
    assert (of(events, "tool/result")[0]["status"], events[-1]["data"]["reason"]) == ("unknown", "interrupted")
    assert (len(server.requests), sleepers(mark)) == (1, [])
    assert home.run("run", "--session", listed["session"], "Again.").stdout == "New.\n"


def test_a_reader_that_leaves_cancels_the_turn(home, server):
    server.script = [Say(chunks=["word "] * 2000, gap=0.01)]
    run = home.spawn("run", "--json", "Go.")
    run.stdout.readline()
    run.stdout.close()
    assert (run.wait(20), run.stderr.read()) == (128 + signal.SIGPIPE, b"")


def test_escape_sequences_do_not_reach_the_terminal(home, server):
    server.script = [Say("\x1b]0;title\x07", calls=[("bash", {"command": r"printf '\033[2J\r'"})]), Say("Done.")]
    shown = home.run("run", "Go.").stderr
    assert r"\x1b]0;title\x07" in shown
    assert not set("\x1b\x07\r") & set(shown)


ESCALATE = Say(calls=[("bash", {"command": "touch ../outside", "escalate": "To mark the spot."})])


def test_with_no_terminal_an_approval_is_denied(home, server):
    server.script = [ESCALATE, Say("Very well.")]
    assert home.run("run", "Go.").returncode == 0
    assert "Nobody is at a terminal" in server.requests[1].results[0]
    assert not (home.workspace / "../outside").exists()


@pytest.mark.parametrize(("typed", "status", "made"), [(b"y\n", 0, True), (b"\n", 0, False), (b"\x03", 130, False)])
def test_on_a_terminal_an_approval_is_asked(home, server, typed, status, made):
    server.script = [ESCALATE, Say("Very well.")]
    ours, theirs = pty.openpty()
    run = home.spawn(
        *("run", "Go."),
        stdin=subprocess.DEVNULL,
        stderr=theirs,
        start_new_session=True,
        preexec_fn=lambda: os.close(os.open(os.ttyname(theirs), os.O_RDWR)),  # makes it the controlling terminal
    )
    screen = b""
    while b"Allow?" not in screen:
        assert select.select([ours], [], [], 20)[0], screen
        screen += os.read(ours, 4096)
    assert b"touch ../outside" in screen
    assert b"To mark the spot." in screen
    os.write(ours, typed)
    assert (run.wait(20), (home.workspace / "../outside").exists()) == (status, made)
    os.close(ours)
    os.close(theirs)


def test_the_demo_and_the_doctor_need_no_key(home):
    unset = {"CALLBOARD_MODEL": None, "DEEPSEEK_API_KEY": None}
    demo, doctor = home.run("demo", env=unset), home.run("doctor", env=unset)
    assert (demo.returncode, doctor.returncode) == (0, 0), demo.stdout + demo.stderr + doctor.stdout
    assert all(it in demo.stdout for it in ("SCRIPTED", "FAILED", "kill -9", "resumed", "the test passes."))
    assert "warning Model: No model key is set." in doctor.stdout


def with_plugin(home, body, row=""):
    imports = "import trio\nfrom callboard.supervisor.compose import Cell, Tree, plugin\n"
    (home.workspace.parent / "mine.py").write_text(
        f"{imports}@plugin\nasync def mine(cell: Cell, tree: Tree) -> None:\n{body}"
    )
    home.patch(f'[rows.mine]\nplugin = "mine:mine"\n{row}')
    home.env["PYTHONPATH"] = str(home.workspace.parent)


@pytest.mark.parametrize("row", ["log", "loop", "tools"])
def test_a_run_outlives_the_restart_of_a_row_under_it(home, server, row):
    crash = f"next(it for it in tree.root.children if it.name == {row!r}).crash(KeyError())"
    wait = "while not await trio.Path('go').exists(): await trio.sleep(0.01)"
    with_plugin(home, f"    async def later(_):\n        {wait}\n        {crash}\n    cell.spawn('later', later)")
    server.script = [Say(calls=[("bash", {"command": "touch go; sleep 20"})]), Say("Done.")]
    done = home.run("run", "Go.")
    assert (done.returncode, done.stdout) == (0, "Done.\n"), done.stderr


def test_a_signal_ends_a_boot_that_hangs(home):
    with_plugin(home, "    open('began', 'w').close()\n    await trio.sleep_forever()")
    run = home.spawn("run", "Go.")
    eventually((home.workspace / "began").exists)
    run.terminate()
    assert run.wait(20) == 128 + signal.SIGTERM


def test_an_optional_row_that_cannot_start_is_done_without(home, server):
    with_plugin(home, "    raise ConnectionError", 'restart = "temporary"')
    server.script = [Say("Done.")]
    done = home.run("run", "Go.")
    assert (done.stdout, "Going on without row 'mine'" in done.stderr) == ("Done.\n", True)


def test_odd_surroundings_get_a_message_and_no_traceback(home, server):
    server.script = lambda seen: Say("Done.")
    command = " ".join(home.command)
    for shell, status, message in [
        (rf"d=$(printf 'caf\351'); mkdir $d; cd $d; {command} run hi", 2, "is not UTF-8"),
        (f"mkdir d; cd d; rmdir ../d; {command} run hi", 2, "has been deleted"),
        (f"{command} run hi >/dev/full", 1, "No space left"),
        (f"{command} run hi >&- <&-", 0, "session"),
        (rf"{command} run hi --session $(printf '\351')", 2, "There is no session"),
    ]:
        done = subprocess.run(["bash", "-c", shell], cwd=home.workspace, env=home.env, capture_output=True, text=True)
        assert (done.returncode, message in done.stderr, "Traceback" in done.stderr) == (status, True, False), done


@pytest.mark.parametrize(
    ("patch", "message"),
    [
        ("[rows.websocket.config]\nprot = 1", "did you mean 'port'"),
        ("[rows.loop.config]\nidle_s = -1", "must be >= 0"),
        ('[rows.permissions.config]\ndeny = ["Bash(rm *)"]', "Did you mean 'bash'"),
    ],
)
def test_the_doctor_finds_what_any_command_would_refuse(home, patch, message):
    home.patch(patch)
    done = home.run("doctor")
    assert (done.returncode, message in done.stdout) == (1, True), done

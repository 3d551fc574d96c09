"""`callboard chat`, in a real pseudo-terminal."""

import json
import re
import signal
import threading
from datetime import date, timedelta

import pytest

from callboard.storage.events import ApprovalAsked
from callboard.surfaces.terminal.composer import open_history
from callboard.surfaces.terminal.markdown import Stream
from callboard.surfaces.terminal.paint import Painter
from callboard.surfaces.terminal.questions import approval
from support.daemon import of
from support.model_script import Say, route
from support.processes import eventually, marker, sleepers
from support.terminal import ALT_ENTER, CTRL_C, CTRL_D, CTRL_J, CTRL_R, ENTER, ESC, UP, Terminal

ASK = '[rows.permissions.config]\nask = ["bash(echo *)"]'
PLUGIN = '''
import logging
from callboard.api import AsPrompt, Commands, plugin

@plugin
async def noisy(commands: Commands) -> None:
    @commands.register("shout")
    async def shout(agent, rest):
        """Say it louder."""
        logging.warning("a log \\x1b[2J record")
        print("a stray print")
        return rest.upper()

    @commands.register("review")
    async def review(agent, rest):
        return AsPrompt(f"Please review {rest}.")
'''


@pytest.fixture
def chat(home):
    def start(*args, **options):
        started.append(terminal := Terminal(home, "chat", *args, **options))
        return terminal

    started = []
    yield start
    for terminal in started:
        terminal.close()


def only_session(client):
    (found,) = client.call("session/list")["sessions"]
    return found["session"]


def bash(command):
    return "bash", {"command": command}


def test_a_task_with_a_steer_an_approval_a_restart_and_a_cancel(home, server, chat):
    home.patch(ASK)
    (home.workspace / "calc.py").write_text("a = 1\nb = 2\n")
    steered, never, mark = threading.Event(), threading.Event(), marker()
    edit = "edit", {"file_path": "calc.py", "old_string": "b = 2", "new_string": "b = 3"}
    server.script = [
        Say(chunks=["I will **look", "** first."], hold=steered, calls=[("read", {"file_path": "calc.py"})]),
        Say(calls=[edit, bash("echo checked > proof")]),
        Say("Half a thought", hold=never),
        Say("After the restart.", calls=[bash(f"seq 41 42; sleep {mark}")]),
        Say("Ready again."),
    ]
    home.serve()
    it = chat("Fix calc.py", env={"PYTHONPROFILEIMPORTTIME": "1"})
    it.see("I will look first.")
    assert b"prompt_toolkit" in it.raw and not re.search(rb"\| +(callboard\.actors|apsw|httpx)\b", it.raw)
    it.enter("Use three")
    it.see("steer: Use three")
    steered.set()

    it.see("Allow bash?")
    assert server.requests[1].user_texts[-1] == "Use three"
    assert "  -b = 2\n  +b = 3" in it.text and "  echo checked > proof" in it.text
    assert not (home.workspace / "proof").exists()
    it.enter("y")
    it.see("Half a thought")
    assert (home.workspace / "proof").read_text() == "checked\n"

    home.stop()
    it.see("Reconnecting")
    client = home.serve()
    it.see("  41\n  42")
    it.enter("/queue Then tidy up")
    it.see("queued: Then tidy up")
    it.type(ESC)
    it.see("Cancelled.")
    it.until(lambda: it.input == "› Then tidy up")
    assert not sleepers(mark)
    it.type(ENTER)
    it.see("Ready again.")
    it.idle()
    it.type(CTRL_D)

    assert it.exited() == 0 and it.restored
    once = ["› Fix calc.py", "I will look first.", "› Use three", "Allowed bash.", "Half a thought"]
    once += ["resumed after a restart", "After the restart.", "Cancelled.", "› Then tidy up", "Ready again."]
    assert re.findall("|".join(map(re.escape, once)), it.text) == once
    assert f"callboard chat --session {(session := only_session(client))}" in it.text
    assert [end["reason"] for end in of(client.read(session), "turn/end")] == ["cancelled", "completed"]


def test_approvals_and_a_second_client(home, server, chat):
    home.patch(ASK)
    typed, left = threading.Event(), threading.Event()
    server.script = [
        Say("Wait.", hold=typed, calls=[bash("echo one"), bash("echo two"), bash("echo three")]),
        Say("Still going", hold=left),
    ]
    client = home.serve()
    session = client.create(home.workspace)
    it = chat("--session", session[:6])
    it.idle()
    client.call("session/prompt", session=session, text="From elsewhere")
    it.see("› From elsewhere")
    it.type("y")
    it.until(lambda: it.input == "› y")
    typed.set()
    it.see("This draft is no answer")
    it.type(ENTER)
    it.see("steer: y")
    assert not of(client.read(session), "approval/answered")

    it.type("yes")  # meant for the first, which someone else settles
    it.until(lambda: it.input == "› yes")
    client.call(
        "approval/answer", session=session, approval=client.until(session, "approval/asked")["approval"], allow=True
    )
    it.see("  echo two")
    it.type(ENTER)
    it.see("settled meanwhile")
    for count, line in enumerate(("no problem, go ahead", "yes please"), 2):
        it.enter(line)
        it.see(f"steer: {line}")
        it.see("“Allow bash?” still waits", count)
    it.enter("no, too loud")
    it.see("  echo three")
    it.enter(f"/resume {session}")
    it.see("  echo three", 2)
    assert it.text.count("› From elsewhere") == it.text.count("Denied bash. too loud") == 2 and "steer: y" in it.text
    it.enter("y")
    it.see("Still going")
    assert [answer["allow"] for answer in of(client.read(session), "approval/answered")] == [True, False, True]
    assert "too loud" in server.requests[1].results[1]
    it.process.terminate()
    assert it.exited() == 128 + signal.SIGTERM and it.restored and "The turn goes on in the daemon" in it.text
    left.set()
    assert client.until(session, "turn/end")["reason"] == "completed"


def child(prompt):
    return "subagent", {"prompt": prompt, "background": True}


def test_long_work(home, server, chat):
    home.patch(ASK)
    mark, evil = marker(), "\x1b]0;EVIL\x07"
    todos = [{"content": "Survey", "status": "completed"}, {"content": f"Split {evil}", "status": "in_progress"}]
    ask = "ask_user", {"question": f"Which way? {evil}", "options": ["Left", f"Right {evil}"]}
    submit = Say(calls=[("plan_submit", {"plan": f"# Steps\n\n- **Split** it {evil}"})])
    fan_out = [("todo_write", {"todos": todos}), child(f"Echo {evil}"), child("Ask"), child("Sleep")]
    server.script = route(
        {
            "Tidy": [Say(calls=[ask]), submit, submit, Say(calls=fan_out), Say("Delegated.")],
            "Echo": [Say(calls=[bash("echo hi")]), Say("Echoed.")],
            "Ask": [Say(calls=[bash("echo ho")]), Say("Echoed.")],
            "Sleep": [Say(calls=[bash(f"sleep {mark}")])],
            "Your goal": [Say(calls=[child("Sleep on")]), Say("Pursuing.")],
            "Wake": [Say("Awake.")],
            "": [Say("Heard.")],
        }
    )
    client = home.serve()
    it = chat("/plan Tidy up", rows=40)
    it.see("Your answer?")
    it.see("Plan mode: nothing is changed")
    it.paste("x" * 10_001)
    it.type(ENTER)
    it.see("at most 10,000 characters")
    it.type(CTRL_C)
    it.enter("1")
    it.see("Approve the plan?")
    assert server.requests[1].results == ["The user answered: Left"] and "• Split it" in it.text
    it.enter("n shorter")
    it.see("• Split it", 2)
    assert "shorter" in server.requests[2].results[-1]
    it.enter("y")

    it.see("Delegated.")
    (session,) = (found["session"] for found in client.call("session/list")["sessions"] if not found["depth"])
    it.until(lambda: of(client.read(session), "turn/end"))
    for seen in ("1 more to come", "3 children at work", "To do: 1 of 2 done", "◐ Split"):
        it.see(seen)
    it.enter("y")
    it.see("bash needs approval", 2)
    it.enter("y")
    it.see("  Echoed.", 2)
    it.until(lambda: "1 child at work · Esc stops all" in it.status and sleepers(mark))
    it.enter("/child")
    it.see("Open which child?")
    it.enter("1")
    it.see("› From the parent: Sleep")
    it.enter("/parent")
    it.see("› Tidy up", 2)
    it.enter("/stop")
    it.see("Stop which child?")
    it.enter("1")
    it.see("did not finish: cancelled")
    it.idle()
    assert not sleepers(mark)

    it.enter('/schedule cron "30 9 * * 1-5" tz=Europe/Berlin Report')
    client.call("schedule/create", session=session, prompt="Wake up", after_s=0.01)
    it.see("› Scheduled: Wake up")
    it.see("Awake.")
    it.enter("/goal Finish it")
    it.see("Goal, turn 1 of 50: Finish it")
    it.until(lambda: "Esc stops all" in it.status and sleepers(mark))
    other = chat("--continue")
    it.enter("/work")
    it.enter("/status")
    it.see("  children ")
    assert it.text.count("· idle ·") >= 3 and "☑ Survey" in it.text and "1-5 in Europe/Berlin" in it.text
    it.type(CTRL_D)
    assert it.exited() == 0 and "The goal and 1 child go on in the daemon." in it.text
    assert b"\x1b]" not in it.raw and "has ended" not in it.text and "You are in plan mode" not in it.text

    it = other
    it.until(lambda: "The goal and 1 child at work" in it.status)
    assert "Which way? \\x1b]0;EVIL\\x07 Answered: Left" in it.text
    it.type(ESC)
    it.see("Goal, paused: Finish it")
    it.idle()
    assert not sleepers(mark) and "The child “Sleep on” was stopped." in it.text
    (left,) = client.call("work/get", session=session)["schedules"]
    it.enter(f"/schedule delete {left['schedule'][:4]}")
    it.until(lambda: "is deleted" in it.text and "Due " not in it.text)
    it.enter("/resume")
    it.see("There is no other session.")
    client.call("session/delete", session=session)
    it.see("This session has been deleted.")
    assert "Goal, paused" not in it.text


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        *[(line, (True, "")) for line in ("y", "Yes.")],
        *[(line, (False, "")) for line in ("n", "No", "no.")],
        *[(line, (False, "too loud")) for line in ("n too loud", "no, too loud", "No: too loud", "n,too loud")],
        *[(line, None) for line in ("no problem, go ahead", "yes please", "now what", "n.b. this", "a")],
    ],
)
def test_what_answers_an_approval(line, expected):
    answer = approval("session", ApprovalAsked("approval", "call", "bash", {}, "", "ls")).read(line)
    assert (answer and (answer.allow, answer.message)) == expected


def test_coming_in_mid_reply_and_going_on_from_a_restored_log(home, server, chat, tmp_path):
    hold, words = threading.Event(), [f"w{at}" for at in range(700)]
    server.script = [Say(chunks=[f"{word} " for word in words], gap=0.0005, hold=hold), Say("Lost."), Say("Heard.")]
    client = home.serve()
    client.call("session/prompt", session=(session := client.create(home.workspace)), text="Count")
    while "w699" not in "".join(chunk["text"] for chunk in of(client.events[session], "assistant/chunk")):
        client.receive()
    it = chat("--continue")
    it.see("w699")
    hold.set()
    it.idle()
    assert re.findall(r"\bw\d+\b", it.text) == words

    assert home.run("backup", tmp_path / "copy").returncode == 0
    it.enter("More")
    it.see("Lost.")
    home.stop()
    it.see("Reconnecting")
    it.enter("While it is down")
    it.see("unsent: While it is down")
    for file in home.path.glob("log.sqlite*"):
        file.unlink()
    (tmp_path / "copy").rename(home.path / "log.sqlite")
    home.serve()
    it.until(lambda: "Heard." in it.text.partition("shown afresh")[2])
    assert server.requests[2].user_texts[-2:] == ["Count", "While it is down"]


def test_the_commands_without_a_daemon(home, server, chat, tmp_path):
    (tmp_path / "noisy.py").write_text(PLUGIN)
    home.patch('[rows.noisy]\nplugin = "noisy:noisy"')
    server.script = lambda seen: Say(f"Reply {len(server.requests)}. " + "word " * 400)
    rounds = [
        {"draft": "Speed it up", "question": "Which part?", "options": ["The tests", "The build"]},
        {"draft": "Speed up the build", "question": None},
    ]
    server.auxiliary = lambda seen: Say(json.dumps(rounds.pop(0)) if "drafting" in seen.system else "In short.")
    it = chat(env={"PYTHONPATH": str(tmp_path)})

    def do(line, expected):
        before = it.text.count(expected)
        it.enter(line)
        it.see(expected, before + 1)

    it.idle()
    do("/help", "Say it louder.")
    do("/fork", "There is no session yet")
    do("/resume", "There is no other session")
    do("/nonsense", "There is no command /nonsense")
    it.until(lambda: it.input == "› /nonsense")
    it.type(CTRL_C)
    do("/etc/hosts is odd", "Reply 1.")
    it.idle()
    do(" /tmp is full", "Reply 2.")
    it.idle()
    assert server.requests[1].user_texts[-2:] == ["/etc/hosts is odd", "/tmp is full"]

    do("/clarify faster", "2  The build")
    do("2", "› Speed up the build")
    assert "<answer>The build</answer>" in server.asides[-1].user_texts[0]
    it.type(CTRL_C)
    do("/status", "combined")
    rows = {line.split()[0]: line.split()[1:] for line in it.lines if re.match("  (offi|auxi|comb)", line)}
    assert rows["official"] == rows["auxiliary"] == ["22", "14", "128", "10", "80%"]
    assert rows["combined"] == ["44", "28", "256", "20", "80%"] and "87 of 128,000 tokens" in it.text
    first = re.search(r"Session +(\w+)", it.text)[1]

    do("/compact", "Compacted from")
    do("/model", "1  deepseek/scripted (in use)")
    do("deepseek/other", "The model is now deepseek/other.")
    do("/permission", "Which permission?")
    do("1", "The permission is now read-only.")
    it.type("/sh")
    it.see("Say it louder.", 2)
    do("\t quietly", "QUIETLY")
    assert "· a log \\x1b[2J record" in it.lines and "· a stray print" in it.lines
    do("/fork", f"a fork of {first}")
    do("/review main", "Reply 3.")
    assert server.requests[2].body["model"] == "other" and "In short." in server.requests[2].user_texts[0]
    assert server.requests[2].user_texts[-1] == "Please review main."
    it.idle()
    do("/new", "A new session.")
    do("Afresh", "Reply 4.")
    assert not server.requests[3].assistant_texts
    do("/resume", "Which session?")
    do(first[:8], "Reply 2.")
    do("/doctor", "Configuration:")

    mark = marker()
    server.script = route(
        {"Your goal": [Say(calls=[child("Sleep")]), Say("Left.")], "Sleep": [Say(calls=[bash(f"sleep {mark}")])]}
    )
    do("/new", "A new session.")
    do("/schedule tomorrow Report", "one of these forms")
    it.until(lambda: it.input == "› /schedule tomorrow Report")
    it.type(CTRL_C)
    do("/goal Rest", "Left.")
    do("/schedule at 2099-05-04 09:30 Report", "due at 2099-05-04 09:30:00")
    days = {f"due at {date.today() + timedelta(days)}" for days in (399, 400, 401)}
    do("/schedule in 399d24h Report", "is due at")
    assert any(day in it.text for day in days)
    it.until(lambda: "Esc stops all" in it.status and sleepers(mark))
    it.enter("/quit")
    assert it.exited() == 0 and "The goal and 1 child were stopped." in it.text and not sleepers(mark)
    assert "schedules fire only while" in it.text and re.search(r"--session \w+$", it.text)


def test_history_and_input_of_many_lines(home, server, chat):
    server.script = lambda seen: Say(f"Reply {len(server.requests)}.")
    open_history(home.path).append_string("from last time")
    it = chat(env={"NO_COLOR": "1"})
    it.idle()
    it.type(UP)
    it.until(lambda: it.input == "› from last time")
    it.type(CTRL_C)
    it.type(f"one{ALT_ENTER}two{CTRL_J}three\\{ENTER}")
    it.paste("four\r\tfive")
    it.see("five")
    assert not server.requests
    it.type(ENTER)
    it.see("Reply 1.")
    assert server.requests[0].user_texts[-1] == (sent := "one\ntwo\nthree\nfour\n\tfive")
    it.idle()
    it.resize(30, 30)
    it.until(lambda: it.status.endswith("…"))
    it.type(f"put aside{CTRL_C}{UP}!")  # in one read, as over a slow link
    it.until(lambda: it.input == "› put aside!")
    codes = {code for found in re.findall(rb"\x1b\[([\d;]*)m", it.raw) for code in found.split(b";")}
    assert b"1" in codes and all(int(code or 0) < 30 for code in codes)
    assert (home.path / "chat-history").stat().st_mode & 0o777 == 0o600

    server.script = [Say("Going on", hold=threading.Event())]
    it.type(f"{CTRL_C}{CTRL_R}thr")
    it.see("› one", 2)
    it.type(ENTER + ENTER)
    it.see("Going on")
    assert server.requests[1].user_texts[-1] == sent
    it.close()
    assert it.process.wait(20) in (0, 128 + signal.SIGHUP)
    assert eventually(server.requests[1].hung_up.is_set)
    assert [json.loads(line)["status"] for line in home.run("sessions", "--json").stdout.splitlines()] == ["idle"]
    assert {sent, "put aside"} <= set(open_history(home.path).load_history_strings())


def test_refusals_lose_nothing_and_escape_sequences_stay_text(home, server, chat):
    evil = "\x1b]0;EVIL\x07\x1b[?1049h\x9b6n\u202e\x01\x1b[5i\x02"
    home.patch(ASK)
    (home.workspace / "file").write_text(evil + "\n")
    said = f"{evil} &#27;[5i &#x202e; &#13; [red]red[/red] <b>tag</b> [link](http://127.0.0.1/x)\n\n```\n{evil}\n```\n"
    calls = [("write", {"file_path": "new" + evil, "content": evil}), bash(f"echo '{evil}'; cat file"), (evil, {})]
    server.script = [
        Say(chunks=list(said), reasoning=evil, calls=calls),
        Say(status=400, error_body={"error": {"message": evil}}),
    ]
    piped = home.spawn("chat")
    client = home.serve()
    assert b"callboard run" in piped.communicate(timeout=20)[1] and piped.returncode == 2
    client.call("session/rename", session=(session := client.create(home.workspace)), title=evil)
    patched, missing = chat("--patch", "more.toml"), chat("--session", "nothing")
    it = chat("Keep these words", env={"CALLBOARD_MODEL": "nobody/model"}, columns=200)
    assert patched.exited() == 2 and "callboard serve" in patched.text
    assert missing.exited() == 2 and "nothing" in missing.text and missing.restored
    it.until(lambda: it.input == "› Keep these words")
    assert re.search("· .*nobody", it.text) and only_session(client) == session

    it.type(CTRL_C)
    it.enter(f"/resume {session}")
    it.see(f"  {session}")
    it.idle()
    client.call("session/prompt", session=session, text=evil)
    it.see("Allow bash?")
    client.call("session/prompt", session=session, text=evil)
    it.see("queued:")
    it.enter("/unqueue")
    it.until(lambda: "EVIL" in it.input)
    it.type(CTRL_C)
    it.enter("y")
    it.see("The turn failed.")
    it.idle()
    it.type(CTRL_C)
    it.see("Ctrl-C again leaves")
    it.type(CTRL_C)
    assert it.exited() == 0 and it.restored
    assert it.text.count("\\x1b]0;EVIL\\x07") >= 8
    assert "[red]red[/red] <b>tag</b> link (http://127.0.0.1/x)" in it.text
    for raw in ("\x1b]", "\x07", "\x1b[?1049h", "\x9b", "\u202e", "\x1b[5i", "\x01"):
        assert raw.encode() not in it.raw


@pytest.mark.parametrize(
    ("start", "piece"),
    [("", "w{} "), ("", "w{}\n\n"), ("", "- w{}\n"), ("```py\n", "w{}\n"), ("|a|b|\n|-|-|\n", "|w{}|x|\n")],
    ids=["line", "paragraphs", "list", "code", "table"],
)
def test_a_long_reply_is_given_out_as_it_comes_and_whole(start, piece):
    count = 2000 if piece.endswith(" ") else 120
    lines, painter = [], Painter(colour=False)
    stream = Stream(lambda shown, gap: lines.extend(painter.lines(shown, 80)))
    for character in start + "".join(piece.format(at) for at in range(count)):
        stream.feed(character)
    assert len(re.findall(r"w\d+", " ".join(lines))) > count / 2
    stream.close()
    assert re.findall(r"w(\d+)", " ".join(lines)) == [str(at) for at in range(count)]
    assert not re.search("[|`]", "".join(lines))

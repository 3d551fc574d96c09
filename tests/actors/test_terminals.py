"""The terminal tools, as the model uses them. What the world's terminals must do is in its conformance suite."""

import sys

import pytest

from callboard.actors.plugins.world.core.screen import Screen
from support.model_script import Say
from support.processes import marker, sleepers
from support.runtime import running, soon


def send(text="", **more):
    return ("terminal_send", {"terminal": "term1", "text": text, **more})


async def texts(app, server, session, *calls):
    server.script = [Say(calls=calls), Say("So."), Say("So.")]  # news of an exit may come during the answer
    await app.turn(session)
    return [it["text"] for it in app.of(session, "tool/result")[-len(calls) :]]


async def test_a_repl_outlasts_its_turn_but_not_a_lower_permission_a_rule_or_its_close(tmp_path, server):
    mark, rows = marker(), {"permissions": {"config": {"deny": ["bash(rm *)"]}}}
    async with running(tmp_path, server, rows=rows) as app:
        session = await app.create()
        start = f"import subprocess; x = 41; p = subprocess.Popen(['sleep', '{mark}'], start_new_session=True)"
        opened, _ = await texts(
            app, server, session, ("terminal_open", {"command": f"{sys.executable} -q"}), send(start)
        )
        assert opened == "Terminal term1:\n>>>"
        answer, denied = await texts(app, server, session, send("x + 1"), send("rm -r ."))
        assert answer.endswith(">>> x + 1\n42\n>>>") and "forbids" in denied and sleepers(mark)
        await app.sessions.configure(session, permission="read-only")
        close = ("terminal_close", {"terminal": "term1"})
        refused, read, _, gone = await texts(app, server, session, send("x"), ("terminal_read", close[1]), close, close)
        assert "Open another" in refused and read == answer and "No terminal" in gone and not sleepers(mark)


async def test_an_exit_that_a_call_has_shown_costs_no_request_of_its_own(tmp_path, server):
    async with running(tmp_path, server) as app:
        [shown] = await texts(app, server, await app.create(), ("terminal_open", {"command": "echo hi"}))
        assert shown.endswith("hi\n[It exited with code 0.]") and len(server.requests) == 2


async def test_a_terminal_that_ends_or_is_lost_is_told_of_and_starts_no_turn(tmp_path, server):
    mark = marker()
    async with running(tmp_path, server) as app:
        session = await app.create()
        asks = ("terminal_open", {"command": "read -p 'Name? ' name; echo Hello $name; exit 3"})
        _, last, _ = await texts(
            app,
            server,
            session,
            asks,
            send("Ann", until="never"),
            ("terminal_open", {"command": f"echo up; sleep {mark}"}),
        )
        assert last == "Name? Ann\nHello Ann\n[It exited with code 3.]"
    async with running(tmp_path, server) as app:
        await soon(lambda: not sleepers(mark) and app.log.summary(session).owner is None)
        assert [it["status"] for it in app.of(session, "job/end")] == ["ok", "unknown"]
        assert len(app.of(session, "turn/start")) == 1


async def test_until_skips_the_echo_and_finds_a_waiting_prompt_and_an_exit_can_be_read(tmp_path, server):
    read = ("terminal_read", {"terminal": "term1", "until": "$ ", "wait_s": 600})
    async with running(tmp_path, server) as app:
        session = await app.create()
        wrapped = f"sleep 0.3; : {'x' * 96}; echo FINISHED"
        _, finished, waiting, job, title, last, again, late = await texts(
            app,
            server,
            session,
            ("terminal_open", {"command": "PS1='$ ' bash --norc"}),
            send(wrapped, until="FINISHED", wait_s=600),
            read,
            ("job_output", {"job": "term1"}),
            send(r"printf '\e]0;'; read -p 'Sure? '; exit 4", until="Sure? ", wait_s=600),
            send("y", until="never"),
            read,
            send("more"),
        )
        assert finished.endswith("\nFINISHED\n$") and waiting == finished and "terminal_read" in job
        assert title.endswith("exit 4\nSure?") and "has ended" in late
        assert "\nSure? y\n" in last and last.endswith("[It exited with code 4.]") and again == last


MARKED = "⚠\ufe0f 3 FAILED a\u200bb 👨\u200d👩 e\u0301 नमस्ते दुनिया สวัสดี ครับ end"


@pytest.mark.parametrize(
    ("output", "shown"),
    [
        (f"\ufeff{MARKED}", MARKED),
        ("a\x01b\x85c\x9dd\x9b1me", "abcde"),
        ("one\r\n\x1b[?4mtwo\x1b[1;2;3A\x1b[?6n\r\nERROR three", "one\ntwo\nERROR three"),
        ("\x1b[38:5:196ma\x1b[4:3mb\x1b[>4;2mc\x1b[2 qd\x1b[=1;1ue\x1b[<uf\x1b[!pg\x1b[?1$ph", "abcdefgh"),
        ("a\x1bP+q544e\x1b\\b\x1b_Gi=1\x1b\\c\x1b]8;;x\x1b\\d\x1b]0;é\x07e\x1bPtmux;\x1b\x1b]0;x\x07\x1b\\f", "abcdef"),
        ("a\x1b]Rb\x1b]P1ff0000c\x1b(Bd\x1b*0e\x1b%@é\x1b=f", "abcdeéf"),
        ("a\x1b]0;b\r\nc\x1b]0;d\x1b[0me\x1b[3\r\nf\x1b]2;g", "ab\ncde\nfg"),
        ("abc\x1b[2D\x1b[Kd\x1b7\x1b[2;2He\x1b8f", "adf\n e"),
    ],
)
def test_no_output_is_lost_and_no_escape_code_shown_however_it_is_split(output, shown):
    data = output.encode()
    for size in (1, 2, 3, 7, len(data)):
        screen = Screen()
        for at in range(0, len(data), size):
            screen.feed(data[at : at + size])
        screen.release()
        assert screen.show() == shown

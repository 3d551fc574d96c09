"""The terminal tools, as the model uses them. What the world's terminals must do is in its conformance suite."""

import sys

from support.model_script import Say
from support.processes import marker, sleepers
from support.runtime import running, soon


def send(text="", **more):
    return ("terminal_send", {"terminal": "term1", "text": text, **more})


async def texts(app, server, session, *calls):
    server.script = [Say(calls=calls), Say("So.")]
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

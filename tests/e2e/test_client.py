"""The Python client, and the commands for scripts that are built on it."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import threading

import attrs
import pytest
import trio

from callboard.client import Refused, connect, connect_blocking, events, sessions, turns
from callboard.surfaces.client import watch as watching
from support.daemon import of
from support.model_server import Say
from support.processes import eventually
from support.task import Task

ESCALATE = ("bash", {"command": "echo ran >> effects", "escalate": "Please."})


async def until(watch, seen, kind, text=None):
    async for it in watch:
        seen.append(attrs.asdict(it))
        if it.type == kind and text in (None, it.data.get("text")):
            break
    return it.event()


async def test_a_task_with_a_steer_an_approval_a_cancel_and_a_restart(home, server):
    task, seen = Task(server), []
    home.serve()
    with trio.fail_after(30):
        async with connect(home=home.path) as client:
            session = await client.create(home.workspace)
            async with client.watch(session, 0) as watch:
                first = await client.prompt(session, "Begin")
                await until(watch, seen, "assistant/chunk", "Starting.")
                steer = await client.prompt(session, "Count too", "steer")
                task.steered.set()
                asked = await until(watch, seen, "approval/asked")
                assert await client.approve(session, asked.approval)
                for input in (first, steer):
                    answer = await client.result(session, input)
                    assert (answer.reason, answer.text) == ("completed", "It has one line.")
                await client.prompt(session, "Ramble")
                await until(watch, seen, "assistant/chunk", "And so")
                assert (await client.cancel(session)).turn == 2

                async def restart():
                    await until(watch, seen, "assistant/chunk", "And so")
                    await trio.to_thread.run_sync(home.restart)  # on another port

                async with trio.open_nursery() as nursery:
                    nursery.start_soon(restart)
                    assert (await client.ask(session, "Finish")).text == "Finished."
                await until(watch, seen, "turn/end")
    assert seen == home.connect().read(session)[: len(seen)]
    task.check(home.workspace, seen)


@contextlib.contextmanager
def cutting(port, at):
    """A way to the daemon that drops the first answer that has these bytes, and its connection."""

    def relay(source, sink, answers):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                if answers and at in data and not cuts:
                    cuts.append(data)
                    break
                sink.sendall(data)
        for it in (source, sink):
            with contextlib.suppress(OSError):
                it.shutdown(socket.SHUT_RDWR)
        source.close()

    def accept():
        with contextlib.suppress(OSError):
            while True:
                near, far = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                for ends in ((near, far, False), (far, near, True)):
                    threading.Thread(target=relay, args=ends, daemon=True).start()

    cuts = []
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"ws://127.0.0.1:{listener.getsockname()[1]}/ws"
        listener.shutdown(socket.SHUT_RDWR)
    assert cuts


def test_a_request_whose_answer_is_lost_is_sent_again_only_if_that_is_safe(home, server):
    server.script = [Say("Once.")]
    other, notice = home.serve(), home.notice()
    port, session = int(notice["url"].split(":")[2].removesuffix("/ws")), other.create(home.workspace)
    with cutting(port, b'"result":{"input"') as url, connect_blocking(url, notice["token"]) as client:
        assert client.ask(session, "Go.").text == "Once."
    assert len(of(other.read(session), "inbox/add")) == 1
    with cutting(port, b'"result":{"session"') as url, connect_blocking(url, notice["token"]) as client:
        with pytest.raises(Refused, match="may or may not"):
            client.call(sessions.Fork(session))
        assert len(client.call(sessions.List()).sessions) == 2


async def test_a_slow_reader_misses_nothing_and_holds_up_nobody(home, server, monkeypatch):
    monkeypatch.setattr(watching, "KEPT", 2)
    server.script = [Say(chunks=[f"{it} " for it in range(40)], gap=0.003)]
    other = home.serve()
    with trio.fail_after(20):
        async with connect(home=home.path) as client:
            session, seen = await client.create(home.workspace), []
            async with client.watch(session, 0) as slow:
                assert (await client.ask(session, "Go.")).text.endswith("39 ")
                await until(slow, seen, "turn/end")
    assert seen == other.read(session)[: len(seen)]


def test_the_blocking_form_and_what_it_refuses(home, server):
    server.script = [Say(calls=[ESCALATE]), Say("Done.")]
    with pytest.raises(Refused, match="No daemon is serving"), connect_blocking(home=home.path):
        pass
    home.serve()
    with pytest.raises(Refused, match="does not take this token"), connect_blocking(home.notice()["url"], "wrong"):
        pass
    with connect_blocking(home=home.path, patience_s=0.2) as client:
        session, asked = client.create(home.workspace), []
        answer = client.ask(session, "Go.", key="k", approve=lambda it: asked.append(it.preview) or True)
        assert (answer.text, asked) == ("Done.", [ESCALATE[1]["command"]])
        assert client.ask(session, "Go.", key="k", approve=lambda it: 1 / 0) == answer
        with client.watch(session, 0) as watch:
            assert isinstance(next(watch).event(), events.Settings)
        with pytest.raises(Refused, match="Reload"), client.watch(session, 1, 1.5):
            pass
        with pytest.raises(Refused, match="larger than the daemon takes"):
            client.call(turns.Prompt(session, "x" * (17 << 20), key="big"))
        assert client.request("session/get", session=session[:6])["summary"]["session"] == session
        home.stop()
        with pytest.raises(Refused, match="No daemon is serving"):
            client.prompt(session, "Anyone?")


@pytest.fixture(autouse=True)
def no_settings(monkeypatch):
    for name in ("CALLBOARD_MODEL", "CALLBOARD_PERMISSION"):
        monkeypatch.delenv(name, raising=False)


def lines(done):
    assert done.returncode == 0, done.stderr
    return [json.loads(it) for it in done.stdout.splitlines()]


def test_the_commands_for_scripts(home, server):
    server.script = [
        Say("\x1b]0;title\x07Asking.", calls=[ESCALATE]),
        Say("And so", hold=threading.Event()),
        Say("Done."),
    ]
    assert "No daemon is serving" in home.run("send", "new", "Go.").stderr
    client = home.serve()
    [sent] = lines(home.run("send", "new", "-", "--json", "--key", "k", stdin=b"\xef\xbb\xbfGo."))
    assert lines(home.run("send", "new", "Go.", "--json", "--key", "k")) == [sent]
    start, session = sent["session"][:5], sent["session"]
    watchers = [home.spawn("watch", start, "--after", 0, "--until-idle", *more) for more in ([], ["--json"])]
    client.call("session/watch", session=session, after=0)
    asked = client.until(session, "approval/asked")
    assert [it["status"] for it in lines(home.run("sessions", "--json"))] == ["waiting"]
    late = home.spawn("watch", start, "--json")
    assert json.loads(late.stdout.readline())["data"] == asked
    assert home.run("approve", start, "--message", "Not so.").returncode == 2
    assert lines(home.run("approve", start, "--json")) == [{"approval": asked["approval"], "allow": True}]
    assert home.run("approve", start, asked["approval"], "--deny").returncode == 1
    eventually(lambda: len(server.requests) == 2)
    home.run("send", start, "Later.")
    [hit] = lines(home.run("cancel", start, "--json"))
    assert (hit["turn"], [it["text"] for it in hit["withdrawn"]]) == (1, ["Later."])
    text, raw = (it.communicate(timeout=20)[0].decode() for it in watchers)
    assert "» Go.\n\\x1b]0;title\\x07Asking." in text and "(allowed by owner)" in text and "ended: cancelled" in text
    found = [json.loads(it) for it in raw.splitlines()]
    assert found == [it | {"session": session} for it in client.read(session)[: len(found)]]
    done = home.run("send", start, "Again.", "--wait")
    assert (done.returncode, done.stdout) == (0, "Done.\n")
    assert (home.run("cancel", "zz").returncode, home.run("send", start, " ").returncode) == (2, 2)
    home.run("send", "new", "Go.", "--mode", "inject", env={"CALLBOARD_PERMISSION": "read-only"})
    assert home.run("delete", session).returncode == 0
    assert b"no session" in late.communicate(timeout=20)[1]
    home.stop()
    assert [it["permission"] for it in lines(home.run("sessions", "--json"))] == ["read-only"]


def test_an_answer_that_is_piped_at_a_terminal_has_no_escapes(home, server):
    server.script = lambda seen: Say("\x1b[31mRed")
    home.serve()
    ours, theirs = os.openpty()
    for command in (["send", "new", "Go.", "--wait"], ["run", "Go."]):
        assert home.spawn(*command, stderr=theirs).communicate(timeout=20)[0] == b"\\x1b[31mRed\n"
    os.close(ours), os.close(theirs)
    assert home.run("send", "new", "Go.", "--wait").stdout == "\x1b[31mRed\n"


def test_help_and_the_commands_for_scripts_do_not_import_the_runtime(home, server):
    server.script = [Say("Done.")]
    session = home.serve().create(home.workspace)
    for args in (
        ["--help"],
        ["sessions"],
        ["send", session, "Go."],
        ["watch", session, "--until-idle"],
        ["cancel", session],
    ):
        command = [sys.executable, "-X", "importtime", "-P", "-m", "callboard.surfaces.cli", *args]
        done = subprocess.run(command, env=home.env, capture_output=True, text=True, timeout=30)
        assert done.returncode == 0 and "callboard.surfaces.cli.arguments" in done.stderr
        assert not [it for it in ("callboard.actors", "apsw", "httpx", "storage.log") if it in done.stderr]

import argparse
import contextlib
import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import trio

from callboard.actors.plugins.integrations.mcp import plugin as mcp_plugin
from callboard.actors.seams.tools import NAME
from callboard.supervisor.refusal import Refused
from callboard.surfaces.cli import trust
from support.model_server import Say
from support.needs import need
from support.processes import alive, descendants, eventually, marker, sleepers
from support.runtime import running, soon

HERE = Path(__file__).parent
PLUGIN = "callboard.actors.plugins.integrations.mcp.plugin:mcp"
PEER = {"command": sys.executable, "args": [str(HERE / "mcp_peer.py")]}
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(mcp_plugin, "POLL_S", 0.02)


def plain(*names, **schemas):
    tools = [
        {"name": name, "inputSchema": it} for name, it in ({key: {"type": "object"} for key in names} | schemas).items()
    ]
    return {"command": sys.executable, "args": ["-S", str(HERE / "mcp_plain.py"), json.dumps(tools)]}


def behind(script, entry):
    return {"command": "bash", "args": ["-c", f"{script}\n{shlex.join([entry['command'], *entry['args']])}; exit"]}


def with_children(mark, entry):
    nap = f"sleep {mark}"
    return behind(f"{nap} & setsid {nap} & (setsid {nap} &); (trap '' TERM; exec {nap}) &", entry)


def write(path, **servers):
    path.parent.mkdir(0o700, exist_ok=True)
    path.write_text(json.dumps({"mcpServers": servers}))


def start(folder, server, env=None, **config):
    rows = {"mcp": {"plugin": PLUGIN, "config": {"first_wait_s": 20, **config}}}
    return running(folder, server, rows=rows, env=env)


async def use(app, server, session, *calls):
    """The results of one step's calls."""
    before = len(app.of(session, "tool/result"))
    server.script = [Say(calls=[(f"mcp__{name}", arguments) for name, arguments in calls]), Say("Done.")]
    assert (await app.turn(session))["reason"] == "completed"
    return app.of(session, "tool/result")[before:]


async def offered(app, server, session):
    server.script = [Say("Done.")]
    assert (await app.turn(session))["reason"] == "completed"
    return [name.removeprefix("mcp__") for name in server.requests[-1].tools if name.startswith("mcp__")]


async def until_offered(app, server, session, name):
    with trio.fail_after(20):
        while name not in await offered(app, server, session):
            await trio.sleep(0.05)


def say_trust(monkeypatch, home, folder, revoke=False):
    monkeypatch.setenv("CALLBOARD_HOME", str(home))
    assert trust.main(argparse.Namespace(folder=folder, revoke=revoke)) == 0


async def cancels_and_list_changes_get_through(app, server, session, note):
    server.script = [Say(calls=[("mcp__peer__hang", {"path": str(note)})])]
    await app.sessions.prompt(session, "Go.")
    await soon(note.exists)
    await app.sessions.cancel(session)
    await soon(lambda: note.read_text() == "cancelled")
    await use(app, server, session, ("peer__grow", {}))
    await until_offered(app, server, session, "peer__added")
    assert (await use(app, server, session, ("peer__added", {})))[0]["text"] == "New."


async def test_a_stdio_server_is_used_cancelled_restarted_and_ended(tmp_path, server):
    mark, token = marker(), "tok-0123456789abcdef"
    env = {"GREETING": "${WORD:-hello} ${WHO}", "API_TOKEN": token, "PORT": 80}
    write(tmp_path / "home/mcp.json", peer=with_children(mark, PEER) | {"env": env})
    async with start(tmp_path, server, env={"WHO": "you"}) as app:
        session = await app.create()
        results = await use(
            app, server, session, *[("peer__variable", {"name": it}) for it in (*env, "DEEPSEEK_API_KEY")]
        )
        assert [it["text"] for it in results] == ["hello you", "[redacted API_TOKEN]", "80", "unset"]
        assert {it["recovery"] for it in app.of(session, "tool/start")} == {"unknown"}
        await cancels_and_list_changes_get_through(app, server, session, tmp_path / "note")

        assert len(first := sleepers(mark)) == 4
        [lost] = await use(app, server, session, ("peer__die", {}))
        assert lost["status"] == "error" and "code 3" in lost["text"] and "out of cheese" in lost["text"]
        assert "out of cheese" in app.cell("mcp/servers/peer").note and not any(map(alive, first))
        assert (await use(app, server, session, ("peer__variable", {"name": "PORT"})))[0]["text"] == "80"
        assert not app.cell("mcp/servers/peer").note
    assert not sleepers(mark)


@contextlib.contextmanager
def http_peer(listener):
    fd = listener.fileno()
    with subprocess.Popen([PEER["command"], *PEER["args"], str(fd)], pass_fds=[fd]) as process:
        try:
            yield
        finally:
            process.kill()


async def test_an_http_server_is_reached_past_a_proxy_and_keeps_its_tools_when_it_dies(tmp_path, server, monkeypatch):
    with socket.socket() as proxy, socket.create_server(("127.0.0.1", 0)) as listener, contextlib.ExitStack() as peer:
        proxy.bind(("127.0.0.1", 0))  # it refuses every connection
        monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        url, headers = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", {"Authorization": "Bearer ${PEER_TOKEN}"}
        write(tmp_path / "home/mcp.json", peer={"type": "http", "url": url, "headers": headers})
        peer.enter_context(http_peer(listener))
        async with start(tmp_path, server, env={"PEER_TOKEN": "0123456789abcdef"}) as app:
            session, ask = await app.create(), ("peer__header", {"name": "authorization"})
            assert (await use(app, server, session, ask))[0]["text"] == "Bearer [redacted PEER_TOKEN]"
            await cancels_and_list_changes_get_through(app, server, session, tmp_path / "note")
            tools = await offered(app, server, session)
            peer.close()
            listener.close()
            await soon(lambda: app.cell("mcp/servers/peer").note)
            assert "is down, so the call was not run" in (await use(app, server, session, ask))[0]["text"]
            assert await offered(app, server, session) == tools


async def test_the_real_server_everything(tmp_path, server):
    need(shutil.which("mcp-server-everything"), "npm install -g @modelcontextprotocol/server-everything")
    write(tmp_path / "home/mcp.json", all={"command": "mcp-server-everything"})
    async with start(tmp_path, server, call_timeout_s=2) as app:
        echo, image, structured, links, resource, bad, slow, after = await use(
            app,
            server,
            await app.create(),
            ("all__echo", {"message": "héllo " * 10_000}),
            ("all__get-tiny-image", {}),
            ("all__get-structured-content", {"location": "Chicago"}),
            ("all__get-resource-links", {"count": 2}),
            ("all__get-resource-reference", {}),
            ("all__get-sum", {"a": "one"}),
            ("all__trigger-long-running-operation", {"duration": 300, "steps": 1}),
            ("all__get-sum", {"a": 1, "b": 2}),
        )
    assert echo["text"] == "Echo: " + "héllo " * 10_000
    assert image["images"][0]["media_type"] == "image/png"
    assert "temperature" in json.loads(structured["text"])
    assert links["text"].count("demo://") == 2 and "[Resource demo://" in resource["text"]
    assert bad["status"] == slow["status"] == "error" and "timed out after 2 s" in slow["text"]
    assert "is 3" in after["text"]


async def test_the_real_server_everything_over_http_is_found_again_after_a_restart(tmp_path, server):
    need(shutil.which("mcp-server-everything"), "npm install -g @modelcontextprotocol/server-everything")
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    # It takes a port and no address, so this keeps it to loopback.
    (preload := tmp_path / "loopback.cjs").write_text(
        "const {prototype} = require('net').Server, {listen} = prototype;"
        "prototype.listen = function (port, ...rest) { return listen.call(this, port, '127.0.0.1', ...rest) };"
    )
    env = {"PATH": os.environ["PATH"], "PORT": str(port), "NODE_OPTIONS": f"--require {preload}"}

    @contextlib.contextmanager
    def everything():
        with subprocess.Popen(["mcp-server-everything", "streamableHttp"], env=env, stderr=subprocess.PIPE) as process:
            try:
                assert any(b"listening" in line for line in process.stderr)
                yield
            finally:
                process.kill()

    write(tmp_path / "home/mcp.json", all={"url": f"http://127.0.0.1:{port}/mcp"})
    with contextlib.ExitStack() as peer:
        peer.enter_context(everything())
        async with start(tmp_path, server) as app:
            session, echo = await app.create(), ("all__echo", {"message": "hi"})
            assert (await use(app, server, session, echo))[0]["text"] == "Echo: hi"
            peer.close()
            await trio.to_thread.run_sync(peer.enter_context, everything())
            assert (await use(app, server, session, echo))[0]["text"] == "Echo: hi"


async def test_odd_names_schemas_and_answers_spoil_no_request(tmp_path, server):
    either = {"oneOf": [{"properties": {"a": {"type": "string"}}}, {"properties": {"b": {"type": "array"}}}]}
    wrong = {"type": "object", "properties": {"a": {"type": "text"}}}
    entry = plain(
        "say", "a.b", "a_b", "x" * 80, "x" * 81, either=either, wrong=wrong, text={"type": "string"}, none=None
    )
    write(tmp_path / "home/mcp.json", odd=entry)
    answers = [
        {"content": [{"type": "image", "data": it, "mimeType": "image/jpeg"} for it in (PIXEL, PIXEL[:20], "?")]},
        {"content": [], "structuredContent": {"n": 1}},
        {"content": [{"type": "text", "text": "No."}], "isError": True},
        {"content": "not a list"},
        {"content": [{"type": "text", "text": "long " * 400_000}]},
    ]
    async with start(tmp_path, server) as app:
        session = await app.create()
        pictures, structured, failed, broken, long = await use(
            app, server, session, *[("odd__say", {"answer": it}) for it in answers]
        )
        tools = {it["function"]["name"]: it["function"] for it in server.requests[0].body["tools"]}
        await use(app, server, session := await app.create(), ("odd__say", {"grow": "more"}))
        await until_offered(app, server, session, "odd__more")
    assert sum(name.startswith("mcp__odd__") for name in tools) == 9 and all(map(NAME.fullmatch, tools))
    assert all(it["parameters"]["type"] == "object" and "oneOf" not in it["parameters"] for it in tools.values())
    assert tools["mcp__odd__either"]["parameters"]["properties"]["b"] == {"type": "array", "items": {}}
    assert not tools["mcp__odd__wrong"]["parameters"]["properties"]
    assert [it["media_type"] for it in pictures["images"]] == ["image/png"] and pictures["text"].count("left out") == 2
    assert (structured["text"], failed["text"]) == ('{"n": 1}', "No.")
    assert [it["status"] for it in (failed, broken, long)] == ["error", "error", "ok"]


async def test_tools_are_the_same_whoever_connects_first_and_are_remembered(tmp_path, server):
    gates, seen = {name: tmp_path / f"gate-{name}" for name in "ab"}, []
    entries = {
        name: behind(f"until [ -e {gate} ]; do sleep 0.01; done", plain("z", "y")) for name, gate in gates.items()
    }
    write(tmp_path / "home/mcp.json", **entries)
    for order in ("ab", "ba", ""):  # the last time neither answers
        if order:
            shutil.rmtree(tmp_path / "home/data/mcp", ignore_errors=True)
        async with start(tmp_path, server, first_wait_s=300) as app:
            for count, name in enumerate(order, 1):
                gates[name].touch()
                await soon(lambda count=count: len(list(tmp_path.glob("home/data/mcp/tools-*"))) == count)
                gates[name].unlink()
            assert await offered(app, server, await app.create()) == ["a__y", "a__z", "b__y", "b__z"]
            seen.append(json.dumps(server.requests[-1].body["tools"]))
    assert len(set(seen)) == 1


async def test_a_server_that_never_answers_is_waited_for_once(tmp_path, server):
    write(tmp_path / "home/mcp.json", mute={"command": "sleep", "args": [mark := marker()]})
    for wait in (0.05, 300):
        async with start(tmp_path, server, first_wait_s=wait) as app:
            assert await offered(app, server, await app.create()) == []
            await soon(lambda: sleepers(mark))
        assert not sleepers(mark)


async def test_the_file_is_followed_and_its_faults_are_noted(tmp_path, server):
    (file := tmp_path / "home/mcp.json").parent.mkdir(0o700)
    file.write_text("{")
    async with start(tmp_path, server) as app:
        session = await app.create()
        assert await offered(app, server, session) == [] and "not valid JSON" in app.cell("mcp").note
        servers = {
            "good": plain("t") | {"type": "stdio", "cwd": "~", "env": None, "autoApprove": []},
            "off": plain("t") | {"disabled": True},
            "missing": {"command": "no-such-program"},
            "unset": {"command": "${NOWHERE}"},
        }
        file.write_text(json.dumps({"mcpServers": servers}, indent=2), "utf-8-sig", newline="\r\n")
        assert await offered(app, server, session) == ["good__t"]
        assert "${NOWHERE}" in app.cell("mcp").note
        assert "No such file or directory: no-such-program" in app.cell("mcp/servers/missing").note
        file.write_text("[]")
        assert await offered(app, server, session) == ["good__t"]
        file.unlink()
        await soon(lambda: not app.cell("mcp/servers").children)
        assert await offered(app, server, session) == [] and not app.cell("mcp").note


async def test_a_project_s_file_runs_only_as_it_was_trusted(tmp_path, server, monkeypatch, capsys, caplog):
    home, file, ran = tmp_path / "home", tmp_path / "workspace/.mcp.json", tmp_path / "ran"
    write(file, own=behind(f"touch {ran} # \x1b[2K", plain("t")))
    (other := tmp_path / "other").mkdir()
    async with start(tmp_path, server) as app:
        session = await app.create()
        assert await offered(app, server, session) == await offered(app, server, session) == [] and not ran.exists()
        assert caplog.text.count(f"callboard trust {app.workspace}") == 1
        say_trust(monkeypatch, home, app.workspace)
        assert f"touch {ran} # \\x1b[2K" in capsys.readouterr().out
        assert await offered(app, server, session) == ["own__t"]
        shutil.copy(file, other)
        assert await offered(app, server, await app.sessions.create(str(other))) == []
        write(file, own=plain("changed"))
        assert await offered(app, server, session) == []
        say_trust(monkeypatch, home, app.workspace)
        assert await offered(app, server, session) == ["own__changed"]
        say_trust(monkeypatch, home, app.workspace, revoke=True)
        await soon(lambda: not app.cell("mcp/servers").children)
        file.unlink()
        os.mkfifo(file)
        assert await offered(app, server, session) == []
        with pytest.raises(Refused, match="not a file"):
            say_trust(monkeypatch, home, app.workspace)


async def test_fifty_projects_leave_no_process_or_descriptor(tmp_path, server, monkeypatch):
    mark = marker()

    def held():
        """Less the model's connections and the pool's idle workers, which are bounded by themselves."""
        return len(os.listdir("/proc/self/fd")) - 2 * len(server._peers), len(descendants(os.getpid()))

    async with start(tmp_path, server, idle_s=0.05) as app:
        for number in range(51):
            write(tmp_path / f"p{number}/.mcp.json", own=with_children(mark, plain("t")))
            say_trust(monkeypatch, tmp_path / "home", tmp_path / f"p{number}")
            session = await app.sessions.create(str(tmp_path / f"p{number}"))
            assert (await use(app, server, session, ("own__t", {})))[0]["status"] == "ok"
            if number == 0:
                await soon(lambda: not app.cell("mcp/servers").children)
                before = held()
        await soon(lambda: not app.cell("mcp/servers").children)
        assert not sleepers(mark)
        await soon(lambda: all(now <= then for now, then in zip(held(), before, strict=True)))


def test_a_killed_daemon_takes_its_servers_with_it(home):
    home.patch(f'[rows.mcp]\nplugin = "{PLUGIN}"')
    home.serve()
    assert "pydantic" not in Path(f"/proc/{home.daemon.pid}/maps").read_text() and not descendants(home.daemon.pid)
    write(home.path / "mcp.json", plain=with_children(mark := marker(), plain("t")))
    eventually(lambda: len(sleepers(mark)) == 4)
    assert "pydantic" in Path(f"/proc/{home.daemon.pid}/maps").read_text()
    family = descendants(home.daemon.pid)
    home.stop()
    eventually(lambda: not any(map(alive, family)))


def test_a_first_run_has_the_tools(home, server):
    home.patch(f'[rows.mcp]\nplugin = "{PLUGIN}"\nconfig.first_wait_s = 20')
    write(home.path / "mcp.json", plain=plain("t"))
    server.script = [Say(calls=[("mcp__plain__t", {})]), Say("Done.")]
    assert home.run("run", "Go.").returncode == 0
    assert server.requests[1].results == ["(no output)"]

"""`callboard acp`, through the protocol's own Python client and through acpx."""

import asyncio
import contextlib
import json
import shlex
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import acp
import pytest
from acp import schema

from callboard.surfaces.acp.updates import diffs
from support.daemon import of
from support.model_server import Say
from support.needs import need
from support.processes import eventually, marker, sleepers
from support.task import Task


def words(text):
    return schema.TextContentBlock(text=text)


class Editor:
    def __init__(self):
        self.updates, self.asked, self.choice = [], [], "allow_once"

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)

    async def request_permission(self, session_id, tool_call, options, **_):
        self.asked.append(tool_call)
        [chosen] = (it for it in options if it.kind == self.choice)
        return schema.RequestPermissionResponse(outcome={"outcome": "selected", "optionId": chosen.option_id})

    def of(self, kind):
        return [it for it in self.updates if it.session_update == kind]

    def text(self, kind="agent_message_chunk"):
        return "".join(it.content.text for it in self.of(kind))

    async def hears(self, text):
        while text not in self.text():
            await asyncio.sleep(0.005)


@contextlib.asynccontextmanager
async def editing(home):
    async with (
        asyncio.timeout(30),
        acp.spawn_agent_process(editor := Editor(), *home.command, "acp", env=home.env, cwd=home.workspace) as (
            agent,
            _,
        ),
    ):
        assert (await agent.initialize(protocol_version=1)).agent_capabilities.load_session
        yield editor, agent


def test_a_task_with_a_steer_an_approval_and_a_cancel_and_then_a_load(home, server):
    task, cwd = Task(server), str(home.workspace)
    daemon = home.serve()

    async def work():
        async with editing(home) as (editor, agent):
            session = (await agent.new_session(cwd=cwd, mcp_servers=[])).session_id
            daemon.call("session/watch", session=session, after=0)

            def prompt(text):
                return asyncio.create_task(agent.prompt(session_id=session, prompt=[words(text)]))

            first = prompt("Begin")
            await editor.hears("Starting.")
            steer = prompt("Count too")
            await asyncio.to_thread(daemon.until, session, "inbox/add", 2)
            task.steered.set()
            assert [(await it).stop_reason for it in (first, steer)] == ["end_turn"] * 2
            rambling = prompt("Ramble")
            await editor.hears("And so")
            await agent.cancel(session_id=session)
            assert (await rambling).stop_reason == "cancelled"
        assert (editor.text(), editor.text("agent_thought_chunk")) == ("Starting.It has one line.And so", "A plan.")
        assert not editor.of("user_message_chunk")
        assert [it.kind for it in editor.of("tool_call")] == ["edit", "execute"]
        [diff], [output] = (it.content for it in editor.of("tool_call_update") if it.status == "completed")
        assert (diff.path, diff.old_text, diff.new_text) == (f"{cwd}/notes.txt", None, "one\n")
        assert "1 notes.txt" in output.content.text
        assert "tee -a counts" in editor.asked[0].content[1].content.text
        task.check(home.workspace, daemon.read(session), restarted=False)
        async with editing(home) as (later, agent):
            assert [it.session_id for it in (await agent.list_sessions(cwd=cwd)).sessions] == [session]
            assert not (await agent.list_sessions(cwd="/")).sessions
            with pytest.raises(acp.RequestError, match="works in"):
                await agent.load_session(cwd="/", session_id=session, mcp_servers=[])
            await agent.load_session(cwd=cwd, session_id=session, mcp_servers=[])
            assert (later.text(), later.text("user_message_chunk")) == (editor.text(), "BeginCount tooRamble")
            assert later.of("tool_call") == editor.of("tool_call") and not later.asked
            server.script = [Say("From elsewhere.")]
            daemon.call("session/prompt", session=session, text="Hello")
            await later.hears("From elsewhere.")

    asyncio.run(work())


def test_resume_modes_mentions_denials_errors_and_the_clients_own_mcp_servers(home, server):
    cwd, plain = str(home.workspace), Path(__file__).parents[1] / "actors/integrations/mcp_plain.py"
    brought = schema.McpServerStdio(
        name="kit",
        command=sys.executable,
        args=[str(plain), json.dumps([{"name": "hammer", "inputSchema": {"type": "object"}}])],
        env=[],
    )
    write = ("write", {"file_path": "new.txt", "content": "x"})
    server.script = [Say("Hi."), Say(calls=[("mcp__kit__hammer", {})]), Say(calls=[write]), Say("No."), Say(status=400)]

    async def work():
        async with editing(home) as (editor, agent):
            session, bare = [(await agent.new_session(cwd=cwd, mcp_servers=[])).session_id for _ in "ab"]
        async with editing(home) as (editor, agent):
            await agent.resume_session(cwd=cwd, session_id=session, mcp_servers=[brought])
            await agent.resume_session(cwd=cwd, session_id=bare, mcp_servers=[])
            attached = schema.EmbeddedResourceContentBlock(resource={"uri": "file:///a%20b.py", "text": "x = 1"})
            await agent.prompt(session_id=bare, prompt=[words("See"), attached])
            assert server.requests[0].user_texts == ['See `/a b.py`\n\n<attached from="/a b.py">\nx = 1\n</attached>']
            assert "mcp__kit__hammer" not in server.requests[0].tools
            await agent.set_session_mode(session_id=session, mode_id="read-only")
            editor.choice = "reject_once"
            await agent.prompt(session_id=session, prompt=[words("Go.")])
            assert "mcp__kit__hammer" in server.requests[1].tools and "did not allow" in server.requests[2].results[0]
            assert not (home.workspace / "new.txt").exists()
            changed = await agent.set_config_option(session_id=session, config_id="model", value="deepseek/other")
            assert [it.current_value for it in changed.config_options] == ["read-only", "deepseek/other"]
            with pytest.raises(acp.RequestError, match="BAD_REQUEST"):
                await agent.prompt(session_id=session, prompt=[words("Go.")])

    asyncio.run(work())


def test_bad_lines_get_errors_and_the_end_of_input_ends_the_work(home, server):
    mark = marker()
    server.script = [Say(calls=[("bash", {"command": f"sleep {mark}"})], hold=(go := threading.Event()))]
    process = home.spawn("acp", stdin=subprocess.PIPE, bufsize=0)

    def ask(line):
        process.stdin.write(
            line if isinstance(line, bytes) else json.dumps({"jsonrpc": "2.0", "id": 1} | line).encode()
        )
        process.stdin.write(b"\r\n")
        return json.loads(process.stdout.readline())

    for line, number in [
        (b"\xff{", -32700),
        (b"[]", -32600),
        ({"method": "nope"}, -32601),
        ({"method": "session/new", "params": {"cwd": 7}}, -32602),
        ({"method": "session/new", "params": {"cwd": "/", "mcpServers": [7]}}, -32602),
        ({"method": "session/prompt", "params": {"sessionId": "x", "prompt": []}}, -32002),
    ]:
        assert ask(line)["error"]["code"] == number
    session = ask({"method": "session/new", "params": {"cwd": str(home.workspace)}})["result"]["sessionId"]
    go.set()
    ask({"method": "session/prompt", "params": {"sessionId": session, "prompt": [{"type": "text", "text": "Go."}]}})
    eventually(lambda: sleepers(mark))
    out, err = process.communicate(timeout=20)
    assert json.loads(out.splitlines()[-1])["result"] == {"stopReason": "cancelled"}
    assert (process.returncode, err, sleepers(mark)) == (0, b"", [])
    assert of(home.serve().read(session), "turn/end")[0]["reason"] == "cancelled"


def test_acpx_takes_a_task_through_an_approval(home, server):
    need(shutil.which("acpx"), "npm install -g acpx")
    server.script = [Say(calls=[("bash", {"command": "echo ran > effects", "escalate": "Please."})]), Say("All done.")]
    command = ["acpx", "--agent", shlex.join([*home.command, "acp"]), "--approve-all", "exec", "Go."]
    done = subprocess.run(command, cwd=home.workspace, env=home.env, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0 and "All done." in done.stdout, done.stderr
    assert (home.workspace / "effects").read_text() == "ran\n"


def test_each_hunk_of_a_diff_has_both_its_sides():
    unified = (
        "--- a/f\n+++ b/f\n@@ -1,2 +1,2 @@\n a\n--- b\n+@@ c\n@@ -9,1 +9,1 @@\n-z\n\\ No newline at end of file\n+z\n"
    )
    assert [(it["oldText"], it["newText"]) for it in diffs("/f", unified)] == [("a\n-- b\n", "a\n@@ c\n"), ("z", "z\n")]

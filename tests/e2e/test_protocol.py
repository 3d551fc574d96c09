"""The methods beyond a plain turn, through another websocket library, and held to the schema."""

import json
import threading

import jsonschema
import pytest

from support.daemon import RpcError, of
from support.model_server import USAGE, Say
from support.processes import eventually

ESCALATE = ("bash", {"command": "true", "escalate": "Please."})


def test_every_method_and_event_is_as_the_schema_says(home, server):
    schema, client, used = json.loads(home.run("schema").stdout), home.serve(), set()
    jsonschema.Draft202012Validator.check_schema(schema)
    for it in schema["$defs"].values():
        it["additionalProperties"] = False  # so that a field that it does not tell of is found
    validator = jsonschema.Draft202012Validator(schema)

    def call(method, **params):
        used.add(method)
        validator.validate({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        result = client.call(method, **params)
        validator.evolve(schema=schema["methods"][method]["result"] | {"$defs": schema["$defs"]}).validate(result)
        return result

    for wrong in ({"limit": 0}, {"limt": 1}, {"archived": "no"}):
        assert not validator.is_valid({"jsonrpc": "2.0", "method": "session/list", "params": wrong})
    (home.workspace / "hi.py").write_text(
        "from callboard.api import Commands, plugin\n@plugin\nasync def hi(commands: Commands) -> None:\n"
        "    @commands.register('hi')\n    async def hi(agent, text):\n        return 'Hello.'\n"
    )
    assert home.run("plugin", "add", "hi.py").returncode == 0
    eventually(lambda: "hi" in [it["name"] for it in call("command/list")["commands"]])
    server.script = [Say("Word. " * 500, reasoning="Hm.", calls=[ESCALATE]), Say("Done."), Say("More. " * 500)]
    server.auxiliary = lambda seen: Say('{"draft": "Clear."}')
    one = {"session": call("session/create", cwd=str(home.workspace))["session"]}
    call("session/watch", **one, after=0)
    call("session/prompt", **one, text="Go.")
    approval = client.until(one["session"], "approval/asked")["approval"]
    waiting = call("session/prompt", **one, text="Later.")
    call("queue/edit", **one, **waiting, text="Soon.")
    assert call("session/get", **one)["approvals"][0]["approval"] == approval
    call("queue/remove", **one, **waiting)
    call("approval/answer", **one, approval=approval, allow=True)
    client.until(one["session"], "turn/end")
    client.turn(one["session"])
    assert call("auxiliary/snapshot", **one)["context"] == {"tokens": sum(USAGE.values()), "window": 128_000}
    for name in ("session/compact", "session/cancel", "session/read", "session/archive", "session/unwatch"):
        call(name, **one)
    assert call("command/run", **one, text="/hi")["text"] == "Hello."
    assert call("session/clarify", **one, draft="Unclear.")["draft"] == "Clear."
    assert call("auxiliary/policy", **one, policy={"total_calls": 7})["total_calls"] == 7
    assert call("session/configure", **one, permission="read-only")["permission"] == "read-only"
    assert call("session/explain", **one, step="2")["request"].encode() == server.requests[1].raw
    call("session/rename", **one, title="Words")
    assert call("session/search", query="wor*")["hits"]
    copy = call("session/import", **call("session/export", **one))
    assert client.read(copy["session"]) == client.read(one["session"])
    call("session/delete", **call("session/fork", **one))
    assert call("auxiliary/cancel", call="none") == {"status": "not_found"}
    assert server.key not in (text := call("daemon/config")["text"]) and "[rows.loop]" in text
    assert call("daemon/options")["models"][0] == "deepseek/scripted"
    planned = call("schedule/create", **one, prompt="Later.", cron="@daily")
    call("plan/set", **one, planning=True)
    server.script = lambda seen: Say("Hm.", hold=threading.Event())
    call("goal/set", **one, text="Try.")
    assert call("goal/change", **one, action="pause")["status"] == "paused"
    assert call("work/get", **one)["schedules"] == [planned]
    call("schedule/delete", **one, schedule=planned["schedule"])
    call("session/read", **one)
    call("token/create", name="t", access="watch")
    for name in ("session/list", "list/watch", "list/unwatch", "daemon/status", "daemon/usage", "token/list"):
        call(name)
    call("token/revoke", name="t")
    assert used == set(schema["methods"])


def test_waiting_input_can_be_edited_moved_steered_and_taken_back_and_stays_so(home, server):
    hold = threading.Event()
    server.script = lambda seen: Say("Hm.", hold=hold)
    client = home.serve()
    one = {"session": client.create(home.workspace)}
    inputs = {text: client.call("session/prompt", **one, text=text) for text in "abcde"}
    client.until(one["session"], "assistant/chunk")
    client.call("queue/edit", **one, **inputs["b"], text="B")
    client.call("queue/edit", **one, **inputs["e"], first=True)
    client.call("queue/edit", **one, **inputs["d"], mode="steer")
    assert client.call("queue/remove", **one, **inputs["c"])["text"] == "c"
    for method, text, more, why in [
        ("queue/edit", "a", {"text": "A"}, "begun"),
        ("queue/remove", "c", {}, "No input"),
        ("queue/edit", "b", {"text": " "}, "empty"),
    ]:
        with pytest.raises(RpcError, match=why):
            client.call(method, **one, **inputs[text], **more)
    client = home.restart()
    queue = client.call("session/get", **one)["queue"]
    assert [(it["text"], it["mode"]) for it in queue] == [("e", "queue"), ("B", "queue"), ("d", "steer")]
    client.call("session/watch", **one, after=0)
    hold.set()
    client.until(one["session"], "turn/end", 3)
    assert server.requests[-1].user_texts == ["a", "d", "e", "B"]
    assert client.call("session/get", **one)["queue"] == []


def test_pages_go_backward_through_a_fork_to_the_first_event(home, server):
    server.script = lambda seen: Say(chunks=list("abc"), gap=0.004)
    client = home.serve()
    client.turn(parent := client.create(home.workspace))
    session = client.call("session/fork", session=parent)["session"]
    client.turn(parent, "Not in the fork.")
    client.call("session/watch", session=session, after=0)
    client.until(session, "session/fork")
    client.turn(session)
    whole = client.read(session)
    for brief, limit in ((False, 1), (False, 7), (True, 4)):
        found, before = [], len(whole) + 1
        while page := client.call("session/read", session=session, before=before, limit=limit, brief=brief)["events"]:
            assert len(page) <= limit
            found, before = page + found, page[0]["seq"]
        assert found == [it for it in whole if not (brief and it["type"] in ("assistant/chunk", "assistant/usage"))]
    assert len(of(whole, "assistant/chunk")) > 2


def test_the_list_feed_tells_of_every_change_by_any_process(home, server):
    server.script = [Say("Hm.", hold=threading.Event())]
    client = home.serve()
    client.call("list/watch")

    def wait(condition):
        while not condition():
            client.receive()

    run = home.spawn("run", "Go.")
    wait(lambda: [it["status"] for it in client.listed.values()] == ["running"])
    [session] = client.listed
    run.kill()
    wait(lambda: client.listed[session]["status"] == "interrupted")
    client.call("session/rename", session=session, title="Named")
    wait(lambda: (client.listed[session]["title"], client.listed[session]["status"]) == ("Named", "idle"))
    assert home.run("delete", session[:4]).returncode == 0
    wait(lambda: not client.listed)

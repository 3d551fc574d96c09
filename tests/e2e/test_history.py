"""The commands and methods that work from the log."""

import json
import threading

import pytest

from support.daemon import RpcError, of
from support.model_server import PROVIDERS, USAGE, Say
from support.processes import eventually

NOTHING = dict.fromkeys(USAGE, 0)
OVERFLOW = Say(status=400, error_body={"error": {"message": "maximum context length"}})


def lines(done):
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.split("\n") if line]


@pytest.mark.parametrize("provider", PROVIDERS)
def test_explain_prints_what_was_sent_and_says_why_it_changed(home, server, provider):
    server.script = [
        Say("word " * 900, "Hm.", [("glob", {"pattern": "*"})]),
        Say("One.", "So."),
        Say("Two."),
        OVERFLOW,
        Say("Three."),
    ]
    home.env |= server.env(provider)
    client = home.serve()
    client.turn(session := client.create(home.workspace))
    client.call("session/configure", session=session, permission="read-only")
    client.turn(session)
    client.turn(session)
    for step, request, told in [
        ("1", 0, "first request"),
        ("1.2", 1, "extends the request before: the same 1 message, and 2 more"),
        ("3", 2, "of the system prompt. Event"),
        ("3.1", 4, "context/compacted, summarised older messages (generation 1, on overflow)"),
    ][:: 1 if provider == "anthropic" else -2]:  # only the bytes differ by provider
        done = home.run("explain", session, step)
        assert (done.stdout.encode(), told in done.stderr) == (server.requests[request].raw + b"\n", True), done.stderr
    if provider == "anthropic":
        assert "Its last is 4, or 3.1." in home.run("explain", session, "9").stderr


def test_a_call_whose_daemon_died_is_interrupted_with_its_usage_and_a_live_one_can_be_cancelled(home, server):
    server.auxiliary = lambda seen: Say("So", hold=threading.Event())
    home.env |= server.env("anthropic")
    client = home.serve()
    session = client.create(home.workspace)

    def spent():
        return client.call("auxiliary/snapshot", session=session)["auxiliary"]["cache_read"] // USAGE["cache_read"]

    client.send("session/clarify", session=session, draft="fix it", call="first")
    eventually(lambda: spent() == 1)
    client = home.restart()
    assert client.call("auxiliary/cancel", call="first") == {"status": "interrupted"}
    asked = client.send("session/clarify", session=session, draft="fix it", call="second")
    eventually(lambda: spent() == 2)
    assert client.call("auxiliary/cancel", call="second") == {"status": "cancelled"}
    with pytest.raises(RpcError) as refusal:
        client.reply(asked)
    client.send("session/clarify", session=session, draft="fix it", call="hasty")
    assert client.call("auxiliary/cancel", call="hasty") == {"status": "cancelled"}
    snapshot = client.call("auxiliary/snapshot", session=session)
    assert (refusal.value.code, client.call("auxiliary/cancel", call="third")) == ("cancelled", {"status": "not_found"})
    assert (snapshot["official"], snapshot["combined"]) == (NOTHING, snapshot["auxiliary"])
    assert snapshot["capability"] == {"healthy": True, "reason": None}


def test_without_the_auxiliary_runtime_a_snapshot_says_so(home, server):
    home.patch("\n".join(f"[rows.{row}]\ndisabled = true" for row in ("auxiliary", "compaction", "titles", "clarify")))
    client = home.serve()
    capability = client.call("auxiliary/snapshot", session=client.create(home.workspace))["capability"]
    assert capability == {"healthy": False, "reason": "No running row provides Auxiliary."}


def test_after_a_kill_inside_a_tool_compacting_and_prompting_both_work(home, server):
    server.script = [
        Say(calls=[("bash", {"command": "echo x >> count; echo up; sleep 20"})]),
        Say("Lost."),
        Say("Fine."),
    ]
    client = home.serve()
    client.call("session/prompt", session=(session := client.create(home.workspace)), text="Go.")
    client.until(session, "tool/output")
    client = home.restart()
    client.call("session/watch", session=session, after=0)
    client.until(session, "turn/end")
    assert client.call("session/compact", session=session)["generation"] == 1
    assert client.turn(session)["reason"] == "completed"
    assert ((home.workspace / "count").read_text(), home.run("verify").returncode) == ("x\n", 0)


def test_usage_shows_three_views_with_cache_hits_and_cost(home, server):
    home.patch(
        '[rows.models.config.prices]\n"anthropic/scripted" = { uncached_input = 1e6, output = 2e6, cache_read = 0 }'
    )
    server.script = [Say("One."), Say("Two.")]
    home.env |= server.env("anthropic")
    session = lines(home.run("run", "--json", "Go."))[0]["session"]
    assert home.run("compact", session).returncode == 0
    home.run("run", "Go.", env=server.env("deepseek"))
    found = {(it["by"], it["key"], it["view"]): it for it in lines(home.run("usage", "--json"))}
    mine = [found["session", session, view] for view in ("official", "auxiliary", "combined")]
    assert [it["usage"] for it in mine] == [USAGE, USAGE, {name: 2 * count for name, count in USAGE.items()}]
    assert [(it["cost"], it["cache_hit_rate"]) for it in mine] == [(30, 0.8), (30, 0.8), (60, 0.8)]
    assert found["model", "deepseek/scripted", "official"]["cost"] is None
    assert {by for by, _, _ in found} == {"session", "day", "model", "total"}
    assert all(word in home.run("usage").stdout for word in (session, "anthropic/scripted", "80%", "60.0000"))


def test_a_session_is_exported_and_imported_whole(home, server, tmp_path):
    server.script = [
        Say("<b>```</b>\u2028", "Hm.", [("write", {"file_path": "a", "content": "x\n"})]),
        Say("Done."),
        Say("On."),
    ]
    session = lines(home.run("run", "--json", "Go <i>on</i>."))[0]["session"]
    exported, elsewhere = home.run("export", session).stdout, {"CALLBOARD_HOME": str(tmp_path / "second")}
    (file := tmp_path / "saved.jsonl").write_text("\ufeff" + exported.replace("\n", "\r\n") + "\r\n")
    assert home.run("import", file, env=elsewhere).stdout == f"{session}\n"
    assert home.run("export", session, env=elsewhere).stdout == exported
    twin = home.run("import", "-", stdin=exported.encode()).stdout.strip()
    assert [it["session"] for it in lines(home.run("sessions", "--json"))] == [twin, session]
    assert home.run("run", "--session", session, "More.", env=elsewhere).stdout == "On.\n"
    assert server.requests[2].raw.startswith(server.requests[1].raw[:-2])
    text = home.run("export", session, "--format", "markdown").stdout
    assert all(part in text for part in ("# Go \\<i\\>on", "````markdown\n<b>```</b>", "```diff", "+x", "Done."))
    first, second, *rest = exported.split("\n")
    for spoilt, why in [
        ([], "it is empty"),
        ([first, "{"], "line 2"),
        ([first, *rest], "event 2 should come here"),
        ([first, second.replace("inbox/add", "step/end")], "line 2"),
        ([first, second.replace("inbox/add", "x/y"), *rest], "line 3"),
    ]:
        done = home.run("import", "-", stdin="\n".join(spoilt).encode())
        assert (done.returncode, why in done.stderr) == (2, True), done.stderr
    assert len(lines(home.run("sessions", "--json"))) == 2


def test_an_import_takes_up_no_work_and_grants_itself_nothing(home, server):
    server.script = [Say("So", hold=threading.Event())]
    client = home.serve()
    session = client.create(home.workspace, permission="full-access")
    for _ in range(2):
        client.call("session/prompt", session=session, text="Go.")
    client.until(session, "assistant/chunk")
    twin = home.run("import", "-", stdin=home.run("export", session).stdout.encode()).stdout.strip()
    listed = client.call("session/list")["sessions"][0]
    assert (listed["session"], listed["status"], listed["permission"]) == (twin, "idle", "workspace-write")
    assert [it["reason"] for it in of(client.read(twin), "turn/end")] == ["interrupted"]
    assert home.run("verify").returncode == 0


def test_the_same_history_is_managed_from_the_command_line_and_the_websocket(home, server):
    server.script = lambda seen: Say("The needle.")
    client = home.serve()
    client.turn(session := client.create(home.workspace))
    by_command, by_method = (
        home.run("fork", session).stdout.strip(),
        client.call("session/fork", session=session, at=2)["session"],
    )
    assert home.run("rename", by_command, "By command").returncode == home.run("archive", by_method).returncode == 0
    client.call("session/rename", session=session, title="By method")
    assert [it["title"] for it in client.call("session/list")["sessions"]] == ["By command", "By method"]
    client.call("session/archive", session=by_method, archived=False)
    assert lines(home.run("search", "needle", "--json")) == client.call("session/search", query="needle")["hits"] != []
    client.call("session/delete", session=session)
    assert home.run("delete", by_method).returncode == 0
    assert home.run("search", "needle").stdout.startswith(by_command)
    assert home.run("sessions").stdout.count("\n") == 1
    assert home.run("verify").stdout == "Sessions checked: 1. Problems: 0.\n"

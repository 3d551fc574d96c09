import contextlib

import attrs
import pytest

from callboard.actors.plugins.policies import rules
from callboard.actors.plugins.policies.rules import Rule
from callboard.actors.seams.tools import Tools
from callboard.actors.seams.world import World
from callboard.supervisor.compose import plugin
from callboard.supervisor.refusal import Refused
from support.model_server import Say
from support.needs import need
from support.runtime import running

ALLOW = [Rule.parse(text) for text in ("bash(git log *)", "bash(ls *)", "bash(make test)")]


@pytest.mark.parametrize(
    "command",
    ["git log", "git  log -n 3 'a; b'", "ls && git log | ls -l", 'git log --format="%h (%s)" 2>&1', "make test"],
)
def test_a_rule_allows_what_it_names(command):
    assert rules.command("bash", command).allowed_by(ALLOW)


@pytest.mark.parametrize(
    "command",
    [
        *(f"ls{joint}rm x" for joint in ("; ", " && ", " || ", " | ", " & ", "\n", " |& ", " # '\n", "\r")),
        *(
            "ls $(rm x)",
            "ls `rm x`",
            'ls "$(rm x)"',
            'ls "`rm x`"',
            "ls <(rm x)",
            "ls > x",
            "ls 2>&1x",
            "ls $X",
            "(ls)",
        ),
        *("ls \\'; rm x; ls \\'", "ls '", "ls $'\\''; rm x #'", "X=1 ls", "lsof", "git logx", "make test all", "", ";"),
    ],
)
def test_nothing_rides_on_a_rule(command):
    assert not rules.command("bash", command).allowed_by(ALLOW)


@pytest.mark.parametrize(
    "command",
    ["rm x", "ls; rm x", "sudo rm x", "/bin/rm x", "echo $(rm x)", "X=1 r''m x", "bash -c 'rm x'", "r\\\nm x"],
)
def test_a_deny_rule_catches_a_command_wherever_it_stands(command):
    assert rules.command("bash", command).caught_by([Rule.parse("bash(rm *)")])
    assert not rules.command("bash", command).caught_by([Rule.parse("bash(rmdir *)"), Rule.parse("read")])


def bash(command, **more):
    return "bash", {"command": command, **more}


OUT = bash("echo x >> ../outside", escalate="It lies outside.")


@contextlib.asynccontextmanager
async def doing(tmp_path, server, calls, *plugins, permission=None, sandbox="auto", **config):
    server.script = [Say(calls=calls), Say("Done.")]
    rows = {"permissions": {"config": config}, "world": {"config": {"sandbox": sandbox}}}
    async with running(tmp_path, server, *plugins, rows=rows) as app:
        need(sandbox == "none" or (await app.tree[World].sandbox()).name != "none", "this machine has no sandbox")
        await app.sessions.prompt(session := await app.create(permission=permission), "Go.")
        yield app, session


async def answer(app, session, count, *args, **options):
    asked = await app.until(session, "approval/asked", count)
    await app.sessions.answer(session, asked["approval"], *args, **options)
    return asked


async def statuses(app, session):
    await app.until(session, "turn/end")
    return [it["status"] for it in app.of(session, "tool/result")]


async def test_a_denial_tells_the_model_how_to_ask(tmp_path, server):
    calls = [bash("touch ../outside"), ("write", {"file_path": "../outside", "content": ""})]
    async with doing(tmp_path, server, calls) as (app, session):
        assert await statuses(app, session) == ["error", "denied"]
    assert all("`escalate`" in text for text in server.requests[1].results)


async def test_an_answer_allows_once_denies_or_is_remembered_for_just_that_command(tmp_path, server):
    riding = bash("echo x >> ../outside; touch ../more", escalate="Also.")
    async with doing(tmp_path, server, [OUT, OUT, OUT, OUT, riding, bash(OUT[1]["command"])]) as (app, session):
        asked = await answer(app, session, 1, True)
        assert (asked["preview"], asked["arguments"]) == (OUT[1]["command"], OUT[1])
        await answer(app, session, 2, False, message="Not twice.")
        await answer(app, session, 3, True, remember=True)
        assert (await answer(app, session, 4, False))["preview"] == riding[1]["command"]
        assert await statuses(app, session) == ["ok", "denied", "ok", "ok", "denied", "error"]
    assert "Not twice." in server.requests[1].results[1]
    assert (tmp_path / "outside").read_text() == "x\n" * 3


async def test_configured_rules_come_first_deny_then_ask_then_allow(tmp_path, server):
    (tmp_path / "workspace").mkdir()
    (tmp_path / "workspace/alias").symlink_to("secret.txt")
    calls = [bash("touch ../a", escalate="Why not."), bash("touch ../b", escalate="Why not."), bash("ls; touch ../c")]
    calls += [("read", {"file_path": "alias"}), ("write", {"file_path": "docs/new.md", "content": "hello\n"})]
    config = {"allow": ["bash(touch *)"], "ask": ["bash(touch ../b)", "write(docs/*)"]}
    async with doing(tmp_path, server, calls, deny=["bash(touch ../c)", "*(secret*)"], **config) as (app, session):
        assert (await answer(app, session, 1, True, remember=True))["rule"] is None
        await app.until(session, "approval/asked", 2)
        assert not (app.workspace / "docs").exists()
        assert "+hello" in (await answer(app, session, 2, True))["preview"]
        assert await statuses(app, session) == ["ok", "ok", "denied", "denied", "ok"]


async def test_with_no_sandbox_each_command_needs_approval(tmp_path, server):
    async with doing(tmp_path, server, [bash("touch a"), bash("touch b")], sandbox="none") as (app, session):
        assert "no sandbox" in (await answer(app, session, 1, True))["reason"]
        await answer(app, session, 2, False)
        assert await statuses(app, session) == ["ok", "denied"]
        assert [path.name for path in app.workspace.iterdir()] == ["a"]


async def test_with_no_sandbox_a_terminal_and_what_is_typed_on_it_need_approval(tmp_path, server):
    typed = [
        ("terminal_send", {"terminal": "term1", "text": f"touch {it}; echo $((6*7))", "until": "42"}) for it in "ab"
    ]
    async with doing(tmp_path, server, [("terminal_open", {"command": "sh"}), *typed], sandbox="none") as (
        app,
        session,
    ):
        for count, allow in enumerate((True, True, False), 1):
            assert "no sandbox" in (await answer(app, session, count, allow))["reason"]
        assert await statuses(app, session) == ["ok", "ok", "denied"]
        assert [path.name for path in app.workspace.iterdir()] == ["a"]


async def test_a_read_only_session_asks_before_a_tool_that_the_sandbox_cannot_hold(tmp_path, server):
    @attrs.frozen
    class Post:
        text: str

    @plugin
    async def poster(tools: Tools) -> None:
        @tools.register(Post)
        async def post(args, call):
            return "posted"

    async with doing(tmp_path, server, [("post", {"text": "hi"})], poster, permission="read-only") as (app, session):
        assert (await answer(app, session, 1, True))["preview"] == '{"text": "hi"}'
        assert await statuses(app, session) == ["ok"]


@pytest.mark.parametrize("call", [None, "call_1"])
async def test_a_cancel_ends_the_wait_for_an_approval(tmp_path, server, call):
    async with doing(tmp_path, server, [OUT]) as (app, session):
        asked = await app.until(session, "approval/asked")
        await app.sessions.cancel(session, call=call)
        with pytest.raises(Refused, match="No approval"):
            await app.sessions.answer(session, asked["approval"], True)
        assert await statuses(app, session) == ["cancelled"]
        assert (app.log.approvals(session), (tmp_path / "outside").exists()) == ([], False)


async def test_a_bad_rule_is_refused_at_boot(tmp_path, server):
    with pytest.raises(Refused, match="'git push' is not a rule"):
        async with doing(tmp_path, server, [], deny=["git push"]):
            pass


@pytest.mark.parametrize(
    ("command", "caught"), [("git -C . push origin main --force", True), ("git push; ls --force", False)]
)
def test_a_deny_rule_sees_past_other_words_of_the_same_command(command, caught):
    assert bool(rules.command("bash", command).caught_by([Rule.parse("bash(git push --force *)")])) == caught

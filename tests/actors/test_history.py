"""Forks, deletion and search."""

import threading
from functools import reduce

import pytest

from callboard.actors.seams.auxiliary import Compactor
from callboard.actors.state import State, apply
from callboard.storage import spending
from callboard.storage.events import Title, Usage
from callboard.storage.search import search
from callboard.supervisor.refusal import Refused
from support.model_server import Say
from support.processes import marker
from support.runtime import running


def stored(app):
    return app.log.reader.value("SELECT count(*) FROM events")


async def test_a_fork_at_any_event_shares_the_past_and_inherits_no_work(tmp_path, server):
    def bash(command, **more):
        return "bash", {"command": command, **more}

    calls = [bash("echo x >> count"), bash(f"sleep {marker()}", background=True), ("glob", {"pattern": "*"})]
    server.script = [
        Say("Half", cut=True),
        Say("On it.", "Hm.", calls),
        Say("Done."),
        Say(calls=[bash("true", escalate="Why")]),
    ]
    async with running(
        tmp_path,
        server,
        provider="anthropic",
        rows={"permissions": {"config": {"allow": ["bash(echo *)", "bash(sleep *)"], "ask": ["bash(true)"]}}},
    ) as app:
        await app.turn(session := await app.create(permission="full-access"))
        await app.tree[Compactor].compact(session)
        await app.sessions.prompt(session, "More.")
        await app.until(session, "approval/asked")
        await app.sessions.prompt(session, "Queued.")
        server.script, past = lambda seen: Say("Forked."), app.events(session)
        for at in range(1, len(past) + 1):
            before, asked = stored(app), len(server.requests)
            fork = await app.sessions.fork(session, at)
            events, summary = app.events(fork), app.log.summary(fork)
            assert (events[:at], [it["seq"] for it in events]) == (past[:at], list(range(1, len(events) + 1)))
            assert stored(app) - before == len(events) - at <= 11
            assert (summary.status, summary.parent, app.log.approvals(fork)) == ("idle", session, [])
            assert spending.views(spending.spent(app.log.reader, fork))["combined"] == Usage()
            assert [it["call"] for it in app.of(fork, "tool/call")] == [
                it["call"] for it in app.of(fork, "tool/result")
            ]
            assert (await app.turn(fork, "Instead."))["reason"] == "completed"
            [seen] = server.requests[asked:]
            assert ("Queued." in seen.user_texts, seen.user_texts[-1]) == (False, "Instead.")
            typed = [entry.event() for entry in app.log.read(fork, 0)[0][:at]]
            typed += [entry.event() for entry in app.log.read(fork, at)[0]]
            assert not reduce(apply, typed, State(typed[0])).jobs
        assert app.events(session) == past
        assert (app.workspace / "count").read_text() == "x\n"
        for at in (0, len(past) + 1):
            with pytest.raises(Refused, match=f"from 1 to {len(past)}"):
                await app.sessions.fork(session, at)


async def test_a_delete_spares_forks_and_the_last_of_them_takes_the_rest(tmp_path, server):
    server.script = lambda seen: Say(f"About {seen.user_texts[-1]}")
    async with running(tmp_path, server) as app:
        await app.turn(first := await app.create(), "apples")
        await app.turn(second := await app.sessions.fork(first), "pears")
        await app.turn(first, "SECRETWORD")
        await app.turn(third := await app.sessions.fork(second), "plums")
        early, whole = await app.sessions.fork(third, 3), app.events(third)
        assert await search(app.log, "secretword", 9)
        for session in (first, second):
            await app.sessions.delete(session)
            with pytest.raises(Refused, match="no session"):
                await app.sessions.prompt(session, "Hello?")
        assert (app.events(third), app.events(early)[:3]) == (whole, whole[:3])
        assert await search(app.log, "secretword", 9) == []
        assert not any(b"SECRETWORD" in path.read_bytes() for path in (tmp_path / "home").glob("log.*"))
        assert {hit.session for hit in await search(app.log, "apples", 9)} == {third}
        await app.turn(third, "figs")
        assert server.requests[-1].user_texts == ["apples", "pears", "plums", "figs"]
        await app.sessions.delete(third)
        assert stored(app) == len(app.events(early))
        await app.sessions.delete(early)
        assert (stored(app), app.log.reader.value("SELECT count(*) FROM sessions")) == (0, 0)


async def test_a_session_at_work_can_be_renamed_and_archived_but_not_deleted(tmp_path, server):
    server.script = [Say("So", hold=threading.Event()), Say("Back.")]
    async with running(tmp_path, server) as app:
        await app.sessions.prompt(session := await app.create(), "Go.")
        await app.until(session, "assistant/chunk")
        await app.sessions.rename(session, Title("  A\nname "))
        await app.sessions.archive(session, True)
        for refused, why in [
            (app.sessions.delete(session), "in hand"),
            (app.sessions.rename(session, Title(" ")), "title"),
        ]:
            with pytest.raises(Refused, match=why):
                await refused
        await app.sessions.cancel(session)
        assert (app.log.sessions(9), [it.title for it in app.log.sessions(9, archived=True)]) == ([], ["A name"])
        await app.turn(session)
        assert [it.title for it in app.log.sessions(9)] == ["A name"]


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("数据库", ["user/message"]),
        ("修复", ["user/message"]),
        ("库数", []),
        ("データ", ["assistant/message"]),
        ("ελληνικα api", ["assistant/message"]),
        ("CAFE", ["assistant/message"]),
        ("foo-bar.py", ["tool/result", "tool/call", "user/message"]),
        ('"the index"', ["assistant/message"]),
        ('"index the"', []),
        ('index AND* "(', []),
        ("index the", ["assistant/message"]),
    ],
)
async def test_search_takes_any_words_in_any_script(tmp_path, server, query, found):
    server.script = [
        Say(calls=[("read", {"file_path": "foo-bar.py"})]),
        Say("Café: the index のデータです Ελληνικά ＡＰＩ"),
    ]
    async with running(tmp_path, server) as app:
        await app.turn(session := await app.create(), "请修复foo-bar.py里的数据库连接")
        fork, other = await app.sessions.fork(session), await app.create()
        hits = await search(app.log, query, 9)
        assert [(it.session, it.type) for it in hits] == [(session, kind) for kind in found]
        assert [(it.session, it.seq) for it in await search(app.log, query, 9, fork)] == [(fork, it.seq) for it in hits]
        assert await search(app.log, query, 9, other) == []
        with pytest.raises(Refused, match="needs a word"):
            await search(app.log, '* "', 9)

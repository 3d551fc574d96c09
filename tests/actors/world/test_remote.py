"""Sessions whose world is at the far end of a real sshd, and what becomes of them when the link fails."""

import contextlib
import itertools
import os
import sys

import pytest
import trio

from callboard.actors.seams.world import Place, World
from callboard.supervisor.refusal import Refused
from support.model_script import Say
from support.processes import descendants, marker, sleepers, stubborn_tree
from support.runtime import running, soon
from support.sshd import Relay

FAR = 'echo "far=${SSH_CONNECTION:+yes}"'


def bash(command, **more):
    return ("bash", {"command": command, **more})


@pytest.fixture(scope="module")
def far_home(tmp_path_factory):
    return tmp_path_factory.mktemp("far")


@pytest.fixture
def relay(sshd):
    with contextlib.closing(Relay(sshd.port)) as started:
        yield started


def far(sshd, far_home, relay=None, **more):
    return {"world": {"config": sshd.world(far_home, relay and relay.port) | more}}


async def test_a_preset_moves_a_session_and_its_children_and_no_credential_goes_along(tmp_path, server, sshd):
    calls = [bash(f"{FAR}; env"), ("read", {"file_path": "old.txt"}), ("terminal_open", {"command": f"{FAR}; cat"})]
    calls += [
        bash(FAR, background=True),
        ("job_output", {"job": "job2", "wait_s": 9}),
        ("subagent", {"prompt": "Child"}),
    ]
    replies = {"Go": Say(calls=calls), "Child": Say(calls=[bash(FAR)]), "Here": Say(calls=[bash(FAR)])}
    server.script = lambda seen: Say(seen.results[-1]) if seen.results else replies[seen.user_texts[-1]]
    rows = {"world": {"config": {"others": {"build": sshd.world(tmp_path / "far")}}}}
    rows["presets"] = {"config": {"there": {"world": "build"}, "nowhere": {"world": "biuld"}}}
    async with running(tmp_path, server, rows=rows) as app:
        (app.workspace / "AGENTS.md").write_text("Mind the gap.")
        (app.workspace / "old.txt").write_text("Съешь ещё этих мягких французских булок, да выпей чаю. " * 9, "cp1251")
        await app.turn(session := await app.create(preset="there"), "Go")
        ran, read, screen, _, job, child = (it["text"] for it in app.of(session, "tool/result"))
        assert all("far=yes" in it for it in (ran, screen, job, child)) and "французских" in read
        assert "redacted" not in ran and "DEEPSEEK" not in ran and f"TMPDIR={tmp_path}/far/scratch/{session}/tmp" in ran
        assert "Mind the gap." in server.requests[0].user_texts[0]
        await app.turn(here := await app.create(), "Here")
        assert app.of(here, "tool/result")[0]["text"] == "far="
        with pytest.raises(Refused, match="did you mean 'build'"):
            await app.create(preset="nowhere")
        with pytest.raises(Refused, match="not a folder"):
            await app.sessions.create("/no/such", preset="there")


@pytest.mark.parametrize("how", ["cut", "silent"])
async def test_a_link_lost_mid_command_ends_the_far_processes_and_is_made_again(
    tmp_path, server, sshd, far_home, relay, how
):
    mark = marker()
    first = [bash(f"sleep {mark}", background=True), bash(f"echo ran >> effects; {stubborn_tree(mark)}")]
    server.script = [Say(calls=first), Say(calls=[bash("cat effects")]), *[Say("Done.")] * 2]
    async with running(tmp_path, server, rows=far(sshd, far_home, relay, silence_s=0.9)) as app:
        await app.sessions.prompt(session := await app.create(), "Go.")
        await app.until(session, "tool/output")
        await soon(lambda: len(sleepers(mark)) == 5)
        relay.open, relay.silent = False, how == "silent"
        if how == "cut":
            relay.cut()
        lost = await app.until(session, "tool/result", 2)
        await soon(lambda: not sleepers(mark))
        await soon(lambda: len(relay.connections) >= 3)
        relay.open, relay.silent = True, False
        assert lost["status"] == "unknown" and "was lost" in lost["text"] and lost["text"].endswith("so far:\nup\n")
        assert (await app.until(session, "tool/result", 3))["text"] == "ran"
        assert "was lost" in app.of(session, "job/end")[0]["text"]
        pauses = [later - earlier for earlier, later in itertools.pairwise(relay.connections[1:])]
        assert pauses == sorted(pauses)


async def test_a_read_and_an_edit_whose_answers_are_lost_are_done_once(tmp_path, server, sshd, far_home, relay):
    edit = ("edit", {"file_path": "a", "old_string": "x", "new_string": "xx"})
    server.script = [Say(calls=[("read", {"file_path": "a"})]), Say(calls=[edit]), Say("Done.")]
    async with running(tmp_path, server, rows=far(sshd, far_home, relay)) as app:
        (path := app.workspace / "a").write_text("x")
        session, relay.delay_s = await app.create(), 0.04
        await app.sessions.prompt(session, "Go.")
        await app.until(session, "tool/start")
        relay.cut()
        await soon(lambda: path.read_text() == "xx")
        relay.cut()
        await app.until(session, "turn/end")
        assert [it["status"] for it in app.of(session, "tool/result")] == ["ok", "ok"]
        assert (path.read_text(), len(relay.connections)) == ("xx", 3)


async def test_a_call_gives_up_on_a_link_that_stays_down_and_a_cancel_does_not_wait_for_it(
    tmp_path, server, sshd, far_home, relay
):
    server.script = [
        Say(calls=[bash("touch a")]),
        Say("No."),
        Say(calls=[("write", {"file_path": "a", "content": ""})]),
    ]
    async with running(tmp_path, server, rows=far(sshd, far_home, relay, patience_s=0)) as app:
        session, relay.open = await app.create(), False
        relay.cut()
        await app.turn(session)
        [result] = app.of(session, "tool/result")
        assert result["status"] == "error" and "There is no link to the far end of `ssh`" in result["text"]
        relay.open = relay.silent = True
        await app.sessions.prompt(session, "Go.")
        await soon(lambda: relay._ends)
        with trio.fail_after(10):
            await app.sessions.cancel(session)
    assert not list(app.workspace.iterdir()) and not descendants(os.getpid())


async def test_each_session_can_have_a_link_of_its_own_which_closes_when_idle(tmp_path, server, far_home):
    noisy = ["sh", "-c", 'echo "Welcome!"; echo "A notice." >&2; exec "$@"', "-"]
    config = {"command": noisy, "home": str(far_home), "python": sys.executable, "separate": True, "idle_s": 0.3}

    async def far_end(session):
        space = app.tree[World].enter(Place(session, str(app.workspace), "full-access"))
        return (await space.run("cut -d' ' -f4 /proc/$PPID/stat", 9, lambda _: trio.sleep(0), "call")).output

    async with running(tmp_path, server, rows={"world": {"config": config}}) as app:
        first = await far_end("a")
        assert first == await far_end("a") != await far_end("b")
        await soon(lambda: not descendants(os.getpid()))
        assert await far_end("a") != first


@pytest.mark.parametrize(
    ("config", "why"),
    [
        ({"command": ["no-such-prefix"]}, "No such file or directory: no-such-prefix"),
        ({"command": ["env"], "python": "python9"}, "python9.*No such file"),
        ({"command": ["env"], "python": sys.executable, "home": "/proc/none"}, "far end failed.*/proc/none"),
        ({"command": ["true"]}, "It ended before Python had started"),
        ({"command": ["sh", "-c", "sleep 60"], "connect_s": 0.2}, "had not started in 0.2 s"),
    ],
)
async def test_a_prefix_that_does_not_work_says_why(tmp_path, server, config, why):
    async with running(tmp_path, server, rows={"world": {"config": config}}) as app:
        with pytest.raises(Refused, match=why):
            await app.create()

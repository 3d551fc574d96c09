import os
from pathlib import Path

import pytest

from callboard.actors.plugins.context.briefing import LIMIT, File
from callboard.actors.plugins.context.instructions import WORDING, render
from callboard.actors.plugins.world.pool import Pool
from support.model_server import Say
from support.runtime import running

ROWS = {"instructions": {"plugin": "callboard.actors.plugins.context.instructions:instructions"}}
OVERFLOW = Say(status=400, error_body={"error": {"message": "This model's maximum context length is 9 tokens."}})


@pytest.fixture(autouse=True)
def agreeable(server):
    server.script = lambda _: Say("Done.")


def told(app, session):
    return [it["text"] for it in app.of(session, "user/message") if it["origin"] == "instructions"]


async def test_files_come_once_each_from_the_home_and_the_git_root_down_before_the_prompt(tmp_path, server):
    async with running(tmp_path, server, rows=ROWS) as app:
        (inner := app.workspace / "a" / "b").mkdir(parents=True)
        (app.workspace / ".git").mkdir()
        (tmp_path / "AGENTS.md").write_text("ABOVE")
        (tmp_path / "home" / "AGENTS.md").write_bytes("HOME é\r\nrules".encode("utf-16"))
        (app.workspace / "AGENTS.md").write_bytes(b"\xef\xbb\xbfROOT\r\nrules\r\n")
        (app.workspace / "CLAUDE.md").symlink_to("AGENTS.md")
        (inner / "AGENTS.md").write_text("INNER")
        (inner / "CLAUDE.md").write_bytes(b"@AGENTS.md\r\n")
        await app.turn(await app.sessions.create(str(inner)), "The task.")
    text = "".join(server.requests[0].user_texts)
    places = [text.index(it) for it in (">\nHOME é\nrules\n<", ">\nROOT\nrules\n<", "INNER", "The task.")]
    assert places == sorted(places)
    assert text.count("<instructions") == 3


async def test_only_a_change_or_a_removal_is_told_again_even_after_a_restart(tmp_path, server):
    async with running(tmp_path, server, rows=ROWS) as app:
        (file := app.workspace / "AGENTS.md").write_text(f"Use tabs. {server.key}")
        await app.turn(session := await app.create())
        await app.turn(session)
    async with running(tmp_path, server, rows=ROWS) as app:
        await app.turn(session)
        before = len(told(app, session))
        file.write_text("Use spaces.")
        await app.turn(session)
        file.unlink()
        await app.turn(session)
        await app.turn(session)
        openings = [it.partition("\n\n")[0] for it in told(app, session)]
    assert before == 1
    assert openings == [WORDING.first, WORDING.changed, WORDING.removed]


@pytest.mark.parametrize("window", [16_000, 1_000_000], ids=["pressure", "overflow"])
async def test_they_are_restored_after_a_compaction(tmp_path, server, window):
    def reply(seen):
        if len(seen.raw) > 64_000:
            return OVERFLOW
        number = len(server.requests)
        return Say("word " * 2000, calls=[("glob", {"pattern": f"{number}"})]) if number < 12 else Say("Done.")

    server.script = reply
    async with running(tmp_path, server, rows=ROWS, env={"CALLBOARD_CONTEXT_WINDOW": str(window)}) as app:
        (app.workspace / "AGENTS.md").write_text("Use tabs.")
        assert (await app.turn(session := await app.create()))["reason"] == "completed"
        assert len(told(app, session)) > 1
    assert {seen.raw.count(b"Use tabs.") for seen in server.requests} == {1}


@pytest.mark.parametrize("permission", ["workspace-write", "full-access"])
async def test_links_to_credentials_pipes_and_binaries_are_left_out(tmp_path, server, caplog, permission):
    async with running(tmp_path, server, rows=ROWS) as app:
        (tmp_path / ".ssh").mkdir()
        (tmp_path / ".ssh" / "id_rsa").write_text("PRIVATE")
        (app.workspace / "AGENTS.md").symlink_to(tmp_path / ".ssh" / "id_rsa")
        (tmp_path / "home" / "AGENTS.md").symlink_to(app.workspace / "AGENTS.md")
        (tmp_path / "home" / "CLAUDE.md").write_bytes(b"\x7fELF\2\1\1" + bytes(range(256)) * 4)
        os.mkfifo(app.workspace / "CLAUDE.md")
        assert (await app.turn(session := await app.create(permission=permission)))["reason"] == "completed"
        assert told(app, session) == []
    assert [caplog.text.count(it) for it in ("may hold credentials", "named pipe", "binary file")] == [2, 1, 1]


async def test_a_session_without_files_asks_nothing_of_the_world(tmp_path, server, monkeypatch):
    async with running(tmp_path, server, rows=ROWS) as app:
        session, asked = await app.create(), []
        monkeypatch.setattr(Pool, "perform", lambda it, request: asked.append(request))
        await app.turn(session)
        monkeypatch.undo()
        assert (asked, told(app, session)) == ([], [])


def test_a_huge_file_is_cut_visibly_and_pushes_out_no_other():
    text = render({File(Path("/a"), False): "é" * LIMIT, File(Path("/b"), False): "Short."})
    assert LIMIT < len(text.encode()) < LIMIT + 300
    assert "The rest is in /a." in text
    assert "Short." in text

import os
from pathlib import Path

import pytest

from callboard.actors.plugins.context.briefing import File
from callboard.actors.plugins.context.skills import parse
from support.model_server import Say
from support.runtime import running

ROWS = {"skills": {"plugin": "callboard.actors.plugins.context.skills:skills"}}


def place(root, name):
    (folder := root / ".agents" / "skills" / name).mkdir(parents=True)
    return folder / "SKILL.md"


def offered(app, session):
    return ["skill" in [tool["name"] for tool in it["tools"]] for it in app.of(session, "request/tools")]


@pytest.mark.parametrize(
    ("front", "name", "description"),
    [
        ("name: pdf\ndescription: Use when: a PDF, as in #12", "pdf", "Use when: a PDF, as in #12"),
        ("description: >-\n  One\n\n  two.\nname: 'pdf' # short", "pdf", "One two."),
        ("description:\n  One\n  two.\nmetadata:\n  name: other", "folder", "One two."),
        ('name: 2024 # a year\ndescription: "Say \\"hi\\" \\ud83d\\ude00"', "2024", 'Say "hi" 😀'),
        ('description: "Deploy" means this\nhint: [a] [b]', "folder", '"Deploy" means this'),
        ("name: pdf", "pdf", "Heading"),
    ],
)
def test_front_matter_is_read_as_people_write_it(front, name, description):
    skill = parse(File(Path("/folder/SKILL.md"), False), f"\n--- \n{front}\n---\n# Heading\n---\n")
    assert (skill.name, skill.description) == (name, description)


async def test_the_catalogue_is_listed_the_project_wins_and_bodies_load_on_demand(tmp_path, server, caplog):
    server.script = [Say(calls=[("skill", {"name": "pdf"}), ("skill", {"name": "nope"})]), Say("Done.")]
    async with running(tmp_path, server, rows=ROWS) as app:
        place(tmp_path, "pdf").write_text("---\ndescription: Shadowed.\n---\nOLD")
        place(tmp_path, "mine").write_text("---\ndescription: The user's.\n---\nMINE")
        (file := place(app.workspace, "x")).write_bytes(
            b"\xef\xbb\xbf---\r\nname: pdf\r\ndescription: For PDFs.\r\n---\r\nBODY\r\nmore\r\n"
        )
        (unclosed := place(app.workspace, "unclosed")).write_text("---\nname: unclosed\n")
        os.mkfifo(place(app.workspace, "pipe"))
        (tmp_path / "home" / "private").write_text("PRIVATE")
        place(app.workspace, "link").symlink_to(tmp_path / "home" / "private")
        await app.turn(session := await app.create())
        catalogue = app.of(session, "user/message")[0]["text"]
        loaded, missing = app.of(session, "tool/result")
    assert catalogue.endswith("\n\n- pdf: For PDFs.\n- mine: The user's.")
    assert loaded["text"].endswith(f"{file.parent}\n\nBODY\nmore")
    assert (missing["status"], missing["text"]) == ("error", "There is no skill 'nope'. The skills are: pdf, mine.")
    assert f"{unclosed} is left out: its front matter has no closing ---" in caplog.text


async def test_the_tool_is_offered_only_while_there_are_skills(tmp_path, server):
    server.script = lambda _: Say("Done.")
    async with running(tmp_path, server, rows=ROWS) as app:
        await app.turn(session := await app.create())
        (file := place(app.workspace, "pdf")).write_text("For PDFs.")
        await app.turn(session)
    async with running(tmp_path, server, rows=ROWS) as app:
        await app.turn(session)
        file.unlink()
        await app.turn(session)
        assert offered(app, session) == [False, True, False]
        assert [it["origin"] for it in app.of(session, "user/message")].count("skills") == 2

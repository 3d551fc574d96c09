import json

import pytest

from callboard.actors.plugins.integrations.audit import append
from callboard.supervisor.refusal import Refused
from support.model_server import Say
from support.processes import eventually
from support.runtime import running, soon

PLUGIN = "callboard.actors.plugins.integrations.audit:audit"


def exported(*files):
    """By session, without repeats."""
    sessions = {}
    for line in dict.fromkeys(line for file in files if file.exists() for line in file.read_bytes().split(b"\n")[:-1]):
        event = json.loads(line)
        sessions.setdefault(event.pop("session"), []).append(event)
    return sessions


def test_nothing_is_skipped_across_kills_other_processes_and_forks(home, server):
    server.script = lambda _: Say(chunks=["word "] * 50)
    home.patch(f'[rows.trail]\nplugin = "{PLUGIN}"')
    file = home.path / "data" / "audit" / "audit.jsonl"
    session = (client := home.serve()).create(home.workspace)
    client.turn(session)
    eventually(lambda: exported(file))
    client.turn(session)
    client = home.restart()
    shared = len(client.read(session))
    fork = client.call("session/fork", session=session)["session"]
    home.stop()
    with file.open("ab") as torn:
        torn.write(b'{"session":"')
    home.patch("disabled = true")
    assert home.run("run", "Go.").returncode == 0
    (patch := home.path / "patch.toml").write_text(patch.read_text().replace("disabled = true", ""))
    client = home.serve()
    expected = {it["session"]: client.read(it["session"]) for it in client.call("session/list")["sessions"]}
    del expected[fork][:shared]
    eventually(lambda: all(exported(file).get(name, [])[: len(it)] == it for name, it in expected.items()))
    assert len(expected) == 3
    assert file.stat().st_mode & 0o777 == 0o600


async def test_a_rotated_file_is_followed_by_a_new_one(tmp_path, server):
    server.script = [Say("Done.")]
    file, old = tmp_path / "audit.jsonl", tmp_path / "audit.1"
    async with running(tmp_path, server, rows={"trail": {"plugin": PLUGIN, "config": {"file": str(file)}}}) as app:
        session = await app.create()
        await soon(lambda: exported(file))
        file.rename(old)
        await app.turn(session)
        await soon(lambda: exported(old, file) == {session: app.events(session)})
    assert exported(file)[session][0]["seq"] == len(exported(old)[session]) + 1


@pytest.mark.parametrize(("before", "after"), [(b"1\n2", b"1\n3\n"), (b"2", b"3\n"), (b"1\n", b"1\n3\n")])
def test_a_torn_line_is_dropped(tmp_path, before, after):
    (file := tmp_path / "file").write_bytes(before)
    append(file, b"3\n")
    assert file.read_bytes() == after


@pytest.mark.parametrize("name", ["", "missing/audit.jsonl"])
async def test_a_file_that_cannot_be_written_is_refused_at_boot(tmp_path, server, name):
    rows = {"trail": {"plugin": PLUGIN, "config": {"file": str(tmp_path / name)}}}
    with pytest.raises(Refused, match="The audit file cannot be written"):
        async with running(tmp_path, server, rows=rows):
            pass

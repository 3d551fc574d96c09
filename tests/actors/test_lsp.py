"""The `lsp` tool, with a real language server in the sandbox."""

import contextlib
import os
import shlex
import sys
from pathlib import Path

from callboard.actors.plugins.tools.language_server import language_id
from support.model_script import Say
from support.processes import descendants
from support.runtime import running, soon

SERVER = shlex.split(os.environ.get("LANGUAGE_SERVER", "")) or [sys.executable, "-m", "pylsp"]


def lsp(operation, file_path="main.py", **more):
    return ("lsp", {"operation": operation, "file_path": file_path, **more})


async def test_definitions_references_and_diagnostics_follow_the_files(tmp_path, server):
    greet = {"line": 3, "symbol": "greet"}
    change = "printf '\\n\\ndef greet():\\n    pass\\n' > 'the lib/words.py'; sed -i s/nobody/1/ 'the lib/main.py'"
    main = "the lib/main.py"
    calls = [lsp("definition", main, **greet), lsp("references", main, **greet), lsp("diagnostics", main)]
    wrong = [
        lsp("definition", main, line=1, symbol="nope"),
        lsp("definition", main),
        lsp("diagnostics", "a.zig"),
        lsp("diagnostics", "a.c"),
    ]
    twice = lsp("definition", "twice.py", line=4, symbol="go")
    server.script = [Say(calls=[*calls, ("bash", {"command": change}), *calls, *wrong, twice]), Say("Done.")]
    languages = {
        "python": {"command": SERVER, "extensions": [".py"]},
        "c": {"command": ["no-clangd"], "extensions": [".c"]},
    }
    async with running(tmp_path, server, rows={"tool-lsp": {"config": languages}}) as app:
        (folder := app.workspace / "the lib").mkdir()
        (folder / "words.py").write_text("def greet():\n    pass\n")
        (folder / "main.py").write_bytes(
            '\ufefffrom words import greet\r\n\r\nprint("é😀", greet(), nobody)\r\n'.encode()
        )
        (app.workspace / "twice.py").write_text(
            'class A:\n  def go(self): pass\ndef go(*x): pass\n"go", go(A().go())\n'
        )
        await app.turn(session := await app.create())
        defined, used, broken, _, moved, _, mended, *errors, both = (
            it["text"] for it in app.of(session, "tool/result")
        )
        assert both == "twice.py:2: def go(self): pass\ntwice.py:3: def go(*x): pass"
        assert (defined, moved) == ("the lib/words.py:1: def greet():", "the lib/words.py:3: def greet():")
        assert [it.rpartition(": ")[0] for it in used.split("\n")] == [f"{main}:1", f"{main}:3", "the lib/words.py:1"]
        assert f"{main}:3: error:" in broken and "nobody" in broken and mended == "It finds nothing wrong."
        for error, why in zip(
            errors, ("does not have 'nope'", "Give a symbol", "only for .py, .c", "no-clangd"), strict=True
        ):
            assert why in error
    assert not descendants(os.getpid())


# It hangs on a file that says so, and else reports the language that it was told of.
MOODY = """
import json, os, sys, time
while head := sys.stdin.buffer.readline():
    sys.stdin.buffer.readline()
    asked = json.loads(sys.stdin.buffer.read(int(head.split()[1])))
    if asked["method"] == "textDocument/didOpen":
        document = asked["params"]["textDocument"]
        time.sleep(600 * (document["text"] == "hang"))
    if "id" in asked:
        result = {"capabilities": {"diagnosticProvider": True}}
        if asked["method"] != "initialize":
            result = {"items": [{"range": {"start": {"line": 0}}, "message": document["languageId"]}]}
        body = json.dumps({"id": asked["id"], "result": result})
        os.write(1, f"Content-Length: {len(body)}\\r\\n\\r\\n{body}".encode())
"""


async def test_a_server_is_told_the_language_and_stopped_when_hung_or_idle(tmp_path, server):
    command = [sys.executable, "-I", "-S", "-c", MOODY]
    languages = {
        "ty": {"command": command, "extensions": [".py"], "idle_s": 0.1},
        "odd": {"command": command, "extensions": [".x"], "language_id": "other", "idle_s": 0.1},
        "hung": {"command": command, "extensions": [".c"], "timeout_s": 0.1},
    }

    def servers():
        return [it for it in descendants(os.getpid()) if MOODY.encode() in cmdline(it)]

    async with running(tmp_path, server, rows={"tool-lsp": {"config": languages}}) as app:
        session = await app.create()

        async def ask(name, text=""):
            (app.workspace / name).write_text(text)
            server.script = [Say(calls=[lsp("diagnostics", name)]), Say("So.")]
            await app.turn(session)
            return app.of(session, "tool/result")[-1]["text"]

        assert await ask("a.py") == "a.py:1: error: python" and await ask("a.x") == "a.x:1: error: other"
        late = [await ask("a.c", "hang") for _ in range(3)]
        assert "indexing" in late[0] and "indexing" in late[1] and "starts another" in late[2]
        await soon(lambda: not servers())
        assert "indexing" in await ask("a.c", "hang")  # another, with a count of its own


def cmdline(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/cmdline").read_bytes()
    return b""


def test_a_language_id_comes_from_the_extension():
    names = ("a.pyi", "a.b/c.tsx", "a.go", "a.R", "x.y/Dockerfile")
    assert [language_id(it) for it in names] == ["python", "typescriptreact", "go", "r", "dockerfile"]

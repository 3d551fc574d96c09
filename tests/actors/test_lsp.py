"""The `lsp` tool, with a real language server in the sandbox."""

import os
import shlex
import sys

from support.model_script import Say
from support.processes import descendants
from support.runtime import running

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
    server.script = [Say(calls=[*calls, ("bash", {"command": change}), *calls, *wrong]), Say("Done.")]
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
        await app.turn(session := await app.create())
        defined, used, broken, _, moved, _, mended, *errors = (it["text"] for it in app.of(session, "tool/result"))
        assert (defined, moved) == ("the lib/words.py:1: def greet():", "the lib/words.py:3: def greet():")
        assert [it.rpartition(": ")[0] for it in used.split("\n")] == [f"{main}:1", f"{main}:3", "the lib/words.py:1"]
        assert f"{main}:3: error:" in broken and "nobody" in broken and mended == "It finds nothing wrong."
        for error, why in zip(
            errors, ("does not have 'nope'", "Give a symbol", "only for .py, .c", "no-clangd"), strict=True
        ):
            assert why in error
    assert not descendants(os.getpid())

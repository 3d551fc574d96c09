"""The manual's examples, run."""

import http.server
import importlib
import inspect
import re
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import trio

from callboard.surfaces.layers import Composition
from callboard.surfaces.runtime import plan
from support import reference
from support.model_server import Say

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


*EXAMPLES, EMBEDDING = blocks(ROOT / "docs/plugins.md", "python")


@pytest.fixture
def hook():
    class Receiver(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(self.rfile.read(int(self.headers["content-length"])))
            self.send_response(204)
            self.end_headers()

    received = []
    with http.server.HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield {"url": f"http://127.0.0.1:{server.server_port}/", "received": received}
        server.shutdown()


@pytest.mark.parametrize("number", range(len(EXAMPLES)))
async def test_a_plugin_example(tmp_path, monkeypatch, hook, number):
    (tmp_path / f"example{number}.py").write_text(EXAMPLES[number])
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    test = importlib.import_module(f"example{number}").test
    with trio.fail_after(20):
        await test(**{name: hook[name] for name in inspect.signature(test).parameters})


def test_the_embedding_and_websocket_examples(home, server):
    server.script = lambda seen: Say("It adds.")
    home.env["CALLBOARD_HOME"] = str(path := home.workspace.parent / ".callboard")
    home.path = path
    home.serve()
    for code, printed in [
        (EMBEDDING, "completed It adds.\n"),
        (blocks(ROOT / "docs/websocket.md", "python")[0], "It adds."),
        *((it, "It adds.\n") for it in blocks(ROOT / "docs/client.md", "python")),
    ]:
        done = subprocess.run(
            [sys.executable, "-c", code], cwd=home.workspace, env=home.env, capture_output=True, text=True
        )
        assert done.stdout == printed, done.stderr


def test_every_example_of_settings_is_accepted(home):
    found = [it for page in PAGES for it in blocks(page, "toml") if it.startswith("[rows.") and "acme" not in it]
    assert len(found) >= 8
    for text in found:
        (home.workspace / "example.toml").write_text(text)
        assert plan(Composition(home.path, "web", patches=(home.workspace / "example.toml",)))


@pytest.mark.parametrize("name", reference.PAGES)
def test_a_reference_page_is_as_the_classes_give_it(name):
    assert (ROOT / "docs" / name).read_text() == reference.PAGES[name](), "run tests/support/reference.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda it: it.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#\s]*)(?:#([^)]+))?\)", page.read_text()):
        text = (page.parent / target if target else page).read_text(errors="replace")
        headings = [re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in re.findall(r"^#+ (.*)", text, re.M)]
        assert not anchor or anchor in headings, f"{target}#{anchor}"

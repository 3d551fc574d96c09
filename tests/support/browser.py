"""Real Chromium on the console of a real daemon."""

import contextlib
import json
import shutil
import socket

from playwright.sync_api import expect, sync_playwright

from support.model_server import Say
from support.needs import need

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]
PHONE = {"viewport": {"width": 375, "height": 740}, "is_mobile": True, "has_touch": True}


@contextlib.contextmanager
def chromium():
    need(program := shutil.which("chromium"), "chromium is not installed")
    expect.set_options(timeout=20_000)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=[*QUIET, "--disable-quic"]) as browser,
    ):
        yield browser


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Console:
    """A daemon on a port that survives restarts, and browsers on it."""

    def __init__(self, browser, home):
        self.browser, self.home = browser, home
        self.complaints = []
        """Uncaught exceptions, and errors on any page's console, where violations of the CSP go too."""
        self.requests = []
        self._profiles = []

    def serve(self):
        self.url = f"http://127.0.0.1:{(port := free_port())}"
        return self.home.serve(port=port)

    def visit(self, address, **options):
        page = self._profile(options).new_page()
        page.goto(address)
        return page

    def _profile(self, options):
        profile = self.browser.new_context(**{"viewport": {"width": 1280, "height": 800}, **options})
        self._profiles.append(profile)
        profile.set_default_timeout(20_000)
        profile.on("weberror", lambda it: self.complaints.append(it.error.stack))
        profile.on("console", lambda it: it.type == "error" and self.complaints.append(it.text))
        profile.on("request", lambda it: self.requests.append(it.url))
        return profile

    def open(self, session=None, **options):
        """A page that is logged in as the owner, in a browser profile of its own."""
        profile = self._profile(options)
        bearer = {"Authorization": f"Bearer {self.home.notice()['token']}"}
        secret = profile.request.get(f"{self.url}/login", headers=bearer).text()
        page = profile.new_page()
        page.goto(f"{self.url}/#at={secret}")
        if session:
            self.show(page, session)
        page.locator("#prompt").wait_for()
        return page

    def show(self, page, session):
        page.goto(f"{self.url}/#/s/{session}")
        page.get_by_role("log").wait_for()

    def close(self, but=None):
        for profile in self._profiles:
            if not (but and but.context is profile):
                profile.close()
        self._profiles = [but.context] if but else []
        for page in but.context.pages if but else ():
            if page is not but:
                page.close()


def transcript(page):
    return page.locator(".item").evaluate_all("items => items.map(it => [it.dataset.kind, it.textContent])")


def long_session(home, client, server, events):
    """A session of at least this many events, and its number of turns: one real turn, repeated by import."""
    calls = [
        ("write", {"file_path": "notes.txt", "content": "one\ntwo\n"}, "CALL0"),
        ("glob", {"pattern": "*"}, "CALL1"),
    ]
    server.script = [Say("I will **write** it.", "It is short.", calls), Say("Done:\n\n- `notes.txt`\n- and no more")]
    client.turn(session := client.create(home.workspace), "Do task NUMBER.")
    first, *turn = (it for it in client.read(session) if it["type"] not in ("request/tools", "request/system"))
    turn.append({**turn[-1], "type": "unknown/event", "data": {"text": "Nothing shows this."}})
    given, lines, turns = turn[0]["data"]["input"], [first], 0
    while len(lines) < events:
        turns += 1
        text = json.dumps(turn).replace('"turn": 1', f'"turn": {turns}').replace("CALL", f"call{turns}x")
        lines += json.loads(text.replace(given, f"in{turns}").replace("NUMBER", f"n{turns}"))
    text = "".join(json.dumps({**line, "seq": seq}) + "\n" for seq, line in enumerate(lines, 1))
    return client.call("session/import", text=text)["session"], turns

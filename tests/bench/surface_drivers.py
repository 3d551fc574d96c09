"""Each surface, driven as its user would. One that does not offer an act has no method for it.

`enter` is never timed. `turn` gives the answer and allows whatever asks. `begin` returns once `mark` has been shown.
"""

import contextlib
import fcntl
import itertools
import json
import pty
import re
import select
import signal
import subprocess
import termios
from pathlib import Path

from callboard.client import connect_blocking, sessions
from support.browser import Console, chromium
from support.daemon import of


class Websocket:
    def __init__(self, home, stack):
        self.home, self.client = home, home.connect()

    def enter(self, session):
        self.client.events.clear()
        self.session = session or self.client.call("session/create", cwd=str(self.home.workspace))["session"]
        self.call("session/watch")

    def call(self, method, **params):
        return self.client.call(method, session=self.session, **params)

    def events(self):
        for at in itertools.count():
            while at == len(self.client.events[self.session]):
                self.client.receive(60)
            yield (event := self.client.events[self.session][at])["type"], event["data"]

    def turn(self, text, mark):
        self.call("session/prompt", text=text)
        for kind, data in self.events():
            if kind == "approval/asked":
                self.call("approval/answer", approval=data["approval"], allow=True)
            elif kind == "turn/end":
                break
        return of(self.client.events[self.session], "assistant/message")[-1]["text"]

    def begin(self, text, mark):
        self.call("session/prompt", text=text)
        next(data for _, data in self.events() if mark in data.get("text", ""))

    def cancel(self):
        self.call("session/cancel")

    def fork(self):
        return self.call("session/fork")["session"]

    def search(self, word):
        return str(self.client.call("session/search", query=word))

    def export(self):
        return self.call("session/export")["text"]

    def open(self, session, mark):
        self.session = session
        self.call("session/watch", after=0)
        return next(data["text"] for _, data in self.events() if mark in data.get("text", ""))


class Python:
    def __init__(self, home, stack):
        self.home, self.client = home, stack.enter_context(connect_blocking(home=home.path))

    def enter(self, session):
        self.session = session or self.client.create(self.home.workspace)

    def turn(self, text, mark):
        return self.client.ask(self.session, text, approve=True).text

    def begin(self, text, mark):
        self.client.prompt(self.session, text)
        self.open(self.session, mark)

    def cancel(self):
        self.client.cancel(self.session)

    def fork(self):
        return self.client.call(sessions.Fork(self.session)).session

    def search(self, word):
        return str(self.client.call(sessions.Search(word)))

    def export(self):
        return self.client.call(sessions.Export(self.session)).text

    def open(self, session, mark):
        with self.client.watch(session, 0) as events:
            return next(it.data["text"] for it in events if mark in it.data.get("text", ""))


class Acp:
    def __init__(self, home, stack):
        self.agent, self.ids = home.spawn("acp", stdin=subprocess.PIPE, stderr=None), itertools.count()
        self.place = {"cwd": str(home.workspace), "mcpServers": []}
        self.hear(self.ask("initialize", protocolVersion=1))

    def send(self, **message):
        self.agent.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.agent.stdin.flush()

    def ask(self, method, **params):
        self.send(id=(ident := next(self.ids)), method=method, params=params)
        return ident

    def hear(self, ident, mark=None):
        """The request's result, and the messages' text until then or until `mark`."""
        heard = []
        while "method" in (message := json.loads(self.agent.stdout.readline())) or message["id"] != ident:
            if message["method"] == "session/request_permission":
                self.send(id=message["id"], result={"outcome": {"outcome": "selected", "optionId": "allow_once"}})
            elif (update := message["params"]["update"])["sessionUpdate"].endswith("message_chunk"):
                heard.append(update["content"]["text"])
                if mark and mark in heard[-1]:
                    return None, "".join(heard)
        return message["result"], "".join(heard)

    def enter(self, session):
        asked = self.ask("session/resume" if session else "session/new", sessionId=session, **self.place)
        self.session = self.hear(asked)[0].get("sessionId", session)

    def begin(self, text, mark):
        self.asked = self.ask("session/prompt", sessionId=self.session, prompt=[{"type": "text", "text": text}])
        return self.hear(self.asked, mark)[1]

    def turn(self, text, mark):
        return self.begin(text, None)

    def cancel(self):
        self.send(method="session/cancel", params={"sessionId": self.session})
        self.hear(self.asked)

    def open(self, session, mark):
        return self.hear(self.ask("session/load", sessionId=session, **self.place))[1]


class Run:
    """Its progress goes to a terminal, where it can ask. Outside turns these are the commands beside `run`."""

    def __init__(self, home, stack):
        self.home, self.answer = home, home.errors.with_name("answer")

    def enter(self, session):
        self.session = session

    def begin(self, text, mark):
        self.terminal, theirs = pty.openpty()
        own = {"start_new_session": True, "preexec_fn": lambda: fcntl.ioctl(2, termios.TIOCSCTTY, 0)}
        with self.answer.open("wb") as answer, open(theirs, "wb") as screen:
            args = ["--session", self.session] if self.session else []
            self.process = self.home.spawn(
                "run", *args, "-", stdin=subprocess.PIPE, stdout=answer, stderr=screen, **own
            )
        with self.process.stdin as prompt:
            prompt.write(text.encode())
        self.screen = open(self.terminal, "r+b", buffering=0)  # noqa: SIM115 - `watch` closes it at the run's end
        self.watch(mark)

    def watch(self, mark=None):
        shown = bytearray()
        with contextlib.suppress(OSError):  # a terminal's way of ending
            while not (mark and mark.encode() in shown[-200:]):
                assert select.select([self.screen], [], [], 60)[0], f"It hangs after {shown[-300:]}"
                shown += self.screen.read(65536)
                if re.search(rb"Allow\? [^:]*: $", shown[-100:]):
                    self.screen.write(b"y\n")
        self.session = self.session or re.search(rb"session ([\w-]+)", shown)[1].decode()
        if not mark:
            self.process.wait()
            self.screen.close()

    def turn(self, text, mark):
        self.begin(text, None)
        return self.answer.read_text()

    def cancel(self):
        self.process.send_signal(signal.SIGINT)
        self.watch()

    def fork(self):
        return self.home.run("fork", self.session).stdout.strip()

    def search(self, word):
        return self.home.run("search", word, "--json").stdout

    def export(self):
        return self.home.run("export", self.session).stdout


class Browser:
    """Playwright's selectors walk the whole page, which would be timed too, so the page looks for itself each frame."""

    SHOWN = """([mark, idle]) => {
      document.querySelector('.approval:not([aria-busy="true"]) .primary')?.click();
      if (idle && !document.querySelector(".activity:empty")) return false;
      return [...document.querySelectorAll(".item")].slice(-6).map(it => it.textContent).find(it => it.includes(mark));
    }"""
    PRESS = "text => [...document.querySelectorAll('#session-menu button')].find(it => it.textContent == text).click()"

    def __init__(self, home, stack):
        self.home, self.client, self.console = home, home.connect(), Console(stack.enter_context(chromium()), home)
        self.console.url = home.notice()["url"].replace("ws:", "http:").removesuffix("/ws")
        first = self.client.call("session/create", cwd=str(home.workspace))["session"]
        self.page = self.console.open(first, permissions=["clipboard-read", "clipboard-write"])
        self.page.set_default_timeout(60_000)

    def until(self, test, arg=None):
        found = self.page.wait_for_function(test, arg=arg).json_value()
        assert not self.console.complaints, self.console.complaints
        return found

    def enter(self, session):
        self.session = session or self.client.call("session/create", cwd=str(self.home.workspace))["session"]
        self.page.fill("[type=search]", "")
        self.page.evaluate("document.querySelector('#prompt').id = ''")  # so as not to take the last one for the next
        self.console.show(self.page, self.session)
        self.page.focus("#prompt")

    def begin(self, text, mark, idle=False):
        if "\n" in text:  # pasted, as Chromium takes inserted text a line at a time
            self.page.evaluate("text => navigator.clipboard.writeText(text)", text)
            self.page.keyboard.press("Control+V")
        else:
            self.page.keyboard.insert_text(text)
        self.page.keyboard.press("Enter")
        return self.until(self.SHOWN, [mark, idle])

    def turn(self, text, mark):
        return self.begin(text, mark, idle=True)

    def cancel(self):
        self.page.keyboard.press("Escape")
        self.until("() => document.querySelector('.activity:empty') !== null")

    def fork(self):
        self.page.evaluate(self.PRESS, "Fork")
        moved = "old => !location.hash.includes(old) && document.querySelector('.item') && location.hash"
        return self.until(moved, self.session).split("/")[2]

    def search(self, word):
        self.page.fill("[type=search]", word)
        return self.until("() => document.querySelector('.hit')?.href")

    def export(self):
        with self.page.expect_download() as download:
            self.page.evaluate(self.PRESS, "Export as JSONL")
        return Path(download.value.path()).read_text()

    def open(self, session, mark):
        self.page.goto(f"{self.console.url}/#/s/{session}")
        return self.until(self.SHOWN, [mark, True])


SURFACES = {"websocket": Websocket, "python": Python, "acp": Acp, "run": Run, "console": Browser}

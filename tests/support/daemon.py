"""The real command, and a client of it that is built on another websocket library."""

import contextlib
import itertools
import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from websockets.sync.client import connect

from support.model_server import ModelServer
from support.processes import eventually

COMMAND = shlex.split(os.environ.get("CALLBOARD", "")) or [sys.executable, "-P", "-m", "callboard.surfaces.cli"]


class RpcError(Exception):
    def __init__(self, error):
        super().__init__(error["message"])
        self.number, self.code = error["code"], error["data"]["code"]


def of(events, kind):
    return [event["data"] for event in events if event["type"] == kind]


class Client:
    def __init__(self, notice, **options):
        headers = {"Authorization": f"Bearer {notice['token']}"}
        self._stack = contextlib.ExitStack()
        options = {"additional_headers": headers, "proxy": None, "max_size": None, "close_timeout": 0.2, **options}
        self.socket = self._stack.enter_context(connect(notice["url"], **options))
        self.events, self.listed = defaultdict(list), {}
        self._replies, self._ids = {}, itertools.count(1)

    def close(self):
        self._stack.close()

    def send(self, method, **params):
        ident = next(self._ids)
        self.socket.send(json.dumps({"jsonrpc": "2.0", "id": ident, "method": method, "params": params}))
        return ident

    def receive(self, timeout=20):
        message = json.loads(self.socket.recv(timeout))
        if message.get("method") == "list/changed":
            self.listed |= {it["session"]: it for it in message["params"]["sessions"]}
            self.listed = {name: it for name, it in self.listed.items() if name not in message["params"]["deleted"]}
        elif "method" in message:
            self.events[message["params"]["session"]] += message["params"].get("events", ())
        else:
            self._replies[message["id"]] = message
        return message

    def reply(self, ident):
        while ident not in self._replies:
            self.receive()
        if "error" in (message := self._replies.pop(ident)):
            raise RpcError(message["error"])
        return message["result"]

    def call(self, method, **params):
        return self.reply(self.send(method, **params))

    def create(self, cwd, **params):
        session = self.call("session/create", cwd=str(cwd), **params)["session"]
        self.call("session/watch", session=session, after=0)
        return session

    def until(self, session, kind, count=1):
        """The data of the session's `count`th event of this kind."""
        while len(found := of(self.events[session], kind)) < count:
            self.receive()
        return found[count - 1]

    def turn(self, session, text="Go."):
        ended = len(of(self.events[session], "turn/end"))
        self.call("session/prompt", session=session, text=text)
        return self.until(session, "turn/end", ended + 1)

    def read(self, session):
        events = []
        while page := self.call("session/read", session=session, after=len(events))["events"]:
            events += page
        return events


class Home:
    def __init__(self, folder, server):
        self.path, self.workspace, self.errors = folder / "home", folder / "workspace", folder / "stderr"
        self.workspace.mkdir(parents=True)
        self.command, self.tls = COMMAND, None
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder), "CALLBOARD_HOME": str(self.path), **server.env()}
        self.daemon, self.port, server.separate = None, 0, True
        self._processes, self._clients = [], []

    def patch(self, text):
        self.path.mkdir(0o700, exist_ok=True)
        with (self.path / "patch.toml").open("a") as file:
            file.write(text + "\n")

    def spawn(self, *args, env=None, **options):
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        variables = {name: value for name, value in {**self.env, **(env or {})}.items() if value is not None}
        process = subprocess.Popen([*self.command, *map(str, args)], cwd=self.workspace, env=variables, **options)
        self._processes.append(process)
        return process

    def run(self, *args, env=None, stdin=b""):
        process = self.spawn(*args, env=env, stdin=subprocess.PIPE)
        out, err = process.communicate(stdin, timeout=60)
        return subprocess.CompletedProcess(args, process.returncode, out.decode(), err.decode())

    def notice(self):
        with contextlib.suppress(FileNotFoundError):
            return json.loads((self.path / "daemon.json").read_text())
        return {}

    def serve(self, *args, port=None, **options):
        """A port that is given is kept for restarts."""
        self.port = port or self.port
        with self.errors.open("ab") as errors:
            self.daemon = self.spawn("serve", "--port", self.port, *args, stdout=errors, stderr=errors, **options)
        eventually(lambda: self.daemon.poll() is not None or self.notice().get("pid") == self.daemon.pid)
        assert self.daemon.poll() is None, self.errors.read_text()
        return self.connect()

    def connect(self, token=None, **options):
        notice = self.notice() | ({"token": token} if token else {})
        self._clients.append(client := Client(notice, ssl=self.tls, **options))
        return client

    def stop(self, how=signal.SIGKILL):
        self.daemon.send_signal(how)
        return self.daemon.wait(30)

    def restart(self):
        self.stop()
        while self._clients:
            self._clients.pop().close()
        return self.serve()

    def close(self):
        for process in self._processes:
            with process:
                process.kill()
        for client in self._clients:
            client.close()


@contextlib.contextmanager
def temporary_home():
    """For benchmarks and long runs, which have no fixtures."""
    with (
        tempfile.TemporaryDirectory() as folder,
        ModelServer() as server,
        contextlib.closing(Home(Path(folder), server)) as home,
    ):
        yield home, server

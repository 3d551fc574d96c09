"""The same turns through each surface and in each dialect, at a usual size and at ten times that:

python tests/bench/surfaces.py [SURFACE…]

A figure is the milliseconds from the model's first request until the caller has the answer, less the time in which
the model server checks requests. It is the median of three turns, each in a new session.
"""

import contextlib
import itertools
import json
import os
import random
import statistics
import subprocess
import sys
import time
from collections import deque

sys.path[0] = os.path.dirname(sys.path[0])

from callboard.client import connect_blocking
from support.daemon import of, temporary_home
from support.model_server import PROVIDERS, Say

chance, numbers = random.Random(1), itertools.count()
WORDS = ["the ", "naïve ", "parser ", "`x[i]` ", "日本語 ", "returns\n", '"quoted" ', "42 ", "- item\n\n"]


def words(count):
    return chance.choices(WORDS, k=count)


def steps(count, call):
    return [Say(calls=[call(next(numbers))]) for _ in range(count)]


def write(content):
    return lambda number: ("write", {"file_path": f"new{number}", "content": content})


WORK = {
    "2,000 tokens": lambda size: [Say(chunks=words(2000 * size), calls=[("glob", {"pattern": "small"})])],
    "20 reads": lambda size: steps(20 * size, lambda _: ("read", {"file_path": "small"})),
    "10 commands": lambda size: steps(10 * size, lambda number: ("bash", {"command": f"echo {number}"})),
    "a 30 kB write": lambda size: steps(1, write("".join(words(4000 * size)))),
    "100,000 lines": lambda size: steps(1, lambda _: ("bash", {"command": f"seq {100_000 * size}"})),
}


@contextlib.contextmanager
def websocket(home):
    def turn():
        client.turn(session := client.create(home.workspace))
        return of(client.events.pop(session), "assistant/message")[-1]["text"]

    client = home.serve()
    yield turn


@contextlib.contextmanager
def python(home):
    home.serve().close()
    with connect_blocking(home=home.path) as client:
        yield lambda: client.ask(client.create(str(home.workspace)), "Go.").text


@contextlib.contextmanager
def run(home):
    yield lambda: home.run("run", "Go.").stdout


@contextlib.contextmanager
def acp(home):
    def call(method, **params):
        request = {"jsonrpc": "2.0", "id": (ident := next(numbers)), "method": method, "params": params}
        agent.stdin.write(json.dumps(request).encode() + b"\n")
        heard = []
        while (message := json.loads(next(lines))).get("id") != ident:
            if (update := message["params"]["update"])["sessionUpdate"] == "agent_message_chunk":
                heard.append(update["content"]["text"])
        return message["result"], "".join(heard)

    def turn():
        session = call("session/new", cwd=str(home.workspace), mcpServers=[])[0]["sessionId"]
        return call("session/prompt", sessionId=session, prompt=[{"type": "text", "text": "Go."}])[1]

    agent = home.spawn("acp", stdin=subprocess.PIPE, bufsize=0, stderr=None)
    with open(agent.stdout.fileno(), "rb", closefd=False) as lines:
        call("initialize", protocolVersion=1)
        yield turn


def measure(surface, provider):
    with temporary_home() as (home, server):
        checks, decide, found = [], server._decide, []

        def timed(seen):
            began, say = time.perf_counter(), decide(seen)
            if seen.tools:
                checks.append((began, time.perf_counter() - began))
            return say

        def once(replies):
            server.script = [*replies, Say("All done.")]
            checks.clear()
            answer, ended = turn(), time.perf_counter()
            assert answer.strip().endswith("All done.") and not server.script, answer[-200:]
            assert not any("failed" in it or "denied" in it for it in server.requests[-1].results)
            return 1000 * (ended - checks[0][0] - sum(took for _, took in checks))

        server._decide, server.requests = timed, deque(maxlen=1)
        home.env |= server.env(provider) | {"CALLBOARD_CONTEXT_WINDOW": "9000000"}
        home.patch("[rows.repeats]\ndisabled = true")
        (home.workspace / "small").write_text("".join(words(200)))
        with surface(home) as turn:
            for work in WORK.values():
                times = (statistics.median(once(work(size)) for _ in range(3)) for size in (1, 10))
                found.append(" / ".join(f"{it:.0f}" for it in times))
    print(f"{surface.__name__ + ', ' + provider:28}", *(f"{it:>16}" for it in found), flush=True)


print(" " * 28, *(f"{it:>16}" for it in WORK))
for surface in (websocket, python, acp, run):
    if surface.__name__ in sys.argv[1:] or not sys.argv[1:]:
        for provider in PROVIDERS if surface is websocket else ["anthropic"]:
            measure(surface, provider)

"""Each kind of work through each surface that offers it, at a usual size and at ten times that, as a Markdown table:

python tests/bench/surfaces.py [--surface NAME…] [--dialect NAME…] [--work NAME…] [--seed N] [--seconds S]

A figure is the milliseconds from the caller's act until it has the outcome, less the time in which the model server
checks requests. Those of `run` include its start and exit. It is the median of up to five tries, each in a new
session: as many as begin within `--seconds`.

By default, work whose cost lies in requests and streams is timed in every dialect, and the rest in Anthropic's alone.
`--dialect` times all the chosen work in those that it names.
"""

import argparse
import contextlib
import functools
import http.server
import json
import os
import random
import statistics
import sys
import threading
import time
from collections import deque

sys.path[0] = os.path.dirname(sys.path[0])

from bench.surface_drivers import SURFACES
from bench.surface_work import BY_DIALECT, OUTSIDE_TURNS, WORK, commands, reads

from support.daemon import of, temporary_home
from support.model_server import PROVIDERS, Say

WORDS = 'the |naïve |parser |`x[i]` |日本語 |returns\n|"quoted" |42 |- item\n\n|שלום |🙂 '.split("|")  # noqa: SIM905
TINY = """from mcp.server.mcpserver import MCPServer
tiny = MCPServer("tiny", log_level="CRITICAL")
@tiny.tool()
def upper(text: str) -> str:
    return text.upper()
tiny.run()"""


class Pages(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


class Bench:
    """A home with a daemon, one surface on it, and seeded inputs."""

    def __init__(self, stack, surface, dialect, with_mcp):
        self.home, self.server = home, server = stack.enter_context(temporary_home())
        self.chance, self.checking, self.decide = random.Random(), [], server._decide
        server._decide, server.requests, server.asides = self.timed_decide, deque(maxlen=1), deque(maxlen=1)
        pages = functools.partial(Pages, directory=home.workspace)
        site = stack.enter_context(http.server.HTTPServer(("127.0.0.1", 0), pages))
        threading.Thread(target=site.serve_forever, args=[0.1], daemon=True).start()
        stack.callback(site.shutdown)
        self.site = f"127.0.0.1:{site.server_port}"
        home.env |= server.env(dialect) | {"CALLBOARD_CONTEXT_WINDOW": "9000000"}
        home.patch(f"[rows.repeats]\ndisabled = true\n[rows.model-{dialect}.config]\nimages = true")
        home.patch(f'[rows.permissions.config]\nask = ["bash(printf *)"]\nallow = ["web_fetch({self.site})"]')
        if with_mcp:
            tiny = {"command": sys.executable, "args": ["-c", TINY]}
            (home.path / "mcp.json").write_text(json.dumps({"mcpServers": {"tiny": tiny}}))
        self.client = home.serve()
        self.surface = SURFACES[surface](home, stack)
        reads(self, 1), commands(self, 1)  # these start the worker processes

    def timed_decide(self, seen):
        began, say = time.thread_time(), self.decide(seen)
        self.checking.append(time.thread_time() - began)
        return say

    @property
    def seen(self):
        return self.server.requests[-1]

    def name(self):
        return f"x{self.chance.getrandbits(48):x}"

    def words(self, count):
        """One in a thousand is a line of 3,000 characters."""
        return self.chance.choices([*WORDS, "long·line," * 300], [91] * len(WORDS) + [1], k=count)

    def text(self, count):
        return f"Of {''.join(self.words(count))}."

    def file(self, text, ending=""):
        (path := self.home.workspace / (self.name() + ending)).write_text(text)
        return path

    def logged(self, kind):
        return of(self.client.read(self.surface.session), kind)

    def play(self, replies):
        def reply(seen):
            child = next((it.partition(":")[0] for it in seen.user_texts if it.startswith("Child ")), None)
            return Say(f"Did {child}.") if child else replies.pop(0)

        self.server.script = reply

    def time(self, act, *args):
        self.checking.clear()
        began, outcome = time.perf_counter(), act(*args)
        return 1000 * (time.perf_counter() - began - sum(self.checking)), outcome

    def turn(self, replies=(), results=(), prompt="Go.", answer=(), session=None):
        """Every call must succeed, the model must be given each of `results`, and the caller the whole answer."""
        self.play(script := [*replies, Say(chunks=[*answer, mark := self.name()])])
        self.surface.enter(session)
        took, heard = self.time(self.surface.turn, prompt, mark)
        assert mark in heard and heard.count("naïve") == answer.count("naïve ") and not script, heard[-300:]
        given, ends = "\n".join(self.seen.results), [] if session else self.logged("tool/result")
        assert [it["status"] for it in ends] == ["ok"] * sum(len(it.calls) for it in replies), given[-500:]
        assert all(it in given for it in results), given[-500:]
        return took

    def figure(self, work, amount, seed, seconds):
        self.chance.seed(f"{seed} {work} {amount}")
        tries, until = [], time.monotonic() + seconds
        while not tries or (len(tries) < 5 and time.monotonic() < until):
            tries.append(WORK[work][2](self, amount))
        return f"{statistics.median(tries):,.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--surface", nargs="+", choices=SURFACES, default=list(SURFACES))
    parser.add_argument("--dialect", nargs="+", choices=PROVIDERS)
    parser.add_argument("--work", nargs="+", choices=WORK, default=list(WORK))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=0.4)
    args, cells = parser.parse_args(), {}
    rows = [
        (work, it) for work in args.work for it in args.dialect or (PROVIDERS if work in BY_DIALECT else ["anthropic"])
    ]
    homes = {}
    for work, dialect in rows:
        for surface in (it for it in args.surface if work not in OUTSIDE_TURNS or hasattr(SURFACES[it], work)):
            # MCP has a home of its own, or every `run` would start its server.
            homes.setdefault((surface, dialect, work == "mcp"), []).append(work)
    for (surface, dialect, with_mcp), works in homes.items():
        with contextlib.ExitStack() as stack:
            bench = Bench(stack, surface, dialect, with_mcp)
            for work in works:
                cell = " / ".join(bench.figure(work, WORK[work][0] * it, args.seed, args.seconds) for it in (1, 10))
                cells[work, dialect, surface] = cell
                print(surface, dialect, work, cell, file=sys.stderr)
    print("| Work | Usual size | Dialect |", " | ".join(args.surface), "|\n" + "|---" * (3 + len(args.surface)) + "|")
    for work, dialect in rows:
        figures = (cells.get((work, dialect, it), "") for it in args.surface)
        print(f"| {work} | {WORK[work][0]:,} {WORK[work][1]} | {dialect} |", " | ".join(figures), "|")


if __name__ == "__main__":
    main()

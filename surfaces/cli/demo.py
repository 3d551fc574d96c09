"""`callboard demo`: a real daemon, real tools and a real kill -9. Only the model is scripted."""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

import trio

from callboard.storage.events import ApprovalAsked, Chunk, Event, TurnEnd
from callboard.supervisor.cell import sole
from callboard.supervisor.refusal import Refused
from callboard.surfaces.client.client import Client, connect
from callboard.surfaces.home import notice
from callboard.surfaces.progress import Progress

MODEL = "scripted/demo"
TASK = "The test in this folder fails. Fix the code."
FILES = {
    "stats.py": """\
def median(values):
    ordered = sorted(values)
    middle = len(ordered) // 2
    return ordered[middle]
""",
    "test_stats.py": """\
import unittest

from stats import median


class Median(unittest.TestCase):
    def test_odd_and_even(self):
        self.assertEqual(median([3, 1, 2]), 2)
        self.assertEqual(median([4, 1, 3, 2]), 2.5)
""",
}
KILL_AT = "upper"
"""The word of the script at which the daemon dies."""


class Demo:
    def __init__(self, folder: Path) -> None:
        self.home, self.workspace = folder / "home", folder / "project"
        self.progress = Progress(colour=sys.stdout.isatty() and not os.environ.get("NO_COLOR"))
        self.seen = 0

    def narrate(self, text: str) -> None:
        print(self.progress.line(f"== {text}", "1;35"), end="", flush=True)

    async def play(self) -> bool:
        self.workspace.mkdir()
        for name, text in FILES.items():
            (self.workspace / name).write_text(text)
        self.narrate("The model in this demo is SCRIPTED. The daemon, its log, its sandbox and its tools are real.")
        async with self.daemon() as (process, client):
            session = await client.create(self.workspace, MODEL, "workspace-write")
            await client.prompt(session, TASK)
            self.narrate(f"Task: {TASK}")
            if isinstance(await self.watch(client, session, kill=True), TurnEnd):
                return False
            process.kill()
            self.narrate(f"kill -9 {process.pid}: the daemon dies in the middle of a reply.")
        async with self.daemon() as (process, client):
            self.narrate(f"A new daemon (pid {process.pid}) is sent nothing. We only watch, from event {self.seen}.")
            ended = await self.watch(client, session, kill=False)
        check = [sys.executable, "-B", "-m", "unittest"]
        passed = (await trio.run_process(check, cwd=self.workspace, check=False, capture_stderr=True)).returncode == 0
        self.narrate(f"Run from outside the daemon, the test {'passes' if passed else 'STILL FAILS'}.")
        return passed and isinstance(ended, TurnEnd) and ended.reason == "completed"

    async def watch(self, client: Client, session: str, kill: bool) -> Event:
        async with client.watch(session, self.seen) as watch:
            while True:
                event, self.seen = (await anext(watch)).event(), watch.after
                print(self.progress.render(event), end="", flush=True)
                if isinstance(event, ApprovalAsked):
                    self.narrate(f"{event.reason} The demo allows its own command.")
                    await client.approve(session, event.approval)
                if isinstance(event, TurnEnd) or (kill and isinstance(event, Chunk) and KILL_AT in event.text):
                    return event

    @contextlib.asynccontextmanager
    async def daemon(self) -> AsyncIterator[tuple[trio.Process, Client]]:
        variables = {name: value for name, value in os.environ.items() if not name.startswith("CALLBOARD_")}
        variables |= {"CALLBOARD_HOME": str(self.home), "CALLBOARD_MODEL": MODEL}
        variables["PATH"] = f"{Path(sys.executable).parent}:{os.environ.get('PATH', os.defpath)}"
        serve = ["serve", "--port", "0", "--patch", str(Path(__file__).with_suffix(".toml"))]
        argv = [sys.executable, "-P", "-m", "callboard.surfaces.cli", *serve]
        with tempfile.TemporaryFile() as errors:
            process = await trio.lowlevel.open_process(
                argv, env=variables, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=errors
            )
            try:
                while notice(self.home).get("pid") != process.pid:
                    if process.poll() is not None:
                        raise Refused(
                            "failed", f"The daemon did not start: {os.pread(errors.fileno(), 9999, 0).decode()}"
                        )
                    await trio.sleep(0.01)
                async with connect(home=self.home) as client:
                    yield process, client
            finally:
                process.terminate()
                with trio.CancelScope(shield=True):
                    await process.wait()


def main(_: argparse.Namespace) -> int:
    with tempfile.TemporaryDirectory(prefix="callboard-demo-") as folder:
        try:
            return 0 if trio.run(Demo(Path(folder)).play) else 1
        except BaseExceptionGroup as group:
            raise sole(group) from None

"""What the size of the whole log costs: sessions of 500 events each, against a log with a tenth as many.

python tests/bench/large_log.py [SESSIONS]    10,000 by default, which take about 1 GB of the temporary folder
"""

import asyncio
import contextlib
import gc
import os
import random
import shutil
import signal
import statistics
import sys
import tempfile
import time
from collections import defaultdict

sys.path[0] = os.path.dirname(sys.path[0])

import apsw
from bench.light_client import connect
from bench.rig import cpu_seconds, light_home, megabytes, row, serve

from callboard.storage.database import FILE
from callboard.storage.rows import SUMMARY_COLUMNS, checksum

EVENTS = 500
ROUNDS = 7
TOKENS = 2000
REPLIES = {"work": (17, 0.004), "stream": (TOKENS, 0.002), "answer": (1, 0)}
"""Tokens, and the seconds between them."""
MARK = b"mark000000"
"""In the first prompt. Each copy of the session has its own number there."""


async def script(asked):
    count, gap = REPLIES[asked.words[0]]
    for _ in range(count):
        await asyncio.sleep(gap)
        yield f" w{random.randrange(1000):03}"
    if asked.words[0] == "work" and not asked.step:
        yield "read", {"file_path": "notes.txt"}


def multiply(path, count):
    """Copy the log's one session, and leave the search index to the daemon."""
    with contextlib.closing(apsw.Connection(str(path))) as db:
        db.execute("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF").fetchall()
        events = db.execute("SELECT seq, CAST(type AS BLOB), time, CAST(data AS BLOB) FROM events").fetchall()
        rest = SUMMARY_COLUMNS.removeprefix("session, ")
        with db:
            for key in range(2, count + 1):
                db.execute(
                    f"INSERT INTO sessions (id, session, {rest}) SELECT :key, :name, {rest} FROM sessions WHERE id = 1;"
                    "INSERT INTO spending SELECT :key, time, model, uncached_input, output, cache_read, cache_write "
                    "FROM spending WHERE session = 1",
                    {"key": key, "name": random.randbytes(8).hex()},
                )
                mark = b"mark%06d" % key
                own = ((seq, name, at, data.replace(MARK, mark)) for seq, name, at, data in events)
                db.executemany(
                    "INSERT INTO events VALUES (? << 32 | ?, CAST(? AS TEXT), ?, ?, CAST(? AS TEXT))",
                    [(key, seq, name, at, checksum(seq, at, name, data), data) for seq, name, at, data in own],
                )
        db.execute("PRAGMA journal_mode = WAL").fetchall()
        names = dict(db.execute("SELECT id, session FROM sessions"))
        total = db.execute("SELECT count(*) FROM events").get
    os.sync()  # or the daemon's first fsync would pay for all this
    return names, total


@contextlib.asynccontextmanager
async def running(home):
    await serve(home)
    with contextlib.closing(await connect(home)) as client:
        yield client
    assert home.stop(signal.SIGTERM) == 0


def size(home):
    with contextlib.closing(apsw.Connection(str(home.path / FILE))) as db:
        return db.pragma("page_count") * db.pragma("page_size")


async def fill(home, count):
    (home.workspace / "notes.txt").write_text("A line of notes.\n" * 20)
    async with running(home) as client:
        await client.turn(session := await client.create(home.workspace), f"Do work {MARK.decode()}")
        while client.seen[session] < EVENTS:
            await client.turn(session, "Do work")
    names, events = multiply(home.path / FILE, count)
    async with running(home) as client:
        began = time.monotonic()
        await client.call("session/search", query="notes")
        row(f"{count:,} sessions", events, size(home) / 1e6, time.monotonic() - began)
    return names


async def visit(home, names, times):
    """A fresh daemon, and sessions from anywhere in the log."""

    @contextlib.contextmanager
    def clock(title):
        began = time.monotonic()
        yield
        times[title].append(1e3 * (time.monotonic() - began))

    async def search(title, query, **more):
        with clock(title):
            return [it["session"] for it in (await client.call("session/search", query=query, **more))["hits"]]

    began = time.monotonic()
    async with running(home) as client:
        await client.call("daemon/status")
        times["Start, to a first answer"].append(1e3 * (time.monotonic() - began))
        await client.turn(await client.create(home.workspace), "Do answer")  # for what is done once in a process
        await client.call("session/search", query="answer")
        key, other = random.sample(range(2, len(names) + 1), 2)
        with clock("List"):
            assert len((await client.call("session/list"))["sessions"]) == 100
        with clock("List a folder that has none"):
            assert not (await client.call("session/list", cwd="/nowhere"))["sessions"]
        with clock("Open at the tail and take a turn"):
            head = (await client.call("session/get", session=names[key]))["head"]
            assert (await client.call("session/read", session=names[key], before=head + 1, brief=True))["events"]
            await client.watch(names[key], head)
            await client.turn(names[key], "Do answer")
        with clock("Fork"):
            fork = (await client.call("session/fork", session=names[other]))["session"]
        assert (await client.call("session/get", session=fork))["head"] > EVENTS
        assert len(await search("Search for a common word", "notes")) == 20
        assert await search("Search for a rare word", f"mark{key:06}") == [names[key]]
        assert await search("Search for a rare and a common word", f"mark{key:06} work") == [names[key]]
        assert len(await search("Search for a word's start", "note*")) == 20
        assert set(await search("Search in one session", "notes", session=names[key])) == {names[key]}
        with clock("Begin to watch the list"):
            await client.call("list/watch")
        with clock("Total usage"):
            await client.call("daemon/usage")
        times["Daemon's memory, MB"].append(megabytes(home.daemon.pid))


async def stream():
    """In a log of its own, which has no free pages to use up."""
    async with light_home(script) as (home, _), running(home) as client:
        await client.turn(session := await client.create(home.workspace), "Do answer")
        await client.call("session/search", query="answer")
        before, seen = size(home), client.seen[session]
        await client.turn(session, "Do stream")
        await client.call("session/search", query="answer")
        assert client.seen[session] - seen > 0.9 * TOKENS, "tokens were not logged one by one"
        row("Bytes on disk a token of 5 letters", (size(home) - before) / TOKENS)


async def replay(home, sessions):
    """Whole sessions, one after another."""

    async def watch(session, head):
        await client.watch(session)
        while client.seen[session] < head:
            await client.awaited((session, "turn/end"))

    async def read(session, head):
        assert len((await client.call("session/read", session=session))["events"]) == head

    async with running(home) as client:
        heads = {it: (await client.call("session/get", session=it))["head"] for it in sessions}
        row(f"Replay of {(events := sum(heads.values())):,} events", "a second", "of CPU")
        for way in (watch, read):
            began, cpu = time.monotonic(), cpu_seconds(home.daemon.pid)
            for session, head in heads.items():
                await way(session, head)
            costs = time.monotonic() - began, cpu_seconds(home.daemon.pid) - cpu
            row(f"By session/{way.__name__}", *(round(events / it) for it in costs))


async def main(count):
    assert count >= 1000, "A list's first page must be full in both logs."
    assert shutil.disk_usage(tempfile.gettempdir()).free > count * 150_000, "There is too little room on the disk."
    async with light_home(script) as (small, _), light_home(script) as (large, _):
        row("", "events", "MB", "s to index")
        names, times = {}, defaultdict(lambda: defaultdict(list))
        for home, sessions in ((small, count // 10), (large, count)):
            home.patch("[rows.titles]\ndisabled = true")
            names[home] = await fill(home, sessions)
        for _ in range(ROUNDS):
            for home in (small, large):
                await visit(home, names[home], times[home])
        row(f"Medians of {ROUNDS}, ms", count // 10, count, "ratio")
        for title in times[small]:
            few, many = (statistics.median(times[home][title]) for home in (small, large))
            row(title, few, many, many / few)
        await stream()
        await replay(large, random.sample(list(names[large].values()), 200))
        verdict = small.run("verify")
        assert verdict.returncode == 0, verdict.stdout
        print("The smaller log:", verdict.stdout, end="")


if __name__ == "__main__":
    gc.disable()
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 10_000))

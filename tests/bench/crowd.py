"""A thousand of something at once. A delay is from the model's send to the client's receipt.

python tests/bench/crowd.py streams [CLIENTS]    sessions at 5 tokens a second, and cancels among them
python tests/bench/crowd.py watchers             clients of one session, a tenth of them stalled
python tests/bench/crowd.py restart              turns in flight at a kill -9
"""

import asyncio
import gc
import os
import random
import socket
import sys
import time
from array import array
from collections import Counter

sys.path[0] = os.path.dirname(sys.path[0])

from bench.light_client import connect
from bench.rig import cpu_seconds, light_home, megabytes, row, serve, spread, starved_seconds, until

CROWD = 1000
STEADY_S = 10


async def ticks(rate, count=sys.maxsize):
    """Tokens that say when they were sent."""
    due = time.monotonic() + random.random() / rate
    for _ in range(count):
        await asyncio.sleep(due - time.monotonic())
        yield f"@{time.monotonic():.6f} "
        due += 1 / rate


class Meter:
    def __init__(self):
        self.delays, self.streaming = array("d"), set()

    def note(self, session, event, now):
        if event["type"] == "assistant/chunk" and (text := event["data"]["text"]).startswith("@"):
            self.streaming.add(session)
            self.delays.extend(now - float(it[1:]) for it in text.split())

    async def steady(self, pid, rate):
        """Figures for a stretch in which `rate` tokens a second are due at clients."""
        await asyncio.sleep(2)
        self.delays, lags = array("d"), []
        began, cpu, own = time.monotonic(), cpu_seconds(pid), time.process_time()
        starved = starved_seconds(pid)
        while (now := time.monotonic()) < began + STEADY_S:
            await asyncio.sleep(0.01)
            lags.append(time.monotonic() - now - 0.01)
        lasted, cpu, tokens = now - began, cpu_seconds(pid) - cpu, len(self.delays)
        assert tokens, "No token came."
        return {
            "Tokens due a second": rate,
            "Tokens received a second": round(tokens / lasted),
            **dict(zip(("Delay at p50, ms", "Delay at p99, ms", "Worst delay, ms"), spread(self.delays), strict=True)),
            "Daemon's memory, MB": megabytes(pid),
            "Daemon's peak memory, MB": megabytes(pid, "VmHWM"),
            "Daemon's CPU, %": 100 * cpu / lasted,
            "Daemon's CPU a token received, µs": round(1e6 * cpu / tokens),
            "Daemon's wait for a core, %": 100 * (starved_seconds(pid) - starved) / lasted,
            "This script's CPU, %": 100 * (time.process_time() - own) / lasted,
            "This script's own lag at p99, ms": spread(lags)[1],
        }


def table(title, columns):
    row(title, *columns)
    for name in next(iter(columns.values())):
        row(name, *(it[name] for it in columns.values()))


async def begin(home, clients, count, meter):
    """Sessions that start over a few seconds, each with its client, once all of them stream."""

    async def one(number):
        await asyncio.sleep(number / 200)
        client = clients[number % len(clients)]
        session = await client.create(home.workspace)
        await client.call("session/prompt", session=session, text="Do stream")
        return session, client

    sessions = dict(await asyncio.gather(*map(one, range(count))))
    await until(lambda: len(meter.streaming) == count)
    return sessions


async def cancel(session, client, delay):
    """The session goes back to streaming afterwards, so that the load stays full."""
    await asyncio.sleep(delay)
    ended, began = client.awaited((session, "turn/end")), time.monotonic()
    await client.call("session/cancel", session=session)
    lasted = time.monotonic() - began
    assert (await ended)["reason"] == "cancelled"
    await client.call("session/prompt", session=session, text="Do stream")
    return lasted


async def stream(count, clients):
    async with light_home(lambda _: ticks(5)) as (home, model):
        await serve(home)
        meter, began = Meter(), time.monotonic()
        sessions = await begin(home, [await connect(home, meter.note) for _ in range(clients)], count, meter)
        figures = {"Until all stream, s": time.monotonic() - began} | await meter.steady(home.daemon.pid, 5 * count)
        chosen = random.sample(list(sessions.items()), min(count, 100))
        cancels = await asyncio.gather(*(cancel(*it, number / 20) for number, it in enumerate(chosen)))
        await until(lambda: model.open == count, 30)  # so the cancelled requests were hung up
        names = ("Cancel at p50, ms", "Cancel at p99, ms", "Worst cancel, ms")
        return figures | dict(zip(names, spread(cancels), strict=True))


async def streams(clients=10):
    found = {count: await stream(count, min(count, int(clients))) for count in (10, CROWD // 2, CROWD)}
    for figures in found.values():
        figures["p99 over that of 10 sessions"] = figures["Delay at p99, ms"] / found[10]["Delay at p99, ms"]
    table(f"Sessions, over at most {clients} clients", found)


async def watch(count):
    async def backlog():
        for _ in range(400):
            yield "word " * 2000

    async def script(asked):
        async for piece in backlog() if asked.words == ["backlog"] else ticks(int(asked.words[0])):
            yield piece

    async with light_home(script) as (home, _):
        home.env["CALLBOARD_CONTEXT_WINDOW"] = "100000000"
        await serve(home)
        owner, meter, columns = await connect(home), Meter(), {}
        await owner.turn(session := await owner.create(home.workspace), "Do backlog")
        # They ask for those 8 MB, which is more than the kernel will hold for them, so the daemon's writes do block.
        stalled = [await connect(home) for _ in range(count // 10)]
        for client in stalled:
            client.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
            await client.watch(session)
            client.transport.pause_reading()
        readers = [await connect(home, meter.note) for _ in range(count - len(stalled))]
        for client in readers:
            await client.watch(session, owner.seen[session])
        for rate in (5, 50):
            await owner.call("session/prompt", session=session, text=f"Do {rate}")
            columns[f"{count} at {rate}"] = await meter.steady(home.daemon.pid, rate * len(readers))
            await owner.call("session/cancel", session=session)
        head = (await owner.call("session/get", session=session))["head"]
        assert all(it.seen[session] < 400 for it in stalled)
        stalled[0].transport.resume_reading()
        await until(lambda: all(it.seen[session] >= head for it in (*readers, stalled[0])), 20)
        return columns


async def watchers():
    table("Clients, at tokens a second", await watch(10) | await watch(CROWD))


async def restart():
    resumed, launched = [], None

    def script(asked):
        if asked.words == ["answer"]:
            return ticks(1000, 1)
        if not launched:
            return ticks(1)
        resumed.append(time.monotonic() - launched)
        return ticks(5, 25)

    async with light_home(script) as (home, model):
        await serve(home)
        meter = Meter()
        sessions = await begin(home, [await connect(home, meter.note)], CROWD, meter)
        home.stop()
        await until(lambda: not model.open)
        model.most_open, launched, waits = 0, time.monotonic(), []
        await serve(home)
        client = await connect(home)
        await client.call("session/list")
        row("From launch to a first answer, ms", 1e3 * (time.monotonic() - launched))
        await client.turn(fresh := await client.create(home.workspace), "Do answer")
        row("To the end of a new turn, ms", 1e3 * (time.monotonic() - launched))
        async with asyncio.timeout(300):
            while (await client.call("session/list", at_work=True, limit=1))["sessions"]:
                began = time.monotonic()
                await client.turn(fresh, "Do answer")
                waits.append(time.monotonic() - began)
                await asyncio.sleep(0.1)
        row("To the end of all, of 5 s each, ms", 1e3 * (time.monotonic() - launched))
        row("Turns meanwhile: p50, p99, worst, ms", *spread(waits))
        row("Most requests open at once", model.most_open)
        row("Daemon's peak memory, MB", megabytes(home.daemon.pid, "VmHWM"))
        seconds = Counter(map(int, resumed))
        print("Resumed requests in each second:", *(seconds[it] for it in range(max(seconds) + 1)))
        assert len(resumed) == CROWD
        for session in sessions:
            events = (await client.call("session/read", session=session))["events"]
            marks = [it["data"].get("reason") for it in events if it["type"] in ("turn/resume", "turn/end")]
            assert marks == [None, "completed"], marks
        print(f"All {CROWD:,} turns were resumed once, and completed.")


if __name__ == "__main__":
    scenarios = {"streams": streams, "watchers": watchers, "restart": restart}
    if not sys.argv[1:] or sys.argv[1] not in scenarios:
        sys.exit(__doc__)
    gc.disable()  # a collection here would pass for a delay there
    asyncio.run(scenarios[sys.argv[1]](*sys.argv[2:]))

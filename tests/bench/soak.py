"""Mixed turns, cancels, reloads and reconnects at a modest load. Whatever the daemon holds must level off.

python tests/bench/soak.py [MINUTES]
"""

import asyncio
import itertools
import os
import random
import re
import statistics
import sys
import time
from collections import Counter

import httpx

sys.path[0] = os.path.dirname(sys.path[0])

from bench.light_client import connect
from bench.rig import cpu_seconds, light_home, megabytes, row, serve, status

from support.processes import descendants

USERS = 6
KINDS = {"text": 8, "read": 4, "write": 2, "bash": 3, "subagent": 1}
# Not `loop` or `log`: restarting them would throw away whatever they had leaked.
RELOADS = ("[rows.tool-bash.config]\ntimeout_s = {}", "[rows.retry.config]\npatience_s = {}")
SLACK = {"MB": 2, "descriptors": 8, "threads": 2, "processes": 4, "tasks": 15, "WAL MB": 4}
"""By how much the last third's mean may pass the middle third's."""
done = Counter()


async def script(asked):
    kind, name = asked.words
    steps = {
        "read": [("read", {"file_path": "notes.txt"})],
        "write": [("write", {"file_path": name, "content": name * 50}), ("bash", {"command": f"rm {name}"})],
        "bash": [("bash", {"command": f"seq 200; sleep 0.1; echo {name}"})],
        "subagent": [("subagent", {"prompt": f"Do read {name}"})],
    }.get(kind, [])[asked.step :]
    for _ in range(3 if steps else 20):
        await asyncio.sleep(0.01)
        yield f"word{random.randrange(5000)} "
    if steps:
        yield steps[0]


def count(session, event, now):
    if event["type"] == "tool/result":
        done[f"calls {event['data']['status']}"] += 1


async def user(home, leavings, chance):
    client = await connect(home, count)
    while True:
        session = await client.create(home.workspace)
        done["sessions"] += 1
        for _ in range(chance.randint(1, 30)):
            [kind], upset = chance.choices(list(KINDS), KINDS.values()), chance.random()
            async with asyncio.timeout(60):
                ended = client.awaited((session, "turn/end"))
                await client.call("session/prompt", session=session, text=f"Do {kind} n{chance.getrandbits(48)}")
                await asyncio.sleep(chance.uniform(0, 0.25))
                if cancelled := upset < 0.15:
                    await client.call("session/cancel", session=session)
                elif upset < 0.25 and not ended.done():
                    client.close()
                    after, client = client.seen[session], await connect(home, count)
                    ended = client.awaited((session, "turn/end"))
                    await client.watch(session, after)
                    done["reconnects"] += 1
                reason = (end := await ended)["reason"]
            assert reason == "completed" or (cancelled and reason == "cancelled"), end
            done[f"{kind} turns" if reason == "completed" else "cancels"] += 1
            await asyncio.sleep(chance.uniform(0, 0.4))
        if chance.random() < 0.5:
            leavings.append(session)


async def keeper(home, leavings, period):
    """Deleting empties the WAL, so it is done in bursts, between which the WAL has to limit itself."""
    client = await connect(home)
    await client.call("list/watch")
    for number in itertools.count(1):
        await asyncio.sleep(period / 3)
        (home.path / "patch.new").write_text(RELOADS[number % 2].format(value := 70_000 + number))
        (home.path / "patch.new").replace(home.path / "patch.toml")
        async with asyncio.timeout(30):
            while f"= {value}" not in (await client.call("daemon/config"))["text"]:
                await asyncio.sleep(0.5)
        done["reloads"] += 1
        while number % 10 == 0 and leavings:
            await client.call("session/delete", session=leavings.pop())
            done["deletions"] += 1


def tasks_of(notice):
    url, key = httpx.URL(notice["url"]), {"authorization": f"Bearer {notice['token']}"}
    text = httpx.get(url.copy_with(scheme="http", path="/metrics"), headers=key, trust_env=False).text
    return float(re.search(r"^callboard_tasks (.*)", text, re.M)[1])


async def gauges(home):
    pid = home.daemon.pid
    return (
        megabytes(pid),
        len(os.listdir(f"/proc/{pid}/fd")),
        status(pid, "Threads"),
        len(descendants(pid)),
        await asyncio.to_thread(tasks_of, home.notice()),
        (home.path / "log.sqlite-wal").stat().st_size / 1e6,
    )


def means(samples):
    return [statistics.fmean(column) for column in zip(*samples, strict=True)]


async def main(minutes):
    period, lines, leavings = min(30, minutes * 10), [], []
    async with light_home(script) as (home, _), asyncio.TaskGroup() as group:
        (home.workspace / "notes.txt").write_text("A line of notes.\n" * 100)
        await serve(home)
        client, began = await connect(home), time.monotonic()
        tasks = [group.create_task(user(home, leavings, random.Random(seed))) for seed in range(USERS)]
        tasks.append(group.create_task(keeper(home, leavings, period)))
        row("Means of 10 samples, up to", *SLACK, "CPU %")
        for _ in range(round(minutes * 60 / period)):
            samples, cpu = [], cpu_seconds(home.daemon.pid)
            for _ in range(10):
                await asyncio.sleep(period / 10)
                samples.append(await gauges(home))
            lines.append(means(samples))
            share = (cpu_seconds(home.daemon.pid) - cpu) / period
            row(f"{time.monotonic() - began:.0f} s", *lines[-1], 100 * share)
        for task in tasks:
            task.cancel()
        cells = (await client.call("daemon/status"))["cells"]
        verdict = await asyncio.to_thread(home.run, "verify")
    third = len(lines) // 3
    middle, last = means(lines[-2 * third : -third]), means(lines[-third:])
    level = [after <= before + slack for before, after, slack in zip(middle, last, SLACK.values(), strict=True)]
    row("Middle third", *middle)
    row("Last third", *last)
    row("", *("level" if it else "GROWS" for it in level))
    print(", ".join(f"{number:,} {what}" for what, number in sorted(done.items())), verdict.stdout, sep="\n", end="")
    assert all(done[it] for it in ("cancels", "reloads", "reconnects", "deletions", *(f"{it} turns" for it in KINDS)))
    assert done["calls ok"] and not done["calls error"] and verdict.returncode == 0
    assert not (troubled := [it for it in cells if it["note"] or it["restarts"]]), troubled
    return not all(level)


if __name__ == "__main__":
    sys.exit(asyncio.run(main(float(sys.argv[1]) if sys.argv[1:] else 20)))

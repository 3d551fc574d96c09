"""A busy daemon, killed or cancelled at random moments. For long runs:

python tests/support/chaos.py kill|cancel|goal ROUNDS [SEED]
"""

import itertools
import os
import random
import sys
import threading
import time
from collections import Counter, deque

if __name__ == "__main__":
    sys.path[0] = os.path.dirname(sys.path[0])

from support.daemon import of, temporary_home
from support.model_server import PROVIDERS, Say
from support.processes import alive, descendants, eventually, marker, sleepers


class Work:
    """Four sessions, one for each provider, whose every turn appends to a file, makes another and edits it."""

    def __init__(self, home, server, seed):
        self.home, self.random, self.mark = home, random.Random(seed), marker()
        self.accepted, self.returned, self.seen, self.waits = {}, set(), {}, []
        # Kept, the requests would make this process stop for seconds to look for garbage.
        server.script, server.requests = self.reply, deque(maxlen=1)
        for provider in PROVIDERS:
            home.env |= server.env(provider)
        self.client = home.serve()
        for number, provider in enumerate(PROVIDERS):
            permission = ["workspace-write", "full-access"][number % 2]
            self.seen[self.client.create(home.workspace, model=f"{provider}/scripted", permission=permission)] = []

    def reply(self, seen):
        name, mark = seen.user_texts[-1], f"{self.mark}{list(PROVIDERS).index(seen.dialect)}"
        strays = f"setsid sleep {mark} & (trap '' TERM; sleep {mark} &)"
        steps = {
            0: [("bash", {"command": f"{strays}; echo out; sleep 0.02; echo {name} >> effects; sleep 0.02"})],
            1: [("write", {"file_path": name, "content": "x"}), ("read", {"file_path": name})],
            3: [("edit", {"file_path": name, "old_string": "x", "new_string": "xx"})],
        }
        return Say(chunks=["word "] * 5, gap=0.004, calls=steps.get(seen.results_since_user, ()))

    def prompt(self, session):
        name = f"job{len(self.accepted)}"
        self.accepted[name] = self.client.call("session/prompt", session=session, text=name, key=name)["input"]

    def idle(self):
        return [it["session"] for it in self.client.call("session/list")["sessions"] if it["status"] == "idle"]

    def collect(self):
        for session, events in self.seen.items():
            events += self.client.events.pop(session, [])

    def check(self):
        eventually(lambda: len(self.idle()) == len(self.seen), 120)
        self.collect()
        assert not sleepers(self.mark)
        effects = Counter((self.home.workspace / "effects").read_text().split())
        assert max(effects.values()) == 1
        ran, totals = Counter(), Counter()
        for session, seen in self.seen.items():
            events = self.client.read(session)
            assert events[: len(seen)] == seen
            calls, results, ends = of(events, "tool/call"), of(events, "tool/result"), of(events, "turn/end")
            assert [it["call"] for it in calls] == [it["call"] for it in results]
            assert [it["turn"] for it in ends] == [it["turn"] for it in of(events, "turn/start")]
            ran.update(it["input"] for it in of(events, "user/message"))
            totals.update(it["type"] for it in events if it["type"] in ("turn/resume", "turn/cancel"))
            totals.update(f"turn {it['reason']}" for it in ends)
            for call, result in zip(calls, results, strict=True):
                totals[f"{call['name']} {result['status']}"] += 1
                check_call(self.home, call["name"], call["arguments"], result, effects)
        assert ran + Counter(self.returned) == Counter(self.accepted.values())
        assert {path.name for path in self.home.workspace.iterdir()} <= {"effects", *self.accepted}
        assert self.home.run("verify").returncode == 0
        assert "Traceback" not in self.home.errors.read_text()
        return totals


def check_call(home, tool, arguments, result, effects):
    assert result["status"] in ("ok", "cancelled", *["unknown"] * (tool == "bash")), result
    if tool == "bash" and (result["status"] == "ok" or "Nothing was done" in result["text"]):
        assert effects[arguments["command"].split(" >> ")[0].split()[-1]] == (result["status"] == "ok")
    if tool == "edit":
        made = (home.workspace / arguments["file_path"]).read_text()
        assert made == ("xx" if result["status"] == "ok" else "x")


def kill_at_random(home, server, rounds, seed):
    work, slowest = Work(home, server, seed), 0
    for _ in range(rounds):
        for session in work.idle() * 2:
            work.prompt(session)
        time.sleep(work.random.uniform(0, 0.3))
        work.idle()
        work.collect()
        family, began = descendants(home.daemon.pid), time.monotonic()
        home.stop()
        eventually(lambda family=family: not any(map(alive, family)) and not sleepers(work.mark), 5)
        slowest = max(slowest, time.monotonic() - began)
        work.client = home.restart()
        for session, seen in work.seen.items():
            cursor = {"after": len(seen), "after_time": seen[-1]["time"]}
            work.client.call("session/watch", session=session, **cursor)
    return work.check() | Counter(slowest_ms=round(slowest * 1000))


def cancel_at_random(home, server, rounds, seed):
    work, slowest = Work(home, server, seed), 0
    for _ in range(rounds):
        for session in work.idle() * work.random.choice([1, 2]):
            work.prompt(session)
        time.sleep(work.random.uniform(0, 0.08))
        number, session = work.random.choice(list(enumerate(work.seen)))
        keep_queue, began = work.random.random() < 0.3, time.monotonic()
        hit = work.client.call("session/cancel", session=session, keep_queue=keep_queue)
        slowest = max(slowest, time.monotonic() - began)
        assert keep_queue or not sleepers(f"{work.mark}{number}")
        work.returned |= {it["input"] for it in hit["withdrawn"]}
    return work.check() | Counter(slowest_ms=round(slowest * 1000))


def kill_a_goal(home, server, rounds, seed):
    """A goal fans out to 8 children, half of them in the background, which work for as long as the kills go on."""
    chance, mark, over, numbers = random.Random(seed), marker(), threading.Event(), itertools.count()

    def reply(seen):
        if tasks := [it for it in seen.user_texts if it.startswith("Part")]:
            if over.is_set():
                return Say(chunks=["Answer ", "of ", f"{tasks[0]}."], gap=0.01)
            effect = f"echo {(number := next(numbers))} >> effects"
            command = f"setsid sleep {mark} & sleep 0.0{chance.randrange(9)}; {effect}; sleep 0.02"
            work = (
                ("bash", {"command": command}) if number % 3 else ("write", {"file_path": str(number), "content": ""})
            )
            return Say(chunks=["word "] * 3, gap=0.01, calls=[work])
        if not seen.call_ids:
            return Say(calls=[("subagent", {"prompt": f"Part {it}", "background": it % 2 == 0}) for it in range(8)])
        if seen.raw.count(b"Answer of") < 8 or b"The goal is done" in seen.raw:
            return Say("So.")
        return Say(calls=[("goal_report", {"status": "done", "summary": "All are in."})])

    server.script, server.requests = reply, deque(maxlen=1)
    home.patch("[rows.repeats]\ndisabled = true")
    goal = (client := home.serve()).create(home.workspace)
    client.call("goal/set", session=goal, text="Fan out.", check="test -s effects")
    for left in reversed(range(rounds)):
        time.sleep(chance.uniform(0, 0.03) if over.is_set() or left == rounds - 1 else chance.uniform(0.1, 0.9))
        family = descendants(home.daemon.pid)
        client = home.restart()
        assert not any(map(alive, family))
        if left == rounds // 5:
            eventually(
                (home.workspace / "effects").exists, 60
            )  # on a slow machine, every command may have been cut off
            over.set()
    eventually(lambda: not any(it["owner"] for it in client.call("session/list")["sessions"]), 60)
    work, events = client.call("work/get", session=goal), client.read(goal)
    assert (work["goal"]["status"], len(work["children"])) == ("done", 8), work
    heard = " ".join(it["text"] for kind in ("tool/result", "user/message") for it in of(events, kind))
    assert [heard.count(f"Answer of Part {it}.") for it in range(8)] == [1] * 8, heard
    effects, totals = Counter((home.workspace / "effects").read_text().split()), Counter()
    for theirs in (client.read(it["summary"]["session"]) for it in work["children"]):
        assert len(of(theirs, "turn/end")) == 1
        totals.update(it["type"] for it in theirs if it["type"] == "turn/resume")
        for call, result in zip(of(theirs, "tool/call"), of(theirs, "tool/result"), strict=True):
            totals[f"{call['name']} {result['status']}"] += 1
            check_call(home, call["name"], call["arguments"], result, effects)
    assert max(effects.values()) == 1 and not sleepers(mark)
    assert home.run("verify").returncode == 0 and "Traceback" not in home.errors.read_text()
    return totals


if __name__ == "__main__":
    kind, rounds, seed, *_ = [*sys.argv[1:], 0]
    with temporary_home() as place:
        print(
            dict(
                {"kill": kill_at_random, "cancel": cancel_at_random, "goal": kill_a_goal}[kind](
                    *place, int(rounds), int(seed)
                )
            )
        )

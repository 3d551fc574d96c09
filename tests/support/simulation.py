"""A seeded simulation of the real loop, log and supervisor on a mock clock.

Clients prompt, steer, cancel, approve, compact, set goals and make auxiliary calls, and the model starts children and
makes schedules, while actors crash, the provider fails, the disk fills and the daemon is stopped or cut off at a
commit. Only the model, the world's tools and threads are stand-ins.
One seed is always one history:

    python tests/support/simulation.py FIRST_SEED COUNT
"""

import contextlib
import json
import logging
import os
import random
import re
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path
from unittest import mock

import apsw
import attrs
import trio
import trio.testing

from callboard.actors import model_call
from callboard.actors.plugins.models.chat import Chat
from callboard.actors.plugins.models.encoder import Encoder
from callboard.actors.plugins.models.messages import Messages
from callboard.actors.plugins.models.responses import Responses
from callboard.actors.seams import agent
from callboard.actors.seams.agent import Sessions
from callboard.actors.seams.auxiliary import Auxiliary, Compactor, ModelConfig, Question
from callboard.actors.seams.environment import Environment
from callboard.actors.seams.models import Failure, Models, RawCall, Reply
from callboard.actors.seams.tools import PRE_EXECUTE, Ask, Effect, Tools
from callboard.actors.seams.work import Goals
from callboard.actors.state import State, apply
from callboard.storage.codec import decode, dumps, structure
from callboard.storage.events import Chunk, ModelChoice, Result, Usage, UsageReport, UserMessage
from callboard.storage.log import Log
from callboard.storage.secrets import Secrets
from callboard.storage.transcript import Transcript
from callboard.storage.writer import Writer
from callboard.supervisor.compose import Row, open_tree, plugin
from callboard.supervisor.hooks import Hooks
from callboard.supervisor.refusal import Refused
from callboard.surfaces import layers

if __name__ == "__main__":
    sys.path[0] = os.path.dirname(sys.path[0])

from support import simulated_work
from support.daemon import of
from support.model_rules import check
from support.model_script import Seen
from support.runtime import row

OVERFLOW = "CONTEXT_WINDOW_EXCEEDED"
DIALECTS = {"openai": Chat(), "anthropic": Messages(), "openai-responses": Responses()}
_KEPT = ("log", "world", "tools", "prompt", "retry", "auxiliary", "compaction", "loop")
_KEPT += ("commands", "errands", "subagent-providers", "subagents", "schedules", "goals")
ROWS = {name: Row(**it) for name, it in layers.bundle("base").items() if name in _KEPT}
TOKEN_LIMIT = 6000
ROWS["auxiliary"] = attrs.evolve(ROWS["auxiliary"], config={"concurrent_calls": 2, "total_tokens": TOKEN_LIMIT})
ROWS["subagents"] = attrs.evolve(ROWS["subagents"], config={"depth": 2, "children": 3})
ROWS["loop"] = attrs.evolve(ROWS["loop"], config={"idle_s": 0.02, "grace_s": 0.01})


@attrs.frozen
class Errand:
    number: int


class Life:
    """One daemon process. Once it is dead nothing that it does reaches the disk, the world or a client."""

    def __init__(self):
        self.dead, self.over, self.tree = False, trio.Event(), None


class Simulation:
    def __init__(self, seed, home, cuts=None):
        self.random, self.home = random.Random(seed), home
        self.dialect = self.random.choice(list(DIALECTS))
        self.cuts = cuts if cuts is not None else {2 * self.random.randrange(3, 45) + n % 2 for n in range(seed % 4)}
        """Moments to die: 2n is just before the nth commit, and 2n+1 just after it, before anyone is told."""
        self.window, self.sent, self.outcomes = self.random.choice([750, 100_000]), Counter(), {}
        self.commits = self.errands = 0
        self.delegates = seed % 3 > 0
        self.life, self.full, self.calm = Life(), False, False
        self.sessions, self.faults = [], []
        self.effects, self.acknowledged, self.returned = Counter(), {}, set()
        self.cancelled, self.watched = set(), defaultdict(list)

    def expect(self, condition, what):
        if not condition:
            self.faults.append(what)

    async def pause(self, scale=0.01):
        await trio.sleep(self.random.choice([0, 0, 0.1, 1, 3]) * scale * self.random.random())

    # Stand-ins

    async def in_thread(self, function, *args, **_):
        await trio.lowlevel.checkpoint()
        with trio.CancelScope(shield=True):
            await self.pause(0.002)
            try:
                return function(*args)
            finally:
                await self.pause(0.002)

    def commit(self, real, writer):
        if self.full or self.life.dead:
            raise apsw.FullError("simulated")
        self.commits += 1
        if 2 * self.commits not in self.cuts:
            real(writer)
            if self.delegates:
                simulated_work.check_commit(self)
        if self.cuts & {2 * self.commits, 2 * self.commits + 1}:
            self.life.dead = True
            self.life.over.set()
            raise apsw.IOError("simulated")

    def choose(self, name):
        return ModelChoice("sim", name, max_tokens=100, context_window=self.window)

    def problem(self):
        return None

    def connect(self):
        return self

    async def aclose(self):
        pass

    async def stream(self, request, emit):
        if not request.tools:
            self.check_auxiliary_request(request)
        await emit(UsageReport(Usage(1)))
        for _ in range(self.random.randrange(3)):
            await self.pause()
            await emit(Chunk(self.random.choice(["text", "reasoning"]), "word "))
        if not self.calm and self.random.random() < 0.2:
            return Failure(
                self.random.choice(["SERVER", "NETWORK", "RATE_LIMIT", "MALFORMED", "AUTH", *[OVERFLOW] * 2]),
                "simulated",
            )
        await emit(Chunk("text", "so. " * (40 if request.tools else 1)))
        if not request.tools:
            return Reply()
        calls = []
        for _ in range(self.random.choice([0, 0, 0, 0, 1, 2, 4])):
            self.errands += 1
            name = self.random.choice(["look", "look", "mend", "act", "act", "beside", "guarded", "job", "nonesuch"])
            calls.append(
                RawCall(self.random.choice(["", "same", f"c{self.errands}"]), name, f'{{"number":{self.errands}}}')
            )
        if self.delegates and self.errands < 30:
            calls += simulated_work.calls(self, request)
        return Reply(tuple(calls), truncated=self.random.random() < 0.03)

    def plugins(self, life):
        @plugin
        async def models() -> Models:
            (made := Models("sim/x", "")).add("sim", self)
            return made

        @plugin
        async def stand_ins(tools: Tools, hooks: Hooks) -> None:
            async def look(args, call):
                await self.pause()
                return "seen"

            async def act(args, call):
                await call.output("working")
                await self.pause()
                self.effects[args.number] += not life.dead
                await self.pause()
                return "done"

            async def reconcile(args, call):
                return "done" if self.effects[args.number] else await act(args, call)

            async def job(args, call):
                async def work():
                    await self.pause(0.1)
                    return Result("ended")

                await call.agent.start_job(f"job{args.number}", "a job", work)
                return "started"

            tools.register(Errand, effect=Effect.READS)(look)
            tools.register(Errand, name="mend", reconcile=reconcile)(act)
            tools.register(Errand)(job)
            for name in ("act", "beside", "guarded"):
                tools.register(Errand, name=name, parallel=name != "act")(act)

            @hooks.on(PRE_EXECUTE)
            async def guard(call, next):
                await self.pause(0.001)
                return Ask("May it?", "") if call.tool.name == "guarded" else await next(call)

            @hooks.on(agent.PRE_STEP)
            async def dawdle(step, next):
                await self.pause(0.002)
                return await next(step)

            @hooks.on(agent.STREAM)
            async def inspect(stream, next):
                self.check_request(stream.agent.summary.session, stream.request)
                return await next(stream)

        return {"models": Row(**row(models)), "stand-ins": Row(**row(stand_ins))}

    # The daemon and its clients

    async def daemon(self):
        while True:
            self.life = life = Life()
            given = Environment(self.home, {}, "daemon"), Secrets()
            try:
                async with open_tree(ROWS | self.plugins(life), structure, *given) as life.tree:
                    await life.over.wait()
            except Refused as refusal:  # a row that crashes as the daemon stops is not restarted
                self.expect("simulated" in refusal.message, refusal.message)

    async def reach(self, service):
        while self.life.dead or not self.life.tree or service not in self.life.tree.root.services:
            await trio.sleep(0.2)
        return self.life.tree[service]

    async def persist(self, method, *args, service=Sessions, **options):
        """Ask until there is an answer, as a client does that reconnects."""
        while True:
            sessions, life = await self.reach(service), self.life
            try:
                answer = await getattr(sessions, method)(*args, **options)
                if not life.dead:
                    return answer
            except Refused as refusal:
                if refusal.code == "not_found":
                    return None
            await trio.sleep(0.2)

    async def client(self, name):
        self.sessions.append(session := await self.persist("create", "/usr"))
        for number in range(self.random.randint(2, 5)):
            await self.pause(0.03)
            aimed = self.delegates and number and self.random.random() < 0.3
            for _ in range(30 * aimed):  # a cancel that waits for a child to hit
                if not self.db.execute(
                    "SELECT 1 FROM sessions WHERE parent = ? AND owner NOTNULL", (session,)
                ).fetchall():
                    await trio.sleep(0.005)
            if self.delegates and not aimed and self.random.random() < 0.2:
                await self.persist("set", session, "A goal", max_turns=2, service=Goals)
            elif not aimed and self.random.random() < 0.75:
                mode = self.random.choice(["queue", "queue", "steer", "inject"])
                for _ in range(self.random.choice([1, 1, 2])):
                    given = await self.persist("prompt", session, key := f"{name}{number}", mode, key)
                    self.expect(self.acknowledged.setdefault(key, given) == given, f"{key} got two ids")
                    stored = of(self.stored(session), "inbox/add")
                    self.expect(any(it["input"] == given for it in stored), f"{key} was acknowledged before its commit")
            elif (calls := of(self.watched[session], "tool/call")) and self.random.random() < 0.4:
                await self.persist("cancel", session, call=calls[-1]["call"])
            else:
                self.cancelled.add(session)
                hit = await self.persist("cancel", session, keep_queue=self.random.random() < 0.5)
                self.returned |= {it.input for it in hit.withdrawn}
                ends = {it["turn"]: it["reason"] for it in of(self.stored(session), "turn/end")}
                self.expect(hit.turn is None or ends.get(hit.turn) == "cancelled", "a cancel was answered early")
                simulated_work.check_cancel(self, session, hit.turn)

    async def aside(self):
        """A plugin that makes auxiliary calls, some under ids that it has used, and a client that compacts."""
        for _ in range(self.random.randrange(4)):
            while not self.sessions:
                await trio.sleep(0.01)
            await self.pause(0.03)
            session, life = self.random.choice(self.sessions), self.life
            with trio.move_on_after(self.random.choice([0.003, 0.01, 0.02, 99, 99])), contextlib.suppress(Refused):
                if self.random.random() < 0.4:
                    await (await self.reach(Compactor)).compact(session)
                    continue
                call, tokens = self.random.choice("xyz"), self.random.choice([1, 3500])
                question = Question(call, (UserMessage("Well?"),), Usage(tokens))
                outcome = await (await self.reach(Auxiliary)).run(call, session, "clarify", ModelConfig(), question)
                if outcome.state == "succeeded" and life is self.life and not life.dead:
                    self.outcomes[call] = outcome
                    self.expect(
                        (outcome.output is None) == outcome.replayed, "a replay had output, or a live call none"
                    )

    async def watcher(self, index):
        while len(self.sessions) <= index:
            await trio.sleep(0.01)
        seen = self.watched[session := self.sessions[index]]
        async with trio.open_nursery() as nursery:
            while True:
                log = await self.reach(Log)
                with contextlib.closing(log.follow(session, len(seen))) as cursor, trio.move_on_after(5):
                    while (entries := await cursor.next()) and log is await self.reach(Log):
                        seen += (events := [json.loads(entry.json()) for entry in entries])
                        for asked in of(events, "approval/asked"):
                            nursery.start_soon(self.persist, "answer", session, asked["approval"], len(seen) % 3 > 0)

    async def mischief(self):
        for _ in range(self.random.randrange(4)):
            await self.pause(0.05)
            await self.reach(Sessions)
            match self.random.choice(["crash", "crash", "crash", "stop", "fill"]):
                case "crash":
                    cells = [
                        cell
                        for cell in self.life.tree.root.walk()
                        if re.search("/(loop|log|auxiliary|subagents|schedules|goals)", cell.path)
                    ]
                    self.random.choice(cells).crash(RuntimeError("simulated"))
                case "stop":
                    self.life.over.set()
                case "fill":
                    self.full = True
                    await self.pause(0.5)
                    self.full = False

    async def play(self):
        async with trio.open_nursery() as everything:
            everything.start_soon(self.daemon)
            async with trio.open_nursery() as actors:
                for extra in (self.mischief, self.aside, self.aside):
                    actors.start_soon(extra)
                for index, name in enumerate("ab"):
                    actors.start_soon(self.client, name)
                    everything.start_soon(self.watcher, index)
            self.calm = True
            while (
                any(self.db.execute("SELECT 1 FROM sessions WHERE owner IS NOT NULL OR due")) or self.life.over.is_set()
            ):
                await trio.sleep(5)
            await trio.sleep(6)
            await self.reach(Sessions)
            left = [cell.path for cell in self.life.tree.root.walk() if cell.path.startswith("callboard/loop/")]
            self.expect(left == ["callboard/loop/resume"], f"these never ended: {left}")
            cells, tasks = len(list(self.life.tree.root.walk())), trio.lowlevel.current_statistics().tasks_living
            self.expect(tasks == cells + OTHER_TASKS, f"{tasks} tasks are left for {cells} cells")
            everything.cancel_scope.cancel()

    # What must hold

    def stored(self, session, inherited=True):
        key, parent, at = self.db.execute("SELECT id, parent, base_seq FROM sessions WHERE session = ?", (session,)).get
        rows = self.db.execute("SELECT seq, type, time, data FROM events WHERE session = ? ORDER BY seq", (key,))
        own = [{"seq": seq, "type": kind, "time": time, "data": json.loads(data)} for seq, kind, time, data in rows]
        return self.stored(parent)[:at] + own if at and inherited else own

    def check_request(self, session, request):
        transcript = Transcript()
        for event in self.stored(session):
            transcript.apply(decode(event["type"], dumps(event["data"])))
        self.expect(transcript.model and transcript.request() == request, "a request is not the log's projection")
        headers = {"content-type": "application/json", "anthropic-version": "2023-06-01"}
        try:
            check(Seen(self.dialect, Encoder(DIALECTS[self.dialect], {}).encode(request), headers, 0), None, {})
        except Exception as error:
            self.faults.append(f"a request is invalid: {error!r}")

    def check_auxiliary_request(self, request):
        running = self.db.execute(
            "SELECT call, session, reserved FROM auxiliary_calls WHERE state = 'running'"
        ).fetchall()
        mine = [it for it in running if it[2] and (it[0] == request.system or len(request.system) > 1)]
        self.expect(mine, "an auxiliary call was sent before its row and reservation were committed")
        for session in self.sessions:
            reserved = [tokens for _, owner, tokens in running if owner == session]
            self.expect(len(reserved) <= 2 and sum(reserved) <= TOKEN_LIMIT, "an auxiliary limit was exceeded")
        self.sent[request.system] += 1

    def check_ledger(self):
        states = dict(self.db.execute("SELECT call, state FROM auxiliary_calls"))
        self.expect("running" not in states.values(), "an auxiliary call never ended")
        self.expect(all(self.sent[call] <= 1 for call in "xyz"), "an auxiliary call was sent twice")
        self.expect(all(states.get(call) == "succeeded" for call in self.outcomes), "a success is not in the ledger")
        return list(states.values())

    def check_session(self, session):
        events = self.stored(session)
        self.expect([it["seq"] for it in events] == list(range(1, len(events) + 1)), "the numbers have a gap")
        self.expect(
            session not in self.sessions or self.watched[session] == events,
            "a watcher saw something other than the log",
        )
        typed = [decode(it["type"], dumps(it["data"])) for it in events]
        state, cancelling = State(typed[0]), False
        for event in typed:
            state = apply(state, event)
            self.expect(not cancelling or event.type not in ("step/start", "tool/start"), "a cancelled turn went on")
            if event.type == "turn/end":
                self.expect(cancelling == (event.reason == "cancelled"), f"a turn ended as {event.reason}")
            cancelling = bool(state.turn and state.turn.ending)
        self.expect(not (state.turn or state.jobs or [it for it in state.inbox if it.mode != "inject"]), "work is left")

        generations = [it["generation"] for it in of(events, "context/compacted")]
        self.expect(generations == list(range(1, len(generations) + 1)), "generations do not count up")

        ran = Counter(it["input"] for it in of(events, "user/message"))
        withdrawn = Counter(it for event in of(events, "inbox/remove") for it in event["inputs"])
        waiting = Counter(it.input for it in state.inbox)
        excused = session in self.cancelled or any(it["reason"] == "interrupted" for it in of(events, "turn/end"))
        added = [it for it in of(self.stored(session, False), "inbox/add") if it["key"] and it["origin"] == "user"]
        for it in added:
            self.expect(self.acknowledged[it["key"]] == it["input"], f"{it['key']} was added twice")
            self.expect((ran + withdrawn + waiting)[it["input"]] == 1, f"{it['key']} did not run exactly once")
            self.expect(excused or not withdrawn[it["input"]], f"{it['key']} was withdrawn for no reason")
            self.expect(it["input"] not in self.returned or not ran[it["input"]], f"{it['key']} was returned, and ran")

        calls, results = of(events, "tool/call"), of(events, "tool/result")
        self.expect([it["call"] for it in calls] == [it["call"] for it in results], "calls and results do not pair")
        for call, result in zip(calls, results, strict=False):
            count, said = self.effects[call["arguments"].get("number")], result["text"]
            self.expect(count <= 1, f"the effect of {call['name']} happened twice")
            self.expect(said != "done" or count == 1, "an effect was reported and did not happen")
            self.expect(not (count and ("Nothing was done" in said or result["status"] == "denied")), "a hidden effect")
        return len(added)

    async def main(self):
        with trio.move_on_after(2000) as scope:
            await self.play()
        self.expect(not scope.cancelled_caught, "it never came to rest")

    def run(self):
        real = Writer._end
        with (
            mock.patch.object(trio.to_thread, "run_sync", self.in_thread),
            mock.patch.object(Writer, "_end", lambda writer: self.commit(real, writer)),
            mock.patch.object(model_call, "time", clock := mock.Mock(time=trio.current_time)),
            mock.patch("callboard.actors.session.time", clock),
            mock.patch("callboard.actors.plugins.work.schedules.time", clock),
            mock.patch("callboard.storage.log.POLL_S", 5),
            mock.patch.object(trio._core._run, "_ALLOW_DETERMINISTIC_SCHEDULING", True),
            mock.patch.object(logging.getLogger("callboard"), "handle", self.logged),
        ):
            random.seed(seed := self.random.random())
            trio._core._run._r.seed(seed)
            self.db = apsw.Connection(str(self.home / "log.sqlite"))
            with contextlib.closing(self.db):
                trio.run(self.main, clock=trio.testing.MockClock(autojump_threshold=0))
                everyone = [it for (it,) in self.db.execute("SELECT session FROM sessions ORDER BY id")]
                inputs = sum(self.check_session(session) for session in everyone)
                for session in everyone:
                    simulated_work.check_session(self, session)
                self.expect(inputs == len(self.acknowledged), "acknowledged input is not in the log")
                self.story = [[it["type"] for it in self.stored(session, False)] for session in everyone]
                self.story.append(sorted(f"auxiliary {state}" for state in self.check_ledger()))
        return self

    def logged(self, record):
        """Recovery would hide a crash of the product's own making."""
        error = record.exc_info and record.exc_info[1]
        self.expect(not error or "simulated" in repr(error), f"{record.getMessage()}: {error!r}")


OTHER_TASKS = 6
"""Those that are no cell: trio's two, the main task, the daemon and two watchers."""


def simulate(seed, cuts=None):
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None) as folder:
        return Simulation(seed, Path(folder), cuts).run()


if __name__ == "__main__":
    first, count, began, totals = int(sys.argv[1]), int(sys.argv[2]), time.monotonic(), Counter()
    for seed in range(first, first + count):
        ran = simulate(seed)
        totals.update(kind for story in ran.story for kind in story)
        if ran.faults:
            totals["FAILED"] += 1
            print(f"seed {seed}: {ran.faults}", flush=True)
    print(f"{count} seeds, {totals.pop('FAILED', 0)} failed, in {time.monotonic() - began:.0f} s: {dict(totals)}")

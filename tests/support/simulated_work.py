"""Children, schedules and goals in the simulation: what the model asks for, and what must hold."""

import json
import re
from collections import Counter

from callboard.actors.seams.models import RawCall
from support.daemon import of


def calls(sim, request):
    sim.errands += 1
    chance, text = sim.random, f"task {sim.errands}"
    children = re.findall(r"Subagent (\w+)", " ".join(it.text for it in request.messages)) or ["none"]
    either = [True, False]
    choices = [
        *[("subagent", {"prompt": text, "fork": chance.random() < 0.3, "background": chance.choice(either)})] * 3,
        ("subagent_send", {"child": chance.choice(children), "text": text, "background": chance.choice(either)}),
        ("subagent_interrupt", {"child": chance.choice(children)}),
        ("schedule_create", {"prompt": text, "after_s": chance.choice([0, 0.02, 3])}),
        ("goal_report", {"status": "done", "summary": text}),
    ]
    picked = chance.sample(choices, chance.choice([0, 0, 0, 1, 2]))
    return [RawCall("", name, json.dumps(arguments)) for name, arguments in picked]


_UNATTENDED = """
    WITH jobs AS (SELECT session, type, data ->> 'job' AS job, data ->> 'child' AS child FROM events
                  WHERE type IN ('child/message', 'job/end'))
    SELECT session FROM sessions WHERE depth AND status != 'idle' AND session NOT IN (
        SELECT child FROM jobs WHERE child IS NOT NULL AND job NOT IN (SELECT job FROM jobs WHERE type = 'job/end'))
"""


def check_commit(sim):
    sim.expect(not sim.db.execute(_UNATTENDED).fetchall(), "a child is at work, and nobody attends to it")


def check_cancel(sim, session, turn):
    events = sim.stored(session)
    started = {it["job"] for it in of(events, "job/start") if turn and it["turn"] == turn}
    sim.expect(started <= {it["job"] for it in of(events, "job/end")}, "a child outlived the cancel of its turn")


def check_session(sim, session):
    events = sim.stored(session, inherited=False)
    ends = {it["job"]: it for it in of(events, "job/end")}
    if sorted(it["job"] for it in of(events, "job/start")) != sorted(ends):
        sim.faults.append("jobs and their ends do not pair")
        return
    withdrawn = Counter(it for event in of(events, "inbox/remove") for it in event["inputs"])
    kept = Counter(it["input"] for it in of(events, "inbox/add"))
    kept.subtract(withdrawn)
    heard = Counter(it["input"] for it in of(events, "user/message"))
    results, parked = {it["call"]: it for it in of(events, "tool/result")}, "PARKED" in json.dumps(events)
    for job in (it for it in of(events, "job/start") if it["kind"] == "subagent"):
        end, news = ends[job["job"]], f"{job['job']}-end"
        sim.expect(end["status"] != "error" or "did not finish" in end["text"] or "began" in end["text"], end["text"])
        sim.expect(heard[news] <= 1 and (parked or kept[news] == (not job["call"])), "an answer did not come once")
        if job["call"] and results[job["call"]]["status"] != "cancelled":
            sim.expect(results[job["call"]]["text"] == end["text"], "a call did not give its child's answer")
    made = {it for (it,) in sim.db.execute("SELECT session FROM sessions WHERE parent = ?", (session,))}
    messages = of(events, "child/message")
    sim.expect(made <= {it["child"] for it in messages if it["provider"]}, "a child was made twice")
    sim.expect(len({it["call"] for it in messages}) == len(messages), "a call sent two messages")
    for child in {it["child"] for it in messages}:
        theirs = sim.stored(child, inherited=False) if child in made else []
        got = Counter(it["text"] for it in of(theirs, "inbox/add") if it["origin"] == "parent" and it["key"])
        sent = Counter(it["text"] for it in messages if it["child"] == child)
        owed = Counter(it["text"] for it in messages if it["child"] == child and ends[it["job"]]["status"] == "ok")
        sim.expect(owed <= got <= sent, "a child was not told a thing once")
        used = sum(
            it["usage"]["uncached_input"]
            for kind in ("assistant/message", "child/usage")
            for it in of(theirs, kind)
            if it["usage"]
        )
        counted = sum(it["usage"]["uncached_input"] for it in of(events, "child/usage") if it["child"] == child)
        aside = sim.db.execute("SELECT total(uncached_input) FROM auxiliary_calls WHERE session = ?", (child,)).get
        sim.expect(used <= counted <= used + aside, f"a child used {used}, and {counted} was counted")
    asked = Counter(it["approval"] for it in of(events, "approval/asked") if it["session"])
    answered = Counter(
        it["approval"] for it in of(events, "approval/answered") if it["session"] and it["approval"] in asked
    )
    sim.expect(asked == answered and set(asked.values()) <= {1}, "a child's approval was not asked and closed once")
    scheduled = {it["schedule"] for event in of(events, "schedule/list") for it in event["schedules"]}
    fired = [it["key"].partition("@")[0] for it in of(events, "inbox/add") if it["origin"] == "schedule" and it["key"]]
    sim.expect(sorted(fired) == sorted(scheduled), "a schedule did not fire once")
    goals = of(events, "goal/state")
    sim.expect(
        all(it["turns"] <= 2 for it in goals) and (not goals or goals[-1]["status"] != "active"), "a goal went on"
    )

"""What a session's length costs, over the websocket: 1,000 events against 100,000, both compacted.

python tests/bench/history.py
"""

import json
import os
import signal
import statistics
import sys
import time

sys.path[0] = os.path.dirname(sys.path[0])

from support.daemon import temporary_home
from support.model_server import Say

ROUNDS = 7


def lengthen(home, client, server, events):
    """One real turn, repeated through export and import."""
    calls = [
        ("write", {"file_path": "notes.txt", "content": f"{events}"}, "CALL0"),
        ("glob", {"pattern": "*"}, "CALL1"),
    ]
    server.script = [Say(chunks=["Some words. "] * 8, gap=0.003, calls=calls), Say("All done."), Say("In the end.")]
    (folder := home.workspace / str(events)).mkdir()
    client.turn(session := client.create(folder), "Please do the task.")
    first, *turn = client.read(session)
    given, lines = turn[0]["data"]["input"], [first]
    while len(lines) < events:
        number = len(lines) // len(turn) + 1
        text = json.dumps(turn).replace('"turn": 1', f'"turn": {number}').replace("CALL", f"call{number}x")
        lines += json.loads(text.replace(given, f"in{number}"))
    text = "".join(json.dumps({**line, "seq": seq}) + "\n" for seq, line in enumerate(lines, 1))
    session = home.run("import", "-", stdin=text.encode()).stdout.strip()
    server.script = lambda seen: Say("Done.")
    client.call("session/compact", session=session)
    return session


def clock(act):
    began = time.monotonic()
    act()
    return (time.monotonic() - began) * 1e3


def main(home, server):
    home.patch("[rows.titles]\ndisabled = true")
    client = home.serve()
    sessions = {events: lengthen(home, client, server, events) for events in (1000, 100_000)}
    warm = lengthen(home, client, server, 100)  # so that neither of them pays for what is done once in a process
    client.call("session/search", query="task")
    times = {}
    for _ in range(ROUNDS):
        home.stop(signal.SIGTERM)
        client = home.serve()
        client.call("session/watch", session=warm)
        client.turn(warm)
        client.call("session/fork", session=warm)
        for events, session in sorted(sessions.items(), reverse=len(times.get(("fork", 1000), ())) % 2):
            client.call("session/watch", session=session)
            acts = {
                "reopen and take a turn": lambda client=client, session=session: client.turn(session),
                "fork": lambda client=client, session=session: client.call("session/fork", session=session),
                "fork mid-turn": lambda client=client, session=session, at=events - 10: client.call(
                    "session/fork", session=session, at=at
                ),
                "search": lambda client=client, session=session: client.call(
                    "session/search", query="task", session=session
                ),
                "usage snapshot": lambda client=client, session=session: client.call(
                    "auxiliary/snapshot", session=session
                ),
            }
            for title, act in acts.items():
                times.setdefault((title, events), []).append(clock(act))
    for title in acts:
        short, long = (statistics.median(times[title, events]) for events in sessions)
        print(f"{title:26}{short:8.1f} ms{long:8.1f} ms   {long / short:.1f}x")


if __name__ == "__main__":
    with temporary_home() as place:
        main(*place)

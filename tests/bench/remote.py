"""What a step costs here, over ssh on loopback, and over ssh with a round trip of 40 ms:

python tests/bench/remote.py
"""

import contextlib
import itertools
import json
import os
import statistics
import sys
import tempfile
import time

sys.path[0] = os.path.dirname(sys.path[0])

from support.daemon import temporary_home
from support.model_script import Say
from support.sshd import Relay, Sshd

STEPS = {
    "read": lambda n: ("read", {"file_path": f"f{n}"}),
    "write": lambda n: ("write", {"file_path": f"new{n}", "content": "x"}),
    "bash": lambda n: ("bash", {"command": f"echo {n}"}),
}


def measure(settings):
    with temporary_home() as (home, server):
        home.patch("\n".join(["[rows.world.config]", *(f"{name} = {json.dumps(it)}" for name, it in settings.items())]))
        client, found = home.serve(), {}
        session = client.create(home.workspace)
        for name, call in STEPS.items():
            times = []

            def reply(seen, call=call, times=times):
                times.append(time.monotonic())
                (home.workspace / f"f{len(times)}").write_text("x")
                return Say(calls=[call(len(times))]) if len(times) <= 30 else Say("Done.")

            server.script = reply
            assert client.turn(session)["reason"] == "completed"
            found[name] = round(1000 * statistics.median(b - a for a, b in itertools.pairwise(times)), 1)
        assert {it["data"]["status"] for it in client.events[session] if it["type"] == "tool/result"} == {"ok"}
        return found


with tempfile.TemporaryDirectory() as folder, contextlib.closing(Sshd(folder)) as sshd:
    print("here", measure({}))
    print("ssh", measure(sshd.world(f"{folder}/far")))
    print("ssh, 40 ms", measure(sshd.world(f"{folder}/far", Relay(sshd.port, 0.02).port)))

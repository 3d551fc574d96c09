"""The file tools, timed from one request to the model until the next, beside ripgrep and a streaming session.

    python tests/bench/files.py TREE

TREE is any real tree of about 50,000 files. It is only read.
"""

import os
import statistics
import subprocess
import sys
import threading
import time

sys.path[0] = os.path.dirname(sys.path[0])

from support.daemon import of, temporary_home
from support.model_server import Say

ROUNDS = 5


def main(home, server, tree):
    big = home.workspace / "big.log"
    with big.open("w") as file:
        for number in range(1_600_000):
            request = f"request {number * 7919 % 1_000_003} in {number % 991} ms"
            file.write(f"{number:08} worker-{number % 97} handled {request}, all well\n")
    client, calls, asked = home.serve(), [], []

    def script(seen):
        if seen.user_texts[0] == "Stream.":
            return Say(chunks=["."] * 10**6, gap=0.005)
        asked.append(time.monotonic())
        return Say(calls=[calls.pop()]) if calls else Say("Done.")

    server.script = script

    def timed(name, arguments):
        session, times = client.create(home.workspace), []
        for number in range(ROUNDS + 1):
            if name == "edit":
                calls.append(("read", {"file_path": arguments["file_path"], "limit": 1}))
                client.turn(session)
            calls.append(
                (name, {key: it.format(number) if isinstance(it, str) else it for key, it in arguments.items()})
            )
            client.turn(session)
            assert (result := of(client.events[session], "tool/result")[-1])["status"] == "ok", result
            times.append((asked[-1] - asked[-2]) * 1e3)
        return statistics.median(times[1:])

    def ripgrep(*arguments):
        times = []
        for _ in range(ROUNDS + 1):
            began = time.monotonic()
            subprocess.run(["rg", "--hidden", "-n", *arguments], capture_output=True, check=False)
            times.append((time.monotonic() - began) * 1e3)
        return statistics.median(times[1:])

    cases = [
        ("read, first page of 100 MB", "read", {"file_path": "big.log"}),
        ("read, last page of 100 MB", "read", {"file_path": "big.log", "offset": 1_599_900}),
        ("edit in 100 MB", "edit", {"file_path": "big.log", "old_string": "0150000{} worker", "new_string": "changed"}),
        ("glob in the tree", "glob", {"pattern": "**/test_ssl*.py", "path": tree}),
        *(
            (f"grep {it!r} in the tree", "grep", {"pattern": it, "path": tree})
            for it in ("no_such_name_anywhere", r"class \w+Tokenizer\(", "import os")
        ),
        *(
            (f"grep {it!r} in 100 MB", "grep", {"pattern": it, "path": str(big)})
            for it in ("no_such_name", r"request 7777\d in")
        ),
    ]
    files = sum(len(names) for _, _, names in os.walk(tree))
    print(f"{files:,} files in the tree; {big.stat().st_size / 1e6:.0f} MB in the file")
    for title, name, arguments in cases:
        ours = timed(name, arguments)
        theirs = name == "grep" and ripgrep(arguments["pattern"], arguments["path"])
        print(f"{title:46}{ours:8.1f} ms" + (f"   rg {theirs:.1f} ms, {ours / theirs:.2f}x" if theirs else ""))

    watcher, gaps, done = home.connect(), [], threading.Event()
    watcher.call("session/prompt", session=(streaming := watcher.create(home.workspace)), text="Stream.")
    watcher.until(streaming, "assistant/chunk")

    def watch():
        while not done.is_set():
            began = time.monotonic()
            watcher.receive()
            gaps.append((time.monotonic() - began) * 1e3)

    (thread := threading.Thread(target=watch)).start()
    for _, name, arguments in cases:
        timed(name, {**arguments, "old_string": "0140000{} worker"} if name == "edit" else arguments)
    done.set()
    thread.join()
    assert not of(watcher.events[streaming], "turn/end")
    p99 = sorted(gaps)[len(gaps) * 99 // 100]
    print(f"Gaps in a stream of a token every 5 ms meanwhile: p99 {p99:.0f} ms, longest {max(gaps):.0f} ms")


if __name__ == "__main__":
    with temporary_home() as place:
        main(*place, os.path.abspath(sys.argv[1]))

"""The kinds of work. Each takes a bench and an amount, times one act on it, and checks that the act was done."""

import json
import struct
import threading
import zlib

from support.browser import long_session
from support.daemon import of
from support.model_server import Say

OVERFLOW = Say(status=400, error_body={"error": {"code": "context_length_exceeded", "message": "prompt is too long"}})


def steps(calls):
    return [Say(calls=[call]) for call in calls]


def turns(bench, count):
    return sum(bench.turn() for _ in range(count))


def prompt(bench, count):
    took = bench.turn(prompt=(text := bench.text(count)))
    assert any(text in it for it in bench.seen.user_texts)
    return took


def reasoning(bench, count):
    took = bench.turn([Say(reasoning=(text := bench.text(count)), calls=[("glob", {"pattern": "none"})])])
    assert bench.logged("assistant/message")[0]["reasoning"] == text
    return took


def reads(bench, count, together=False):
    names = [bench.name() for _ in range(count)]
    calls = [("read", {"file_path": bench.file(f"{bench.text(200)}\n{name}").name}) for name in names]
    return bench.turn([Say(calls=calls)] if together else steps(calls), names)


def write(bench, count):
    path, text = bench.home.workspace / bench.name(), bench.text(count)
    took = bench.turn(steps([("write", {"file_path": path.name, "content": text})]))
    assert path.read_text() == text
    return took


def image(bench, kilobytes):
    def part(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    side = int((kilobytes * 1000 / 3) ** 0.5)
    rows = b"".join(b"\0" + bench.chance.randbytes(3 * side) for _ in range(side))
    parts = b"IHDR" + struct.pack(">II5B", side, side, 8, 2, 0, 0, 0), b"IDAT" + zlib.compress(rows), b"IEND"
    (path := bench.file("")).write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(part, parts)))
    took = bench.turn(steps([("read", {"file_path": path.name})]))
    assert bench.seen.images == 1
    return took


def edit(bench, count):
    path = bench.file("".join(f"{bench.text(count // 5)}\nold{at}\n" for at in range(5)))
    before = path.read_text()
    edits = [("edit", {"file_path": path.name, "old_string": f"old{at}", "new_string": f"né{at}"}) for at in range(5)]
    took = bench.turn(steps([("read", {"file_path": path.name}), *edits]))
    assert path.read_text() == before.replace("\nold", "\nné")
    return took


def find(bench, count, tool, pattern):
    """Beside the workspace, or the sandbox's look through it would slow whatever work came next."""
    if not (tree := bench.home.workspace.with_name(f"tree{count}")).exists():
        for at in range(count):
            (folder := tree / f"p{at % 13}" / f"é{at % (count // 100)}").mkdir(parents=True, exist_ok=True)
            (folder / f"f{at}.py").write_text(bench.text(bench.chance.randrange(200)))
        (folder / "wanted.rs").write_text("fn needle_7()")
    return bench.turn(steps([(tool, {"pattern": pattern, "path": str(tree)})]), ["wanted.rs"])


def commands(bench, count, command="echo"):
    calls = [("bash", {"command": f"{command} é$(({at} + 100))"}) for at in range(count)]
    return bench.turn(steps(calls), [f"é{at + 100}" for at in range(count)])


def approvals(bench, count):
    took = commands(bench, count, "printf")
    assert len(bench.logged("approval/answered")) == count
    return took


def output(bench, count):
    path = bench.file(f"{bench.text(count)}\n{(last := bench.name())}")
    return bench.turn(steps([("bash", {"command": f"cat {path.name}"})]), [last])


def subagents(bench, count):
    calls = [("subagent", {"prompt": f"Child {at}: {bench.text(100)}"}) for at in range(count)]
    return bench.turn([Say(calls=calls)], [f"Did Child {at}." for at in range(count)])


def todos(bench, count):
    items = [bench.text(8)[:200] for _ in range(count)]
    lists = [
        [{"content": it, "status": "completed" if at <= done else "pending"} for at, it in enumerate(items)]
        for done in range(0, count, count // 5)
    ]
    return bench.turn(steps(("todo_write", {"todos": it}) for it in lists), [f"of {count} are done"] * 5)


def jobs(bench, count):
    calls = [("bash", {"command": f"echo é$(({at} + 100))", "background": True}) for at in range(count)]
    waits = [("job_output", {"job": f"job{at + 1}", "wait_s": 20}) for at in range(count)]
    return bench.turn([Say(calls=it) for it in zip(calls, waits, strict=True)], [f"é{at + 100}" for at in range(count)])


def terminal(bench, count):
    name = {"terminal": "term1"}
    sends = [
        ("terminal_send", name | {"text": f"echo é$(({at} + 100))", "until": f"é{at + 100}"}) for at in range(count)
    ]
    calls = [("terminal_open", {"command": "sh"}), *sends, ("terminal_close", name)]
    return bench.turn(steps(calls), [f"é{at + 100}" for at in range(count)])


def fetch(bench, count):
    part = "<h2>{}</h2><p>{} <a href='/more'>more</a></p><table><tr><th>a<th>b<tr><td>{}<td>1</table>"
    body = "".join(part.format(bench.text(3), bench.text(90), bench.text(7)) for _ in range(count // 100))
    path = bench.file(f"<!doctype html><meta charset=utf-8><h1>{(title := bench.name())}</h1>{body}", ".html")
    return bench.turn(steps([("web_fetch", {"url": f"http://{bench.site}/{path.name}"})]), [f"# {title}"])


def mcp(bench, count):
    texts = [bench.text(50) for _ in range(count)]
    return bench.turn(steps(("mcp__tiny__upper", {"text": it}) for it in texts), [it.upper() for it in texts])


def cancel(bench, count):
    bench.play([Say(chunks=[*bench.words(count), mark := bench.name()], hold=threading.Event())])
    bench.surface.enter(None)
    bench.surface.begin("Go.", mark)
    took, _ = bench.time(bench.surface.cancel)
    assert bench.logged("turn/end")[0]["reason"] == "cancelled" and bench.seen.hung_up.wait(5)
    return took


def long(bench, events):
    """A session that no process has opened yet, and a word of its last prompt."""
    bench.client.call("session/search", query="any")  # or the index's work on earlier sessions would be timed
    (bench.home.workspace / "notes.txt").unlink(missing_ok=True)
    session, count = long_session(bench.home, bench.client, bench.server, events)
    return session, f"n{count}"


def resume(bench, events):
    session, word = long(bench, events)
    took = bench.turn(session=session)
    assert any(word in it for it in bench.seen.user_texts)
    return took


def compaction(bench, events):
    took = bench.turn([OVERFLOW], session=long(bench, events)[0])
    assert bench.logged("context/compacted") and any("In short." in it for it in bench.seen.user_texts)
    return took


def fork(bench, events):
    bench.surface.enter(session := long(bench, events)[0])
    took, forked = bench.time(bench.surface.fork)
    (made,) = of(bench.client.read(forked), "session/fork")
    assert made["parent"] == session
    return took


def search(bench, events):
    session, word = long(bench, events)
    bench.surface.enter(None)
    took, found = bench.time(bench.surface.search, word)
    assert session in found, found
    return took


def open_(bench, events):
    session, word = long(bench, events)
    bench.surface.enter(None)
    took, shown = bench.time(bench.surface.open, session, word)
    assert word in shown
    return took


def export(bench, events):
    bench.surface.enter(long(bench, events)[0])
    took, text = bench.time(bench.surface.export)
    assert json.loads(text.splitlines()[-1])["seq"] >= events and text.count("\n") >= events
    return took


# name: the usual amount, what it counts, and the work. A word is about 10 bytes.
BY_DIALECT = {
    "tokens": (1000, "streamed", lambda bench, count: bench.turn(answer=bench.words(count))),
    "prompt": (2000, "words", prompt),
    "reasoning": (2000, "words", reasoning),
    "reads": (10, "steps", reads),
    "parallel": (10, "reads in one step", lambda bench, count: reads(bench, count, together=True)),
    "write": (3000, "words", write),
    "image": (300, "kB", image),
}
WORK = BY_DIALECT | {
    "turns": (1, "in new sessions", turns),
    "edit": (5000, "words in the file, 5 edits", edit),
    "grep": (1000, "files", lambda bench, count: find(bench, count, "grep", r"needle_\d+")),
    "glob": (1000, "files", lambda bench, count: find(bench, count, "glob", "**/*.rs")),
    "commands": (5, "steps", commands),
    "output": (50_000, "words", output),
    "approvals": (2, "commands", approvals),
    "subagents": (1, "at once", subagents),
    "todos": (10, "items, 5 lists", todos),
    "jobs": (2, "in turn", jobs),
    "terminal": (1, "lines typed", terminal),
    "fetch": (10_000, "words", fetch),
    "mcp": (5, "calls", mcp),
    "cancel": (500, "tokens into a stream", cancel),
    "resume": (1000, "events", resume),
    "compaction": (1000, "events", compaction),
    "fork": (1000, "events", fork),
    "search": (1000, "events", search),
    "open": (1000, "events", open_),
    "export": (1000, "events", export),
}
OUTSIDE_TURNS = ("cancel", "fork", "search", "open", "export")

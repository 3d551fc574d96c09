import contextlib
import shutil
import threading

import apsw
import pytest
import trio

from callboard.storage import database, wal, writer
from callboard.storage.events import Chunk, Damaged, Input, Settings
from callboard.storage.log import open_log
from callboard.storage.rows import Summary
from callboard.storage.secrets import Secrets
from callboard.storage.writer import Write
from callboard.supervisor.cell import open_root
from callboard.supervisor.refusal import Refused

SETTINGS = Settings("/", "a/b", "read-only")
INPUT = Input("in", "hello", "queue", "run")


@contextlib.asynccontextmanager
async def opened(home, owner="run"):
    logs, ready = [], trio.Event()

    async def body(cell):
        logs.append(await open_log(cell, home, owner, Secrets()))
        ready.set()
        await trio.sleep_forever()

    async with open_root("log", body):
        await ready.wait()
        yield logs[0]


async def start(log, session="s"):
    await log.create(Summary(session, None, 1.0, 1.0, "", "idle", None, "/", "a/b", "read-only"), SETTINGS)
    return log.claim(session)


def write(log, pen, *events):
    return Write(pen, [log.seal(event)[1] for event in events], any(event.durable for event in events))


def outside(home):
    return contextlib.closing(apsw.Connection(str(home / database.FILE)))


async def test_the_file_is_private_versioned_and_in_wal_mode(tmp_path):
    async with opened(tmp_path):
        assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}
    with outside(tmp_path) as db:
        assert [db.execute(f"PRAGMA {it}").fetchone()[0] for it in ("journal_mode", "user_version")] == ["wal", 1]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        ("PRAGMA user_version = 99", "has format 99"),
        ("PRAGMA application_id = 7", "other program"),
        (None, "not a data"),
    ],
)
async def test_a_file_that_is_not_ours_to_read_is_refused_and_left_alone(tmp_path, spoil, message):
    async with opened(tmp_path):
        pass
    if spoil:
        with outside(tmp_path) as db:
            db.execute(spoil)
    else:
        (tmp_path / database.FILE).write_bytes(b"nonsense" * 1000)
    before = (tmp_path / database.FILE).read_bytes()
    with pytest.raises(Refused, match=message):
        async with opened(tmp_path):
            pass
    assert (tmp_path / database.FILE).read_bytes() == before


async def test_a_migration_is_all_or_nothing(tmp_path, monkeypatch):
    async with opened(tmp_path) as log:
        await start(log)
    monkeypatch.setattr(database, "SCHEMA", shutil.copytree(database.SCHEMA, tmp_path / "schema"))
    monkeypatch.setattr(database, "FORMAT", following := database.FORMAT + 1)
    (step := tmp_path / f"schema/{following}.sql").write_text("CREATE TABLE notes (a); DELETE FROM events; NONSENSE")
    with pytest.raises(Refused, match="syntax error"):
        async with opened(tmp_path):
            pass
    step.write_text("CREATE TABLE notes (a)")
    async with opened(tmp_path) as log:
        assert [entry.event() for entry in log.read("s", 0)[0]] == [SETTINGS]
        assert log.reader.db.pragma("user_version") == following


async def test_what_waits_goes_into_one_transaction_and_only_a_durable_one_leaves_the_thread(tmp_path):
    async with opened(tmp_path) as log:
        pens, commits = [await start(log, f"s{n}") for n in range(50)], []
        db = log.writer._db
        db.set_commit_hook(lambda: commits.append(threading.current_thread() is threading.main_thread()) or False)
        for event in (Chunk("text", "a"), INPUT):
            for pen in pens:
                log.writer.send(write(log, pen, event))
            await pens[-1].flushed()
        assert commits == [True, False]
        assert {pen.head for pen in pens} == {3}


async def test_a_lock_held_elsewhere_does_not_hold_up_trio_and_nothing_is_seen_early(tmp_path):
    async with opened(tmp_path) as log:
        pen, cursor = await start(log), log.follow("s")
        with outside(tmp_path) as db:
            db.execute("BEGIN IMMEDIATE")
            log.writer.send(write(log, pen, Chunk("text", "a")))
            await trio.sleep(0.05)
            assert not cursor.behind
        assert [entry.seq for entry in await cursor.next()] == [2]


async def test_the_log_commits_while_all_of_trio_s_threads_are_taken(tmp_path):
    async with opened(tmp_path) as log:
        pen, limiter = await start(log), trio.to_thread.current_default_thread_limiter()
        limiter.total_tokens = 1
        with trio.fail_after(10):
            async with limiter:
                await log.request(write(log, pen, INPUT))
        assert log.reader.head(pen.key) == 2


async def test_no_position_reaches_into_a_neighbouring_session(tmp_path):
    async with opened(tmp_path) as log:
        pens = [await start(log, name) for name in "abc"]
        for pen in (pens[0], pens[2]):
            await log.request(write(log, pen, INPUT))
        found = log.reader.page_before(pens[1].key, -(1 << 33), 1 << 40, 10, brief=False)
        assert [entry.event() for entry in found] == [SETTINGS]
        assert log.reader.head(pens[1].key) == 1 and not log.reader.waiting(pens[1].key, 1 << 40)


async def test_listing_reads_no_event(tmp_path):
    async with opened(tmp_path) as log:
        for number in range(5):
            await start(log, f"s{number}")
        tables = set()
        log.reader.db.authorizer = lambda _, table, *rest: tables.add(table) or 0
        assert [it.session for it in log.sessions(2)] == ["s4", "s3"]
        assert [it.session for it in log.sessions(9, before="s3")] == ["s2", "s1", "s0"]
        assert tables - {None} == {"sessions"}


async def test_one_process_owns_a_session_and_another_can_follow_it(tmp_path):
    async with opened(tmp_path, "run") as first, opened(tmp_path, "daemon") as second:
        pen, cursor = await start(first), second.follow("s", 0)
        with pytest.raises(Refused, match=r"in use by `callboard run` \(run, pid \d+\)"):
            second.claim("s")
        await first.request(write(first, pen, INPUT))
        seen = []
        while len(seen) < 2:
            seen += [entry.event() for entry in await cursor.next()]
        assert seen == [SETTINGS, INPUT]
        first.release(pen)
        assert second.claim("s").head == 2


async def test_a_stalled_cursor_pins_no_wal_and_catches_up(tmp_path):
    async with opened(tmp_path) as log:
        pen, cursor, largest = await start(log), log.follow("s", 0), 0
        seqs = [entry.seq for entry in cursor.take()]
        for _ in range(400):
            log.writer.send(write(log, pen, *[Chunk("text", "x" * 50_000)] * 10))
            await pen.flushed()
            largest = max(largest, (tmp_path / f"{database.FILE}-wal").stat().st_size)
            if len(seqs) == 1:
                seqs += [entry.seq for entry in cursor.take()]
        assert largest < 1.2 * 4096 * wal.CHECKPOINT_PAGES < 20 << 20
        while cursor.behind:
            seqs += [entry.seq for entry in cursor.take()]
        assert seqs == list(range(1, 4002))


async def test_damaged_and_missing_rows_are_read_as_such(tmp_path):
    async with opened(tmp_path) as log:
        await log.request(write(log, await start(log), *(Chunk("text", letter) for letter in "abcd")))
        log.reader.db.execute("PRAGMA query_only = OFF")
        log.reader.db.execute("UPDATE events SET data = replace(data, '\"a', '\"A') WHERE seq = 2")
        log.reader.db.execute("DELETE FROM events WHERE seq = 4")
        events = [entry.event() for entry in log.read("s", 1)[0]]
    assert events == [Damaged("assistant/chunk"), Chunk("text", "b"), Damaged(""), Chunk("text", "d")]


async def test_a_refused_write_is_not_taken_for_the_commit_of_the_one_before_it(tmp_path, monkeypatch):
    def full(*_):
        raise apsw.FullError("full")

    async def act_once_committed():
        await pen.flushed()
        with outside(tmp_path) as db:
            assert db.execute("SELECT type FROM events").get == ["session/settings", "assistant/chunk"]

    async with opened(tmp_path) as log, trio.open_nursery() as nursery:
        pen = await start(log)
        with monkeypatch.context() as disk, trio.fail_after(10):
            disk.setattr(writer.Writer, "_end", full)
            log.writer.send(write(log, pen, Chunk("text", "held")))
            with pytest.raises(Refused, match="disk is full"):
                await log.request(write(log, pen, INPUT))
            assert pen.done == 0
            nursery.start_soon(act_once_committed)
            await trio.sleep(0.05)


async def test_a_stopped_log_refuses_and_keeps_nobody_waiting(tmp_path):
    async with opened(tmp_path) as log:
        pass
    with trio.fail_after(5), pytest.raises(Refused, match="has stopped"):
        await log.transact(lambda db: None)

"""The record of auxiliary calls, and each session's limits on them.

Every check is made in the transaction that acts on it, so racing callers are served one by one, in this process or
across several. Totals are always summed from the rows.
"""

import re
import secrets
import time
from collections.abc import Callable
from typing import Any, Literal, get_args

import apsw
import attrs

from callboard.storage import database
from callboard.storage.answers import Policy
from callboard.storage.events import Usage
from callboard.storage.log import Log
from callboard.storage.owners import UNSIGNED

CallState = Literal["running", "succeeded", "failed", "cancelled", "interrupted"]
Category = Literal["quota", "context_window", "aborted", "error", "conflict", "limit", "unavailable"]


@attrs.frozen
class CallFailure:
    category: Category
    code: str


@attrs.frozen
class Record:
    call: str
    state: CallState
    usage: Usage = Usage()
    usage_recorded: bool = False
    """Tells a report of nothing from no report."""
    failure: CallFailure | None = None


def _listed(kind: Any) -> str:
    return ", ".join(f"'{name}'" for name in get_args(kind))


_FENCE = "(session, session_created) = (SELECT session, created FROM sessions WHERE session = :session)"
_USED = "uncached_input + output + cache_read + cache_write"
_VALID = f"""
    state IN ({_listed(CallState)}) AND usage_recorded IN (0, 1) AND (usage_recorded OR {_USED} = 0)
    AND min(reserved, uncached_input, output, cache_read, cache_write) >= 0
    AND (state IN ('running', 'succeeded')) = (failure_category IS NULL)
    AND (failure_category IS NULL) = (failure_code IS NULL)
    AND coalesce(failure_category, 'error') IN ({_listed(Category)})
"""
_RECORD = "state, uncached_input, output, cache_read, cache_write, usage_recorded, failure_category, failure_code"


def without_path(model: str) -> str:
    """A local server's model can be named by its path, which the ledger must not hold."""
    return re.sub(r"(?<=/)(?:[/~.]|\w:[/\\])(?:.*[/\\])?", "", model, count=1)


def refused(call: str, category: Category, code: str) -> Record:
    return Record(call, "failed", failure=CallFailure(category, code))


class Ledger:
    def __init__(self, log: Log, defaults: Policy, most_rows: int) -> None:
        self._log, self._defaults, self._most_rows = log, defaults, most_rows

    def take_lock(self) -> int:
        """A row that is `running` names a lock. If nobody holds that, its owner has died."""
        while not self._log.owners.take(lock := UNSIGNED + secrets.randbits(50)):
            pass
        return lock

    def release_lock(self, lock: int) -> None:
        self._log.owners.release(lock)

    async def begin(self, call: str, session: str, purpose: str, model: str, lock: int) -> tuple[Record, bool]:
        """Put a `running` row on disk, or say why not. The flag is set if this call has been made before."""
        given = {"call": call, "session": session, "purpose": purpose, "model": without_path(model), "lock": lock}

        def begin(db: apsw.Connection) -> tuple[Record, bool]:
            if code := _fault(db, session):
                return refused(call, "unavailable", code), False
            self._interrupt_orphans(db)
            same = f"SELECT {_FENCE} AND purpose = :purpose, {_RECORD} FROM auxiliary_calls WHERE call = :call"
            if found := db.execute(same, given).get:
                if not found[0] or found[1] == "running":
                    return refused(call, "conflict", "CALL_ACTIVE" if found[0] else "CALL_ID_REUSED"), False
                return _record(call, *found[1:]), True
            counts = f"SELECT count(*), total(state = 'running') FROM auxiliary_calls WHERE {_FENCE}"
            (calls, running), policy = db.execute(counts, given).get, self._policy(db, session)
            for used, limit, code in (
                (calls, self._most_rows, "LEDGER_ROWS"),
                (calls, policy.total_calls, "TOTAL_CALLS"),
                (running, policy.concurrent_calls, "CONCURRENT_CALLS"),
            ):
                if limit is not None and used >= limit:
                    return refused(call, "limit", code), False
            db.execute(
                "INSERT INTO auxiliary_calls (call, session, session_created, purpose, model, state, lock, started) "
                "SELECT :call, session, created, :purpose, :model, 'running', :lock, :now "
                "FROM sessions WHERE session = :session",
                given | {"now": time.time()},
            )
            return Record(call, "running"), False

        return await self._log.transact(begin, durable=True)

    async def reserve(self, call: str, session: str, tokens: int) -> bool:
        def reserve(db: apsw.Connection) -> bool:
            held = f"SELECT total(iif(state = 'running', max(reserved, {_USED}), {_USED})) FROM auxiliary_calls"
            limit = self._policy(db, session).total_tokens
            if limit is not None and db.execute(f"{held} WHERE {_FENCE}", {"session": session}).get + tokens > limit:
                return False
            db.execute("UPDATE auxiliary_calls SET reserved = ? WHERE call = ?", (tokens, call))
            return db.changes() > 0

        return await self._log.transact(reserve)

    async def update(self, record: Record, lock: int) -> None:
        """Bring a running call's row up to date. What it says has happened, so a full disk only delays it."""
        failure, ended = record.failure, None if record.state == "running" else time.time()
        values = (record.state, *attrs.astuple(record.usage), record.usage_recorded)
        values += (failure.category, failure.code) if failure else (None, None)
        change = f"UPDATE auxiliary_calls SET ({_RECORD}, ended) = ({', '.join('?' * 9)}) WHERE call = ? AND lock = ?"
        await self._log.transact(lambda db: db.execute(change, (*values, ended, record.call, lock)), insist=True)

    async def interrupt_orphans(self) -> None:
        if self._orphans(self._log.reader.all):
            await self._log.transact(self._interrupt_orphans)

    def find(self, call: str) -> Record | None:
        found = self._log.reader.value(f"SELECT {_RECORD} FROM auxiliary_calls WHERE call = ?", call)
        return _record(call, *found) if found else None

    def fault(self, session: str) -> str | None:
        """The code for why no call can be made for this session."""
        return _fault(self._log.reader.db, session)

    def policy(self, session: str) -> Policy:
        self._log.reader.key(session)
        return self._policy(self._log.reader.db, session)

    async def set_policy(self, session: str, policy: Policy) -> None:
        self._log.reader.key(session)
        change = (
            "INSERT OR REPLACE INTO auxiliary_policies SELECT session, created, ?, ?, ? FROM sessions WHERE session = ?"
        )
        await self._log.transact(lambda db: db.execute(change, (*attrs.astuple(policy), session)), durable=True)

    def _policy(self, db: apsw.Connection, session: str) -> Policy:
        query = f"SELECT concurrent_calls, total_calls, total_tokens FROM auxiliary_policies WHERE {_FENCE}"
        own = db.execute(query, {"session": session}).get or (None, None, None)
        return Policy(
            *(usual if it is None else it for it, usual in zip(own, attrs.astuple(self._defaults), strict=True))
        )

    def _orphans(self, run: Callable[[str], Any]) -> list[tuple[int]]:
        running = run("SELECT lock FROM auxiliary_calls WHERE state = 'running'")
        return [(lock,) for (lock,) in running if not (UNSIGNED <= lock < 1 << 56 and self._log.owners.held(lock))]

    def _interrupt_orphans(self, db: apsw.Connection) -> None:
        db.executemany(
            "UPDATE auxiliary_calls SET state = 'interrupted', failure_category = 'aborted', "
            "failure_code = 'INTERRUPTED', ended = unixepoch('subsec') WHERE state = 'running' AND lock = ?",
            self._orphans(db.execute),
        )


def _fault(db: apsw.Connection, session: str) -> str | None:
    def exists(rows: str) -> bool:
        return bool(db.execute(f"SELECT EXISTS (SELECT 1 FROM {rows})", {"session": session}).get)

    if db.pragma("user_version") != database.FORMAT:  # a newer version may have migrated the file under us
        return "WRONG_FORMAT"
    if not exists("sessions WHERE session = :session"):
        return "NO_SESSION"
    if exists(f"auxiliary_calls WHERE {_FENCE} AND NOT ({_VALID})") or exists(
        f"auxiliary_policies WHERE {_FENCE} AND (concurrent_calls < 0 OR total_calls < 0 OR total_tokens < 0)"
    ):
        return "INVALID_ROW"
    return None


def _record(call: str, state: CallState, *row: Any) -> Record:
    *buckets, recorded, category, code = row
    return Record(call, state, Usage(*buckets), bool(recorded), CallFailure(category, code) if category else None)

"""The auxiliary runtime as a service: it keeps one supervised actor for each call in flight."""

import contextlib
import re

import attrs
import trio

from callboard.actors.auxiliary_call import AuxiliaryCall, outcome_of
from callboard.actors.seams.agent import DELETED
from callboard.actors.seams.auxiliary import Auxiliary, ModelConfig, Outcome, Prepare, Question
from callboard.actors.seams.models import Models
from callboard.storage.answers import Capability, Policy
from callboard.storage.ledger import CallState, Category, Ledger, refused
from callboard.storage.log import Log
from callboard.supervisor.cell import Cell
from callboard.supervisor.compose import plugin
from callboard.supervisor.hooks import Hooks
from callboard.supervisor.refusal import Refused
from callboard.supervisor.registry import Registry

PURPOSES = ("clarify", "compaction", "session-title")
_NAME = re.compile(r"[a-zA-Z0-9_.:-]{1,128}")
"""For ids and purposes, which the ledger keeps: no room for a sentence or a path."""
_FAULTS = {
    "WRONG_FORMAT": "The log has another format than this version's. Restart with the version that changed it.",
    "INVALID_ROW": "The ledger has an invalid row for this session.",
}


@attrs.frozen(eq=False, repr=False)
class Config:
    concurrent_calls: int = 4
    """At once, for a session that has no limit of its own; as are the next two."""
    total_calls: int = 10_000
    """In all."""
    total_tokens: int = 1_000_000_000
    """Recorded usage plus the reservations in flight."""
    ledger_rows: int = 10_000
    """For one session. No row is dropped to make room: further calls are refused."""


class Purposes(Registry[None]):
    pass


class Runtime:
    def __init__(self, cell: Cell, log: Log, ledger: Ledger, models: Models) -> None:
        self.withdrawn = False
        self._cell, self._log, self._ledger, self._models = cell, log, ledger, models
        self._purposes = Purposes()
        self._running: dict[str, Cell] = {}
        self._sessions: dict[str, str] = {}

    def register_purpose(self, purpose: str) -> None:
        if not _NAME.fullmatch(purpose):
            raise Refused("config", f"{purpose!r} cannot be a purpose: use letters, digits and hyphens.")
        self._purposes.add(purpose, None)

    async def run(
        self, call: str, session: str, purpose: str, model: ModelConfig, request: Question | Prepare
    ) -> Outcome:
        def refuse(category: Category, code: str) -> Outcome:
            return outcome_of(refused(call, category, code))

        await trio.lowlevel.checkpoint_if_cancelled()
        if self.withdrawn or self._cell.state != "running":
            return refuse("unavailable", "SERVICE_WITHDRAWN")
        if not _NAME.fullmatch(call):
            return refuse("error", "INVALID_CALL_ID")
        if purpose not in PURPOSES and purpose not in self._purposes:
            return refuse("error", "UNKNOWN_PURPOSE")
        if call in self._running:
            return refuse("conflict", "CALL_ACTIVE")
        try:
            own = self._log.summary(session).model
        except Refused as refusal:
            return refuse("unavailable", "NO_SESSION" if refusal.code == "not_found" else "STORAGE")
        actor = AuxiliaryCall(self._ledger, self._models, call, session, purpose, model.model or own, model, request)
        child = self._running[call] = self._cell.spawn(call, actor.run, on_exit=lambda _: self._ended(call))
        self._sessions[call] = session
        try:
            await child.ended.wait()
        finally:
            child.cancel()
            with trio.CancelScope(shield=True):
                await child.ended.wait()
        return actor.outcome

    def _ended(self, call: str) -> None:
        del self._running[call], self._sessions[call]

    def abandon(self, session: str) -> None:
        for call, child in self._running.items():
            if self._sessions[call] == session:
                child.cancel()

    async def cancel(self, call: str) -> CallState | None:
        self._require_live()
        if child := self._running.get(call):
            child.cancel()
            await child.ended.wait()
        await self._ledger.interrupt_orphans()
        record = self._ledger.find(call)
        if record and record.state == "running" and not child:
            raise Refused("busy", f"The call {call} belongs to another process.")
        return record.state if record and record.state != "running" else "cancelled" if child else None

    def policy(self, session: str) -> Policy:
        self._require_live()
        return self._ledger.policy(session)

    async def set_policy(self, session: str, policy: Policy) -> None:
        self._require_live()
        await self._ledger.set_policy(session, policy)

    async def capability(self, session: str) -> Capability:
        try:
            self._require_live()
            self._log.require_room()
            if fault := self._ledger.fault(session):
                return Capability(False, _FAULTS.get(fault, fault))
            await self._ledger.interrupt_orphans()
        except Refused as refusal:
            return Capability(False, refusal.message)
        return Capability(True)

    def _require_live(self) -> None:
        if self.withdrawn:
            raise Refused("unavailable", "The auxiliary service has been withdrawn.")


@plugin
async def auxiliary(cell: Cell, config: Config, hooks: Hooks, log: Log, models: Models) -> Auxiliary:
    try:
        ledger = Ledger(
            log, Policy(config.concurrent_calls, config.total_calls, config.total_tokens), config.ledger_rows
        )
    except ValueError as error:
        raise Refused("config", f"Row {cell.name!r}: {error}") from None
    with contextlib.suppress(Refused):  # on a full disk; the next call or snapshot tries again
        await ledger.interrupt_orphans()
    service = Runtime(cell, log, ledger, models)
    cell.defer(lambda: setattr(service, "withdrawn", True))
    hooks.on(DELETED)(service.abandon)
    return service

"""The actor for one auxiliary call: put it on record, prepare it, admit its tokens, stream it, record its end."""

import contextlib
import logging
import re

import attrs
import trio

from callboard.actors.seams.auxiliary import LONGEST_OUTPUT, ModelConfig, Outcome, Prepare, Question, Resolved
from callboard.actors.seams.models import Failure, Models
from callboard.storage.codec import storable
from callboard.storage.events import AssistantMessage, Chunk, UsageReport
from callboard.storage.ledger import CallFailure, CallState, Category, Ledger, Record, refused
from callboard.storage.transcript import Request
from callboard.supervisor.cell import Cell
from callboard.supervisor.refusal import Refused

logger = logging.getLogger("callboard")

FINISH_S = 5
"""How long the end of a call waits for a log that cannot be written. The write itself is kept."""
_CATEGORIES: dict[str, Category] = {
    "QUOTA": "quota",
    "CONTEXT_WINDOW_EXCEEDED": "context_window",
    "NO_PROVIDER": "unavailable",
}
_ABORTED = CallFailure("aborted", "ABORTED")


def outcome_of(record: Record, replayed: bool = False) -> Outcome:
    return Outcome(record.call, record.state, record.usage, record.usage_recorded, record.failure, replayed)


@attrs.define(eq=False, repr=False)
class AuxiliaryCall:
    _ledger: Ledger
    _models: Models
    _call: str
    _session: str
    _purpose: str
    _label: str
    _config: ModelConfig
    _request: Question | Prepare
    outcome: Outcome = attrs.field(init=False)
    _record: Record = attrs.field(init=False)
    _lock: int = 0
    _texts: list[str] = attrs.Factory(list)
    _units: int = 0
    _truncated: bool = False

    def __attrs_post_init__(self) -> None:
        self.outcome = outcome_of(Record(self._call, "cancelled", failure=_ABORTED))

    async def run(self, cell: Cell) -> None:
        self._lock = self._ledger.take_lock()
        cell.defer(lambda: self._ledger.release_lock(self._lock))
        try:
            with trio.CancelScope(shield=True):  # or the row could be written with nobody to finish it
                self._record, replayed = await self._ledger.begin(
                    self._call, self._session, self._purpose, self._label, self._lock
                )
        except Refused:
            self._record, replayed = refused(self._call, "unavailable", "STORAGE"), False
        if self._record.state != "running":
            self.outcome = outcome_of(self._record, replayed)
            return
        failure: CallFailure | None = _ABORTED
        try:
            await trio.lowlevel.checkpoint_if_cancelled()
            failure = await self._attempt()
        except Exception as error:
            # Only its type: what a plugin or a provider raises can quote the prompt.
            logger.error("The auxiliary call %s failed with %s", self._call, type(error).__name__)
            failure = (
                CallFailure("unavailable", "STORAGE")
                if isinstance(error, Refused) and error.code in ("storage", "disk_full")
                else CallFailure("error", "CRASHED")
            )
        finally:
            await self._finish(failure)

    async def _attempt(self) -> CallFailure | None:
        try:
            defaults = self._models.choose(self._label)
        except Refused:
            return CallFailure("unavailable", "NO_PROVIDER")
        config = self._config
        model = attrs.evolve(
            defaults, max_tokens=config.max_tokens or defaults.max_tokens, effort=config.effort or defaults.effort
        )
        question = self._request
        if not isinstance(question, Question):
            question = await question(Resolved(model, model.context_window, defaults))
        try:
            question = storable(question, Question)
        except Refused:
            return CallFailure("error", "INVALID_REQUEST")
        calls = any(isinstance(it, AssistantMessage) and it.tool_calls for it in question.messages)
        if calls or not question.messages or min(attrs.astuple(question.reservation)) < 0:
            return CallFailure("error", "INVALID_REQUEST")
        if not await self._ledger.reserve(self._call, self._session, question.reservation.total):
            gone = self._ledger.find(self._call) is None
            return CallFailure("unavailable", "NO_SESSION") if gone else CallFailure("limit", "TOTAL_TOKENS")
        request = Request(model, question.system, (), question.messages, frozenset(range(len(question.messages))))
        link = self._models[model.provider].connect()
        try:
            reply = await link.stream(request, self._take)
        finally:
            with trio.move_on_after(FINISH_S, shield=True):
                await link.aclose()
        if isinstance(reply, Failure):
            code = reply.code if re.fullmatch(r"[A-Z_]{1,64}", reply.code) else "UNKNOWN"
            return CallFailure(_CATEGORIES.get(code, "error"), code)
        self._truncated = reply.truncated
        return CallFailure("limit", "OUTPUT_TOO_LONG") if self._units > LONGEST_OUTPUT else None

    async def _take(self, item: Chunk | UsageReport) -> None:
        if isinstance(item, UsageReport):
            self._record = attrs.evolve(self._record, usage=item.usage, usage_recorded=True)
            await self._ledger.update(self._record, self._lock)
        elif item.kind == "text":  # past the limit it is still read to its end, for the sake of its usage
            self._units += len(item.text.encode("utf-16-le", "replace")) // 2
            self._texts += [item.text] * (self._units <= LONGEST_OUTPUT)

    async def _finish(self, failure: CallFailure | None) -> None:
        state: CallState = "succeeded" if failure is None else "cancelled" if failure is _ABORTED else "failed"
        record = attrs.evolve(self._record, state=state, failure=failure)
        output = None if failure else "".join(self._texts)
        self.outcome = attrs.evolve(outcome_of(record), output=output, truncated=self._truncated)
        with trio.move_on_after(FINISH_S, shield=True), contextlib.suppress(Refused):
            await self._ledger.update(record, self._lock)

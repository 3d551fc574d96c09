"""The actor for one session.

It reads its mailbox, asks `decide` what should be going on, and starts a child for whatever is not. Children
report back by mail. It awaits nothing but the log, so it can always be reached.
"""

import contextlib
import functools
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import attrs
import trio

from callboard.actors import turn
from callboard.actors.errands import run_errand
from callboard.actors.handle import CHORE, Handle
from callboard.actors.journal import Journal
from callboard.actors.model_call import ask_model
from callboard.actors.seams.agent import STATUS, TURN
from callboard.actors.stage import Report, Services, Stage
from callboard.actors.state import State, Turn
from callboard.actors.step import finish_turn, prepare_step
from callboard.actors.tool_call import call_tool
from callboard.storage.answers import Cancelled
from callboard.storage.events import TurnCancel, TurnStart
from callboard.storage.writer import Pen
from callboard.supervisor.cell import Cell
from callboard.supervisor.mailbox import Answer, Mailbox
from callboard.supervisor.refusal import Refused
from callboard.supervisor.signal import Signal

T = TypeVar("T")

MAILBOX = 1000
_NO_DEADLINE = contextlib.nullcontext()
_STOPPING = "stopping:"
_LEAD = "lead"
"""The one child at a time that takes the turn forward: a hook between steps, or the model call."""


@attrs.frozen(eq=False, repr=False)
class Limits:
    parallel_calls: int
    idle_s: float


@attrs.frozen(eq=False, repr=False)
class Ask:
    """Something to do with the journal in hand, between other messages."""

    act: Callable[[Journal], Awaitable[Any]]
    answer: Answer[Any] = attrs.Factory(Answer)


@attrs.frozen(eq=False)
class Cancel:
    keep_queue: bool
    turn: int | None
    call: str | None
    why: TurnCancel
    jobs: bool
    answer: Answer[Cancelled] = attrs.Factory(Answer)

    def misses(self, current: Turn | None) -> bool:
        return self.turn is not None and (current is None or current.number != self.turn)


@attrs.frozen(eq=False, repr=False)
class Done:
    role: str
    child: Cell | None


class Session:
    """This object, with its mailbox and its claim on the log, outlives the restarts of `run`."""

    _cell: Cell
    _stage: Stage
    journal: Journal
    """The last that was loaded."""

    def __init__(
        self, session: str, services: Services, limits: Limits, retire: Callable[[Refused | None], None]
    ) -> None:
        self.id = session
        self.mailbox: Mailbox[Ask | Cancel | Done] = Mailbox(MAILBOX)
        self.draining = self.deleted = False
        self.agent = Handle(self, services)
        self._services, self._limits, self._retire = services, limits, retire
        self._pen: Pen | None = None
        self._journal: Journal | None = None
        self._work: dict[str, Cell] = {}
        self.aside: dict[str, Cell] = {}
        """Children that are no part of the turn: jobs, and chores such as a compaction that was asked for."""
        self._cancels_in_mail = 0
        self._cancelling: dict[Cancel, Cancelled] = {}
        self.changed = Signal()

    async def ask(self, act: Callable[[Journal], Awaitable[T]]) -> T:
        self._services.log.require_room()
        self.mailbox.offer(message := Ask(act))
        answer: T = await message.answer.wait()
        return answer

    async def cancel(
        self, keep_queue: bool, turn: int | None, call: str | None, why: TurnCancel, jobs: bool
    ) -> Cancelled:
        """The work stops now, whatever is in the mailbox or wrong with the log. Nothing starts until it is read."""
        self._halt(message := Cancel(keep_queue, turn, call, why, jobs))
        self._cancels_in_mail += 1
        self.mailbox.tell(message)
        return await message.answer.wait()

    def poke(self) -> None:
        """Have the actor look at its state again."""
        if not self.mailbox:
            self.mailbox.tell(Done("", None))

    async def drain(self) -> None:
        """Let tool calls that have begun finish. Stop all else, for the next start to take up."""
        self.draining = True
        if self._pen and self._journal and (ours := [it for it in self.journal.state.errands if it.owner != "daemon"]):
            self.agent.add(*turn.stop(self.journal.state, ours))
        for role, child in (*self._work.items(), *self.aside.items()):
            pending = self.journal.state.pending(role.removeprefix("call:"))
            if not (pending and pending.begun) or pending.begun == "rejoin":
                child.cancel()
        await self.changed.until(lambda: not (self._work or self.aside or self._stops()))
        await self._flush()

    def _stops(self) -> object:
        return self._pen and self._journal and self._journal.state.stops

    def close(self, why: Refused) -> None:
        """After the last run: turn away whoever still waits, and let go of the log."""
        while self.mailbox:
            if not isinstance(message := self.mailbox.take(), Done):
                message.answer.give(why)
        for cancel in self._cancelling:
            cancel.answer.give(why)
        if self._pen:
            self._services.log.release(self._pen)
        self._pen = None

    def unlink(self) -> None:
        """Once its cell has ended: drop what refers back here, or the history would wait for a full collection."""
        for name in ("agent", "_stage", "_cell", "_retire"):
            vars(self).pop(name, None)

    # The actor

    async def run(self, cell: Cell) -> None:
        self._cell, self._journal, cell.mailbox = cell, None, self.mailbox
        cell.defer(self._wind_up)
        if self._pen and self._pen.broken:  # no restart would mend it
            return self._retire(self._pen.broken)
        if self._pen:
            await self._load(self._pen, owner_died=False)
        while True:
            if self._pen and self._journal:
                self._advance(self._journal)
                await self._journal.checkpoint()
                await self._answer_and_let_go(self._pen)
            self.changed.notify()
            with _NO_DEADLINE if self._pen else trio.move_on_after(0 if self.deleted else self._limits.idle_s):
                await self.mailbox.wait()
            if not self.mailbox:
                return self._retire(None)
            for _ in range(len(self.mailbox)):
                await self._handle(self.mailbox.take())

    async def _wind_up(self) -> None:
        self._work, self.aside = {}, {}
        self.changed.notify()
        if self._journal:
            await self._stage.aclose()
        await self._flush()

    async def _flush(self) -> None:
        if self._pen:
            with contextlib.suppress(Refused):
                await self._pen.flushed(patient=False)

    async def _handle(self, message: Ask | Cancel | Done) -> None:
        if isinstance(message, Done):
            return self._record(message)
        self._cancels_in_mail -= isinstance(message, Cancel)
        try:
            journal = await self._own()
            if isinstance(message, Ask):
                message.answer.give(await message.act(journal))
            else:
                self._cancelling[message] = self._cancel(journal, message)
        except Refused as refusal:
            message.answer.give(refusal)
            if self._pen and not self._journal:
                raise
        except BaseException:
            message.answer.give(Refused("unavailable", "The session stopped before it could answer. Ask again."))
            raise

    async def _own(self) -> Journal:
        if self.deleted:
            raise Refused("not_found", f"Session {self.id} was deleted.")
        if self._pen is None:
            self._pen = self._services.log.claim(self.id)
            if self._journal and (self._journal.pen.key, self._journal.pen.head) == (self._pen.key, self._pen.head):
                self._journal.pen = self._pen  # no other process has been here
            else:
                await self._load(self._pen, owner_died=not self._pen.resumed)
        assert self._journal
        return self._journal

    async def _load(self, pen: Pen, owner_died: bool) -> None:
        log, hooks = self._services.log, self._services.hooks
        if self._journal:
            self._journal = None
            await self._stage.aclose()
        await pen.flushed()
        journal = Journal(log, pen, log.summary(self.id), lambda summary: hooks.emit(STATUS, summary))
        await journal.load()
        journal.append(*turn.recover(journal.state, owner_died, time.time()))
        self._journal = self.journal = journal
        self._stage = Stage(self._services, self.agent, journal)
        if journal.state.turn:
            hooks.emit(TURN, self.agent)

    def _advance(self, journal: Journal) -> None:
        while not self._cancels_in_mail:
            for cancel in self._cancelling:
                pending = journal.state.pending(cancel.call or "")
                if pending and not pending.held and f"call:{cancel.call}" not in self._work:
                    result = attrs.evolve(turn.cut_short(pending, True), details={"by": cancel.why.by})
                    journal.append(turn.finish(journal.state, pending.call.call, result))
            if journal.state.jobs:
                self._tend_errands(journal.state)
            match turn.decide(journal.state, self._services.owner):
                case turn.Record(event) if not (self.draining and isinstance(event, TurnStart)):
                    journal.append(event)
                    if isinstance(event, TurnStart):
                        self._services.hooks.emit(TURN, self.agent)
                    continue
                case turn.Settle(reason, error) if not (self._work or journal.state.stops):
                    journal.append(*turn.settle(journal.state, reason, error))
                    continue
                case turn.PrepareStep(inputs):
                    self._start(_LEAD, prepare_step, inputs)
                case turn.AskModel():
                    self._start(_LEAD, ask_model)
                case turn.RunTools(calls):
                    offered = self._services.tools.of(self.agent) if len(calls) > 1 else {}
                    parallel = {name for name, it in offered.items() if it.parallel}
                    for it in turn.runnable(calls, parallel.__contains__, self._limits.parallel_calls):
                        self._start(f"call:{it.call.call}", call_tool, it)
                case turn.Finish():
                    self._start(_LEAD, finish_turn)
            return

    def _tend_errands(self, state: State) -> None:
        for job in state.errands:
            pursuit, ending = job.job, _STOPPING + job.job
            role = ending if state.stop(job.job) else pursuit
            if role == ending and pursuit in self.aside:
                self.aside[pursuit].cancel()
            elif role not in self.aside and (role == ending or not self.draining):
                self.aside[role] = self.spawn(role, functools.partial(run_errand, self._stage, job), None)

    def _start(self, role: str, work: Callable[..., Awaitable[Report]], *args: object) -> None:
        if role not in self._work and not self.draining:
            stopped = turn.abandon if role == _LEAD else None
            self._work[role] = self.spawn(role, lambda: work(self._stage, *args), stopped)

    def spawn(self, role: str, work: Callable[[], Awaitable[Report]], if_stopped: Report | None) -> Cell:
        child = self._cell.spawn(role, lambda _: work(), on_exit=lambda child: self.mailbox.tell(Done(role, child)))
        child.result = if_stopped
        return child

    def _record(self, done: Done) -> None:
        children = self.aside if done.role in self.aside else self._work
        if done.child is None or children.get(done.role) is not done.child:
            return  # a poke, or a child of the run before this one
        del children[done.role]
        if done.child.error:
            raise done.child.error  # recovery is the one way back from any crash
        if report := done.child.result:
            self.journal.append(*report(self.journal.state))

    def _halt(self, cancel: Cancel) -> None:
        current = self._journal.state.turn if self._journal else None
        if cancel.misses(current):
            return
        hit = turn.hit_by_cancel(self._journal.state, cancel.why, cancel.jobs) if self._journal else []
        for role, child in self.aside.items() if cancel.call is None else ():
            chore, ending = role.startswith(CHORE), role.startswith(_STOPPING)
            if (chore and cancel.turn is None) or (cancel.jobs and not ending) or any(it.job == role for it in hit):
                child.cancel()
        for role, child in self._work.items() if current else ():
            if cancel.call is None or role == f"call:{cancel.call}":
                child.cancel()

    def _cancel(self, journal: Journal, cancel: Cancel) -> Cancelled:
        state, current = journal.state, journal.state.turn
        if cancel.misses(current):
            return Cancelled(None)
        self._halt(cancel)
        if cancel.call is not None:
            if not (state.pending(cancel.call) or journal.has_call(cancel.call)):
                raise Refused("not_found", f"This session has no call {cancel.call!r}.")
            return Cancelled(current.number if current and state.pending(cancel.call) else None)
        withdrawn, events = turn.withdraw(state, cancel.keep_queue, cancel.why.by)
        stops = turn.stop(state, hit := turn.hit_by_cancel(state, cancel.why, cancel.jobs), cancel.why.by)
        journal.append(*([cancel.why] if current and not current.ending else []), *events, *stops)
        return Cancelled(current.number if current else None, tuple(withdrawn), tuple(it.job for it in hit))

    async def _answer_and_let_go(self, pen: Pen) -> None:
        """Answer the cancels that have taken effect. With no work in hand, give up the session."""
        state = self.journal.state

        def over(cancel: Cancel, hit: Cancelled) -> bool:
            if state.stops:
                return False
            if cancel.call is not None:
                return (pending := state.pending(cancel.call)) is None or pending.held is not None
            stopping = any(child.cancelled for child in self.aside.values())
            return not stopping and (state.turn is None or state.turn.number != hit.turn)

        finished = [cancel for cancel, hit in self._cancelling.items() if over(cancel, hit)]
        if finished or self.journal.summary.owner is None:
            await pen.flushed()
        if self.journal.summary.owner is None and not (self.mailbox or self.aside):
            self._services.log.release(pen)
            self._pen = None
        for cancel in finished:
            cancel.answer.give(self._cancelling.pop(cancel))

"""The actor for one session.

It reads its mailbox, asks `decide` what should be going on, and starts a child for whatever is not. Children
report back by mail. It awaits nothing but the log, so it can always be reached.
"""

import contextlib
import math
import secrets
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import attrs
import trio

from callboard.actors import attachments, turn
from callboard.actors.journal import Journal
from callboard.actors.model_call import ask_model
from callboard.actors.seams.agent import STATUS, Cancelled, V
from callboard.actors.stage import Report, Services, Stage
from callboard.actors.state import State
from callboard.actors.step import finish_turn, prepare_step
from callboard.actors.tool_call import call_tool
from callboard.storage.events import Image, Input, JobStart, Mode, Result, TurnCancel, TurnStart
from callboard.storage.rows import Summary
from callboard.storage.writer import Pen
from callboard.supervisor.cell import Cell
from callboard.supervisor.mailbox import Answer, Mailbox
from callboard.supervisor.refusal import Refused
from callboard.supervisor.signal import Signal

T = TypeVar("T")

INBOX_LIMIT = 1000
JOB_LIMIT = 10
_LEAD = "lead"
"""The one child at a time that takes the turn forward: a hook between steps, or the model call."""


@attrs.frozen
class Limits:
    parallel_calls: int
    idle_s: float


@attrs.frozen
class Ask:
    """Something to do with the journal in hand, between other messages."""

    act: Callable[[Journal], Awaitable[Any]]
    answer: Answer[Any] = attrs.Factory(Answer)


@attrs.frozen
class Cancel:
    keep_queue: bool
    turn: int | None
    call: str | None
    answer: Answer[Cancelled] = attrs.Factory(Answer)


@attrs.frozen
class Done:
    role: str
    child: Cell


class Session:
    """This object, with its mailbox and its claim on the log, outlives the restarts of `run`."""

    _cell: Cell
    _stage: Stage

    def __init__(self, session: str, services: Services, limits: Limits, retire: Callable[[], None]) -> None:
        self.id = session
        self.mailbox: Mailbox[Ask | Cancel | Done] = Mailbox(INBOX_LIMIT)
        self.draining = False
        self._services, self._limits, self._retire = services, limits, retire
        self._pen: Pen | None = None
        self._journal: Journal | None = None
        self._work: dict[str, Cell] = {}
        self._jobs: dict[str, Cell] = {}
        self._cancels_in_mail = 0
        self._cancelling: dict[Cancel, Cancelled] = {}
        self._rested = Signal()

    # What plugins see

    @property
    def summary(self) -> Summary:
        return self._stage.journal.summary

    @property
    def state(self) -> State:
        return self._stage.journal.state

    def view(self, kind: type[V]) -> V:
        return self._stage.journal.view(kind)

    async def send(
        self, text: str, mode: Mode, origin: str, key: str | None = None, images: tuple[Image, ...] = ()
    ) -> str:
        async def add(journal: Journal) -> str:
            if key is not None and (known := self._services.log.reader.keyed_input(journal.pen.key, key)):
                return known
            if len(journal.state.inbox) >= INBOX_LIMIT:
                raise Refused("overloaded", f"{INBOX_LIMIT} inputs are waiting in this session already.")
            if images:  # here, so that a slow check cannot let later messages overtake this one
                await trio.to_thread.run_sync(attachments.check, images)
            added = Input(f"in_{secrets.token_hex(8)}", text, mode, self._services.owner, key, images, origin)
            await journal.request(added)
            return added.input

        return await self.ask(add)

    async def start_job(self, job: str, title: str, work: Callable[[], Awaitable[Result]]) -> None:
        started = JobStart(job, title, self._services.owner)

        async def body(_: Cell) -> Report:
            result = await work()
            return lambda _: turn.end_job(started, result)

        async def start(journal: Journal) -> None:
            if len(self._jobs) >= JOB_LIMIT:
                raise Refused("overloaded", f"{JOB_LIMIT} jobs are running already. Kill one first.")
            await journal.request(started)
            self._jobs[job] = self._spawn(job, body)

        await self.ask(start)

    async def wait_job(self, job: str, kill: bool = False) -> None:
        if kill and job in self._jobs:
            self._jobs[job].cancel()
        await self._rested.until(lambda: job not in self._jobs)

    # What the loop's service calls

    async def ask(self, act: Callable[[Journal], Awaitable[T]]) -> T:
        self._services.log.require_room()
        self.mailbox.offer(message := Ask(act))
        answer: T = await message.answer.wait()
        return answer

    async def cancel(self, message: Cancel) -> Cancelled:
        """The work stops now, whatever is in the mailbox or wrong with the log. Nothing starts until it is read."""
        self._halt(message)
        self._cancels_in_mail += 1
        self.mailbox.tell(message)
        return await message.answer.wait()

    async def drain(self) -> None:
        """Let tool calls that have begun finish. Stop all else, for the next start to take up."""
        self.draining = True
        for role, child in (*self._work.items(), *self._jobs.items()):
            if not ((pending := self.state.pending(role.removeprefix("call:"))) and pending.begun):
                child.cancel()
        await self._rested.until(lambda: not (self._work or self._jobs))
        await self._flush()

    def close(self, why: Refused) -> None:
        """After the last run: turn away whoever still waits, and let go of the log."""
        while self.mailbox:
            if not isinstance(message := self.mailbox.take(), Done):
                message.answer.give(why)
        for cancel in self._cancelling:
            cancel.answer.give(why)
        if self._pen and self._pen.done == self._pen.sent:
            self._services.log.release(self._pen)

    # The actor

    async def run(self, cell: Cell) -> None:
        self._cell, self._journal = cell, None
        cell.defer(self._wind_up)
        if self._pen:
            await self._load(self._pen, owner_died=False)
        while True:
            if self._pen and self._journal:
                self._advance(self._journal)
                await self._answer_and_let_go(self._pen)
            self._rested.notify()
            with trio.move_on_after(math.inf if self._pen else self._limits.idle_s):
                await self.mailbox.wait()
            if not self.mailbox:
                return self._retire()
            for _ in range(len(self.mailbox)):
                await self._handle(self.mailbox.take())

    async def _wind_up(self) -> None:
        self._work, self._jobs = {}, {}
        self._rested.notify()
        if self._journal:
            await self._stage.aclose()
        await self._flush()

    async def _flush(self) -> None:
        if self._pen:
            with contextlib.suppress(Refused):
                await self._pen.flushed()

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
        if self._pen is None:
            self._pen = self._services.log.claim(self.id)
            if self._journal and self._journal.pen.head == self._pen.head:  # no other process has been here
                self._journal.pen = self._pen
            else:
                await self._load(self._pen, owner_died=True)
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
        journal.append(*turn.recover(journal.state, owner_died))
        self._journal, self._stage = journal, Stage(self._services, self, journal)

    def _advance(self, journal: Journal) -> None:
        while not self._cancels_in_mail:
            for cancel in self._cancelling:
                pending = journal.state.pending(cancel.call or "")
                if pending and not pending.held and f"call:{cancel.call}" not in self._work:
                    journal.append(turn.finish(journal.state, pending.call.call, turn.cut_short(pending, True)))
            match turn.decide(journal.state, self._services.owner):
                case turn.Record(event) if not (self.draining and isinstance(event, TurnStart)):
                    journal.append(event)
                    continue
                case turn.Settle(reason, error) if not self._work:
                    journal.append(*turn.settle(journal.state, reason, error))
                    continue
                case turn.PrepareStep(inputs):
                    self._start(_LEAD, prepare_step, inputs)
                case turn.AskModel():
                    self._start(_LEAD, ask_model)
                case turn.RunTools(calls):
                    for it in turn.runnable(calls, self._services.tools.parallel, self._limits.parallel_calls):
                        self._start(f"call:{it.call.call}", call_tool, it)
                case turn.Finish():
                    self._start(_LEAD, finish_turn)
            return

    def _start(self, role: str, work: Callable[..., Awaitable[Report]], *args: object) -> None:
        if role not in self._work and not self.draining:
            self._work[role] = self._spawn(role, lambda _: work(self._stage, *args))

    def _spawn(self, role: str, body: Callable[[Cell], Awaitable[Report]]) -> Cell:
        return self._cell.spawn(role, body, on_exit=lambda child: self.mailbox.tell(Done(role, child)))

    def _record(self, done: Done) -> None:
        children = self._jobs if done.role in self._jobs else self._work
        if children.get(done.role) is not done.child:
            return  # a child of the run before this one
        del children[done.role]
        journal, report = self._stage.journal, done.child.result
        if done.child.error:
            raise done.child.error  # recovery is the one way back from any crash
        if report:
            journal.append(*report(journal.state))
        elif done.role == _LEAD:
            journal.append(*turn.abandon(journal.state))
        elif children is self._jobs:
            job = next(it for it in journal.state.jobs if it.job == done.role)
            journal.append(*turn.end_job(job, turn.LOST if self.draining else Result("It was killed.", "cancelled")))

    def _halt(self, cancel: Cancel) -> None:
        current = self._journal.state.turn if self._journal else None
        if current and cancel.turn in (None, current.number):
            for role, child in self._work.items():
                if cancel.call is None or role == f"call:{cancel.call}":
                    child.cancel()

    def _cancel(self, journal: Journal, cancel: Cancel) -> Cancelled:
        current = journal.state.turn
        if cancel.turn is not None and (current is None or current.number != cancel.turn):
            return Cancelled(None)
        self._halt(cancel)
        if cancel.call is not None:
            if cancel.call not in journal.transcript.call_ids:
                raise Refused("not_found", f"This session has no call {cancel.call!r}.")
            return Cancelled(current.number if current and journal.state.pending(cancel.call) else None)
        withdrawn, events = turn.withdraw(journal.state, cancel.keep_queue)
        journal.append(*([TurnCancel()] if current and not current.cancelled else []), *events)
        return Cancelled(current.number if current else None, tuple(withdrawn))

    async def _answer_and_let_go(self, pen: Pen) -> None:
        """Answer the cancels that have taken effect. With no work in hand, give up the session."""
        state = self.state

        def over(cancel: Cancel, hit: Cancelled) -> bool:
            if cancel.call is not None:
                return (pending := state.pending(cancel.call)) is None or pending.held is not None
            return state.turn is None or state.turn.number != hit.turn

        finished = [cancel for cancel, hit in self._cancelling.items() if over(cancel, hit)]
        if finished or self.summary.owner is None:
            await pen.flushed()
        if self.summary.owner is None and not self.mailbox:
            self._services.log.release(pen)
            self._pen = None
        for cancel in finished:
            cancel.answer.give(self._cancelling.pop(cancel))

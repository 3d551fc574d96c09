"""A session's events in memory: its folds, and the way to the log."""

import contextlib
import time
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any

import attrs

from callboard.actors.folds import Folds
from callboard.actors.state import State, apply
from callboard.storage.events import (
    PROGRESS,
    AssistantMessage,
    Event,
    Settings,
    StepEnd,
    StepStart,
    ToolCall,
    ToolResult,
    ToolStart,
    UserMessage,
)
from callboard.storage.log import Log
from callboard.storage.rows import Activity, Summary
from callboard.storage.transcript import Transcript
from callboard.storage.writer import Pen, Write

BACKLOG = 64
"""Writes that a stream may run ahead of the log."""
_WITHIN_A_TURN = (*PROGRESS, AssistantMessage, ToolCall, ToolStart, ToolResult, StepStart, StepEnd, UserMessage)
"""The common events, none of which changes the row of a running session."""


class Journal:
    """The state runs ahead of the log by what is waiting to be committed. Await `flushed` before acting on it."""

    def __init__(self, log: Log, pen: Pen, summary: Summary, on_status: Callable[[Summary], None]) -> None:
        self.pen, self.summary = pen, summary
        self.folds = Folds(log.reader, pen.key, Settings(summary.cwd, summary.model, summary.permission))
        self._log, self._on_status = log, on_status
        self._head = pen.head
        self.requesting = False
        """An event from outside is on its way to the log, and not in the state yet."""

    @property
    def state(self) -> State:
        return self.folds.state

    @property
    def transcript(self) -> Transcript:
        return self.folds.transcript

    async def load(self) -> None:
        await self.folds.load()
        if summary := self._summarise(self.state):  # only if rows were lost
            self._log.writer.send(Write(self.pen, (), summary=summary))
            self.summary = summary

    async def checkpoint(self) -> None:
        """Save the folds if that is due. Not while a `request` is in flight, nor in the middle of a reply."""
        if self.folds.due and not (self.state.turn and self.state.turn.step and self.state.turn.step.trail):
            seq, (folds, mark) = self._head, self.folds.snapshot()
            await self._log.save_checkpoints(self.pen, seq, folds)
            self.folds.rebase(seq, mark)

    def has_call(self, call: str) -> bool:
        """Whether a committed call has this id."""
        return self._log.reader.has_call(self.pen.key, call)

    def append(self, *events: Event) -> None:
        """Add events, all or none. Whatever is appended with no `await` in between is committed together."""
        if events:
            sealed, state, write = self._prepare(events)
            self._log.writer.send(write)
            self._accept(sealed, state, write)

    async def request(self, event: Event) -> None:
        """Add an event from outside. It counts only once it is committed, since the log may refuse it."""
        sealed, _, write = self._prepare((event,))
        before, self.requesting = self.summary, True
        try:
            await self._log.request(write)
        finally:
            self.requesting = False
        crossed = self.summary is not before  # children may have moved the state meanwhile, and the row too
        state = apply(self.state, sealed[0])
        if crossed:
            write = Write(self.pen, (), summary=self._summarise(state) or self.summary)
            self._log.writer.send(write)
        self._accept(sealed, state, write)

    async def stream(self, event: Event) -> None:
        self.append(event)
        if self.pen.sent - self.pen.done > BACKLOG:
            await self.pen.flushed()
        elif self._log.streams.closed or self._log.writer.late:
            await self._log.streams.wait()

    async def flushed(self) -> None:
        await self.pen.flushed()

    def _prepare(self, events: tuple[Event, ...]) -> tuple[list[Event], State, Write]:
        state, sealed, rows = self.folds.state, [], []
        quiet, durable = self.summary.status == "running", False
        for given in events:
            event, row = self._log.seal(given)
            state = apply(state, event)
            sealed.append(event)
            rows.append(row)
            quiet, durable = quiet and isinstance(event, _WITHIN_A_TURN), durable or event.durable
        return sealed, state, Write(self.pen, rows, durable, None if quiet else self._summarise(state))

    def _accept(self, events: list[Event], state: State, write: Write) -> None:
        self.folds.advance(state, events)
        self._head += len(events)
        if write.summary:
            before, self.summary = self.summary, write.summary
            if before.status != self.summary.status:
                self._on_status(self.summary)

    def _summarise(self, state: State) -> Summary | None:
        """The session's row, if this state changes it."""
        waking = [it for it in state.inbox if it.mode != "inject"]
        owners = {it.owner for it in (*waking, *state.jobs, state.turn) if it}
        status: Activity = "running" if state.turn or waking or state.errands else "idle"
        untitled = (
            self.summary.title or first_words(it.text for it in waking) or first_words(it.title for it in state.errands)
        )
        fields: dict[str, Any] = {
            "title": state.title.title if state.title else untitled,
            "titled": self.summary.titled or state.title is not None,
            "archived": state.archived,
            "status": "waiting" if state.relayed or any(it.waiting for it in state.calls) else status,
            "owner": "daemon" if "daemon" in owners else min(owners, default=None),
            "due": state.due,
            "model": state.settings.model,
            "permission": state.settings.permission,
        }
        if all(getattr(self.summary, name) == value for name, value in fields.items()):
            return None
        return attrs.evolve(self.summary, updated=round(time.time(), 6), **fields)


def first_words(texts: Iterable[str]) -> str:
    return " ".join(next(iter(texts), "")[:400].split())[:80]


@contextlib.asynccontextmanager
async def open_journal(log: Log, session: str) -> AsyncIterator[Journal]:
    """Be a session's one writer for a while. This is what a replacement for the loop is built on."""
    pen = log.claim(session)
    try:
        await (journal := Journal(log, pen, log.summary(session), lambda _: None)).load()
        yield journal
        await journal.flushed()
    finally:
        log.release(pen)

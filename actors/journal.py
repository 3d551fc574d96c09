"""A session's events in memory: the fold, the transcript and the way to the log."""

import time
from collections.abc import Callable
from typing import Any, cast

import attrs
import trio

from callboard.actors.seams.agent import V, View
from callboard.actors.state import State, apply, replay
from callboard.storage.events import (
    PROGRESS,
    AssistantMessage,
    Damaged,
    Event,
    Input,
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
        self.state = State(Settings(summary.cwd, summary.model, summary.permission))
        self.transcript = Transcript()
        self._log, self._on_status = log, on_status
        self._history: list[Event] = []
        self._views: dict[type, tuple[View, int]] = {}

    async def load(self) -> None:
        settings = self.state.settings
        for page in self._log.reader.history(self.pen.key):
            for entry in page:
                event = entry.event()
                if event == Damaged(Settings.type):
                    event = settings  # the session's row has the latest
                self.state = replay(self.state, event)
                self._keep(event)
            await trio.lowlevel.checkpoint()
        if summary := self._summarise(self.state):  # only if rows were lost
            self._log.writer.send(Write(self.pen, (), summary=summary))
            self.summary = summary

    def append(self, *events: Event) -> None:
        """Add events, all or none. Whatever is appended with no `await` in between is committed together."""
        if events:
            sealed, state, write = self._prepare(events)
            self._log.writer.send(write)
            self._accept(sealed, state, write)

    async def request(self, event: Event) -> None:
        """Add an event from outside. It counts only once it is committed, since the log may refuse it."""
        sealed, _, write = self._prepare((event,))
        await self._log.request(write)
        self._accept(sealed, apply(self.state, sealed[0]), write)  # children may have moved the state meanwhile

    async def stream(self, event: Event) -> None:
        self.append(event)
        if self.pen.sent - self.pen.done > BACKLOG:
            await self.pen.flushed()

    async def flushed(self) -> None:
        await self.pen.flushed()

    def view(self, kind: type[V]) -> V:
        view, seen = self._views.get(kind) or (kind(), 0)
        for event in self._history[seen:]:
            view.apply(event)
        self._views[kind] = view, len(self._history)
        return cast(V, view)

    def _prepare(self, events: tuple[Event, ...]) -> tuple[list[Event], State, Write]:
        state, sealed, rows = self.state, [], []
        for given in events:
            event, row = self._log.seal(given)
            state = apply(state, event)
            sealed.append(event)
            rows.append(row)
        quiet = self.summary.status == "running" and all(isinstance(event, _WITHIN_A_TURN) for event in events)
        summary = None if quiet else self._summarise(state)
        return sealed, state, Write(self.pen, rows, any(event.durable for event in sealed), summary)

    def _accept(self, events: list[Event], state: State, write: Write) -> None:
        self.state = state
        for event in events:
            self._keep(event)
        if write.summary:
            before, self.summary = self.summary, write.summary
            if before.status != self.summary.status:
                self._on_status(self.summary)

    def _keep(self, event: Event) -> None:
        if not isinstance(event, PROGRESS):
            self._history.append(event)
            self.transcript.apply(event)

    def _summarise(self, state: State) -> Summary | None:
        """The session's row, if this state changes it."""
        waking = [it for it in state.inbox if it.mode != "inject"]
        owners = {it.owner for it in (*waking, *state.jobs, state.turn) if it}
        status: Activity = "running" if state.turn or waking else "idle"
        fields: dict[str, Any] = {
            "title": self.summary.title or _title(waking),
            "status": "waiting" if any(it.waiting for it in state.calls) else status,
            "owner": "daemon" if "daemon" in owners else min(owners, default=None),
            "model": state.settings.model,
            "permission": state.settings.permission,
        }
        if all(getattr(self.summary, name) == value for name, value in fields.items()):
            return None
        return attrs.evolve(self.summary, updated=round(time.time(), 6), **fields)


def _title(inputs: list[Input]) -> str:
    return " ".join(inputs[0].text[:400].split())[:80] if inputs else ""

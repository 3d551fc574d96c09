"""The folds over one session's events, and the checkpoints that they resume from.

A checkpoint is taken after each summary, when the transcript is at its smallest. So opening a session costs what
the model can see, and not its whole history.
"""

import contextlib
from typing import Any, TypeVar, cast

import attrs
import orjson
import trio

from callboard.actors.seams.agent import V, View
from callboard.actors.state import State, replay
from callboard.storage.codec import dumps, structure
from callboard.storage.events import PROGRESS, Compacted, Damaged, Event, Settings
from callboard.storage.reader import Reader
from callboard.storage.transcript import Transcript
from callboard.supervisor.refusal import Refused

T = TypeVar("T")

VERSION = 1
"""Raise it when a fold comes to mean something else, and older checkpoints are ignored."""


@attrs.frozen(eq=False, repr=False)
class Core:
    state: State
    transcript: Transcript


def _name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}/{VERSION}"


class Folds:
    def __init__(self, reader: Reader, key: int, settings: Settings) -> None:
        self.state, self.transcript = State(settings), Transcript()
        self.due = False
        """Whether a checkpoint would save the next reader some work."""
        self._reader, self._key = reader, key
        self._base = 0
        self._recent: list[Event] = []
        """The events past `_base`, for the views to catch up on when they are next asked for."""
        self._views: dict[type, tuple[View, int]] = {}

    async def load(self) -> None:
        settings = self.state.settings
        if saved := self._restore(Core):
            self._base, self.state, self.transcript = saved[0], saved[1].state, saved[1].transcript
        for page in self._reader.history(self._key, self._base):
            for entry in page:
                event = entry.event()
                if isinstance(event, Damaged) and event.was == Settings.type:
                    event = settings  # the session's row has the latest
                self.advance(replay(self.state, event), [event])
            await trio.lowlevel.checkpoint()

    def advance(self, state: State, events: list[Event]) -> None:
        self.state = state
        for event in events:
            if not isinstance(event, PROGRESS):
                self._recent.append(event)
                self.transcript.apply(event)
                self.due |= isinstance(event, Compacted) and event.summary is not None

    def view(self, kind: type[V]) -> V:
        view, seen = self._views.get(kind) or (self._view_at_base(kind), 0)
        for event in self._recent[seen:]:
            view.apply(event)
        self._views[kind] = view, len(self._recent)
        return cast(V, view)

    def snapshot(self) -> tuple[dict[str, bytes], int]:
        """Every fold as it stands, and a mark to pass to `rebase` once its events are committed."""
        self.due = False
        folds: dict[type, Any] = {kind: self.view(kind) for kind in list(self._views)}
        folds[Core] = Core(self.state, self.transcript)
        return {_name(kind): dumps(fold) for kind, fold in folds.items() if attrs.has(kind)}, len(self._recent)

    def rebase(self, seq: int, mark: int) -> None:
        self._views = {kind: (self.view(kind), len(self._recent) - mark) for kind in list(self._views)}
        self._base = seq
        del self._recent[:mark]

    def _view_at_base(self, kind: type[V]) -> V:
        saved = self._restore(kind) if self._base else None
        seq, view = saved if saved and saved[0] <= self._base else (0, kind())
        for page in self._reader.of_types(self._key, seq, self._base, getattr(kind, "reads", None)):
            for entry in page:
                view.apply(entry.event())
        self.due |= seq < self._base and attrs.has(kind)
        return view

    def _restore(self, kind: type[T]) -> tuple[int, T] | None:
        with contextlib.suppress(Refused):  # saved by other code
            if saved := self._reader.checkpoint(self._key, _name(kind)):
                return saved[0], structure(orjson.loads(saved[1]), kind)
        return None

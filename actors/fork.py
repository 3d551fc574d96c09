"""A new session from another's events: a fork, which shares them, or an import, which brings them."""

import secrets
import time
from collections.abc import Sequence

import attrs

from callboard.actors.journal import first_words
from callboard.actors.state import IN_TURN, State, Turn, apply, replay
from callboard.actors.turn import settle
from callboard.storage.events import (
    ApprovalAnswered,
    AssistantMessage,
    Event,
    Forked,
    Imported,
    Input,
    ModelChoice,
    Settings,
    StepEnd,
    Title,
    ToolCall,
    TurnEnd,
    TurnStart,
)
from callboard.storage.log import Log
from callboard.storage.reader import Reader
from callboard.storage.rows import Summary
from callboard.supervisor.refusal import Refused


def new_summary(settings: Settings, session: str | None = None) -> Summary:
    now, cwd, model, permission = round(time.time(), 6), settings.cwd, settings.model, settings.permission
    return Summary(session or secrets.token_hex(8), None, now, now, "", "idle", None, cwd, model, permission)


async def create_session(log: Log, settings: Settings, session: str | None = None) -> str:
    await log.create(summary := new_summary(settings, session), settings)
    return summary.session


async def fork(log: Log, session: str, at: int | None) -> str:
    """It reads one step and writes a few events, however long the history is."""
    parent, head = log.summary(session), log.reader.head(log.reader.key(session))
    if not 1 <= (at := head if at is None else at) <= head:
        raise Refused("invalid", f"A fork of this session is at an event from 1 to {head}, not {at}.")
    settings = Settings(parent.cwd, parent.model, parent.permission)  # today's: an old one may allow more
    summary = attrs.evolve(new_summary(settings), parent=session, title=parent.title, titled=parent.titled)
    await _branch(log, session, at, summary, settings)
    return summary.session


async def beget(log: Log, parent: str, child: str, settings: Settings, title: str, at: int | None) -> None:
    depth = log.summary(parent).depth + 1
    summary = attrs.evolve(new_summary(settings, child), parent=parent, title=title, titled=True, depth=depth)
    if at is not None:
        return await _branch(log, parent, at, summary, settings)
    first = log.read(parent, 0, 1)[0][0].event()
    settings = attrs.evolve(settings, preset=first.preset if isinstance(first, Settings) else None)
    return await log.create(summary, settings, Title(title))


async def _branch(log: Log, session: str, at: int, summary: Summary, settings: Settings) -> None:
    key, named = log.reader.key(session), [Title(summary.title)] * summary.titled
    try:
        closing = _close(*_turn_at(log.reader, key, at, settings))
        await log.create(summary, Forked(session, at), *closing, settings, *named, base=(key, at))
    except Exception:
        log.reader.key(session)  # it may have been deleted under us
        raise


def _turn_at(reader: Reader, key: int, at: int, settings: Settings) -> tuple[State, list[Event]]:
    """Enough of the state at this event to close its turn, and the events of the step in hand."""
    state = State(settings)
    began, ended, model = (reader.landmark(key, kind, at) for kind in (TurnStart, TurnEnd, ModelChoice))
    if not (began and isinstance(start := began.event(), TurnStart)) or (ended and ended.seq > began.seq):
        return state, []
    after, events = reader.step_boundary(key, at) - 1, list[Event]()
    while after < at and (page := reader.page(key, after)):
        events += [entry.event() for entry in page if entry.seq <= at]
        after = page[-1].seq
    steps = events[0].step if isinstance(events[0], StepEnd) else 0
    state = attrs.evolve(state, turn=Turn(start.turn, start.owner, (), settings.model, steps=steps))
    for event in (*([model.event()] if model else ()), *(it for it in events[1:] if isinstance(it, IN_TURN))):
        state = replay(state, event)
    return state, events


def _close(state: State, events: Sequence[Event]) -> list[Event]:
    if state.turn is None:
        return []
    announced = {event.call for event in events if isinstance(event, ToolCall)}
    closing = [*(it.call for it in state.calls if it.call.call not in announced), *settle(state, "interrupted")]
    return [attrs.evolve(it, usage=None) if isinstance(it, AssistantMessage) else it for it in closing]


async def adopt(
    log: Log, session: str | None, events: Sequence[Event], times: Sequence[float], state: State, settings: Settings
) -> str:
    """Store a history from elsewhere, whose events fold to `state`. Nothing that it had in hand is taken up."""
    remembers = any(isinstance(it, ApprovalAnswered) and it.rule for it in events)
    more: list[Event] = (
        [Imported()] if remembers or state.turn or state.inbox or state.jobs or state.relayed or state.due else []
    )
    more += _close(apply(state, Imported()), events) + [settings] * (settings != state.settings)
    taken = log.reader.summaries("session = ?", session)
    title = state.title.title if state.title else first_words(it.text for it in events if isinstance(it, Input))
    summary = attrs.evolve(new_summary(settings, None if taken else session), title=title, titled=bool(state.title))
    archived = state.archived and Imported() not in more
    await log.create(attrs.evolve(summary, archived=archived), *events, *more, times=[*times, *[times[-1]] * len(more)])
    return summary.session

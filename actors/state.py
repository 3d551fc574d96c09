"""What a session's events add up to, and which event may come next.

`apply` is the only way from one state to another, whether the event is being written now or read back after a
crash. It refuses an event that is out of order, so such an event is never stored.
"""

from typing import TYPE_CHECKING, Any

import attrs

from callboard.storage.events import (
    ApprovalAnswered,
    ApprovalAsked,
    Archive,
    AssistantMessage,
    Chunk,
    Damaged,
    Event,
    Forked,
    Imported,
    Input,
    InputEdit,
    JobEnd,
    JobStart,
    JobStop,
    ModelChoice,
    Owner,
    Preset,
    Recovery,
    Result,
    Settings,
    StepEnd,
    StepRetry,
    StepStart,
    Title,
    ToolCall,
    ToolHeld,
    ToolOutput,
    ToolResult,
    ToolStart,
    TurnCancel,
    TurnEnd,
    TurnResume,
    TurnStart,
    Usage,
    UsageReport,
    UserMessage,
    Withdrawal,
)
from callboard.storage.work import ScheduleList

OUTPUT_KEPT = 20_000
"""Characters of a running call's output that are kept for its result, from each end."""
_PIECE = 1000


if TYPE_CHECKING:
    from attrs import evolve
else:

    def evolve(it, /, **changes):
        """That of attrs goes through every field, and each token would call it three times."""
        (made := object.__new__(type(it))).__dict__.update(it.__dict__, **changes)
        return made


class IllegalEvent(Exception):
    pass


@attrs.frozen(eq=False, repr=False)
class Trail:
    """The text so far in pieces, newest first, so that a chunk copies little and leaves no object behind."""

    kind: str
    text: str
    before: Any
    """A Trail, or None."""


def _longer(trail: Trail | None, chunk: Chunk) -> Trail:
    if trail and trail.kind == chunk.kind and len(trail.text) < _PIECE:
        return Trail(chunk.kind, trail.text + chunk.text, trail.before)
    return Trail(chunk.kind, chunk.text, trail)


@attrs.frozen(slots=False)
class Pending:
    """A tool call that has no result in the log yet."""

    call: ToolCall
    asked: ApprovalAsked | None = None
    answer: ApprovalAnswered | None = None
    begun: Recovery | None = None
    output: str = ""
    held: Result | None = None

    @property
    def waiting(self) -> bool:
        return self.asked is not None and self.answer is None and self.held is None


@attrs.frozen(slots=False)
class Step:
    number: int
    trail: Trail | None = None
    usage: Usage | None = None
    retries: tuple[StepRetry, ...] = ()
    replied: bool = False
    calls: tuple[Pending, ...] = ()

    def streamed(self, kind: str) -> str:
        texts, trail = [], self.trail
        while trail:
            if trail.kind == kind:
                texts.append(trail.text)
            trail = trail.before
        return "".join(reversed(texts))


@attrs.frozen(slots=False)
class Turn:
    number: int
    owner: Owner
    inputs: tuple[str, ...]
    """What woke it. They stay in the inbox until a step takes them."""
    model: str
    step: Step | None = None
    steps: int = 0
    owed: bool = False
    """The model has tool results to hear of."""
    ending: TurnCancel | None = None
    stalls: int = 0
    """Restarts since it last got further."""


@attrs.frozen(slots=False)
class State:
    settings: Settings
    inbox: tuple[Input, ...] = ()
    turn: Turn | None = None
    turns: int = 0
    model: str = ""
    """The model that was last asked."""
    jobs: tuple[JobStart, ...] = ()
    stops: tuple[JobStop, ...] = ()
    """Of the errands among them that are ending."""
    relayed: tuple[ApprovalAsked, ...] = ()
    """The approvals that wait here on behalf of others."""
    due: float | None = None
    preset: Preset | None = None
    title: Title | None = None
    archived: bool = False
    damaged: bool = False
    """A row is lost, so until the next turn the order of events proves nothing."""

    @property
    def calls(self) -> tuple[Pending, ...]:
        return self.turn.step.calls if self.turn and self.turn.step else ()

    @property
    def errands(self) -> tuple[JobStart, ...]:
        return tuple(it for it in self.jobs if it.kind)

    def stop(self, job: str) -> JobStop | None:
        return next((it for it in self.stops if it.job == job), None)

    def pending(self, call: str) -> Pending | None:
        return next((it for it in self.calls if it.call.call == call), None)


def apply(state: State, event: Event) -> State:
    try:
        return _session(state, event)
    except IllegalEvent:
        if not state.damaged:
            raise IllegalEvent(f"{event.type} cannot come here: {event!r:.200}") from None
    return _salvage(state, event)


def replay(state: State, event: Event) -> State:
    """`apply` for a stored event. Only legal ones are stored, so one that is out of order follows a lost row."""
    try:
        return apply(state, event)
    except IllegalEvent:
        return _salvage(evolve(state, damaged=True), event)


def _salvage(state: State, event: Event) -> State:
    """Let no input run twice, and find our feet again at the edge of a turn."""
    match event:
        case TurnStart():
            return evolve(_open(state, event), damaged=True)
        case StepStart():
            return _without(state, event.inputs)
        case UserMessage(input=str(taken)):
            return _without(state, (taken,))
        case TurnEnd():
            return evolve(state, turn=None, turns=event.turn, damaged=False)
    return state


def _session(state: State, event: Event) -> State:
    turn = state.turn
    match event:
        case Chunk() | UsageReport() | ToolOutput() if turn and turn.step:  # first, as by far the commonest
            return evolve(state, turn=evolve(turn, step=_step(turn.step, event)))
        case Settings():
            return evolve(state, settings=event, preset=event.preset or state.preset)
        case ModelChoice():
            return evolve(state, model=event.label)
        case Input():
            return evolve(state, inbox=(*state.inbox, event), archived=state.archived and event.origin != "user")
        case InputEdit():
            _require(any(it.input == event.input for it in state.inbox))
            return evolve(state, inbox=edited(state.inbox, event))
        case Title():
            return evolve(state, title=event)
        case Archive():
            return evolve(state, archived=event.archived)
        case Forked() | Imported():
            return evolve(state, inbox=(), jobs=(), stops=(), relayed=(), due=None, archived=False)
        case Withdrawal():
            return _without(state, event.inputs)
        case JobStart():
            _require(not any(it.job == event.job for it in state.jobs))
            return evolve(state, jobs=(*state.jobs, event))
        case JobStop():
            _require(any(it.job == event.job for it in state.errands))
            return evolve(state, stops=(*state.stops, event))
        case JobEnd():
            _require(any(it.job == event.job for it in state.jobs))
            jobs, stops = (
                (it for it in state.jobs if it.job != event.job),
                (it for it in state.stops if it.job != event.job),
            )
            return evolve(state, jobs=tuple(jobs), stops=tuple(stops))
        case ToolResult() | ToolHeld() if state.jobs:  # nobody waits for its errand any more
            state = evolve(
                state, stops=(*state.stops, *(JobStop(it.job) for it in state.jobs if it.call == event.call))
            )
        case ApprovalAsked(session=str()):
            return evolve(state, relayed=(*state.relayed, event))
        case ApprovalAnswered(session=str()):
            return evolve(state, relayed=tuple(it for it in state.relayed if it.approval != event.approval))
        case ScheduleList():
            return evolve(state, due=min((it.next for it in event.schedules), default=None))
        case Damaged():  # input that may have been withdrawn must not run
            return evolve(state, damaged=True, inbox=() if event.was == Withdrawal.type else state.inbox)
        case TurnStart():
            _require(not turn and event.turn == state.turns + 1 and {it.input for it in state.inbox} >= {*event.inputs})
            return _open(state, event)
        case TurnEnd():
            if turn is None or turn.step or turn.number != event.turn:
                raise IllegalEvent
            return evolve(state, turn=None, damaged=False)
        case StepStart():
            state = _without(state, event.inputs)
    if not isinstance(event, IN_TURN):
        return state
    if turn is None:
        raise IllegalEvent
    return evolve(state, turn=_turn(turn, event))


IN_TURN = (
    *(TurnCancel, TurnResume, StepStart, StepRetry, StepEnd, UserMessage, Chunk, UsageReport, AssistantMessage),
    *(ToolCall, ApprovalAsked, ApprovalAnswered, ToolStart, ToolOutput, ToolHeld, ToolResult),
)


def _open(state: State, event: TurnStart) -> State:
    turn = Turn(event.turn, event.owner, event.inputs, state.settings.model)
    return evolve(state, turn=turn, turns=event.turn, damaged=False)


def edited(inbox: tuple[Input, ...], edit: InputEdit) -> tuple[Input, ...]:
    changed = (attrs.evolve(it, text=edit.text, mode=edit.mode) if it.input == edit.input else it for it in inbox)
    return tuple(sorted(changed, key=lambda it: not (edit.first and it.input == edit.input)))


def _without(state: State, inputs: tuple[str, ...]) -> State:
    return evolve(state, inbox=tuple(it for it in state.inbox if it.input not in inputs)) if inputs else state


def _turn(turn: Turn, event: Event) -> Turn:
    step = turn.step
    match event:
        case TurnCancel():
            return evolve(turn, ending=event)
        case TurnResume():
            return evolve(turn, stalls=turn.stalls + 1)
        case StepStart():
            _require(step is None and event.step == turn.steps + 1 and not turn.ending)
            return evolve(turn, step=Step(event.step), steps=event.step, owed=False)
        case _ if step is None:
            raise IllegalEvent
        case StepEnd():
            _require(step and event.step == step.number and not (step.calls or step.trail))
            return evolve(turn, step=None)
    assert step
    if isinstance(event, ToolResult):
        return evolve(turn, step=_step(step, event), stalls=0, owed=True)
    further = isinstance(event, ToolHeld | ApprovalAnswered) or (
        isinstance(event, AssistantMessage) and not event.interrupted
    )
    return evolve(turn, step=_step(step, event), stalls=0 if further else turn.stalls)


def _step(step: Step, event: Event) -> Step:
    if step.replied:
        return evolve(step, calls=_calls(step.calls, event))
    match event:
        case Chunk():
            return evolve(step, trail=_longer(step.trail, event))
        case UsageReport():
            return evolve(step, usage=event.usage)
        case UserMessage():
            return step
        case StepRetry():
            return evolve(step, retries=(*step.retries, event))
        case AssistantMessage():
            calls = tuple(Pending(call) for call in event.tool_calls)
            _require(len({it.call.call for it in calls}) == len(calls) and not (calls and event.interrupted))
            return evolve(step, trail=None, usage=None, replied=not event.interrupted, calls=calls)
    raise IllegalEvent


def _calls(calls: tuple[Pending, ...], event: Event) -> tuple[Pending, ...]:
    for index, it in enumerate(calls):
        if isinstance(event, ApprovalAnswered):
            found = it.asked is not None and it.asked.approval == event.approval
        else:
            found = it.call.call == getattr(event, "call", None)
        if found and isinstance(event, ToolResult):
            _require(index == 0)
            return calls[1:]
        if found:
            _require(it.held is None)
            return (*calls[:index], _call(it, event), *calls[index + 1 :])
    raise IllegalEvent


def _call(it: Pending, event: Event) -> Pending:
    match event:
        case ToolCall():
            return it
        case ApprovalAsked() if not it.waiting:
            return evolve(it, asked=event, answer=None)
        case ApprovalAnswered() if it.waiting:
            return evolve(it, answer=event)
        case ToolStart() if it.begun != "unknown" and not it.waiting:
            return evolve(it, begun=event.recovery, output="")
        case ToolOutput() if it.begun:
            output = it.output + event.text
            if len(output) > 2 * OUTPUT_KEPT + len(_GAP):
                output = output[:OUTPUT_KEPT] + _GAP + output[-OUTPUT_KEPT:]
            return evolve(it, output=output)
        case ToolHeld():
            return evolve(it, held=event.result)
    raise IllegalEvent


_GAP = "\n[… output left out …]\n"


def _require(condition: object) -> None:
    if not condition:
        raise IllegalEvent

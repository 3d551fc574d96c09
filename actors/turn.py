"""What a session does next, and how what it was doing is closed. Pure functions of the state.

Running, cancelling and recovering all go through here. After a crash, `recover` closes only what died with the
process: the model's attempt, and calls that cannot be taken up again. The turn stays open and `decide` goes on
as though nothing had happened. Any other end of a turn is `settle`.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import reduce

import attrs

from callboard.actors.state import Pending, State, Step, Turn, apply
from callboard.storage.events import (
    PROMPTERS,
    ApprovalAnswered,
    AssistantMessage,
    Event,
    Input,
    JobEnd,
    JobStart,
    JobStop,
    Owner,
    Problem,
    Reason,
    Result,
    StepEnd,
    ToolHeld,
    ToolResult,
    TurnCancel,
    TurnEnd,
    TurnResume,
    TurnStart,
    Withdrawal,
)

PARK_AFTER = 5
"""A turn that has been resumed this often, and got no further, is not resumed again."""
LOST = Result("It was lost in a restart or a reload of the runtime, and is not running now.", "unknown")


@attrs.frozen
class Rest:
    pass


@attrs.frozen
class Record:
    event: Event


@attrs.frozen
class Settle:
    """End the turn, once its work has stopped."""

    reason: Reason
    error: Problem | None = None


@attrs.frozen
class PrepareStep:
    inputs: tuple[Input, ...]


@attrs.frozen
class AskModel:
    pass


@attrs.frozen
class RunTools:
    calls: tuple[Pending, ...]


@attrs.frozen
class Finish:
    """Give listeners their last chance to keep the turn going."""


Action = Rest | Record | Settle | PrepareStep | AskModel | RunTools | Finish


def decide(state: State, owner: Owner) -> Action:
    match state.turn:
        case None:
            queued = [it.input for it in state.inbox if it.mode == "queue"][:1]
            waking = (*(it.input for it in state.inbox if it.mode == "steer"), *queued)
            return Record(TurnStart(state.turns + 1, owner, waking)) if waking else Rest()
        case Turn(ending=TurnCancel(reason=reason, error=error)):
            return Settle(reason, error)
        case Turn() if state.damaged:
            return Settle("error", Problem("LOG_DAMAGED", "An event of this turn is damaged, so it cannot go on."))
        case Turn(step=Step(replied=False)):
            return AskModel()
        case Turn(step=Step(calls=[Pending(held=Result() as result) as first, *_])):
            return Record(finish(state, first.call.call, result))
        case Turn(step=Step(calls=[_, *_] as calls)):
            return RunTools(tuple(it for it in calls if it.held is None))
        case Turn(step=Step(number=number)):
            return Record(StepEnd(number))
        case turn:
            inputs = tuple(it for it in state.inbox if it.mode != "queue" or it.input in turn.inputs)
            return PrepareStep(inputs) if inputs or turn.owed else Finish()


def runnable(calls: tuple[Pending, ...], parallel: Callable[[str], bool], width: int) -> Iterator[Pending]:
    """The unfinished calls that should be running now: a rolling pool, up to the first exclusive call."""
    for index, it in enumerate(calls[:width]):
        exclusive = not parallel(it.call.name)
        if not it.waiting and (index == 0 or not exclusive):
            yield it
        if exclusive:
            return


def finish(state: State, call: str, result: Result) -> Event:
    """The event for a call's outcome. Results enter the log in the model's order."""
    if state.calls[0].call.call != call:
        return ToolHeld(call, result)
    return ToolResult(call, result.text, result.status, result.images, result.details)


def abandon(state: State) -> list[Event]:
    """Close the model's attempt, keeping whatever it had said and reported."""
    step = state.turn.step if state.turn else None
    if step is None or (step.trail is None and step.usage is None):
        return _unask(state, None)
    return [
        *_unask(state, None),
        AssistantMessage(step.streamed("text"), step.streamed("reasoning"), (), step.usage, True, state.model),
    ]


def _unask(state: State, job: str | None) -> list[Event]:
    """Close the approvals that came through this job, or through the model's attempt."""
    why = "Whoever asked has stopped."
    return [
        ApprovalAnswered(it.approval, False, message=why, session=it.session) for it in state.relayed if it.job == job
    ]


def cut_short(it: Pending, cancelled: bool) -> Result:
    """The result of a call that will not be allowed to finish."""
    if it.begun is None:
        return Result("Cancelled before it began. Nothing was done.", "cancelled")
    if it.begun == "rejoin":
        return Result(
            "Cancelled, along with the work that it waited for. Some of that may have been done.", "cancelled"
        )
    if it.begun == "again":
        return Result(f"Cancelled while it ran.{_output(it)}", "cancelled")
    what = "Cancelled while it ran." if cancelled else "It was cut off while it ran, and was not run again."
    advice = "Its outcome is unknown: check what it had done before you repeat it."
    return Result(f"{what} {advice}{_output(it)}", "cancelled" if cancelled else "unknown")


def _output(it: Pending) -> str:
    return f"\nOutput so far:\n{it.output}" if it.output else ""


def settle(state: State, reason: Reason, error: Problem | None = None, *first: Event) -> list[Event]:
    """The events that end the turn, after `first`. Every call gets its result, and untaken input is withdrawn."""
    state = reduce(apply, first, state)
    assert state.turn
    events = [*first, *abandon(state)]
    for it in state.calls:
        result = it.held or cut_short(it, reason in ("cancelled", "budget"))
        events.append(ToolResult(it.call.call, result.text, result.status, result.images, result.details))
    if state.turn.step:
        events.append(StepEnd(state.turn.step.number))
    if untaken := tuple(it.input for it in state.inbox if it.input in state.turn.inputs and it.mode != "inject"):
        events.append(Withdrawal(untaken))
    return [*events, TurnEnd(state.turn.number, reason, error)]


def end_job(job: JobStart, result: Result, by: str | None = None) -> list[Event]:
    """A job's end is news for the model. It wakes a daemon's session, unless the job was stopped on purpose."""
    wakes = job.wakes and job.owner == "daemon" and result.status != "cancelled"
    news = f"Background job {job.job} ({job.title}) has ended.\n{result.text}"
    return [
        JobEnd(job.job, result.status, result.text, by),
        Input(f"{job.job}-end", news, "steer" if wakes else "inject", job.owner, origin="job"),
    ]


def end_errand(state: State, job: JobStart, result: Result) -> list[Event]:
    """Its result is news for the model, unless a call is waiting to give it."""
    stop = state.stop(job.job)
    events: list[Event] = [
        *_unask(state, job.job),
        JobEnd(job.job, result.status, result.text, stop.by if stop else None, job.call),
    ]
    if result.text and not job.call:
        events.append(
            Input(f"{job.job}-end", result.text, "inject" if stop else "steer", job.owner, origin=job.kind or "")
        )
    return events


def stop(state: State, errands: Iterable[JobStart], by: str | None = None) -> list[Event]:
    return [JobStop(it.job, by) for it in errands if not state.stop(it.job)]


def hit_by_cancel(state: State, why: TurnCancel, everything: bool) -> list[JobStart]:
    """The errands of the turn and of the session. With no turn to cancel, a cancel can only mean them all."""
    if everything or not state.turn:
        return list(state.errands)
    return [it for it in state.errands if it.turn == state.turn.number or (not it.turn and why.reason == "cancelled")]


def withdraw(state: State, keep_queue: bool, by: str | None = None) -> tuple[list[Input], list[Event]]:
    """What a cancel takes back from the inbox, and the events for that.

    News from the runtime is not the user's to take back: it waits for the next turn, and wakes nothing.
    """
    own = state.turn.inputs if state.turn else ()
    taken = [it for it in state.inbox if it.mode != "inject" and (it.input in own or not keep_queue)]
    kept = [attrs.evolve(it, mode="inject", key=None) for it in taken if it.origin not in PROMPTERS]
    events: list[Event] = [Withdrawal(tuple(it.input for it in taken), by), *kept] if taken else []
    return [it for it in taken if it.origin in PROMPTERS], events


def recover(state: State, owner_died: bool, now: float = 0) -> list[Event]:
    """The events that close what a crash cut off. Only a daemon's work outlives its process."""
    events: list[Event] = []

    def add(*more: Event) -> None:
        nonlocal state
        for event in more:
            state = apply(state, event)
            events.append(event)

    if turn := state.turn:
        add(*abandon(state))
        for it in state.calls:
            if it.begun == "unknown" and it.held is None:
                add(finish(state, it.call.call, cut_short(it, cancelled=False)))
        assert state.turn
        if turn.ending or state.damaged:
            pass
        elif owner_died and turn.owner != "daemon":
            add(*settle(state, "interrupted"))
        elif (
            any(it.waiting for it in state.calls)
            or {it.begun for it in state.calls if not it.held} - {None} == {"rejoin"}
            or (turn.step and turn.step.retries and turn.step.retries[-1].at > now)
        ):
            pass  # nothing of it was running, so no number of restarts counts against it
        elif state.turn.stalls >= PARK_AFTER:
            why = f"Parked: it got no further in {PARK_AFTER} restarts in a row. Send a prompt to go on."
            add(*settle(state, "interrupted", Problem("PARKED", why)))
        else:
            add(TurnResume())
    for job in state.jobs:
        if not job.kind:
            add(*end_job(job, LOST))
        elif owner_died and job.owner != "daemon":
            add(*stop(state, [job]))
    if owner_died and (left := tuple(it.input for it in state.inbox if it.owner != "daemon" and it.mode != "inject")):
        add(Withdrawal(left))
    return events

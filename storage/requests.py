"""Rebuilding the requests that a session sent, and why one does not extend the last."""

from collections.abc import Iterable, Iterator

import attrs

from callboard.storage.events import (
    AssistantMessage,
    Compacted,
    Event,
    Json,
    ModelChoice,
    StepEnd,
    StepRetry,
    StepStart,
    SystemPrompt,
    ToolSet,
    TurnStart,
)
from callboard.storage.rows import Entry
from callboard.storage.transcript import Request, Transcript


@attrs.frozen
class Sent:
    """A step's last attempt."""

    number: int
    turn: int
    step: int
    request: Request
    before: Request | None
    """The latest earlier request, which is an attempt of the same step if that was different."""
    causes: tuple[tuple[int, Event], ...]
    """The events between the two that change a request's prefix, with their seqs."""
    answered: bool
    replay: Json | None = None


def requests(entries: Iterable[Entry]) -> Iterator[Sent]:
    transcript, causes = Transcript(), list[tuple[int, Event]]()
    number = turn = step = 0
    sent: Sent | None = None
    last: Request | None = None
    asking = False

    def attempt_ended(reply: AssistantMessage | None = None) -> None:
        nonlocal sent, last, asking
        if asking and transcript.model:
            request = transcript.request()
            if not (sent and request == last):
                sent = Sent(number, turn, step, request, last, tuple(causes), False)
            sent, last = attrs.evolve(sent, answered=bool(reply), replay=reply.replay if reply else None), request
            causes.clear()
        asking = False

    for entry in entries:
        match event := entry.event():
            case TurnStart():
                turn = event.turn
            case StepStart():
                number, step, sent, asking = number + 1, event.step, None, True
            case AssistantMessage(interrupted=False):
                attempt_ended(event)
            case Compacted(trigger="overflow"):
                attempt_ended()
            case StepRetry():
                attempt_ended()
                asking = True
            case StepEnd():
                attempt_ended()
                if sent:
                    yield sent
                sent = None
        if isinstance(event, Compacted | ModelChoice | SystemPrompt | ToolSet):
            causes.append((entry.seq, event))
        transcript.apply(event)
    attempt_ended()
    if sent:
        yield sent


def difference(sent: Sent) -> str:
    """Where the prefix first differs from the request before, and why."""
    now, before = sent.request, sent.before
    if before is None:
        return "It is the session's first request."

    def cause(kind: type[Event], otherwise: str = "No event says why.") -> str:
        return next((_told(seq, event) for seq, event in sent.causes if isinstance(event, kind)), otherwise)

    if attrs.evolve(now.model, context_window=0) != attrs.evolve(before.model, context_window=0):
        return (
            f"It differs from the request before at the model, which was {_model(before.model)}. {cause(ModelChoice)}"
        )
    if now.tools != before.tools:
        changed = sorted(
            {it.name for it in (*now.tools, *before.tools) if it not in now.tools or it not in before.tools}
        )
        return (
            f"It differs from the request before at the tools ({', '.join(changed) or 'their order'}). {cause(ToolSet)}"
        )
    if now.system != before.system:
        line = 1 + _common(now.system.split("\n"), before.system.split("\n"))
        return f"It differs from the request before at line {line} of the system prompt. {cause(SystemPrompt)}"
    if (shared := _common(now.messages, before.messages)) < len(before.messages):
        why = cause(Compacted, "Older images were dropped, to stay within the providers' limits.")
        return f"It differs from the request before at message {shared + 1} of {len(now.messages)}. {why}"
    same = f"the same {shared} message{'s' * (shared != 1)}"
    return f"It extends the request before: {same}, and {len(now.messages) - shared} more."


def _common(these: Iterable[object], those: Iterable[object]) -> int:
    same = [this == that for this, that in zip(these, those, strict=False)]
    return [*same, False].index(False)


def _model(model: ModelChoice) -> str:
    return f"{model.label} (max_tokens {model.max_tokens}, effort {model.effort})"


def _told(seq: int, event: Event) -> str:
    if isinstance(event, Compacted):
        how = "summarised older messages" if event.summary else "pruned older tool results"
        return f"Event {seq}, {event.type}, {how} (generation {event.generation}, on {event.trigger})."
    return f"Event {seq}, {event.type}, changed it" + (
        f" to {_model(event)}." if isinstance(event, ModelChoice) else "."
    )

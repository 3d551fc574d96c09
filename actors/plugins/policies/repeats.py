"""Noticing a model that goes round in circles: it is reminded, and then its turn is stopped."""

import itertools
from collections.abc import Iterator, Sequence

import attrs

from callboard.actors.seams.agent import PRE_STEP, PreStep, Reject
from callboard.storage.events import AssistantMessage, ToolResult, UserMessage
from callboard.storage.transcript import Message
from callboard.supervisor.compose import plugin
from callboard.supervisor.hooks import Hooks, Next

CYCLE = 3
"""A step repeats if it is the same as one of this many before it."""
REMINDER = (
    "You have made the same calls {count} times in a row{how}. Do not make them again: change your approach, or "
    "tell the user what stands in the way. If you go on, the turn will be stopped."
)


@attrs.frozen
class Config:
    remind_at: tuple[int, ...] = (3, 5)
    stop_at: int = 8
    """Steps in a row with the same calls and the same results."""
    polling: int = attrs.field(default=6, validator=attrs.validators.ge(1))
    """When the results differ it may be progress, so both take this many times as long."""


def _steps_backward(messages: Sequence[Message]) -> Iterator[tuple[object, object]]:
    results: list[str] = []
    for message in reversed(messages):
        if isinstance(message, ToolResult):
            results.append(message.text)
        elif isinstance(message, AssistantMessage) and message.tool_calls:
            yield [(it.name, it.arguments) for it in message.tool_calls], results
            results = []
        elif not isinstance(message, UserMessage) or message.origin == "user":
            return


def _streak(steps: Iterator[object], most: int) -> int:
    seen, count = list(itertools.islice(steps, CYCLE)), 1
    while seen and count < most:
        latest, *seen = *seen, *itertools.islice(steps, 1)
        if latest not in seen:
            break
        count += 1
    return count


@plugin
async def repeats(config: Config, hooks: Hooks) -> None:
    @hooks.on(PRE_STEP)
    async def check(step: PreStep, next: Next[PreStep, PreStep | Reject]) -> PreStep | Reject:
        turn, messages = step.agent.state.turn, step.agent.transcript.messages
        if not (turn and turn.owed) or any(it.origin == "user" for it in step.messages):
            return await next(step)
        calls = _streak((it[0] for it in _steps_backward(messages)), min(turn.steps, config.stop_at * config.polling))
        whole = _streak(_steps_backward(messages), calls) if calls > 1 else 1
        for count, scale, how in ((whole, 1, ", with the same results"), (calls, config.polling, "")):
            if count >= config.stop_at * scale:
                return Reject(f"The model made the same calls {count} times in a row{how}.", "budget", "REPEATED_CALLS")
            if count / scale in config.remind_at:
                reminder = UserMessage(REMINDER.format(count=count, how=how), origin="repeats")
                return await next(attrs.evolve(step, messages=(*step.messages, reminder)))
        return await next(step)

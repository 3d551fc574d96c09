"""Noticing a model that goes round in circles: it is reminded, and then its turn is stopped."""

import zlib
from typing import ClassVar

import attrs

from callboard.actors.seams.agent import PRE_STEP, PreStep, Reject
from callboard.storage.codec import dumps
from callboard.storage.events import Event, StepEnd, ToolCall, ToolResult, TurnStart, UserMessage
from callboard.supervisor.compose import plugin
from callboard.supervisor.hooks import Hooks, Next

CYCLE = 3
"""A step repeats if it is the same as one of this many before it."""
REMINDER = (
    "You have made the same calls {count} times in a row{how}. Do not make them again: change your approach, or "
    "tell the user what stands in the way. If you go on, the turn will be stopped."
)


@attrs.frozen(eq=False, repr=False)
class Config:
    remind_at: tuple[int, ...] = (3, 5)
    """Steps in a row, with the same calls and the same results, at which the model is reminded."""
    stop_at: int = 8
    """The same, for stopping the turn."""
    polling: int = attrs.field(default=6, validator=attrs.validators.ge(1))
    """When the results differ it may be progress, so both take this many times as long."""


@attrs.define
class Streak:
    step: int = 0
    """A checksum of the step in hand."""
    before: list[int] = attrs.Factory(list)
    count: int = 0

    def add(self, data: bytes) -> None:
        self.step = zlib.crc32(data, self.step)

    def close(self) -> None:
        self.count = self.count + 1 if self.step and self.step in self.before else 1
        self.before, self.step = [*self.before, self.step][-CYCLE:], 0


@attrs.define
class Streaks:
    """From the events, since compaction rewrites the transcript."""

    reads: ClassVar = (TurnStart, UserMessage, ToolCall, ToolResult, StepEnd)
    calls: Streak = attrs.Factory(Streak)
    whole: Streak = attrs.Factory(Streak)

    def apply(self, event: Event) -> None:
        match event:
            case TurnStart() | UserMessage(origin="user"):
                self.calls, self.whole = Streak(), Streak()
            case ToolCall():
                for streak in (self.calls, self.whole):
                    streak.add(dumps([event.name, event.arguments]))
            case ToolResult():
                self.whole.add(event.text.encode())
            case StepEnd():
                self.calls.close()
                self.whole.close()


@plugin
async def repeats(config: Config, hooks: Hooks) -> None:
    @hooks.on(PRE_STEP)
    async def check(step: PreStep, next: Next[PreStep, PreStep | Reject]) -> PreStep | Reject:
        turn = step.agent.state.turn
        if not (turn and turn.owed) or any(it.origin == "user" for it in step.messages):
            return await next(step)
        seen = step.agent.view(Streaks)
        for count, scale, how in (
            (seen.whole.count, 1, ", with the same results"),
            (seen.calls.count, config.polling, ""),
        ):
            if count >= config.stop_at * scale:
                return Reject(f"The model made the same calls {count} times in a row{how}.", "budget", "REPEATED_CALLS")
            if count / scale in config.remind_at:
                reminder = UserMessage(REMINDER.format(count=count, how=how), origin="repeats")
                return await next(attrs.evolve(step, messages=(*step.messages, reminder)))
        return await next(step)

"""Following one input to the end of its turn."""

import attrs

from callboard.storage.events import AssistantMessage, Event, StepStart, TurnEnd, TurnStart, Withdrawal


@attrs.define
class Following:
    input: str
    turn: int | None = None
    answer: str = ""
    reason: str | None = None

    def apply(self, event: Event) -> None:
        match event:
            case TurnStart() if self.input in event.inputs:
                self.turn, self.answer = event.turn, ""
            case Withdrawal() if self.input in event.inputs and self.turn is None:
                self.reason, self.answer = "cancelled", ""
            case StepStart():
                self.answer = ""
            case AssistantMessage(interrupted=False):
                self.answer = event.text
            case TurnEnd() if event.turn == self.turn:
                self.reason = event.reason

"""Following one input to the end of its turn."""

import attrs

from callboard.storage.events import (
    ApprovalAnswered,
    ApprovalAsked,
    AssistantMessage,
    Event,
    Forked,
    Imported,
    Problem,
    StepStart,
    ToolHeld,
    ToolResult,
    TurnEnd,
    TurnStart,
    Withdrawal,
)


@attrs.frozen
class Answer:
    text: str
    reason: str
    """Why the turn ended: `completed`, unless something went wrong."""
    error: Problem | None
    events: tuple[Event, ...]


QUESTION, PLAN = "ask_user", "plan_submit"
"""The tools whose approvals are a question to answer in words, and a plan to approve."""


def options_of(asked: ApprovalAsked) -> list[str]:
    return [str(it) for it in asked.arguments.get("options") or ()] if asked.name == QUESTION else []


def spoken(asked: ApprovalAsked, line: str) -> str:
    """What someone typed in answer to a question, where a number stands for that option."""
    return {str(at): it for at, it in enumerate(options_of(asked), 1)}.get(line.strip(), line.strip())


@attrs.define
class Following:
    input: str
    taken: bool = False
    answer: str = ""
    reason: str | None = None
    error: Problem | None = None
    approvals: list[ApprovalAsked] = attrs.Factory(list)
    """Those of its turn that wait for an answer."""
    events: list[Event] | None = None
    """If this is a list, they are kept in it."""

    def apply(self, event: Event) -> None:
        if self.reason is not None:
            return
        if self.events is not None:
            self.events.append(event)
        match event:
            case TurnStart() | StepStart():
                self.taken, self.answer = self.taken or self.input in event.inputs, ""
            case Withdrawal() if self.input in event.inputs and not self.taken:
                self.reason, self.answer = "cancelled", ""
            case Forked() | Imported() if not self.taken:
                self.reason, self.answer = "interrupted", ""
            case AssistantMessage(interrupted=False):
                self.answer = event.text
            case ApprovalAsked() if self.taken:
                self.approvals.append(event)
            case ApprovalAnswered():
                self.approvals = [it for it in self.approvals if it.approval != event.approval]
            case ToolHeld() | ToolResult():
                self.approvals = [it for it in self.approvals if it.call != event.call]
            case TurnEnd() if self.taken:
                self.reason, self.error = event.reason, event.error

    def outcome(self) -> Answer:
        return Answer(self.answer, self.reason or "", self.error, tuple(self.events or ()))

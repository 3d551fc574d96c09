"""The projection from a session's events to what its model is asked."""

import attrs

from callboard.storage.events import (
    AssistantMessage,
    Event,
    ModelChoice,
    SystemPrompt,
    ToolResult,
    ToolSchema,
    ToolSet,
    TurnEnd,
    UserMessage,
)

Message = UserMessage | AssistantMessage | ToolResult


@attrs.frozen
class Request:
    """In `messages`, each call's result follows its assistant message directly, in the order of the calls.

    Messages of one role can follow each other, and an assistant message can have no text. A message keeps its
    identity from one request to the next, so that a provider can encode it once.
    """

    model: ModelChoice
    system: str
    tools: tuple[ToolSchema, ...]
    messages: tuple[Message, ...]
    rebased: int = 0
    """This many messages came before the latest change of `system` or `tools`, which voids their signatures."""


class Transcript:
    def __init__(self) -> None:
        self.model: ModelChoice | None = None
        self.system = ""
        self.tools: tuple[ToolSchema, ...] = ()
        self.call_ids: set[str] = set()
        self._messages: list[Message] = []
        self._rebased = 0
        self._owed: list[str] = []
        self._cut: AssistantMessage | None = None

    def apply(self, event: Event) -> None:
        match event:
            case ModelChoice():
                self.model = event
            case SystemPrompt():
                self.system, self._rebased = event.text, len(self._messages)
            case ToolSet():
                self.tools, self._rebased = event.tools, len(self._messages)
            case AssistantMessage(interrupted=True):
                self._cut = event
            case AssistantMessage():
                self._add(event)
                self._owed = [call.call for call in event.tool_calls]
                self.call_ids.update(self._owed)
            case UserMessage():
                self._add(event)
            case ToolResult() if event.call in self._owed:
                self._pair(self._owed.index(event.call))
                self._messages.append(event)
                del self._owed[0]
            case TurnEnd():
                # An attempt that was asked again is forgotten. What the user saw and then cancelled is not.
                if self._cut and self._cut.text.strip() and event.reason == "cancelled":
                    self._add(attrs.evolve(self._cut, reasoning=""))
                self._pair(len(self._owed))
                self._cut = None

    def request(self) -> Request:
        assert self.model is not None
        return Request(self.model, self.system, self.tools, tuple(self._messages), self._rebased)

    def _add(self, message: Message) -> None:
        self._pair(len(self._owed))
        self._messages.append(message)
        self._cut = None

    def _pair(self, count: int) -> None:
        """Stand in for results that were lost with a damaged row: no provider takes a call without one."""
        lost = "This result was lost from the log."
        self._messages.extend(ToolResult(call, lost, "unknown") for call in self._owed[:count])
        del self._owed[:count]

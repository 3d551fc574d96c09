"""The projection from a session's events to what its model is asked."""

import attrs

from callboard.storage.events import (
    AssistantMessage,
    Damaged,
    Event,
    ModelChoice,
    SystemPrompt,
    ToolResult,
    ToolSchema,
    ToolSet,
    TurnEnd,
    UserMessage,
)

MOST_IMAGES = 20
MOST_IMAGE_BYTES = 20_000_000
"""In one request, in base64."""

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
    voided: frozenset[int] = frozenset()
    """The messages before which something has changed since they were made, which voids their signatures."""


class Transcript:
    def __init__(self) -> None:
        self.model: ModelChoice | None = None
        self.system = ""
        self.tools: tuple[ToolSchema, ...] = ()
        self.call_ids: set[str] = set()
        self._messages: list[Message] = []
        self._voided: frozenset[int] = frozenset()
        self._owed: list[str] = []
        self._cut: AssistantMessage | None = None

    def apply(self, event: Event) -> None:
        match event:
            case ModelChoice():
                self.model = event
            case SystemPrompt():
                self.system = event.text
                self._void_from(0)
            case ToolSet():
                self.tools = event.tools
                self._void_from(0)
            case AssistantMessage(interrupted=True):
                self._cut = event
            case Damaged(was=UserMessage.type):
                self._add(UserMessage("[This message was lost from the log.]"))
            case AssistantMessage():
                if not self._messages:
                    self.apply(Damaged(UserMessage.type))
                self._add(event)
                self._owed = [call.call for call in event.tool_calls]
                self.call_ids.update(self._owed)
            case UserMessage():
                self._add(event)
                self._bound_images(event)
            case ToolResult() if event.call in self._owed:
                self._pair(self._owed.index(event.call))
                self._messages.append(event)
                del self._owed[0]
                self._bound_images(event)
            case TurnEnd():
                # An attempt that was asked again is forgotten. What the user saw and then cancelled is not.
                if self._cut and self._cut.text.strip() and event.reason == "cancelled":
                    self._add(attrs.evolve(self._cut, reasoning=""))
                self._pair(len(self._owed))
                self._cut = None

    def request(self) -> Request:
        assert self.model is not None
        return Request(self.model, self.system, self.tools, tuple(self._messages), self._voided)

    def _add(self, message: Message) -> None:
        self._pair(len(self._owed))
        self._messages.append(message)
        self._cut = None

    def _void_from(self, at: int) -> None:
        self._voided |= frozenset(range(at, len(self._messages)))

    def _bound_images(self, newest: UserMessage | ToolResult) -> None:
        """Past a vendor's limits every later request would fail, so the oldest go: many at once, to spare the cache."""
        if not newest.images:
            return
        shown = [(at, it) for at, it in enumerate(self._messages) if not isinstance(it, AssistantMessage) and it.images]

        def load() -> float:
            sizes = [len(image.data) for _, message in shown for image in message.images]
            return max(len(sizes) / MOST_IMAGES, sum(sizes) / MOST_IMAGE_BYTES)

        if load() > 1:
            self._void_from(shown[0][0])
            while len(shown) > 1 and load() > 0.5:
                at, old = shown.pop(0)
                self._messages[at] = attrs.evolve(old, text=f"{old.text}\n[Its images are no longer shown.]", images=())

    def _pair(self, count: int) -> None:
        """Stand in for results that were lost with a damaged row: no provider takes a call without one."""
        lost = "This result was lost from the log."
        self._messages.extend(ToolResult(call, lost, "unknown") for call in self._owed[:count])
        del self._owed[:count]

"""The projection from a session's events to what its model is asked."""

import attrs
import orjson

from callboard.storage.events import (
    AssistantMessage,
    Compacted,
    Damaged,
    Event,
    ModelChoice,
    Pruning,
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
_NO_IMAGES = "\n[Its images are no longer shown.]"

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


def weight(message: Message) -> int:
    """Roughly, its tokens."""
    if isinstance(message, AssistantMessage):
        size = sum(len(it.name) + len(orjson.dumps(it.arguments)) + 40 for it in message.tool_calls)
        return 4 + (size + len(message.reasoning.encode()) + len(message.text.encode())) // 4
    return 4 + len(message.text.encode()) // 4 + 1500 * len(message.images)


def pruned(message: Message, how: Pruning) -> Message:
    if not isinstance(message, ToolResult) or (len(message.text) <= how.over and not message.images):
        return message
    text = message.text + _NO_IMAGES * bool(message.images)
    if len(text) > how.over:
        gap = f"\n[… {len(text) - how.head - how.tail} characters pruned …]\n"
        text = text[: how.head] + gap + text[len(text) - how.tail :]
    return attrs.evolve(message, text=text, images=(), details={})


@attrs.define
class Transcript:
    model: ModelChoice | None = None
    system: str = ""
    tools: tuple[ToolSchema, ...] = ()
    messages: list[Message] = attrs.Factory(list)
    generation: int = 0
    """How many compactions it has been through."""
    owed: list[str] = attrs.Factory(list)
    """The calls whose results are still to come."""
    _voided: frozenset[int] = frozenset()
    _cut: AssistantMessage | None = None
    _weight: int = 0
    _preamble: int = 0
    _underestimate: int = 0

    @property
    def tokens(self) -> int:
        """The size of the next request: an estimate, raised to what the provider last reported."""
        return self._preamble + self._weight + self._underestimate

    def apply(self, event: Event) -> None:
        match event:
            case ModelChoice():
                self.model = event
            case SystemPrompt():
                self._rebase(event.text, self.tools)
            case ToolSet():
                self._rebase(self.system, event.tools)
            case AssistantMessage(interrupted=True):
                self._cut = event
            case Damaged(was=UserMessage.type):
                self._add(UserMessage("[This message was lost from the log.]"))
            case AssistantMessage():
                if not self.messages:
                    self.apply(Damaged(UserMessage.type))
                self._add(event)
                self.owed = [call.call for call in event.tool_calls]
                if event.usage:
                    self._underestimate = max(0, event.usage.total - self._preamble - self._weight)
            case UserMessage():
                self._add(event)
            case ToolResult() if event.call in self.owed:
                self._pair(self.owed.index(event.call))
                self._append(event)
                del self.owed[0]
            case Compacted():
                self._compact(event)
            case TurnEnd():
                # An attempt that was asked again is forgotten. What the user saw and then cancelled is not.
                if self._cut and self._cut.text.strip() and event.reason == "cancelled":
                    self._add(attrs.evolve(self._cut, reasoning=""))
                self._pair(len(self.owed))
                self._cut = None

    def request(self) -> Request:
        assert self.model is not None
        return Request(self.model, self.system, self.tools, tuple(self.messages), self._voided)

    def _add(self, message: Message) -> None:
        self._pair(len(self.owed))
        self._append(message)
        self._cut = None

    def _append(self, message: Message) -> None:
        self.messages.append(message)
        self._weight += weight(message)
        if not isinstance(message, AssistantMessage) and message.images:
            self._bound_images()

    def _pair(self, count: int) -> None:
        """Stand in for results that were lost with a damaged row: no provider takes a call without one."""
        for call in self.owed[:count]:
            self._append(ToolResult(call, "This result was lost from the log.", "unknown"))
        del self.owed[:count]

    def _rebase(self, system: str, tools: tuple[ToolSchema, ...]) -> None:
        self.system, self.tools = system, tools
        schemas = orjson.dumps([(it.name, it.description, it.parameters) for it in tools])
        self._preamble = (len(system.encode()) + len(schemas)) // 4
        self._voided = frozenset(range(len(self.messages)))

    def _replace(self, messages: list[Message]) -> None:
        pairs = enumerate(zip(messages, self.messages, strict=False))
        first = next((at for at, (new, old) in pairs if new is not old), len(messages))
        self._voided = frozenset(at for at in range(len(messages)) if at >= first or at in self._voided)
        before, self.messages, self._weight = self._weight, messages, sum(map(weight, messages))
        self._underestimate = self._underestimate * self._weight // max(before, self._weight, 1)

    def _compact(self, event: Compacted) -> None:
        cut = max(0, len(self.messages) - event.kept)
        while 0 < cut < len(self.messages) and isinstance(self.messages[cut], ToolResult):
            cut -= 1  # only after a damaged row
        if event.summary is None:
            old = [pruned(it, event.pruning) for it in self.messages[:cut]]
        else:
            old = [UserMessage(event.summary, origin="compaction")]
        self.generation = event.generation
        self._replace(old + self.messages[cut:])

    def _bound_images(self) -> None:
        """Past a vendor's limits every later request would fail, so the oldest go: many at once, to spare the cache."""
        shown = [(at, it) for at, it in enumerate(self.messages) if not isinstance(it, AssistantMessage) and it.images]

        def load() -> float:
            sizes = [len(image.data) for _, message in shown for image in message.images]
            return max(len(sizes) / MOST_IMAGES, sum(sizes) / MOST_IMAGE_BYTES)

        if load() > 1:
            messages = self.messages.copy()
            while len(shown) > 1 and load() > 0.5:
                at, old = shown.pop(0)
                messages[at] = attrs.evolve(old, text=old.text + _NO_IMAGES, images=())
            self._replace(messages)

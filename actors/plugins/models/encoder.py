"""From a request to its bytes, encoding only what the last request lacked."""

import orjson

from callboard.actors.plugins.models.dialect import Dialect
from callboard.actors.plugins.models.replay import AFRESH, unpack
from callboard.storage.events import AssistantMessage, Json, ToolResult, UserMessage
from callboard.storage.transcript import Message, Request


def _kept(item: Json) -> bytes:
    """What orjson returns holds on to a buffer many times its size."""
    return bytes(memoryview(orjson.dumps(item)))


class Encoder:
    """What it remembers only saves time: a new one gives the same bytes."""

    def __init__(self, dialect: Dialect, extra_body: Json) -> None:
        self._dialect, self._extra_body = dialect, extra_body
        self._basis: object = None
        self._head = b""
        self._messages: tuple[Message, ...] = ()
        self._history: list[bytes] = []
        self._afresh = 0

    def encode(self, request: Request, *, afresh: bool = False) -> bytes:
        return b",".join(self.parts(request, afresh=afresh))

    def parts(self, request: Request, *, afresh: bool = False) -> list[bytes]:
        """What goes between the commas. With `afresh`, no replay goes back."""
        messages, known = request.messages, len(self._messages)
        # Tuples compare their items by identity first, so this costs little.
        if messages[:known] != self._messages or any(isinstance(it, ToolResult) for it in messages[known : known + 1]):
            self._basis, self._afresh, known = None, 0, 0
        for at, message in enumerate(messages[known:], known):
            if isinstance(message, AssistantMessage) and AFRESH in self._own_replay(message, request):
                self._afresh = at
        floor = len(messages) if afresh else self._afresh
        if (basis := (request.model, request.system, request.tools, request.voided, floor)) != self._basis:
            self._begin(request)
            self._basis, known = basis, 0
        self._history += [_kept(item) for item in self._items(request, known, floor)]
        self._messages = messages

        history = self._history.copy() or [b""]
        self._dialect.mark(history)
        history[0] = self._head + history[0]
        history[-1] += b"]}"
        return history

    def _begin(self, request: Request) -> None:
        field = self._dialect.history_field
        head = {
            name: value for name, value in (self._dialect.head(request) | self._extra_body).items() if name != field
        }
        self._head = orjson.dumps(head | {field: []}).removesuffix(b"]}")
        self._history = [_kept(item) for item in self._dialect.opening(request.system)]

    def _items(self, request: Request, start: int, floor: int) -> list[Json]:
        items, messages = [], request.messages
        for at, message in enumerate(messages[start:], start):
            if isinstance(message, UserMessage):
                items.append(self._dialect.user(message, request.model))
            elif isinstance(message, AssistantMessage):
                following = messages[at + 1 : at + 1 + len(message.tool_calls)]
                results = [result for result in following if isinstance(result, ToolResult)]
                void = at < floor or (self._dialect.signs_prefix and at in request.voided)
                replay = unpack(message) if not void and self._own_replay(message, request) else {}
                items += self._dialect.exchange(message, results, replay, request.model)
        return items

    @staticmethod
    def _own_replay(message: AssistantMessage, request: Request) -> Json:
        return message.replay if message.replay and message.model == request.model.label else {}

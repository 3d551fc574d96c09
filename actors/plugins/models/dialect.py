"""What a wire format must say for itself, and the wording that all of them share."""

import abc
import hashlib
import re
from collections.abc import Sequence

import orjson

from callboard.actors.plugins.models.reader import Reader
from callboard.storage.events import AssistantMessage, Image, Json, ModelChoice, ToolCall, ToolResult, UserMessage
from callboard.storage.transcript import Request


class Dialect(abc.ABC):
    path: str
    """Appended to the base URL."""
    history_field = "messages"
    legal_id = re.compile(r"[a-zA-Z0-9_-]{1,64}")
    signs_prefix = False
    """Whether a change of system prompt or tools voids the reasoning before it."""

    def headers(self, key: str | None) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"} if key else {}

    @abc.abstractmethod
    def head(self, request: Request) -> Json:
        """The body, but for the history. It may depend on the model, the system prompt and the tools alone."""

    def opening(self, system: str) -> list[Json]:
        """Whatever comes before the first message."""
        return []

    @abc.abstractmethod
    def user(self, message: UserMessage, model: ModelChoice) -> Json: ...

    @abc.abstractmethod
    def exchange(
        self, message: AssistantMessage, results: Sequence[ToolResult], replay: Json, model: ModelChoice
    ) -> list[Json]:
        """A reply and the results of its calls. `replay` is empty unless it may go back."""

    def mark(self, history: list[bytes]) -> None:
        """Change the encoded history in place, for this request only."""
        return

    @abc.abstractmethod
    def reader(self) -> Reader: ...

    def call_id(self, call: str) -> str:
        """Another provider's id may be illegal here. Its stand-in is the same each time."""
        return call if self.legal_id.fullmatch(call) else f"call_{hashlib.sha256(call.encode()).hexdigest()[:24]}"


def content(message: UserMessage | ToolResult, model: ModelChoice) -> tuple[str, tuple[Image, ...]]:
    """The text, which is never blank because some vendors refuse that, and the images that this model takes."""
    text = message.text
    if not text or text.isspace():
        status = message.status if isinstance(message, ToolResult) else None
        text = {None: "(no text)", "ok": "(no output)"}.get(status, f"({status})")
    if message.images and not model.images:
        return f"{text}\n[{len(message.images)} image(s) left out: this model does not take images.]", ()
    return text, message.images


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.data}"


def arguments_text(call: ToolCall) -> str:
    return orjson.dumps(call.arguments).decode()


def present(**fields: object) -> Json:
    """Those that are not empty. Servers differ on what they make of `null` and `[]`."""
    return {name: value for name, value in fields.items() if value}

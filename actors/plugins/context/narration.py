"""A conversation as plain text, for a model that is asked about it and takes no part in it."""

from collections.abc import Iterable

from callboard.actors.seams.auxiliary import Question
from callboard.storage.codec import dumps
from callboard.storage.events import AssistantMessage, Pruning, ToolResult, Usage, UserMessage
from callboard.storage.transcript import Message, pruned, weight

_ARGUMENTS = 2000
_STANDING = ("instructions", "skills", "reminder")
"""These are no part of what happened, and come back by themselves after a summary."""


def narrate(messages: Iterable[Message]) -> str:
    return "\n\n".join(filter(None, (_tell(it) for it in messages if getattr(it, "origin", "") not in _STANDING)))


def _tell(message: Message) -> str:
    if isinstance(message, ToolResult):
        return f"[result, {message.status}]\n{pruned(message, Pruning()).text}"
    if isinstance(message, AssistantMessage):
        calls = [f"[call] {it.name} {dumps(it.arguments).decode()[:_ARGUMENTS]}" for it in message.tool_calls]
        return "\n".join([f"[assistant]\n{message.text}"] * bool(message.text.strip()) + calls)
    return f"[{message.origin}]\n{message.text}" + " [with images]" * bool(message.images)


def question(system: str, text: str, max_tokens: int) -> Question:
    message = UserMessage(text)
    return Question(system, (message,), Usage(weight(message) + len(system) // 4, max_tokens))

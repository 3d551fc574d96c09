"""A session as a Markdown document. What users, models and tools wrote is fenced, so it stays text."""

import re
from collections.abc import Iterable, Iterator

from callboard.storage.codec import dumps
from callboard.storage.events import AssistantMessage, Compacted, Event, Forked, ToolResult, TurnEnd, UserMessage
from callboard.storage.rows import Summary


def fenced(text: str, language: str = "text") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def _plain(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>&#|!~])", r"\\\1", " ".join(text.split()))


def markdown(summary: Summary, events: Iterable[Event]) -> Iterator[str]:
    yield f"# {_plain(summary.title or 'Untitled')}"
    yield _plain(f"Session {summary.session}, in {summary.cwd}")
    names: dict[str, str] = {}
    for event in events:
        match event:
            case UserMessage():
                yield f"## {_plain(event.origin.capitalize())}" + f" (with {len(event.images)} images)" * bool(
                    event.images
                )
                yield fenced(event.text)
            case AssistantMessage() if event.text.strip() or event.tool_calls:
                yield "## Assistant" + " (interrupted)" * event.interrupted
                if event.text.strip():
                    yield fenced(event.text, "markdown")
                for call in event.tool_calls:
                    names[call.call] = call.name
                    yield f"### Call of {_plain(call.name)}"
                    yield fenced(dumps(call.arguments).decode(), "json")
            case ToolResult():
                yield f"### Result of {_plain(names.pop(event.call, 'a call'))}: {event.status}"
                yield fenced(str(event.details["diff"]), "diff") if event.details.get("diff") else fenced(event.text)
            case Compacted(summary=str(text)):
                yield f"## Compaction {event.generation}"
                yield fenced(text)
            case Forked():
                yield f"*Forked here from {_plain(event.parent)}.*"
            case TurnEnd() if event.reason != "completed":
                yield f"*The turn ended: {event.reason}.*" + (f" {_plain(event.error.message)}" if event.error else "")

"""A session's events as the updates that an editor shows."""

import os
import re
from collections.abc import Iterator

from callboard.storage.events import (
    ApprovalAsked,
    AssistantMessage,
    Chunk,
    Compacted,
    Event,
    Json,
    ModelChoice,
    Settings,
    StepRetry,
    Title,
    ToolCall,
    ToolOutput,
    ToolResult,
    ToolStart,
    UserMessage,
)
from callboard.storage.work import TodoList
from callboard.surfaces.markdown import fenced
from callboard.surfaces.progress import subject

LIVE_OUTPUT = 8000
"""Characters. Each update replaces the last, so only the tail is sent."""
_KINDS = {"read": "read", "write": "edit", "edit": "edit", "glob": "search", "grep": "search", "bash": "execute"}
_STREAMS = {"text": "agent_message_chunk", "reasoning": "agent_thought_chunk"}


def said(kind: str, text: str) -> Json:
    return {"sessionUpdate": kind, "content": {"type": "text", "text": text}}


def _verbatim(text: str) -> Json:
    """Editors read text as Markdown."""
    return {"type": "content", "content": {"type": "text", "text": fenced(text)}}


def diffs(path: str, unified: str) -> list[Json]:
    """One for each hunk, since the log has no more of the file."""
    head, *hunks = re.split(r"^@@ .*\n", unified.replace("\n\\ No newline at end of file\n", "\0\n"), flags=re.M)

    def side(hunk: str, sign: str) -> str:
        return "".join(re.findall(rf"^[ {sign}](.*\n)", hunk, re.M)).replace("\0\n", "")

    new_file = head.startswith("--- /dev/null")
    found = [
        {"type": "diff", "path": path, "oldText": None if new_file else side(it, "-"), "newText": side(it, "+")}
        for it in hunks
    ]
    return found + [_verbatim(cut) for cut in re.findall(r"^\\ (The rest.*)", unified, re.M)]


class Updates:
    def __init__(self, cwd: str, permission: str, window: int) -> None:
        self.own: set[str | None] = set()
        """The inputs that this editor sent, and shows already."""
        self._cwd, self._permission = cwd, permission
        self._window, self._streamed = window, False
        self._output: dict[str, str] = {}

    def of(self, event: Event) -> Iterator[Json]:
        match event:
            case Chunk(kind="text" | "reasoning"):
                self._streamed = True
                yield said(_STREAMS[event.kind], event.text)
            case AssistantMessage():
                whole = {} if self._streamed else {"reasoning": event.reasoning, "text": event.text}
                self._streamed = False
                yield from (said(_STREAMS[kind], text) for kind, text in whole.items() if text)
                if event.usage and self._window:
                    yield {"sessionUpdate": "usage_update", "used": event.usage.total, "size": self._window}
            case UserMessage(origin="user") if event.input in self.own:
                self.own.remove(event.input)
            case UserMessage(origin="user"):
                yield said("user_message_chunk", event.text)
                for it in event.images:
                    image = {"type": "image", "mimeType": it.media_type, "data": it.data}
                    yield {"sessionUpdate": "user_message_chunk", "content": image}
            case ToolCall():
                yield {"sessionUpdate": "tool_call", "status": "pending", **self._call(event)}
            case ToolStart():
                yield _progress(event.call, status="in_progress")
            case ToolOutput():
                self._output[event.call] = tail = (self._output.get(event.call, "") + event.text)[-LIVE_OUTPUT:]
                yield _progress(event.call, content=[_verbatim(tail)])
            case ToolResult():
                self._output.pop(event.call, None)
                shown = diffs(str(event.details.get("path")), str(event.details.get("diff") or ""))
                status = "completed" if event.status == "ok" else "failed"
                yield _progress(event.call, status=status, content=shown or [_verbatim(event.text)])
            case StepRetry():
                yield said(_STREAMS["text"], f"\n\n*({event.error.code}: retrying in {event.delay_s:.0f} s)*\n\n")
            case Compacted(summary=str()):
                yield said(_STREAMS["text"], "\n\n*(The context was summarised.)*\n\n")
            case TodoList():
                entries = [{"content": it.content, "status": it.status, "priority": "medium"} for it in event.todos]
                yield {"sessionUpdate": "plan", "entries": entries}
            case ModelChoice():
                self._window = event.context_window
            case Title():
                yield {"sessionUpdate": "session_info_update", "title": event.title}
            case Settings() if event.permission != self._permission:
                self._permission = event.permission
                yield {"sessionUpdate": "current_mode_update", "currentModeId": event.permission}

    def approval(self, asked: ApprovalAsked) -> Json:
        """The call, with why it needs approval and all that it would do."""
        call = self._call(asked)
        changes = (
            diffs(call["locations"][0]["path"], asked.preview) if call["kind"] == "edit" and call["locations"] else []
        )
        return call | {"content": [_verbatim(asked.reason), *(changes or [_verbatim(asked.preview)])]}

    def _call(self, call: ToolCall | ApprovalAsked) -> Json:
        path = call.arguments.get("file_path")
        return {
            "toolCallId": call.call,
            "title": f"{call.name} {' '.join(subject(call.arguments).split())[:200]}",
            "name": call.name,
            "kind": _KINDS.get(call.name, "other"),
            "rawInput": call.arguments,
            "locations": [{"path": os.path.join(self._cwd, path)}] if isinstance(path, str) else [],
        }


def _progress(call: str, **fields: object) -> Json:
    return {"sessionUpdate": "tool_call_update", "toolCallId": call, **fields}

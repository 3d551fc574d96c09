"""A session's events as text for a terminal."""

import os
import re
import stat

from callboard.storage.codec import dumps
from callboard.storage.events import (
    ApprovalAnswered,
    ApprovalAsked,
    AssistantMessage,
    Chunk,
    Compacted,
    Event,
    JobEnd,
    Json,
    StepRetry,
    ToolCall,
    ToolOutput,
    ToolResult,
    ToolStart,
    TurnEnd,
    TurnResume,
    UserMessage,
)
from callboard.storage.work import Goal, TodoList

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_COLOURS = re.compile(r"\x1b\[[0-9;]*[mK]")
_SHOWN_LINES = 12
MARKS = {"pending": "☐", "in_progress": "◐", "completed": "☑"}


def inert(text: str) -> str:
    """Text that cannot move the cursor, reorder what is shown or talk to the terminal. Nothing is hidden."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def for_stdout(answer: str) -> str:
    """Exactly, unless a terminal may be at the end of it: directly, or behind a pipe that was typed at one."""
    seen = os.isatty(1) or (os.isatty(2) and stat.S_ISFIFO(os.fstat(1).st_mode))
    return (inert(answer) if seen else answer).rstrip("\n") + "\n"


def standing(goal: Goal) -> str:
    return "The goal has stopped." if goal.status == "budget" else f"The goal is {goal.status}."


def subject(arguments: Json) -> str:
    """What a tool call is about."""
    given = (
        arguments.get(name) for name in ("command", "file_path", "pattern", "url", "prompt", "question", "summary")
    )
    return str(next(filter(None, given), None) or dumps(arguments).decode())


class Progress:
    def __init__(self, colour: bool, watching: bool = False) -> None:
        """Someone who is only `watching` is also shown what others say and are asked."""
        self._colour, self._watching = colour, watching
        self._stream: str | None = None
        """What is being streamed, so that the next thing starts on a line of its own."""
        self._mid_line = False
        self._unannounced: dict[str, ToolCall] = {}
        self._live: set[str] = set()

    def render(self, event: Event) -> str:
        match event:
            case Chunk(kind="text" | "reasoning" as kind, text=text):
                return self._flow(kind, text, "2" if kind == "reasoning" else "")
            case AssistantMessage(interrupted=True):
                return self.line("(the reply was interrupted)", "33")
            case UserMessage(origin="user" | "schedule" | "parent") if self._watching:
                return self.line(f"» {event.text}", "1")
            case ApprovalAsked() if self._watching:
                asked = self.line(f"Approval {event.approval} is needed for {event.name}. {event.reason}", "1;33")
                return asked + self.line(event.preview)
            case ApprovalAnswered() if self._watching:
                return self.line(
                    f"({'allowed' if event.allow else 'denied'}{f' by {event.by}' * bool(event.by)})", "33"
                )
            case ToolCall():
                self._unannounced[event.call] = event
            case ToolStart():
                return self._announce(event.call)
            case ToolOutput():
                self._live.add(event.call)
                return self._flow(event.call, _COLOURS.sub("", event.text), "2")
            case ToolResult():
                return self._announce(event.call) + self._result(event)
            case JobEnd() if not (event.call or event.job.startswith("goal-")):
                return self.line(f"({event.job} has ended: {event.status})", "33")
            case Goal(status="active") if event.turns:
                return self.line(f"(turn {event.turns} toward the goal)", "33")
            case Goal() if event.text and event.status != "active":
                return self.line(f"{standing(event)} {event.note}", "32" if event.status == "done" else "31")
            case TodoList():
                return self.line("\n".join(f"{MARKS[it.status]} {it.content}" for it in event.todos), "2")
            case StepRetry():
                return self.line(f"{event.error.code}: {event.error.message} Retrying in {event.delay_s:.1f} s.", "33")
            case Compacted():
                return self.line(f"(the context was {'summarised' if event.summary else 'pruned'})", "33")
            case TurnResume():
                return self.line("(the turn is resumed after a restart)", "33")
            case TurnEnd(reason="completed"):
                return self.line("")
            case TurnEnd():
                why = f" {event.error.code}: {event.error.message}" if event.error else ""
                return self.line(f"The turn ended: {event.reason}.{why}", "31")
        return ""

    def line(self, text: str, style: str = "") -> str:
        return self._flow(None, text and text.rstrip("\n") + "\n", style)

    def _announce(self, call: str) -> str:
        if not (it := self._unannounced.pop(call, None)):
            return ""
        return self.line(f"> {it.name} {_clipped(subject(it.arguments), 3)}", "1;36")

    def _result(self, result: ToolResult) -> str:
        live = result.call in self._live
        self._live.discard(result.call)
        if diff := result.details.get("diff"):
            return self.line(_clipped(str(diff), 4 * _SHOWN_LINES), "2")
        shown = "" if live or "stamp" in result.details else _clipped(_COLOURS.sub("", result.text), _SHOWN_LINES)
        return self.line(shown, "2") + self.line("" if result.status == "ok" else f"({result.status})", "31")

    def _flow(self, stream: str | None, text: str, style: str) -> str:
        start = "\n" if self._mid_line and (stream is None or stream != self._stream) else ""
        self._stream = stream
        self._mid_line = not text.endswith("\n") if text else self._mid_line and not start
        return start + (f"\x1b[{style}m{inert(text)}\x1b[0m" if self._colour and style and text else inert(text))


def _clipped(text: str, most: int) -> str:
    lines = [line[:200] for line in text.rstrip("\n").split("\n")]
    return "\n".join(lines[:most]) + (f"\n… {len(lines) - most} more lines" if len(lines) > most else "")

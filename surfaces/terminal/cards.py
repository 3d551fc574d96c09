"""How a tool call looks."""

from rich.console import Group, RenderableType
from rich.text import Text

from callboard.storage.events import ToolCall, ToolResult
from callboard.surfaces.following import PLAN, QUESTION
from callboard.surfaces.progress import subject
from callboard.surfaces.terminal.paint import clipped, diff, indented, marked, one_line, plain, uncoloured

OUTPUT_LINES, DIFF_LINES, LIVE_LINES = 10, 120, 5
TOLD_OTHERWISE = (QUESTION, PLAN, "goal_report")
"""Unless these fail, other events have said all that there is."""


def _subject(call: ToolCall) -> str:
    if not call.arguments or call.name in (PLAN, "todo_write"):
        return ""
    return str(call.arguments.get("job") or call.arguments.get("child") or subject(call.arguments))


def running(call: ToolCall, output: str) -> RenderableType:
    head = marked("○", one_line(f"{call.name} {_subject(call)}", "bold"), "cyan")
    lines = uncoloured(output).rstrip().split("\n")[-LIVE_LINES:] if output.strip() else []
    return Group(head, *(indented(one_line(it.rstrip().rpartition("\r")[2], "dim")) for it in lines))


def finished(call: ToolCall | None, result: ToolResult, approved: str | None) -> RenderableType:
    """`approved` is the preview that was shown for it, which is not shown again."""
    well = result.status == "ok"
    head = Text.assemble(
        plain(call.name if call else "tool", "bold"),
        plain(f" {clipped(_subject(call), 4)}" if call else ""),
        plain("" if well else f"  ({result.status})", "red"),
    )
    parts: list[RenderableType] = [marked("●", head, "green" if well else "red")]
    if (change := str(result.details.get("diff") or "")) and change != approved:
        hunks = change[change.find("\n@@") + 1 :]
        parts.append(indented(diff(clipped(hunks, DIFF_LINES))))
    elif result.text.strip() and not (well and "stamp" in result.details):  # a file that was read is not news
        parts.append(indented(plain(clipped(uncoloured(result.text), OUTPUT_LINES), "dim")))
    return Group(*parts)

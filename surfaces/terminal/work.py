"""How long work looks: children, schedules, the goal, the to-do list and the plan."""

import time
from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from callboard.storage.work import Goal, Plan, Schedule, Todo
from callboard.surfaces.progress import MARKS, standing
from callboard.surfaces.protocol.work import Child, Work
from callboard.surfaces.terminal.markdown import whole
from callboard.surfaces.terminal.paint import indented, marked, one_line, plain

NO_WORK = Work((), (), None, (), Plan())
_MOST = 4
"""Lines of one kind above the input."""
_TODO = {"pending": "", "in_progress": "bold", "completed": "dim"}
_CHILD = {"idle": ("●", "dim"), "running": ("○", "cyan"), "waiting": ("?", "yellow"), "interrupted": ("!", "red")}


def at_work(work: Work) -> list[Child]:
    return [it for it in work.children if it.summary.status != "idle"]


def under_way(work: Work, turn: bool) -> list[str]:
    """What has not come to rest, each as words for a sentence."""
    count = len(at_work(work))
    children = ["1 child" if count == 1 else f"{count} children"] * bool(count)
    return ["the turn"] * turn + ["the goal"] * bool(work.goal and work.goal.status == "active") + children


def listed(parts: Sequence[str], one: str = "", many: str = "") -> str:
    """The start of a sentence about them, with the verb that fits."""
    names = " and ".join(filter(None, (", ".join(parts[:-1]), parts[-1])))
    return f"{names.capitalize()} {many if len(parts) > 1 or names.endswith('children') else one}".rstrip()


def about_child(child: Child) -> str:
    it = child.summary
    return f"{it.session[:8]} · {it.status} · {child.usage.total:,} tokens · {it.title or 'Untitled'}"


def due(schedule: Schedule) -> str:
    when = time.strftime("%F %T %Z", time.localtime(schedule.next))
    return when + f", then by {schedule.cron} in {schedule.timezone}" * bool(schedule.cron)


def brief(work: Work) -> RenderableType | None:
    """What stands above the input."""
    lines: list[RenderableType] = []
    if work.plan.planning:
        lines.append(one_line("Plan mode: nothing is changed until you approve a plan · /plan off", "magenta"))
    if (goal := work.goal) and goal.status != "done":
        lines.append(marked(f"Goal, {_progress(goal)}:", one_line(goal.text), "magenta"))
    if left := [it for it in work.todos if it.status != "completed"]:
        shown = sorted(left, key=lambda it: it.status != "in_progress")[: _MOST - 1]
        lines.append(one_line(f"To do: {len(work.todos) - len(left)} of {len(work.todos)} done", "magenta"))
        lines += [marked(f"  {MARKS[it.status]}", one_line(it.content, _TODO[it.status])) for it in shown]
    if children := at_work(work):
        lines.append(one_line(f"{listed(under_way(work, False)[-1:])} at work · /child opens, /stop stops", "magenta"))
        lines += [indented(it) for it in list(_tree(children))[: _MOST - 1]]
    if work.schedules:
        first, more = min(work.schedules, key=lambda it: it.next), len(work.schedules) - 1
        when = time.strftime("%b %d %H:%M", time.localtime(first.next))
        lines.append(marked(f"Due {when}{f' (+{more})' * bool(more)}:", one_line(first.prompt), "magenta"))
    return indented(Group(*lines)) if lines else None


def in_full(work: Work) -> RenderableType | None:
    sections: dict[str, list[RenderableType]] = {
        "Goal": list(_goal(work.goal)) if work.goal else [],
        "Plan": [plain("Plan mode is on.")] * work.plan.planning + [whole(work.plan.plan)] * bool(work.plan.plan),
        "To do": [_todo(it) for it in work.todos],
        "Children": list(_tree(work.children)),
        "Schedules": [scheduled(it) for it in work.schedules],
    }
    parts: list[RenderableType] = []
    for title, lines in sections.items():
        if lines:
            parts += ["", Text(title, "bold magenta"), indented(Group(*lines))]
    return indented(Group(*parts[1:])) if parts else None


def scheduled(schedule: Schedule) -> RenderableType:
    return marked(schedule.schedule, Group(plain(due(schedule), "dim"), plain(schedule.prompt)), "cyan")


def _progress(goal: Goal) -> str:
    if goal.status == "active":
        return f"turn {max(goal.turns, 1)} of {goal.max_turns}"
    return "out of budget" if goal.status == "budget" else goal.status


def _goal(goal: Goal) -> Iterator[RenderableType]:
    yield plain(goal.text)
    budget = f" Its budget is {goal.max_tokens:,} tokens." if goal.max_tokens else ""
    yield plain(f"{standing(goal)} It has begun {goal.turns} of {goal.max_turns} turns.{budget}", "dim")
    if goal.check:
        yield marked("Check:", plain(goal.check), "dim")
    if goal.note:
        yield plain(goal.note)


def _todo(todo: Todo) -> RenderableType:
    return marked(MARKS[todo.status], plain(todo.content, _TODO[todo.status]))


def _tree(children: Sequence[Child]) -> Iterator[RenderableType]:
    top = min((it.summary.depth for it in children), default=0)
    for it in children:
        mark, style = _CHILD[it.summary.status]
        yield marked("  " * (it.summary.depth - top) + mark, one_line(about_child(it)), style)

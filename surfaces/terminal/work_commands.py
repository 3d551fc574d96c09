"""The slash commands for long work. /goal and /plan are plugins' own."""

import re
from collections.abc import Sequence

from rich.console import Group

from callboard.storage import ids
from callboard.supervisor.refusal import Refused
from callboard.surfaces.protocol.turns import Cancel
from callboard.surfaces.protocol.work import Child, CreateSchedule, DeleteSchedule
from callboard.surfaces.terminal import work
from callboard.surfaces.terminal.commands import command
from callboard.surfaces.terminal.conversation import Conversation
from callboard.surfaces.terminal.paint import indented
from callboard.surfaces.terminal.questions import choice

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_CREATE = re.compile(
    r"""(?: in \s+ (?P<delay> (?:\d{1,9}[smhd]){1,4} )
          | at \s+ (?P<at> \d{4}-\S+ (?:[ ]\d\d:\d\d\S*)? )
          | cron \s+ (?P<quote>["']) (?P<cron> [^"']+ ) (?P=quote) )
        (?: \s+ tz=(?P<zone>\S+) )? (?: \s+ (?P<prompt>.+) )?""",
    re.VERBOSE | re.DOTALL,
)
_FORMS = """  /schedule in 1h30m PROMPT
  /schedule at 2031-05-04T09:30 PROMPT
  /schedule cron "30 9 * * 1-5" tz=Europe/Berlin PROMPT
  /schedule delete ID"""


@command("work")
async def _work(chat: Conversation, _: str) -> None:
    """Show the goal, plan, to-do list, children and schedules."""
    if shown := work.in_full(await chat.fetch_work()):
        return chat.screen.show(shown)
    return chat.screen.note("There is no goal, plan, to-do list, child or schedule.")


@command("schedule", "[WHEN PROMPT]")
async def _schedule(chat: Conversation, rest: str) -> None:
    """List the schedules, make one, or delete one."""
    match rest.split():
        case [] | ["list"]:
            if schedules := (await chat.fetch_work()).schedules:
                chat.screen.show(indented(Group(*map(work.scheduled, schedules))))
            chat.screen.note(f"{'There are no schedules. ' * (not schedules)}To make or delete one:\n{_FORMS}")
        case ["delete", start]:
            await chat.client.call(DeleteSchedule(chat.existing(), start))
            chat.screen.note(f"The schedule {start} is deleted.")
        case _:
            if not ((it := _CREATE.fullmatch(rest)) and it["prompt"]):
                raise Refused("invalid", f"Give it in one of these forms:\n{_FORMS}")
            parts = re.findall(r"(\d+)(\w)", it["delay"] or "")
            after_s = sum(int(count) * _SECONDS[unit] for count, unit in parts) if parts else None
            request = CreateSchedule(await chat.session(), it["prompt"], after_s, it["at"], it["cron"], it["zone"])
            made = await chat.client.call(request)
            chat.screen.note(f"The schedule {made.schedule} is due at {work.due(made)}.")
            if not chat.attached:
                chat.screen.note("It fires only while `callboard serve` runs.", "yellow")


@command("child", "[ID]")
async def _child(chat: Conversation, start: str) -> None:
    """Open a child's session."""
    if not (children := (await chat.fetch_work()).children):
        raise Refused("not_found", "This session has no children.")
    await chat.open(await _pick(chat, "Open which child?", children, start))


@command("parent")
async def _parent(chat: Conversation, _: str) -> None:
    """Go back from a child to its parent."""
    if not chat.parent:
        raise Refused("invalid", "This session is no child.")
    await chat.open(chat.parent)


@command("stop", "[ID]")
async def _stop(chat: Conversation, start: str) -> None:
    """Stop one child, and all below it."""
    if not (children := work.at_work(await chat.fetch_work())):
        raise Refused("not_found", "No child is at work.")
    child = await _pick(chat, "Stop which child?", children, start, "child at work")
    with chat.waiting("Stopping"):
        await chat.client.call(Cancel(child, jobs=True))
    chat.screen.note(f"The child {child[:8]} was stopped.", "yellow")


async def _pick(chat: Conversation, title: str, children: Sequence[Child], start: str, kind: str = "child") -> str:
    first = sorted(children, key=lambda it: it.summary.status == "idle")[:9]
    options = [(it.summary.session, work.about_child(it)) for it in first]
    start = start or await chat.ask(choice(title, options, "the start of an id in /work"))
    return ids.complete(kind, start, (it.summary.session for it in children))

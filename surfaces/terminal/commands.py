"""The slash commands. A command's docstring is its line in /help."""

import contextlib
import re
import secrets
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeVar

import attrs
import trio
from rich.console import Group
from rich.table import Table

from callboard.storage.answers import Exchange
from callboard.storage.events import PERMISSIONS, Permission, Usage
from callboard.supervisor.refusal import Refused
from callboard.surfaces.protocol import Request, daemon, sessions
from callboard.surfaces.terminal.composer import COMMAND, as_prompt, as_typed
from callboard.surfaces.terminal.conversation import Conversation
from callboard.surfaces.terminal.paint import indented, marked, plain
from callboard.surfaces.terminal.questions import choice
from callboard.surfaces.terminal.work import listed

R = TypeVar("R")
Run = Callable[[Conversation, str], Awaitable[None]]


class Command(NamedTuple):
    takes: str
    run: Run


COMMANDS: dict[str, Command] = {}
KEYS = {
    "Enter": "Send. While a turn runs, this steers it.",
    "Alt-Enter, Ctrl-J": "A new line. So is Enter after a backslash.",
    "Esc": "Cancel the turn, or else the children and the goal. What was waiting comes back to the input.",
    "Up, Down, Ctrl-R": "Go through the history, or search it.",
    "Ctrl-C": "Put the input aside in the history. Without any, cancel.",
    "Ctrl-D": "Leave.",
    "Space first": "Send text that looks like a command.",
}


def command(name: str, takes: str = "") -> Callable[[Run], Run]:
    def register(run: Run) -> Run:
        COMMANDS[name] = Command(takes, run)
        return run

    return register


async def perform(chat: Conversation, line: str) -> None:
    if not (found := COMMAND.fullmatch(line)):
        return await chat.send(as_prompt(line))
    name, rest = found[1], (found[2] or "").strip()
    if own := COMMANDS.get(name):
        if rest and not own.takes:
            raise Refused("invalid", f"/{name} takes nothing after it.")
        return await own.run(chat, rest)
    if name not in await learn_commands(chat):
        raise Refused("not_found", f"There is no command /{name}: see /help. To send it as text, put a space first.")
    request = sessions.RunCommand(await chat.session(), line)
    before = await chat.fetch_work() if name in ("goal", "plan") else None
    text = (await _attend(chat, f"Running /{name}", request)).text
    after = await chat.fetch_work() if before else None
    logged = before and after and (before.goal, before.plan) != (after.goal, after.plan)  # so the transcript says it
    if text and not logged:
        chat.screen.show(indented(plain(text.rstrip())))
    return None


async def _attend(chat: Conversation, label: str, request: Request[R]) -> R:
    """Work that a session does aside. Only the session's cancel stops it, and that would stop a turn too."""
    try:
        with chat.waiting(label):
            return await chat.client.call(request)
    except Refused as refusal:
        if refusal.code == "dismissed" and chat.busy:
            chat.screen.note("That goes on. Esc again cancels it, with the session's other work.")
        elif refusal.code == "dismissed":
            await chat.cancel()
            chat.screen.note("Cancelled.", "yellow")
        raise


async def learn_commands(chat: Conversation) -> dict[str, str]:
    """Ours, and those that plugins have just now."""
    known = {name: it.run.__doc__ or "" for name, it in COMMANDS.items()}
    added = (await chat.client.call(daemon.ListCommands())).commands
    chat.screen.composer.commands = known | {it.name: it.description for it in added if it.name not in known}
    return chat.screen.composer.commands


def _pairs(rows: dict[str, str]) -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="cyan", overflow="fold")
    grid.add_column(overflow="fold")
    for name, value in rows.items():
        grid.add_row(plain(name), plain(value))
    return grid


@command("help")
async def _help(chat: Conversation, _: str) -> None:
    """List the commands and keys."""
    rows = {
        f"/{name} {COMMANDS[name].takes if name in COMMANDS else ''}": description.partition("\n")[0]
        for name, description in (await learn_commands(chat)).items()
    }
    chat.screen.show(indented(_pairs(rows | {"": ""} | KEYS)))


@command("status")
async def _status(chat: Conversation, _: str) -> None:
    """Show the session, its context and the tokens used."""
    settings, views = chat.settings, dict.fromkeys(("official", "auxiliary", "combined"), Usage())
    facts = {"Session": "none yet", "Folder": settings.cwd, "Model": settings.model, "Permission": settings.permission}
    if chat.transcript:
        spent = await chat.client.call(sessions.Snapshot(chat.existing()))
        facts["Session"], views = chat.existing(), {name: getattr(spent, name) for name in views}
        if spent.children.total:
            views["children"] = spent.children
        if fill := spent.context:
            facts["Context"] = f"{fill.tokens:,} of {fill.window:,} tokens ({fill.tokens / fill.window:.0%})"
        if not spent.capability.healthy:
            facts["Auxiliary"] = spent.capability.reason or "unavailable"
    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column("Tokens", style="cyan", overflow="fold")
    for head in ("uncached", "output", "cache read", "cache write", "cache hits"):
        table.add_column(head, justify="right", overflow="fold")
    for name, usage in views.items():
        hits = f"{usage.cache_read / given:.0%}" if (given := usage.total - usage.output) else "-"
        if name == "children":  # no part of the sum above it
            table.add_row()
        table.add_row(name, *(f"{count:,}" for count in attrs.astuple(usage)), hits)
    chat.screen.show(indented(Group(_pairs(facts), "", table)))


@command("queue", "TEXT")
async def _queue(chat: Conversation, text: str) -> None:
    """Send this after the turn, instead of steering it."""
    await chat.send(text, "queue")


@command("unqueue")
async def _unqueue(chat: Conversation, _: str) -> None:
    """Take the last waiting prompt back to the input."""
    if not (waiting := (await chat.client.call(sessions.Get(chat.existing()))).queue):
        return chat.screen.note("Nothing is waiting.")
    taken = await chat.client.call(sessions.RemoveInput(chat.existing(), waiting[-1].input))
    return chat.screen.composer.give_back(as_typed(taken.text))


@command("clarify", "DRAFT")
async def _clarify(chat: Conversation, draft: str) -> None:
    """Make a rough prompt clear, through questions."""
    if not draft:
        raise Refused("invalid", "Give a draft, as in: /clarify make the tests faster")
    session, rounds = await chat.session(), list[Exchange]()
    while True:
        call = f"clarify-{secrets.token_hex(8)}"
        try:
            with chat.waiting("Clarifying"):
                step = await chat.client.call(sessions.Clarify(session, draft, tuple(rounds), call))
            draft = step.draft
            if step.question is None:
                chat.screen.note("The draft is clear. Edit it if you like, and send it.")
                break
            asked = choice(step.question, [(it, it) for it in step.options], "your own words; Esc keeps the draft")
            answer = await chat.ask(attrs.evolve(asked, about=marked("Draft:", plain(draft), "dim")))
            chat.screen.note(f"{step.question} {answer}")
            rounds.append(Exchange(step.question, answer))
        except Refused as refusal:
            if refusal.code == "dismissed":
                chat.nursery.start_soon(_stop_call, chat, call)
            else:
                chat.screen.note(refusal.message, "red")
            break
    chat.screen.composer.give_back(as_typed(draft))


async def _stop_call(chat: Conversation, call: str) -> None:
    with contextlib.suppress(Refused):
        await chat.client.call(sessions.CancelAuxiliary(call))


@command("compact")
async def _compact(chat: Conversation, _: str) -> None:
    """Replace the older context with a summary."""
    done = await _attend(chat, "Compacting", sessions.Compact(chat.existing()))
    chat.screen.note(f"Compacted from about {done.tokens_before:,} tokens to {done.tokens_after:,}.")


@command("model", "[NAME]")
async def _model(chat: Conversation, name: str) -> None:
    """Change the model, from the next turn on."""
    if not name:
        names = dict.fromkeys(filter(None, (chat.settings.model, *(await chat.client.call(daemon.Options())).models)))
        options = [(it, it + " (in use)" * (it == chat.settings.model)) for it in list(names)[:9]]
        name = await chat.ask(choice("Which model?", options, "any provider/model"))
    if chat.transcript:
        name = (await chat.client.call(sessions.Configure(chat.existing(), model=name))).model
    elif not all(name.partition("/")):
        raise Refused("invalid", f"A model is named as provider/model, not {name!r}.")
    else:
        chat.screen.note(f"The model is now {name}.")
    chat.fresh, chat.model = attrs.evolve(chat.fresh, model=name), name


def permission_of(name: str) -> Permission:
    for it in PERMISSIONS:
        if it == name:
            return it
    raise Refused("invalid", f"The permission is one of {', '.join(PERMISSIONS)}, not {name!r}.")


@command("permission", "[NAME]")
async def _permission(chat: Conversation, name: str) -> None:
    """Change what this session's tools may do."""
    options = [(it, it + " (in use)" * (it == chat.settings.permission)) for it in PERMISSIONS]
    permission = permission_of(name or await chat.ask(choice("Which permission?", options, "its name")))
    if chat.transcript:
        await chat.client.call(sessions.Configure(chat.existing(), permission=permission))
    else:
        chat.fresh, chat.permission = attrs.evolve(chat.fresh, permission=permission), permission
        chat.screen.note(f"The permission is now {permission}.")


def _left_behind(chat: Conversation) -> str | None:
    if not (parts := chat.under_way):
        return None
    return f"{listed(parts, 'goes', 'go')} on in {chat.existing()}. To go back: /resume {chat.existing()}"


@command("new")
async def _new(chat: Conversation, _: str) -> None:
    """Start another session."""
    if left := _left_behind(chat):
        chat.screen.note(left, "yellow")
    chat.close()
    chat.screen.note("A new session.")


@command("fork")
async def _fork(chat: Conversation, _: str) -> None:
    """Go on in a copy of this session."""
    parent, left = chat.existing(), _left_behind(chat)
    await chat.open((await chat.client.call(sessions.Fork(parent))).session, replay=False)
    chat.screen.note(f"This is now {chat.existing()}, a fork of {parent}.")
    if left:
        chat.screen.note(left, "yellow")


@command("resume", "[ID]")
async def _resume(chat: Conversation, wanted: str) -> None:
    """Go on with another session."""
    if not wanted:
        found = await chat.top_sessions()
        others = [it for it in found if not chat.transcript or it.session != chat.existing()]
        if not others:
            return chat.screen.note("There is no other session.")
        options = []
        for it in sorted(others, key=lambda it: (it.cwd != chat.fresh.cwd, -it.updated))[:9]:
            when = time.strftime("%b %d %H:%M", time.localtime(it.updated))
            remarks = f" ({it.status})" * (it.status != "idle") + f" in {it.cwd}" * (it.cwd != chat.fresh.cwd)
            options.append((it.session, f"{it.session[:8]} · {when} · {it.title[:60] or 'Untitled'}{remarks}"))
        wanted = await chat.ask(choice("Which session?", options, "the start of any id"))
    before, left = chat.transcript, _left_behind(chat)
    await chat.open(wanted)
    if left and before and before.session != chat.existing():
        chat.screen.note(left, "yellow")
    return None


@command("doctor")
async def _doctor(chat: Conversation, _: str) -> None:
    """Check this machine's configuration, keys, sandbox and log."""
    words = [sys.executable, "-P", "-m", "callboard.surfaces.cli", "doctor", *chat.doctor_options]
    with chat.waiting("Checking"):
        done = await trio.run_process(words, capture_stdout=True, stderr=subprocess.STDOUT, check=False)
    found = re.findall(r"^(\w+ {2,}| *)(.+)", done.stdout.decode(errors="replace"), re.MULTILINE)
    lines = (marked(margin[:-1], plain(rest)) if margin else plain(rest) for margin, rest in found)
    chat.screen.show(indented(Group(*lines)))


@command("quit")
async def _quit(chat: Conversation, _: str) -> None:
    """Leave."""
    chat.leaving.set()

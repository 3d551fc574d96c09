"""`callboard chat`."""

import argparse
import contextlib
import math
import os
import shlex
import sys
from collections.abc import AsyncIterator
from urllib.parse import urlsplit

import trio
from rich.text import Text

from callboard.storage.events import Settings
from callboard.supervisor.refusal import Refused
from callboard.surfaces.cli.signals import Stop, open_stop
from callboard.surfaces.client.client import Client, connect
from callboard.surfaces.client.dialing import is_served
from callboard.surfaces.home import find_home
from callboard.surfaces.protocol.daemon import Choices, Options
from callboard.surfaces.protocol.sessions import List
from callboard.surfaces.protocol.turns import Cancel
from callboard.surfaces.protocol.work import GetWork
from callboard.surfaces.terminal import guest
from callboard.surfaces.terminal.chat import Chat
from callboard.surfaces.terminal.commands import learn_commands, permission_of
from callboard.surfaces.terminal.composer import Composer, open_history
from callboard.surfaces.terminal.conversation import Conversation
from callboard.surfaces.terminal.paint import plain
from callboard.surfaces.terminal.screen import Screen
from callboard.surfaces.terminal.work import listed, under_way

LAST_WORDS_S, CANCEL_S = 2, 5


def main(args: argparse.Namespace) -> int:
    if not (sys.stdin.isatty() and sys.stdout.isatty()) or os.environ.get("TERM") == "dumb":
        raise Refused("invalid", "`callboard chat` needs a terminal. From a script or a pipe, use `callboard run`.")
    attached = bool(os.environ.get("CALLBOARD_URL")) or is_served(find_home(os.environ))
    if attached and (args.profile or args.patch):
        raise Refused("invalid", "The daemon has its own settings. Give --profile and --patch to `callboard serve`.")
    return guest.run(lambda: _run(args, attached))


@contextlib.asynccontextmanager
async def _in_process(args: argparse.Namespace) -> AsyncIterator[Client]:
    from callboard.surfaces.cli.options import UNSERVED, composition_of
    from callboard.surfaces.in_process import open_own_client
    from callboard.surfaces.runtime import open_runtime

    async with (
        open_runtime(composition_of(args, "web", UNSERVED), os.environ, "run") as tree,
        open_own_client(tree) as client,
    ):
        yield client


async def _run(args: argparse.Namespace, attached: bool) -> int:
    async with (
        open_stop() as stop,
        connect(patience_s=math.inf) if attached else _in_process(args) as client,
        trio.open_nursery() as nursery,
    ):
        screen = Screen(Composer(open_history(find_home(os.environ))))
        it = await _begin(args, client, screen, nursery, attached)
        chat, stop.booting = Chat(it), False
        nursery.start_soon(_leave_on, stop, chat)
        try:
            async with screen.open(chat), trio.open_nursery() as keys:
                keys.start_soon(chat.run)
                if args.prompt and args.prompt.strip():
                    chat.submit(args.prompt.encode(errors="replace").decode(), None)
                await it.leaving.wait()
                with trio.move_on_after(LAST_WORDS_S):
                    await chat.drained()
                keys.cancel_scope.cancel()
        finally:
            with trio.move_on_after(CANCEL_S, shield=True):
                await _part(it, chat)
            screen.flush()
        nursery.cancel_scope.cancel()
    return stop.status


async def _leave_on(stop: Stop, chat: Chat) -> None:
    await stop.asked.wait()
    chat.leave()


def _fresh(choices: Choices) -> Settings:
    """What is shown until there is a session. A daemon on another machine does not have our folder."""
    afar = urlsplit(os.environ.get("CALLBOARD_URL", "")).hostname not in (None, "localhost", "127.0.0.1", "::1")
    try:
        cwd = choices.cwd if afar and choices.cwd else os.getcwd()
    except FileNotFoundError:
        raise Refused("invalid", "The current folder has been deleted.") from None
    model = os.environ.get("CALLBOARD_MODEL") or ("" if choices.problem else choices.models[0])
    return Settings(cwd, model, permission_of(os.environ.get("CALLBOARD_PERMISSION") or choices.permission))


async def _begin(
    args: argparse.Namespace, client: Client, screen: Screen, nursery: trio.Nursery, attached: bool
) -> Conversation:
    choices = await client.call(Options())
    if args.preset and args.preset not in choices.presets:
        raise Refused("invalid", f"There is no preset {args.preset!r}. There are: {', '.join(choices.presets)}.")
    it = Conversation(client, screen, nursery, _fresh(choices), args.preset)
    it.attached = attached
    it.doctor_options = [f"--profile={args.profile}"] * bool(args.profile) + [f"--patch={path}" for path in args.patch]
    await learn_commands(it)
    where = "attached to the daemon" if attached else "no daemon, so leaving stops the work"
    screen.show(Text.assemble(("Callboard", "bold"), plain(f" in {it.fresh.cwd}")), False)
    screen.show(plain(f"/help for commands and keys · {where}", "dim"), False)
    if choices.problem:
        screen.note(choices.problem, "yellow")
    wanted = args.session or choices.token.session
    if args.latest:
        if not (found := await it.top_sessions(it.fresh.cwd)):
            raise Refused("not_found", f"There is no session in {it.fresh.cwd} to continue.")
        wanted = max(found, key=lambda summary: summary.updated).session
    if wanted:
        await it.open(wanted)
    return it


async def _part(it: Conversation, chat: Chat) -> None:
    screen, session = it.screen, it.existing() if it.transcript else None
    turn, going, scheduled = it.working, it.under_way, bool(it.work.schedules)
    it.close()
    screen.composer.put_aside(screen.composer.text)
    for line in chat.unsent:
        screen.note(f"This may not have been done, and is in the history: {line}", "yellow")
    if not it.client.link.trouble:
        with contextlib.suppress(Refused):
            busy = (await it.client.call(List(1000, at_work=True))).sessions
            going = []
            if session and any(summary.session == session and summary.status != "idle" for summary in busy):
                going = under_way(await it.client.call(GetWork(session)), turn) or ["the turn"]
            for summary in () if it.attached else sorted(busy, key=lambda summary: summary.depth):
                if summary.session in it.visited:
                    await _cancel(it, summary.session)
    if scheduled and not it.attached:
        screen.note("Its schedules fire only while `callboard serve` runs.", "yellow")
    if session:
        goes_on = f"{listed(going, 'goes', 'go')} on in the daemon. " if it.attached and going else ""
        screen.note(f"{goes_on}To come back:")
        screen.show(plain(f"  callboard chat --session {shlex.quote(session)}"), False)


async def _cancel(it: Conversation, session: str) -> None:
    with contextlib.suppress(Refused):  # it is another process's
        work = await it.client.call(GetWork(session))
        hit = await it.client.call(Cancel(session, jobs=True))
        if stopped := under_way(work, hit.turn is not None):
            again = " To go on with the goal: /goal resume" * ("the goal" in stopped)
            it.screen.note(f"{listed(stopped, 'was', 'were')} stopped.{again}", "yellow")
        for taken in hit.withdrawn:
            it.screen.note(f"Taken back: {taken.text}")

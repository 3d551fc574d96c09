"""`callboard run`."""

import argparse
import contextlib
import logging
import os

import trio

from callboard.actors.attachments import image_of
from callboard.storage.events import Image
from callboard.storage.work import Goal
from callboard.supervisor.compose import Tree
from callboard.supervisor.refusal import Refused
from callboard.surfaces.cli.options import composition_of, print_config
from callboard.surfaces.cli.output import read_prompt
from callboard.surfaces.cli.signals import Stop, open_stop
from callboard.surfaces.headless import Headless, Task
from callboard.surfaces.runtime import open_runtime, plan

CANCEL_S = 5
LAST_WORDS_S = 2
"""How long after a cancel a stalled reader of our output is waited for."""


def main(args: argparse.Namespace) -> int:
    if args.dump_config:
        return print_config(composition_of(args, "headless"))
    if args.preset and args.session:
        raise Refused("invalid", "A preset is for a new session.")
    if (args.check or args.max_turns or args.max_tokens) and args.goal is None:
        raise Refused("invalid", "--check, --max-turns and --max-tokens go with --goal.")
    if args.goal is not None and (args.image or (args.goal and args.prompt)):
        raise Refused("invalid", "A goal is one text, with no prompt or image beside it.")
    text = read_prompt(args.goal or args.prompt, may_be_empty=bool(args.image))
    return trio.run(_run, args, text, tuple(image_of(path) for path in args.image))


def _folder(given: str | None) -> str:
    return given if given and given.startswith(("/", "~")) else os.path.abspath(given or ".")


async def _run(args: argparse.Namespace, text: str, images: tuple[Image, ...]) -> int:
    terms = Goal(check=args.check, max_turns=args.max_turns or 0, max_tokens=args.max_tokens)
    try:
        task = Task(
            text, images, args.session, args.preset, _folder(args.cwd), args.json, None if args.goal is None else terms
        )
    except FileNotFoundError:
        raise Refused("invalid", "The current folder has been deleted.") from None
    composition = composition_of(args, "headless")
    if args.profile and not any(it.plugin.provides is Headless for it in plan(composition).values()):
        raise Refused("config", f"`run` needs the bundle `headless`, which the profile {composition.profile!r} lacks.")
    async with open_stop() as stop, open_runtime(composition, os.environ, "run") as tree:
        stop.booting = False
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_cancel_on, stop, tree, task, nursery.cancel_scope)
            try:
                while not task.done:  # again if a row under it was restarted
                    await tree.settled()
                    await tree[Headless].run(task)
            except OSError:  # nobody is reading any more
                await _cancel(tree, task)
                if not stop.status:
                    raise
            nursery.cancel_scope.cancel()
    return stop.status or (0 if task.completed else 1)


async def _cancel(tree: Tree, task: Task) -> None:
    with trio.move_on_after(CANCEL_S) as scope, contextlib.suppress(Refused):
        await tree.settled()
        await tree[Headless].cancel(task)
    if scope.cancelled_caught:
        logging.error("The work has stopped, but the log could not be told.")


async def _cancel_on(stop: Stop, tree: Tree, task: Task, running: trio.CancelScope) -> None:
    await stop.asked.wait()
    await _cancel(tree, task)
    running.deadline = trio.current_time() + LAST_WORDS_S

"""`callboard run`."""

import argparse
import contextlib
import os
import sys

import trio

from callboard.actors.attachments import image_of
from callboard.actors.sessions import PROMPT_LIMIT
from callboard.storage.events import Image
from callboard.supervisor.refusal import Refused
from callboard.surfaces.cli.signals import Stop, open_stop
from callboard.surfaces.headless import Headless
from callboard.surfaces.runtime import open_runtime

LAST_WORDS_S = 2
"""How long after a cancel a stalled reader of our output is waited for."""


def main(args: argparse.Namespace) -> int:
    text = args.prompt
    if text == "-":
        with open(sys.stdin.fileno(), encoding="utf-8-sig", closefd=False) as stdin:
            try:
                text = stdin.read(PROMPT_LIMIT + 1)
            except UnicodeDecodeError:
                raise Refused("invalid", "The prompt on standard input is not UTF-8 text.") from None
    if not (text.strip() or args.image):
        raise Refused("invalid", "The prompt is empty.")
    if len(text) > PROMPT_LIMIT:
        raise Refused("invalid", f"The prompt is over the limit of {PROMPT_LIMIT:,} characters.")
    return trio.run(_run, args, text, tuple(image_of(path) for path in args.image))


async def _run(args: argparse.Namespace, text: str, images: tuple[Image, ...]) -> int:
    completed = False
    async with open_stop() as stop, open_runtime(os.environ, "run", ("base", "headless"), args.patch) as tree:
        headless = tree[Headless]
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_cancel_on, stop, headless, nursery.cancel_scope)
            try:
                completed = await headless.run(text, images, args.session, args.json)
            except OSError:  # nobody is reading any more
                await headless.cancel()
                if not stop.status:
                    raise
            nursery.cancel_scope.cancel()
    return stop.status or (0 if completed else 1)


async def _cancel_on(stop: Stop, headless: Headless, running: trio.CancelScope) -> None:
    await stop.asked.wait()
    with contextlib.suppress(Refused):
        await headless.cancel()
    running.deadline = trio.current_time() + LAST_WORDS_S

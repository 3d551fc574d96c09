"""`callboard schedule`, a client of the daemon."""

import argparse
import time

import trio

from callboard.surfaces.cli.output import put_json, put_table, read_prompt
from callboard.surfaces.client.client import connect
from callboard.surfaces.protocol.sessions import Get
from callboard.surfaces.protocol.work import CreateSchedule, DeleteSchedule, GetWork


def main(args: argparse.Namespace) -> int:
    trio.run(_act, args, read_prompt(args.prompt) if args.action == "create" else "")
    return 0


async def _act(args: argparse.Namespace, prompt: str) -> None:
    async with connect() as client:
        session = (await client.call(Get(args.session))).summary.session
        if args.action == "delete":
            await client.call(DeleteSchedule(session, args.schedule))
            return
        if args.action == "create":
            found = [await client.call(CreateSchedule(session, prompt, args.after, args.at, args.cron, args.timezone))]
        else:
            found = list((await client.call(GetWork(session))).schedules)
    if args.json:
        put_json(found)
    else:
        put_table(
            [
                (
                    it.schedule,
                    time.strftime("%F %T %Z", time.localtime(it.next)),
                    f"{it.cron} in {it.timezone}" if it.cron else "once",
                    " ".join(it.prompt.split())[:100],
                )
                for it in found
            ]
        )

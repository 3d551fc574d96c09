"""The commands that search and change sessions."""

import argparse

from callboard.actors.seams.agent import Sessions
from callboard.actors.seams.auxiliary import Compactor
from callboard.storage.events import Title
from callboard.storage.log import Log
from callboard.storage.search import search
from callboard.supervisor.compose import Tree
from callboard.surfaces.cli.once import once
from callboard.surfaces.cli.output import put, put_json, put_table


def main(args: argparse.Namespace) -> int:
    return once(_act, args)


async def _act(tree: Tree, args: argparse.Namespace) -> None:
    sessions, log = tree[Sessions], tree[Log]
    match args.command:
        case "search":
            hits = await search(log, " ".join(args.query), args.limit, args.session)
            if args.json:
                put_json(hits)
            else:
                put_table([(it.session, str(it.seq), it.type, it.snippet) for it in hits])
        case "fork":
            put(await sessions.fork(args.session, args.at) + "\n")
        case "compact":
            done = await tree[Compactor].compact(args.session)
            put(f"Generation {done.generation}: from about {done.tokens_before:,} tokens to {done.tokens_after:,}.\n")
        case "rename":
            await sessions.rename(args.session, Title(args.title))
        case "archive":
            await sessions.archive(args.session, not args.undo)
        case "delete":
            await sessions.delete(args.session)

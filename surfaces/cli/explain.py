"""`callboard explain`: the request on stdout, byte for byte, and the account of it on stderr."""

import argparse
import sys

from callboard.actors.seams.models import Models
from callboard.storage.log import Log
from callboard.storage.requests import difference, requests
from callboard.supervisor.compose import Tree
from callboard.supervisor.refusal import Refused
from callboard.surfaces.cli.once import once, put
from callboard.surfaces.progress import inert


def main(args: argparse.Namespace) -> int:
    return once(_explain, args)


async def _explain(tree: Tree, args: argparse.Namespace) -> None:
    reader, models, sent = tree[Log].reader, tree[Models], None
    for sent in requests(entry for page in reader.history(reader.key(args.session)) for entry in page):
        if args.step in (str(sent.number), f"{sent.turn}.{sent.step}"):
            break
    else:
        last = f"Its last is {sent.number}, or {sent.turn}.{sent.step}." if sent else "It has made none."
        raise Refused("not_found", f"The session made no request at a step {args.step!r}. {last}")
    models.choose(sent.request.model.label)  # its provider must be there to encode it
    put(models[sent.request.model.provider].encode(sent.request, sent.replay).decode() + "\n")
    sys.stdout.flush()
    unanswered = "" if sent.answered else " It got no whole reply, so it may not have been sent."
    where = f"Step {sent.number} (turn {sent.turn}, step {sent.step}), to {sent.request.model.label}."
    print(inert(f"{where}{unanswered}\n{difference(sent)}"), file=sys.stderr)

"""`callboard export`, `import` and `explain`."""

import argparse
import os
import sys

from callboard.storage.log import Log
from callboard.supervisor.compose import Tree
from callboard.supervisor.refusal import Refused
from callboard.surfaces import history
from callboard.surfaces.cli.once import once
from callboard.surfaces.cli.output import put
from callboard.surfaces.progress import inert


def main(args: argparse.Namespace) -> int:
    return once({"export": _export, "import": _import, "explain": _explain}[args.command], args)


async def _export(tree: Tree, args: argparse.Namespace) -> None:
    for part in history.export(tree[Log], args.session, args.format):
        put(part)


async def _import(tree: Tree, args: argparse.Namespace) -> None:
    try:
        with open(0 if args.file == "-" else args.file, encoding="utf-8-sig", closefd=args.file != "-") as file:
            lines = iter(lambda: file.readline(history.LARGEST + 1), "")
            session = await history.bring(tree, lines, args.cwd and os.path.abspath(args.cwd), args.file)
    except OSError as error:
        raise Refused("invalid", f"Cannot read {args.file}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise Refused("invalid", f"{args.file} is not UTF-8 text. Save it as UTF-8.") from None
    if not os.path.isdir(cwd := tree[Log].summary(session).cwd):
        print(f"Its folder, {cwd!r}, is not here. To go on with it, import it with --cwd.", file=sys.stderr)
    put(session + "\n")


async def _explain(tree: Tree, args: argparse.Namespace) -> None:
    """The request goes to stdout, byte for byte, and the account of it to stderr."""
    found = await history.explain(tree, args.session, args.step)
    put(found.request + "\n")
    sys.stdout.flush()
    print(inert(found.account), file=sys.stderr)

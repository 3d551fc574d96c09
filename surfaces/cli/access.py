"""`callboard token` and `callboard link`. They work on the home itself, so no daemon need be running for the first."""

import argparse
import contextlib
import os
import time
from pathlib import Path

from callboard.storage import database
from callboard.storage.reader import Reader
from callboard.supervisor.refusal import Refused
from callboard.surfaces.cli.output import put, put_json, put_table
from callboard.surfaces.home import find_home, no_daemon, notice
from callboard.surfaces.tokens import Tokens, login_link


def main(args: argparse.Namespace) -> int:
    tokens = Tokens(home := find_home(os.environ))
    if args.command == "link":
        if not (daemon := notice(home)):
            raise no_daemon(home)
        put(login_link(daemon) + "\n")
    elif args.action == "create":
        session = None if args.session is None else _complete(home, args.session)
        put(tokens.create(args.name, "control" if args.control else "watch", session) + "\n")
    elif args.action == "revoke":
        tokens.revoke(args.name)
    elif args.json:
        put_json(it._asdict() for it in tokens.all())
    else:
        put_table(
            [
                (
                    it.name,
                    it.access,
                    it.session or "all sessions",
                    time.strftime("%F %H:%M", time.localtime(it.created)),
                )
                for it in tokens.all()
            ]
        )
    return 0


def _complete(home: Path, start: str) -> str:
    if not (home / database.FILE).exists():
        raise Refused("not_found", f"There is no session {start!r}.")
    with contextlib.closing(database.connect(home / database.FILE, write=False)) as db:
        return Reader(db).complete(start)

"""The `callboard` command. Each subcommand imports what it needs only when it runs."""

import argparse
import gc
import importlib
import io
import logging
import os
import signal
import sys
from pathlib import Path

from callboard.supervisor.refusal import Refused

_USAGE = ("config", "invalid", "not_found")


def _positive(text: str) -> int:
    if not (text.isascii() and text.isdigit() and 0 < int(text) < 10**9):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 1 up")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="callboard", description="An agent runtime for work that must not be lost.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, summary: str, configured: bool = False, module: str = "") -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary)
        added.set_defaults(command=name, module=module or name, patch=[], profile=None)
        if configured:
            added.add_argument("--profile", metavar="NAME", help="the bundles and plugins to run with")
            added.add_argument("--patch", type=Path, action="append", metavar="FILE", help="one more layer of settings")
        return added

    def about_session(name: str, summary: str, module: str = "sessions") -> argparse.ArgumentParser:
        (added := command(name, summary, True, module)).add_argument("session", metavar="SESSION")
        return added

    def listing(name: str, summary: str, module: str = "") -> argparse.ArgumentParser:
        (added := command(name, summary, True, module)).add_argument("--json", action="store_true")
        return added

    run = command("run", "Do one task in the current folder.", configured=True)
    run.add_argument("prompt", nargs="?", default="", help="the task, or - to read it from standard input")
    run.add_argument("--session", metavar="ID", help="continue this session")
    run.add_argument("--json", action="store_true", help="print the session's events, one a line")
    run.add_argument("--image", type=Path, action="append", default=[], metavar="FILE", help="show the model an image")
    serve = command("serve", "Run the daemon.", configured=True)
    serve.add_argument("--port", type=int, metavar="N", help="on 127.0.0.1; 0 picks a free one (default: 7420)")
    run.add_argument("--preset", metavar="NAME", help="narrow a new session to this preset")
    for it in (run, serve):
        it.add_argument("--dump-config", action="store_true", help="print the configuration, and exit")
    command("status", "Show the daemon's supervision tree.").add_argument("--json", action="store_true")
    actions = command("plugin", "Add, remove or list plugins.").add_subparsers(dest="action", required=True)
    actions.add_parser("add").add_argument("source", help="a path, a git URL, a package's name or a .py file")
    actions.add_parser("remove").add_argument("name")
    actions.add_parser("list").add_argument("--json", action="store_true")
    for it in actions.choices.values():
        it.add_argument("--profile", action="append", metavar="NAME", help="by default, those of both run and serve")
    trust = command("trust", "Let a project's .mcp.json run.")
    trust.add_argument("folder", type=Path, nargs="?", default=Path())
    trust.add_argument("--revoke", action="store_true")
    command("demo", "Watch a scripted model fix a test while its daemon is killed. Needs no key.")
    command("doctor", "Check the configuration, keys, sandbox and log.", configured=True)
    sessions = listing("sessions", "List sessions, newest first.")
    sessions.add_argument("--archived", action="store_true", help="list the archived ones instead")
    sessions.add_argument("--limit", type=_positive, default=50, metavar="N")
    search = listing("search", "Search what was said and done in sessions.", "sessions")
    search.add_argument("query", nargs="+", help="words that must all be there; put a phrase in double quotes")
    search.add_argument("--session", metavar="ID")
    search.add_argument("--limit", type=_positive, default=20, metavar="N")
    about_session("fork", "Make a session that goes on from this one.").add_argument("--at", type=int, metavar="SEQ")
    about_session("compact", "Replace the older part of a session's context with a summary.")
    about_session("rename", "Give a session a title.").add_argument("title")
    about_session("archive", "Take a session off the list.").add_argument("--undo", action="store_true")
    about_session("delete", "Delete a session. Its forks stay whole.")
    export = about_session("export", "Print a session.", "transfer")
    export.add_argument("--format", choices=("jsonl", "markdown"), default="jsonl")
    bring = command("import", "Make a session of exported JSONL.", True, "transfer")
    bring.add_argument("file", help="or - for standard input")
    bring.add_argument("--cwd", metavar="FOLDER", help="where it works from now on")
    explain = about_session("explain", "Print a step's request, and say how it follows from the last.", "explain")
    explain.add_argument("step", metavar="STEP", help="N for the session's Nth step, or TURN.STEP")
    usage = listing("usage", "Show tokens and cost by session, day and model.")
    usage.add_argument("--session", metavar="ID")
    usage.add_argument("--by", choices=("session", "day", "model"), action="append")
    command("backup", "Copy the log, also while it is in use.").add_argument("file", type=Path)
    command("verify", "Check that every session in the log is whole.").add_argument(
        "file", type=Path, nargs="?", help="a backup to check instead"
    )
    return parser


def main() -> int:
    for fd, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:  # it was closed, and the log must not take its number
            os.dup2(os.open(os.devnull, os.O_RDWR), fd)
            setattr(sys, name, open(fd, "w" if fd else "r"))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    args = _parser().parse_args()
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    try:
        if sys.platform != "linux":
            raise Refused("config", f"Callboard runs on Linux, and this is {sys.platform}. Use a container or WSL 2.")
        sys.modules["httpx._main"] = None  # type: ignore[assignment]  # its own command line, which loads click
        gc.disable()  # importing makes no garbage worth looking for
        module = importlib.import_module(f"{__name__}.{args.module}")
        gc.freeze()
        gc.enable()
        status = int(module.main(args))
        sys.stdout.flush()
        return status
    except Refused as refusal:
        print(refusal.message, file=sys.stderr)
        return 2 if refusal.code in _USAGE else 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python complains as it exits
        return 128 + signal.SIGPIPE
    except OSError as error:
        print(f"{error.filename or 'Input or output failed'}: {error.strerror}.", file=sys.stderr)
        return 2 if error.filename else 1

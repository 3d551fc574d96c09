"""The `callboard` command. Each subcommand imports what it needs only when it runs."""

import argparse
import gc
import importlib
import logging
import signal
import sys
from pathlib import Path

from callboard.supervisor.refusal import Refused

_USAGE = ("config", "invalid", "not_found")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="callboard", description="An agent runtime for work that must not be lost.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, summary: str, configured: bool = False) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary)
        added.set_defaults(command=name)
        if configured:
            added.add_argument(
                "--patch", type=Path, action="append", default=[], metavar="FILE", help="one more layer of settings"
            )
        return added

    run = command("run", "Do one task in the current folder.", configured=True)
    run.add_argument("prompt", help="the task, or - to read it from standard input")
    run.add_argument("--session", metavar="ID", help="continue this session")
    run.add_argument("--json", action="store_true", help="print the session's events, one a line")
    run.add_argument("--image", type=Path, action="append", default=[], metavar="FILE", help="show the model an image")
    serve = command("serve", "Run the daemon.", configured=True)
    serve.add_argument("--port", type=int, metavar="N", help="on 127.0.0.1; 0 picks a free one (default: 7420)")
    command("demo", "Watch a scripted model fix a test while its daemon is killed. Needs no key.")
    command("doctor", "Check the configuration, keys, sandbox and log.", configured=True)
    command("backup", "Copy the log, also while it is in use.").add_argument("file", type=Path)
    command("verify", "Check that every session in the log is whole.").add_argument(
        "file", type=Path, nargs="?", help="a backup to check instead"
    )
    return parser


def main() -> int:
    args = _parser().parse_args()
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    try:
        if sys.platform != "linux":
            raise Refused("config", f"Callboard runs on Linux, and this is {sys.platform}. Use a container or WSL 2.")
        gc.disable()  # importing makes no garbage worth looking for
        module = importlib.import_module(f"{__name__}.{args.command}")
        gc.freeze()
        gc.enable()
        return int(module.main(args))
    except Refused as refusal:
        print(refusal.message, file=sys.stderr)
        return 2 if refusal.code in _USAGE else 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        return 128 + signal.SIGPIPE

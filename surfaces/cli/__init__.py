"""The `callboard` command. Each subcommand imports what it needs only when it runs."""

import gc
import importlib
import io
import logging
import os
import signal
import sys

from callboard.supervisor.refusal import Refused
from callboard.surfaces.cli.arguments import parse

YOUNG = 2500
"""New objects before the collector looks. Its own 700 slows the start, and many more would make its pauses long."""
_USAGE = ("config", "invalid", "not_found")


def main() -> int:
    for fd, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:  # it was closed, and the log must not take its number
            os.dup2(os.open(os.devnull, os.O_RDWR), fd)
            setattr(sys, name, open(fd, "w" if fd else "r"))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    args = parse(sys.argv[1:])
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    try:
        if sys.platform != "linux":
            raise Refused("config", f"Callboard runs on Linux, and this is {sys.platform}. Use a container or WSL 2.")
        sys.modules["httpx._main"] = None  # type: ignore[assignment]  # its own command line, which loads click
        gc.disable()  # importing makes no garbage worth looking for
        module = importlib.import_module(f"{__name__}.{args.module}")
        gc.freeze()
        gc.set_threshold(YOUNG)
        gc.enable()
        status = int(module.main(args))
        sys.stdout.flush()
        return status
    except Refused as refusal:
        from callboard.surfaces.progress import inert

        print(inert(refusal.message), file=sys.stderr)
        return 2 if refusal.code in _USAGE else 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python complains as it exits
        return 128 + signal.SIGPIPE
    except OSError as error:
        print(f"{error.filename or 'Input or output failed'}: {error.strerror}.", file=sys.stderr)
        return 2 if error.filename else 1

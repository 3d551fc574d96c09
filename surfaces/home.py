"""Where a home is, and the files in it that tell clients about its daemon."""

import contextlib
import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from callboard.supervisor.refusal import Refused

DAEMON_FILE = "daemon.json"


def find_home(variables: Mapping[str, str]) -> Path:
    if (home := os.path.expanduser(variables.get("CALLBOARD_HOME") or "~/.callboard")).startswith("~"):
        raise Refused("config", f"The home {home} names no user's folder. Set CALLBOARD_HOME to a full path.")
    return Path(home).absolute()


def notice(home: Path) -> dict[str, Any]:
    """What the daemon last wrote of itself, if anything. One that was killed has left it behind."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, ValueError):
        return dict(json.loads((home / DAEMON_FILE).read_text()))
    return {}


def no_daemon(home: Path) -> Refused:
    return Refused("disconnected", f"No daemon is serving {home}. Start one with `callboard serve`.")


def write_private(path: Path, data: bytes, sync: bool = False) -> None:
    """Replace a file in one step, readable by its owner alone."""
    fd, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(fd, "wb") as file:
            file.write(data)
            if sync:
                file.flush()
                os.fsync(fd)
        os.replace(temporary, path)
    except BaseException:
        os.unlink(temporary)
        raise

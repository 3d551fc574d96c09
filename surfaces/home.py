"""Where a home is, and the files in it that tell clients about its daemon."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

DAEMON_FILE = "daemon.json"


def find_home(variables: Mapping[str, str]) -> Path:
    return Path(variables.get("CALLBOARD_HOME") or "~/.callboard").expanduser().absolute()


def write_private(path: Path, data: bytes) -> None:
    """Replace a file in one step, readable by its owner alone."""
    fd, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(fd, "wb") as file:
            file.write(data)
        os.replace(temporary, path)
    except BaseException:
        os.unlink(temporary)
        raise

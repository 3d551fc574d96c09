"""Files that list MCP servers, and which projects' files the user has agreed to run."""

import hashlib
import json
import os
import stat
from pathlib import Path
from typing import Any

import attrs

from callboard.storage.codec import clean
from callboard.supervisor.refusal import Refused

PROJECT_FILE = ".mcp.json"
LARGEST = 1 << 20


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def read(path: Path) -> bytes | None:
    """The file, if there is one. A project may have put a pipe or a device in its place."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode) or status.st_size > LARGEST:
            raise Refused("config", f"{path} is not a file of at most {LARGEST:,} bytes.")
        return path.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise Refused("config", f"Cannot read {path}: {error.strerror}.") from None


def entries(path: Path, content: bytes) -> dict[str, Any]:
    """Each server's entry as it is written, by name."""
    try:
        document = clean(json.loads(content.strip() or b"{}"))
    except (ValueError, RecursionError) as error:
        raise Refused("config", f"{path} is not valid JSON: {error}.") from None
    servers = (
        document.get("mcpServers", document.get("servers", None if document else {}))
        if isinstance(document, dict)
        else None
    )
    if not isinstance(servers, dict):
        raise Refused("config", f'{path} must have the form {{"mcpServers": {{NAME: {{...}}}}}}.')
    return servers


@attrs.frozen(eq=False, repr=False)
class Trust:
    """The user's word on one folder, given by its real path. It holds for one content of the file."""

    home: Path
    folder: Path

    @property
    def record(self) -> Path:
        return self.home / "data" / "mcp" / f"trust-{digest(os.fsencode(self.folder))}"

    def covers(self, content: bytes) -> bool:
        return read(self.record) == self._text(content)

    def grant(self, content: bytes) -> None:
        for folder in (self.home, self.record.parent):
            folder.mkdir(0o700, parents=True, exist_ok=True)
        self.record.write_bytes(self._text(content))

    def revoke(self) -> bool:
        """Return whether there was anything to take back."""
        existed = self.record.exists()
        self.record.unlink(missing_ok=True)
        return existed

    def _text(self, content: bytes) -> bytes:
        return os.fsencode(f"{digest(content)} {self.folder}\n")

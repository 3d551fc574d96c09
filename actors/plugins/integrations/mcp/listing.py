"""A server's tools, and the copy on disk that keeps them steady across restarts and outages."""

import contextlib
import logging
from pathlib import Path

import attrs

from callboard.storage.codec import dumps, parse_json, structure
from callboard.storage.events import ToolSchema
from callboard.supervisor.refusal import Refused

logger = logging.getLogger("callboard")


@attrs.frozen
class Listed:
    name: str
    """As the server knows it."""
    schema: ToolSchema
    read_only: bool


@attrs.frozen
class _Saved:
    entry: str
    tools: tuple[Listed, ...]


@attrs.frozen
class Memory:
    path: Path
    entry: str
    """A digest of the server's entry. The tools of another command are not this one's."""

    def load(self) -> tuple[Listed, ...] | None:
        with contextlib.suppress(OSError, ValueError, Refused):  # a damaged copy is as good as none
            if (saved := structure(parse_json(self.path.read_bytes()), _Saved)).entry == self.entry:
                return saved.tools
        return None

    def save(self, tools: tuple[Listed, ...]) -> None:
        try:
            self.path.write_bytes(dumps(_Saved(self.entry, tools)))
        except OSError as error:
            logger.warning("Cannot write %s: %s", self.path, error.strerror)

"""What a runtime is told about the process it runs in."""

import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

import attrs

from callboard.storage.events import Owner


@attrs.frozen(eq=False, repr=False)
class Environment:
    home: Path
    variables: Mapping[str, str]
    owner: Owner
    """The kind of process. Only a daemon's turns are continued after it has died."""
    instance: str = attrs.Factory(lambda: secrets.token_hex(6))

    def data(self, name: str) -> Path:
        """A plugin's own folder in the home. It stays when the plugin is removed."""
        (folder := self.home / "data" / name).mkdir(0o700, parents=True, exist_ok=True)
        return folder


class Credentials(Protocol):
    def get(self, name: str) -> str | None:
        """A secret such as `DEEPSEEK_API_KEY`, as it is now. What was once returned is kept out of the log."""

    def advice(self, name: str) -> str:
        """One line on how to set it."""

"""The daemon itself, and who may use it."""

from typing import Literal

import attrs

from callboard.storage.events import Permission, Usage
from callboard.surfaces.protocol import Done, Request, method

Access = Literal["watch", "control"]


@attrs.frozen
class Node:
    """A cell of the supervision tree. Those of depth 1 are the rows of the configuration."""

    path: str
    depth: int
    state: str
    """`waiting`, `running`, `stopping`, `stopped` or `failed`."""
    restarts: int
    mailbox: int | None
    """For a session: the messages that wait for it."""
    note: str
    """What is wrong with it, if anything."""


@attrs.frozen(eq=False)
class Health:
    pid: int
    profile: str
    cells: tuple[Node, ...]


@method("daemon/status", "watch")
@attrs.frozen(eq=False, repr=False)
class Status(Request[Health]):
    """The live supervision tree. It is answered even while rows are restarting."""


@attrs.frozen(eq=False)
class Configuration:
    text: str
    """As `--dump-config` prints it: TOML, with the layer that set each value and without secrets."""
    plugins: dict[str, str]
    """The plugin of each running row."""


@method("daemon/config", "manage")
@attrs.frozen(eq=False, repr=False)
class GetConfig(Request[Configuration]):
    """The configuration that is in use."""


@attrs.frozen(eq=False)
class Token:
    name: str
    access: Access
    session: str | None = None
    """The one session that it is good for."""
    created: float = 0


@attrs.frozen(eq=False)
class Choices:
    token: Token
    """The one that this connection came with. That in `daemon.json` is named `owner`."""
    models: tuple[str, ...]
    """The default first, then others that have a key or were used lately. Any other name may be given too."""
    problem: str | None
    """Why there is no default model."""
    permission: Permission
    """What a new session gets."""
    presets: tuple[str, ...]
    cwd: str | None
    """The folder in which the daemon was started."""


@method("daemon/options", "watch", narrows=True)
@attrs.frozen(eq=False, repr=False)
class Options(Request[Choices]):
    """What a new session can be given, and what this connection may do."""


@attrs.frozen(eq=False)
class Command:
    name: str
    description: str


@attrs.frozen(eq=False)
class CommandList:
    commands: tuple[Command, ...]


@method("command/list", "watch", narrows=True)
@attrs.frozen(eq=False, repr=False)
class ListCommands(Request[CommandList]):
    """The slash commands that plugins have added."""


@attrs.frozen
class UsageLine:
    by: str
    key: str
    view: str
    """`official`, `auxiliary` or `combined`."""
    usage: Usage
    cache_hit_rate: float | None
    """The share of all input that was read from the cache."""
    cost: float | None
    """Null unless every model in it has prices."""


@attrs.frozen(eq=False)
class UsageLines:
    lines: tuple[UsageLine, ...]


@method("daemon/usage", "watch", narrows=True)
@attrs.frozen(eq=False, repr=False)
class GetUsage(Request[UsageLines]):
    """Tokens and cost."""

    by: Literal["session", "day", "model", "total"] = "total"
    session: str | None = None


@attrs.frozen(eq=False, repr=False)
class Issued:
    token: str
    """It is shown only this once."""


@method("token/create", "owner", repeatable=False)
@attrs.frozen(eq=False, repr=False)
class CreateToken(Request[Issued]):
    """Make a named token."""

    name: str
    access: Access
    session: str | None = None
    """Without it, the token is good for all sessions."""


@attrs.frozen(eq=False)
class TokenList:
    tokens: tuple[Token, ...]


@method("token/list", "owner")
@attrs.frozen(eq=False, repr=False)
class ListTokens(Request[TokenList]):
    """The named tokens."""


@method("token/revoke", "owner", repeatable=False)
@attrs.frozen(eq=False, repr=False)
class RevokeToken(Request[Done]):
    """End a token, and close the connections that came with it."""

    name: str

"""The seam to wherever a session's files and commands are. Each method is one round trip."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol

import attrs

from callboard.storage.events import Image, Permission

HOW_TO_ASK = "If the task needs it, run a bash command with `escalate` set to your reason, and the user is asked."


class WorldError(Exception):
    """Something could not be done. The message tells the model how to do better."""

    def __init__(self, message: str, denied: bool = False) -> None:
        super().__init__(message)
        self.denied = denied
        self.advice = f"{message} {HOW_TO_ASK}" if denied else message


class Lost(WorldError):
    """Its process, or the link to it, was lost in the middle. How far it got is unknown."""


class Unreachable(WorldError):
    """There is no link, so nothing was begun."""


HERE = ""
"""The name of the daemon's own machine, wherever sessions work."""


@attrs.frozen
class Place:
    session: str
    cwd: str
    permission: Permission
    world: str | None = None
    """As a preset names it. None is the usual one."""


@attrs.frozen
class Page:
    path: str
    """Absolute, with links resolved."""
    stamp: str
    """Changes when the file does."""
    text: str
    """Numbered lines and how to read on, or what kind of file this is."""
    image: Image | None = None


@attrs.frozen
class Change:
    path: str
    stamp: str
    diff: str
    created: bool
    replacements: int


@attrs.frozen
class Exit:
    output: str
    """Both streams as they came. If there was too much: the head, the tail and where the rest is."""
    code: int
    """128+N for signal N."""
    timed_out: bool
    notes: tuple[str, ...] = ()
    """What else the model should know, such as what the sandbox undid."""


@attrs.frozen
class Sandbox:
    name: str
    """`none` if commands cannot be confined here."""
    network: bool
    gaps: tuple[str, ...]
    """What it does not guarantee."""


@attrs.frozen(eq=False)
class Screen:
    text: str
    """The lines that have scrolled off since it was last shown, and then those that are on it."""
    code: int | None = None
    """Set once the program has exited."""


class Terminal(Protocol):
    async def first(self) -> Screen: ...

    async def exchange(self, keys: str, wait_s: float, until: str | None = None) -> Screen:
        """Type, and wait at most this long for new output to pause, once it has had `until` in it."""

    async def ended(self) -> Screen: ...


OnOutput = Callable[[str], Awaitable[None]]


class Workspace(Protocol):
    """The world as one session may use it. Relative paths start at its folder. Methods raise WorldError."""

    @property
    def place(self) -> Place: ...

    @property
    def remote(self) -> bool:
        """Whether its files are on another machine than the daemon."""

    async def resolve(self, path: str) -> str:
        """Where a path really leads."""

    async def read(self, path: str) -> str:
        """The whole of a text file."""

    async def page(self, path: str, offset: int | None, limit: int | None) -> Page: ...

    async def write(self, path: str, content: str, *, seen: dict[str, str], token: str | None) -> Change:
        """Create a file, or replace one whose stamp is in `seen`, by path. It is never left half written.

        Asking again with the same `token` settles an attempt whose outcome was lost: the change is made once.
        With no token nothing is changed, and the answer is a preview.
        """

    async def edit(
        self, path: str, old: str, new: str, replace_all: bool, *, seen: dict[str, str], token: str | None
    ) -> Change:
        """Replace text in a file, on the same terms as `write`."""

    async def glob(self, pattern: str, path: str | None) -> str: ...

    async def grep(self, pattern: str, path: str | None, include: str | None) -> str: ...

    async def survey(self, patterns: Sequence[str], folder: str | None = None) -> list[dict[str, str]]:
        """The files at these relative paths, of which one part may be `*`, with stamps that change when they do.

        There is a table for each folder from the git root down to the working one, or for just the one that is given.
        """

    async def stamps(self, suffixes: Sequence[str]) -> dict[str, str]:
        """The same for all files of these kinds that a search would cover."""

    def open_program(self, argv: Sequence[str], env: Mapping[str, str]) -> "AbstractAsyncContextManager[Program]":
        """Run a language server or the like. Unless the session has full access, it can only read."""

    def open_terminal(self, command: str, wait_s: float) -> AbstractAsyncContextManager[Terminal]:
        """Run a shell command on a terminal. When the block is left, every process that it started is gone."""

    async def run(self, command: str, timeout_s: float | None, on_output: OnOutput, name: str) -> Exit:
        """Run a shell command. When this returns or is cancelled, every process that it started is gone."""


class Program(Protocol):
    """A long-lived process, spoken to over its standard streams. One task may send while another receives."""

    @property
    def stderr(self) -> str:
        """The last of what it wrote there, as far as `receive` has come."""

    async def send(self, data: bytes) -> None:
        """Write to its input. If it has ended, that is for `receive` to say."""

    async def receive(self) -> bytes:
        """More of its output. Raises WorldError, saying how, once it has ended."""


class World(Protocol):
    async def admit(self, place: Place) -> str:
        """The real path of its folder, if a session can work there."""

    async def sandbox(self, place: Place | None = None) -> Sandbox: ...

    async def forget(self, session: str) -> None:
        """Remove a deleted session's temporary files."""

    def enter(self, place: Place) -> Workspace: ...

    def open_program(
        self, argv: Sequence[str], cwd: str, env: Mapping[str, str]
    ) -> AbstractAsyncContextManager[Program]:
        """Run something that the user configured on the daemon's machine, unconfined and with `env` added.

        When the block is left, every process that it started is gone.
        """

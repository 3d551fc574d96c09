"""What files on disk have to tell a session, kept in its context as a message in the log."""

import logging
import os
from collections.abc import Awaitable, Callable, Iterable, Sequence
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import attrs

from callboard.actors.seams.agent import PRE_STEP, REQUEST, Agent, PreStep, Reject, Setup, place_of
from callboard.actors.seams.world import HERE, Lost, Unreachable, Workspace, World, WorldError
from callboard.storage.events import Permission, UserMessage
from callboard.storage.log import Log
from callboard.supervisor.hooks import Hooks, Next

logger = logging.getLogger("callboard")

T = TypeVar("T")
LIMIT = 64 * 1024
"""Bytes of files' text in one message."""


class File(NamedTuple):
    path: Path
    own: bool
    """It is the user's, on the daemon's machine, and not the project's."""


def enter(world: World, agent: Agent, own: bool, permission: Permission = "read-only") -> Workspace:
    """Confined even for a session with full access: nobody asked for these files, and one may be a link to a key."""
    place = place_of(agent, permission)
    return world.enter(attrs.evolve(place, world=HERE) if own else place)


async def survey(world: World, agent: Agent, patterns: Sequence[str], home: str | None) -> list[dict[File, str]]:
    """The stamps of these files in the home, and then in each folder of the project from its root down."""
    own = await enter(world, agent, True).survey(patterns, home) if home else []
    tables = [*own, *await enter(world, agent, False).survey(patterns)]
    return [{File(Path(path), at < len(own)): stamp for path, stamp in it.items()} for at, it in enumerate(tables)]


def cut(text: str, size: int, rest: str) -> str:
    if len(data := text.encode()) <= size:
        return text
    return f"{data[:size].decode(errors='ignore')}\n[Cut here for length. The rest is in {rest}.]"


def shown(path: Path) -> str:
    """In valid Unicode, which the log requires, whatever its bytes are."""
    return os.fsencode(path).decode(errors="backslashreplace")


class Shelf(Generic[T]):
    """What `load` makes of each file, until the file changes."""

    def __init__(self, load: Callable[[Agent, File], Awaitable[T]]) -> None:
        self._load = load
        self._known: WeakKeyDictionary[Agent, dict[File, tuple[str, T]]] = WeakKeyDictionary()

    async def of(self, agent: Agent, tables: Iterable[dict[File, str]]) -> dict[File, T]:
        known, found = self._known.get(agent, {}), {}
        for file, stamp in (it for table in tables for it in table.items()):
            try:
                fresh = file in known and known[file][0] == stamp
                found[file] = known[file] if fresh else (stamp, await self._load(agent, file))
            except (Lost, Unreachable):
                raise
            except (OSError, ValueError, WorldError) as error:
                logger.warning("%s is left out: %s", shown(file.path), error)
        if found or known:
            self._known[agent] = found
        return {file: value for file, (_, value) in found.items()}


@attrs.frozen(eq=False, repr=False)
class Wording:
    """Each is one paragraph."""

    origin: str
    first: str
    changed: str
    removed: str


def brief(hooks: Hooks, log: Log, wording: Wording, compose: Callable[[Agent], Awaitable[str]]) -> None:
    """Tell each session what `compose` gives: at the start of a turn if it is news, and after a compaction took it."""
    looked: WeakKeyDictionary[Agent, tuple[int, int, str]] = WeakKeyDictionary()
    """The generation of each transcript, how many of its messages were looked at, and the last of ours among them."""

    async def news(agent: Agent, new_turn: bool) -> tuple[UserMessage, ...]:
        transcript, (generation, count, held) = agent.transcript, looked.get(agent, (0, 0, ""))
        if transcript.generation != generation:
            count, held = 0, ""
        elif not new_turn:
            return ()
        for it in transcript.messages[count:]:
            held = it.text if isinstance(it, UserMessage) and it.origin == wording.origin else held
        looked[agent] = transcript.generation, len(transcript.messages), held
        if held and not new_turn:
            return ()
        try:
            told, body = held.partition("\n\n")[2], await compose(agent)
        except WorldError:  # what it was told last stands, and its calls will say what is wrong
            return ()
        # The log hides secrets, so what it holds is compared with what it would hold.
        if body == told or log.seal(UserMessage(body))[0] == UserMessage(told):
            return ()
        text = f"{wording.changed if told else wording.first}\n\n{body}" if body else wording.removed
        return (UserMessage(text, origin=wording.origin),)

    @hooks.on(PRE_STEP)
    async def before_step(step: PreStep, next: Next[PreStep, PreStep | Reject]) -> PreStep | Reject:
        verdict, turn = await next(step), step.agent.state.turn  # first, since a later listener may compact
        if isinstance(verdict, Reject) or not turn or not (verdict.messages or turn.owed):
            return verdict
        told = await news(step.agent, turn.steps == 0)
        return attrs.evolve(verdict, messages=(*told, *verdict.messages)) if told else verdict

    @hooks.on(REQUEST)
    async def before_attempt(setup: Setup, next: Next[Setup, Setup]) -> Setup:
        # A compaction after an overflow is followed by another attempt at the same step.
        if messages := await news(setup.agent, new_turn=False):
            await setup.agent.record(*messages)
        return await next(setup)

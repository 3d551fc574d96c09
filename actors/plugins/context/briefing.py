"""What files on disk have to tell a session, kept in its context as a message in the log."""

import functools
import logging
import os
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import Generic, TypeVar
from weakref import WeakKeyDictionary

import attrs

from callboard.actors.seams.agent import PRE_STEP, REQUEST, Agent, PreStep, Reject, Setup
from callboard.actors.seams.world import Place, World, WorldError
from callboard.storage.events import Permission, UserMessage
from callboard.storage.log import Log
from callboard.supervisor.hooks import Hooks, Next

logger = logging.getLogger("callboard")

T = TypeVar("T")
LIMIT = 64 * 1024
"""Bytes of files' text in one message."""


def project_folders(agent: Agent) -> list[Path]:
    """From the git root down to the working folder, which stands alone outside a repository."""
    upward = _upward(agent.state.settings.cwd)
    root = next((at for at, folder in enumerate(upward) if os.access(f"{folder}/.git", os.F_OK)), 0)
    return upward[root::-1]


@functools.lru_cache(256)
def _upward(cwd: str) -> list[Path]:
    return [Path(cwd), *Path(cwd).parents]


def cut(text: str, size: int, rest: str) -> str:
    if len(data := text.encode()) <= size:
        return text
    return f"{data[:size].decode(errors='ignore')}\n[Cut here for length. The rest is in {rest}.]"


def shown(path: Path) -> str:
    """In valid Unicode, which the log requires, whatever its bytes are."""
    return os.fsencode(path).decode(errors="backslashreplace")


async def read(world: World, agent: Agent, path: Path, permission: Permission = "read-only") -> str:
    """Confined even for a session with full access: nobody asked for this file, and it may be a link to a key."""
    return await world.enter(Place(agent.summary.session, agent.state.settings.cwd, permission)).read(str(path))


class Shelf(Generic[T]):
    """What `load` makes of each file, until the file changes. Only `load` may use the world, which starts a process."""

    def __init__(self, load: Callable[[Agent, Path], Awaitable[T]]) -> None:
        self._load = load
        self._known: WeakKeyDictionary[Agent, dict[Path, tuple[object, T]]] = WeakKeyDictionary()

    async def of(self, agent: Agent, paths: Iterable[Path]) -> dict[Path, T]:
        known, found = self._known.get(agent, {}), {}
        for path in filter(os.path.lexists, paths):
            try:
                status = path.stat()
                stamp = status.st_ino, status.st_size, status.st_ctime_ns
                fresh = path in known and known[path][0] == stamp
                found[path] = known[path] if fresh else (stamp, await self._load(agent, path))
            except (OSError, ValueError, WorldError) as error:
                logger.warning("%s is left out: %s", shown(path), error)
        if found or known:
            self._known[agent] = found
        return {path: value for path, (_, value) in found.items()}


@attrs.frozen
class Wording:
    """Each is one paragraph."""

    origin: str
    first: str
    changed: str
    removed: str


def brief(hooks: Hooks, log: Log, wording: Wording, compose: Callable[[Agent], Awaitable[str]]) -> None:
    """Tell each session what `compose` gives: at the start of a turn if it is news, and after a compaction took it."""
    generations: WeakKeyDictionary[Agent, int] = WeakKeyDictionary()

    async def news(agent: Agent, new_turn: bool) -> tuple[UserMessage, ...]:
        transcript = agent.transcript
        if not new_turn and transcript.generation == generations.get(agent, 0):
            return ()
        generations[agent] = transcript.generation
        ours = (it for it in reversed(transcript.messages) if isinstance(it, UserMessage))
        held = next((it.text for it in ours if it.origin == wording.origin), "")
        if held and not new_turn:
            return ()
        told, body = held.partition("\n\n")[2], await compose(agent)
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

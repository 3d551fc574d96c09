"""One task from the command line: the answer on stdout, progress on stderr."""

import contextlib
import os
import secrets
import select
import sys
import termios
from typing import TextIO

import attrs
import trio

from callboard.actors.seams.agent import Sessions
from callboard.actors.seams.commands import AsPrompt, Commands
from callboard.actors.seams.environment import Environment
from callboard.actors.seams.work import Goals
from callboard.storage.codec import dumps
from callboard.storage.events import (
    ApprovalAsked,
    Event,
    Image,
    JobStart,
    TurnStart,
)
from callboard.storage.log import Log
from callboard.storage.work import Goal
from callboard.supervisor.cell import Cell
from callboard.supervisor.compose import Tree, plugin
from callboard.supervisor.refusal import Refused
from callboard.surfaces.following import PLAN, QUESTION, Following, spoken
from callboard.surfaces.progress import Progress, for_stdout


@attrs.define
class Task:
    """One prompt, followed to the end of its turn. It outlives a restart of the rows that serve it."""

    text: str
    images: tuple[Image, ...]
    wanted: str | None
    """The session to continue."""
    preset: str | None
    cwd: str
    as_json: bool
    goal: Goal | None = None
    """If the text is a goal: its terms, and then how it stands."""
    key: str = attrs.Factory(lambda: secrets.token_hex(8))
    session: str | None = None
    following: Following | None = None
    seen: int = 0
    lingers: bool = False
    """It has started errands, so it is not over until the session is idle."""
    cancelled: bool = False
    done: bool = False
    completed: bool = False

    def apply(self, event: Event) -> None:
        self.lingers |= isinstance(event, JobStart) and event.kind is not None
        self.goal = event if isinstance(event, Goal) else self.goal
        if isinstance(event, TurnStart) and self.following and self.following.reason:
            self.following = Following("", taken=True)
        if self.following:
            self.following.apply(event)


class Headless:
    def __init__(self, cell: Cell, tree: Tree, sessions: Sessions, log: Log, commands: Commands) -> None:
        self._cell, self._tree, self._sessions, self._log = cell, tree, sessions, log
        self._variables = tree[Environment].variables
        self._progress = Progress(colour=sys.stderr.isatty() and not self._variables.get("NO_COLOR"))
        self._commands, self._asking = commands, trio.CancelScope()

    async def run(self, task: Task) -> None:
        """Returns early, with the task not done, if this row is stopped."""
        child = self._cell.spawn("task", lambda _: self._follow(task), on_exit=lambda _: None)
        await child.ended.wait()
        if child.error and not (isinstance(child.error, Refused) and child.error.code == "unavailable"):
            raise child.error

    async def cancel(self, task: Task) -> None:
        task.cancelled = True
        self._asking.cancel()
        if task.session:
            await self._sessions.cancel(task.session, jobs=True)

    async def _follow(self, task: Task) -> None:
        session = task.session = task.session or await self._open(task)
        if not (task.following or task.cancelled):
            if (said := await self._begin(task, session)) is not None:
                task.done = task.completed = True
                return await _answer(dumps({"session": session, "text": said}).decode() if task.as_json else said)
            if not task.as_json:
                await _write(sys.stderr, self._progress.line(f"session {session}", "2"))
        task.following = task.following or Following("", reason="cancelled")
        with contextlib.closing(self._log.follow(session, task.seen)) as cursor:
            while not task.following.reason or (task.lingers and self._has_more(session, task.seen)):
                for asked in self._log.approvals(session) if not (cursor.behind or task.cancelled) else ():
                    await self._ask(session, asked)
                shown = []
                for entry in await cursor.next():
                    if task.lingers or not task.following.reason:
                        task.apply(event := entry.event())
                        task.seen = entry.seq
                        shown.append(entry.line(session).decode() if task.as_json else self._progress.render(event))
                await _write(sys.stdout if task.as_json else sys.stderr, "".join(shown))
        following = task.following
        task.done, task.completed = True, task.goal.status == "done" if task.goal else following.reason == "completed"
        # With both streams on a terminal, the answer is on it already.
        if not task.as_json and following.answer and not (sys.stdout.isatty() and sys.stderr.isatty()):
            await _answer(following.answer)
        return None

    def _at_work(self, session: str) -> bool:
        return self._log.summary(session).status != "idle"

    def _has_more(self, session: str, seen: int) -> bool:
        """Both are asked of the file, which has a commit a moment before any cursor hears of it."""
        return self._at_work(session) or seen < self._log.reader.head(self._log.reader.key(session))

    async def _begin(self, task: Task, session: str) -> str | None:
        """If it is a command that has no more to do, return what it says."""
        if goal := task.goal:
            await self._tree[Goals].set(session, task.text, goal.check, goal.max_turns, goal.max_tokens)
        elif self._commands.find(task.text):
            answer = await self._commands.perform(self._sessions, session, task.text)
            if isinstance(answer, AsPrompt):
                task.following = Following(
                    await self._sessions.prompt(session, answer.text, key=task.key, images=task.images)
                )
            elif not self._at_work(session):
                return answer
        else:
            task.following = Following(
                await self._sessions.prompt(session, task.text, key=task.key, images=task.images)
            )
        if not task.following:
            task.following, task.lingers = Following("", reason="cancelled"), True
        return None

    async def _open(self, task: Task) -> str:
        if task.wanted is None:
            return await self._sessions.create(task.cwd, preset=task.preset)
        session = self._log.reader.complete(task.wanted)
        before, task.seen = self._log.summary(session), self._log.read(session, 0, 1)[1]
        permission = self._sessions.permission if self._variables.get("CALLBOARD_PERMISSION") else None
        await self._sessions.configure(session, self._variables.get("CALLBOARD_MODEL") or before.model, permission)
        if before.cwd != task.cwd:
            await _write(sys.stderr, self._progress.line(f"This session works in {before.cwd}.", "33"))
        return session

    async def _ask(self, session: str, asked: ApprovalAsked) -> None:
        with trio.CancelScope() as self._asking:
            why = (
                asked.reason if asked.name in (QUESTION, PLAN) else f"Approval needed for {asked.name}. {asked.reason}"
            )
            await _write(sys.stderr, self._progress.line(why, "1;33") + self._progress.line(asked.preview))
            choices = f"Allow? [y]es, [n]o{', [a]lways in this session' if asked.rule else ''}: "
            line = await _from_terminal("Your answer: " if asked.name == QUESTION else choices)
            if line is None:
                allow, always, message = False, False, "Nobody is at a terminal to ask, so do not ask again."
            elif asked.name == QUESTION:
                allow, always, message = True, False, spoken(asked, line)
            else:
                always = line.lower() in ("a", "always")
                allow, message = always or line.lower() in ("y", "yes"), ""
            try:
                await self._sessions.answer(session, asked.approval, allow, always, message)
            except Refused as refusal:
                if refusal.code != "not_found":  # or a child that asked has stopped meanwhile
                    raise


async def _answer(text: str) -> None:
    await _write(sys.stdout, for_stdout(text))


async def _from_terminal(question: str) -> str | None:
    """Standard input may have been the prompt, so this reads the terminal itself, if we are in front on one."""
    with contextlib.suppress(OSError, termios.error), open("/dev/tty", "r+b", buffering=0) as terminal:
        if sys.stderr.isatty() and os.tcgetpgrp(terminal.fileno()) == os.getpgrp():
            termios.tcflush(terminal, termios.TCIFLUSH)  # what was typed before the question is no answer to it
            terminal.write(question.encode())
            await trio.lowlevel.wait_readable(terminal)
            return terminal.read(4096).decode(errors="replace").strip()
    return None


async def _write(stream: TextIO, text: str) -> None:
    """From a thread, so that a reader who stalls does not stall the turn or its cancel."""

    def write() -> None:
        rest = memoryview(text.encode())
        while rest:
            select.select([], [stream], [])  # it may have been handed to us non-blocking
            with contextlib.suppress(BlockingIOError):
                rest = rest[os.write(stream.fileno(), rest) :]

    if text:
        await trio.to_thread.run_sync(write, abandon_on_cancel=True)


@plugin
async def headless(cell: Cell, tree: Tree, sessions: Sessions, log: Log, commands: Commands) -> Headless:
    return Headless(cell, tree, sessions, log, commands)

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
from callboard.storage.codec import dumps
from callboard.storage.events import (
    ApprovalAsked,
    Image,
)
from callboard.storage.log import Log
from callboard.supervisor.cell import Cell
from callboard.supervisor.compose import plugin
from callboard.supervisor.refusal import Refused
from callboard.surfaces.following import Following
from callboard.surfaces.progress import Progress, inert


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
    key: str = attrs.Factory(lambda: secrets.token_hex(8))
    session: str | None = None
    following: Following | None = None
    seen: int = 0
    cancelled: bool = False
    done: bool = False
    completed: bool = False


class Headless:
    def __init__(self, cell: Cell, environment: Environment, sessions: Sessions, log: Log, commands: Commands) -> None:
        self._cell, self._variables, self._sessions, self._log = cell, environment.variables, sessions, log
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
            await self._sessions.cancel(task.session)

    async def _follow(self, task: Task) -> None:
        session = task.session = task.session or await self._open(task)
        if not (task.following or task.cancelled):
            if self._commands.find(task.text):
                answer = await self._commands.perform(self._sessions, session, task.text)
                if not isinstance(answer, AsPrompt):
                    task.done = task.completed = True
                    return await _answer(
                        dumps({"session": session, "text": answer}).decode() if task.as_json else answer
                    )
                task.text = answer.text
            task.following = Following(
                await self._sessions.prompt(session, task.text, key=task.key, images=task.images)
            )
            if not task.as_json:
                await _write(sys.stderr, self._progress.line(f"session {session}", "2"))
        following = task.following or Following("", reason="cancelled")
        with contextlib.closing(self._log.follow(session, task.seen)) as cursor:
            while following.reason is None:
                for asked in self._log.approvals(session) if not (cursor.behind or task.cancelled) else ():
                    await self._ask(session, asked)
                shown = []
                for entry in await cursor.next():
                    if following.reason is None:
                        following.apply(event := entry.event())
                        task.seen = entry.seq
                        shown.append(entry.line(session).decode() if task.as_json else self._progress.render(event))
                await _write(sys.stdout if task.as_json else sys.stderr, "".join(shown))
        task.done, task.completed = True, following.reason == "completed"
        # With both streams on a terminal, the answer is on it already.
        if not task.as_json and following.answer and not (sys.stdout.isatty() and sys.stderr.isatty()):
            await _answer(following.answer)
        return None

    async def _open(self, task: Task) -> str:
        if (session := task.wanted) is None:
            return await self._sessions.create(task.cwd, preset=task.preset)
        before, task.seen = self._log.summary(session), self._log.read(session, 0, 1)[1]
        permission = self._sessions.permission if self._variables.get("CALLBOARD_PERMISSION") else None
        await self._sessions.configure(session, self._variables.get("CALLBOARD_MODEL") or before.model, permission)
        if before.cwd != task.cwd:
            await _write(sys.stderr, self._progress.line(f"This session works in {before.cwd}.", "33"))
        return session

    async def _ask(self, session: str, asked: ApprovalAsked) -> None:
        with trio.CancelScope() as self._asking:
            question = self._progress.line(f"Approval needed for {asked.name}. {asked.reason}", "1;33")
            await _write(sys.stderr, question + self._progress.line(asked.preview))
            answer = await _from_terminal(f"Allow? [y]es, [n]o{', [a]lways in this session' if asked.rule else ''}: ")
            why = "Nobody is at a terminal to ask, so do not ask again." if answer is None else ""
            always = answer in ("a", "always")
            await self._sessions.answer(session, asked.approval, always or answer in ("y", "yes"), always, why)


async def _answer(text: str) -> None:
    await _write(sys.stdout, (inert(text) if sys.stdout.isatty() else text).rstrip("\n") + "\n")


async def _from_terminal(question: str) -> str | None:
    """Standard input may have been the prompt, so this reads the terminal itself, if we are in front on one."""
    with contextlib.suppress(OSError, termios.error), open("/dev/tty", "r+b", buffering=0) as terminal:
        if sys.stderr.isatty() and os.tcgetpgrp(terminal.fileno()) == os.getpgrp():
            termios.tcflush(terminal, termios.TCIFLUSH)  # what was typed before the question is no answer to it
            terminal.write(question.encode())
            await trio.lowlevel.wait_readable(terminal)
            return terminal.read(4096).decode(errors="replace").strip().lower()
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
async def headless(cell: Cell, environment: Environment, sessions: Sessions, log: Log, commands: Commands) -> Headless:
    return Headless(cell, environment, sessions, log, commands)

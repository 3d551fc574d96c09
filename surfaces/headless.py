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
from callboard.actors.seams.environment import Environment
from callboard.storage.events import (
    ApprovalAsked,
    AssistantMessage,
    Event,
    Image,
    StepStart,
    TurnEnd,
    TurnStart,
    Withdrawal,
)
from callboard.storage.log import Log
from callboard.supervisor.cell import Cell
from callboard.supervisor.compose import plugin
from callboard.supervisor.refusal import Refused
from callboard.surfaces.progress import Progress, inert


@attrs.define
class Task:
    """One prompt, followed to the end of its turn. It outlives a restart of the rows that serve it."""

    text: str
    images: tuple[Image, ...]
    wanted: str | None
    """The session to continue."""
    cwd: str
    as_json: bool
    key: str = attrs.Factory(lambda: secrets.token_hex(8))
    session: str | None = None
    input: str | None = None
    seen: int = 0
    turn: int | None = None
    answer: str = ""
    reason: str | None = None
    cancelled: bool = False
    done: bool = False

    def apply(self, event: Event) -> None:
        match event:
            case TurnStart() if self.input in event.inputs:
                self.turn = event.turn
            case Withdrawal() if self.input in event.inputs and self.turn is None:
                self.reason = "cancelled"
            case StepStart():
                self.answer = ""
            case AssistantMessage(interrupted=False):
                self.answer = event.text
            case TurnEnd() if event.turn == self.turn:
                self.reason = event.reason


class Headless:
    def __init__(self, cell: Cell, environment: Environment, sessions: Sessions, log: Log) -> None:
        self._cell, self._variables, self._sessions, self._log = cell, environment.variables, sessions, log
        self._progress = Progress(colour=sys.stderr.isatty() and not self._variables.get("NO_COLOR"))
        self._asking = trio.CancelScope()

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
        if task.input is None and not task.cancelled:
            task.input = await self._sessions.prompt(session, task.text, key=task.key, images=task.images)
            if not task.as_json:
                await _write(sys.stderr, self._progress.line(f"session {session}", "2"))
        with contextlib.closing(self._log.follow(session, task.seen)) as cursor:
            while task.input and task.reason is None:
                for asked in self._log.approvals(session) if not (cursor.behind or task.cancelled) else ():
                    await self._ask(session, asked)
                shown = []
                for entry in await cursor.next():
                    if task.reason is None:
                        task.apply(event := entry.event())
                        task.seen = entry.seq
                        shown.append(entry.line(session).decode() if task.as_json else self._progress.render(event))
                await _write(sys.stdout if task.as_json else sys.stderr, "".join(shown))
        task.done = True
        # With both streams on a terminal, the answer is on it already.
        if not task.as_json and task.answer and not (sys.stdout.isatty() and sys.stderr.isatty()):
            answer = task.answer.rstrip("\n") + "\n"
            await _write(sys.stdout, inert(answer) if sys.stdout.isatty() else answer)

    async def _open(self, task: Task) -> str:
        if (session := task.wanted) is None:
            return await self._sessions.create(task.cwd)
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
async def headless(cell: Cell, environment: Environment, sessions: Sessions, log: Log) -> Headless:
    return Headless(cell, environment, sessions, log)

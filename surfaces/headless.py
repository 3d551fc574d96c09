"""One task from the command line: the answer on stdout, progress on stderr."""

import contextlib
import os
import sys
import termios
from typing import TextIO

import attrs
import trio

from callboard.actors.seams.agent import Sessions
from callboard.actors.seams.environment import Environment
from callboard.storage.codec import dumps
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
from callboard.storage.follow import Cursor
from callboard.storage.log import Log
from callboard.supervisor.compose import plugin
from callboard.surfaces.progress import Progress, inert


@attrs.define
class Outcome:
    """Follows one input to the end of its turn."""

    input: str
    turn: int | None = None
    answer: str = ""
    reason: str | None = None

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
    def __init__(self, environment: Environment, sessions: Sessions, log: Log) -> None:
        self._variables, self._sessions, self._log = environment.variables, sessions, log
        self._progress = Progress(colour=sys.stderr.isatty() and not self._variables.get("NO_COLOR"))
        self._session: str | None = None
        self._asking = trio.CancelScope()
        self._cancelled = False

    async def run(self, text: str, images: tuple[Image, ...], session: str | None, as_json: bool) -> bool:
        """Whether the turn completed."""
        session, cursor = await self._open(session)
        self._session = session
        with contextlib.closing(cursor):
            if self._cancelled:
                return False
            outcome = Outcome(await self._sessions.prompt(session, text, images=images))
            if not as_json:
                await _write(sys.stderr, self._progress.line(f"session {session}", "2"))
            tag = b'{"session":%b,' % dumps(session)
            while outcome.reason is None:
                for asked in self._log.approvals(session) if not cursor.behind else ():
                    await self._ask(session, asked)
                shown = []
                for entry in await cursor.next():
                    if outcome.reason is None:
                        outcome.apply(event := entry.event())
                        shown.append(
                            (tag + entry.json()[1:] + b"\n").decode() if as_json else self._progress.render(event)
                        )
                await _write(sys.stdout if as_json else sys.stderr, "".join(shown))
        # With both streams on a terminal, the answer is on it already.
        if not as_json and outcome.answer and not (sys.stdout.isatty() and sys.stderr.isatty()):
            answer = outcome.answer.rstrip("\n") + "\n"
            await _write(sys.stdout, inert(answer) if sys.stdout.isatty() else answer)
        return outcome.reason == "completed"

    async def cancel(self) -> None:
        self._cancelled = True
        self._asking.cancel()
        if self._session:
            await self._sessions.cancel(self._session)

    async def _open(self, session: str | None) -> tuple[str, Cursor]:
        if session is None:
            session = await self._sessions.create(os.getcwd())
            return session, self._log.follow(session, 0)
        cursor, before = self._log.follow(session), self._log.summary(session)
        permission = self._sessions.permission if self._variables.get("CALLBOARD_PERMISSION") else None
        await self._sessions.configure(session, self._variables.get("CALLBOARD_MODEL") or before.model, permission)
        if before.cwd != os.getcwd():
            await _write(sys.stderr, self._progress.line(f"This session works in {before.cwd}.", "33"))
        return session, cursor

    async def _ask(self, session: str, asked: ApprovalAsked) -> None:
        with trio.CancelScope() as self._asking:
            question = self._progress.line(f"Approval needed for {asked.name}. {asked.reason}", "1;33")
            await _write(sys.stderr, question + self._progress.line(asked.preview))
            if self._cancelled:
                return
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
            rest = rest[os.write(stream.fileno(), rest) :]

    if text:
        await trio.to_thread.run_sync(write, abandon_on_cancel=True)


@plugin
async def headless(environment: Environment, sessions: Sessions, log: Log) -> Headless:
    return Headless(environment, sessions, log)

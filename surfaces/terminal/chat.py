"""What keys lead to, and what is drawn around the input."""

import time
from collections import deque
from collections.abc import Iterator
from typing import Any
from weakref import WeakSet

import trio
from rich.console import RenderableType
from rich.text import Text

from callboard.supervisor.refusal import Refused
from callboard.supervisor.signal import Signal
from callboard.surfaces.protocol import Request
from callboard.surfaces.terminal import work_commands  # noqa: F401 (it adds its commands)
from callboard.surfaces.terminal.commands import perform
from callboard.surfaces.terminal.composer import COMMAND
from callboard.surfaces.terminal.conversation import Conversation
from callboard.surfaces.terminal.paint import marked, one_line, plain
from callboard.surfaces.terminal.questions import Question
from callboard.surfaces.terminal.work import listed

_SPINNER, _SPIN_S = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏", 0.12
_WAITING = {"queue": "queued", "steer": "steer", "inject": "context"}
_SHOWN_WAITING = 5


class Chat:
    def __init__(self, conversation: Conversation) -> None:
        self._it, self._screen, self._link = conversation, conversation.screen, conversation.client.link
        self._composer = conversation.screen.composer
        self._lines: deque[str | None] = deque()
        """What was entered and is not done yet, in order. None is a cancel, which must not overtake a prompt."""
        self._changed = Signal()
        self._answered: WeakSet[Question[Any]] = WeakSet()
        """Those that the log does not yet show as settled."""

    @property
    def unsent(self) -> list[str]:
        return [it for it in self._lines if it]

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._animate)
            while True:
                await self._changed.until(lambda: self._lines)
                await self._carry_out(self._lines[0])
                self._lines.popleft()
                self._changed.notify()

    async def drained(self) -> None:
        await self._changed.until(lambda: not self._lines or self._it.errand or self._link.trouble)

    async def _carry_out(self, line: str | None) -> None:
        try:
            await (self._it.cancel() if line is None else perform(self._it, line))
        except Refused as refusal:
            if refusal.code != "dismissed":
                self._screen.note(refusal.message, "red")
                found = COMMAND.fullmatch(line or "")
                bare = found and not found[2] and found[1] in self._composer.commands  # it holds no words to lose
                if line and not bare:
                    self._composer.give_back(line)
        self._screen.refresh()

    async def _animate(self) -> None:
        while True:
            trouble = self._link.trouble
            await trio.sleep(_SPIN_S)
            if trouble is not self._link.trouble or self._lines or (self._it.busy and not self.question):
                self._screen.refresh()

    # Keys

    def submit(self, line: str, under: Question[Any] | None) -> None:
        command = COMMAND.fullmatch(line)
        try:
            if under and not command and (answer := under.read(line)) is not None:
                return self._answer(under, line, answer)
        except Refused as refusal:
            self._screen.note(refusal.message, "red")
            self._composer.give_back(line)
            self._composer.under = under
            return None
        if not command and not self._it.asking and (waiting := self.question):
            keys = ", ".join(key for key, _ in waiting.choices if key.isalpha())
            how = f" Answer with just one of {keys}, or with `n REASON`." * bool(keys)
            self._screen.note(
                f"That is no answer, so it goes to the model. “{waiting.title}” still waits.{how}", "yellow"
            )
        self._composer.put_aside(line)
        if self._lines and line.rstrip() == "/quit":  # what is before it may be waiting for the daemon
            return self.leave()
        if command and self._it.asking and self._it.errand:
            self._it.errand[1].cancel()
        self._lines.append(line)
        return self._changed.notify()

    def _answer(self, question: Question[Any], line: str, answer: Any) -> None:
        self._composer.asking = None
        if question is not self.question:
            self._screen.note(f"The question was settled meanwhile, so this was not sent: {line}", "yellow")
        elif isinstance(answer, Request):
            self._answered.add(question)
            self._it.nursery.start_soon(self._send_answer, question, line, answer)
        elif self._it.asking:
            (_, channel), self._it.asking = self._it.asking, None
            channel.send_nowait(answer)

    async def _send_answer(self, question: Question[Any], line: str, answer: Request[Any]) -> None:
        try:
            await self._it.client.call(answer)
        except Refused as refusal:
            self._answered.discard(question)
            self._screen.note(f"{refusal.message} This was not taken: {line}", "red")

    def interrupt(self) -> bool:
        busy = bool(self._lines or self._it.busy or (self._it.transcript and self._it.transcript.queue))
        behind = [self._lines.pop() for _ in range(len(self._lines) - 1)]
        self._composer.give_back(*filter(None, reversed(behind)))
        if self._it.errand:
            self._it.errand[1].cancel()
        elif busy:
            self._lines.append(None)
            self._changed.notify()
        return busy and not self._link.trouble

    def leave(self) -> None:
        self._it.leaving.set()

    # Drawing

    @property
    def question(self) -> Question[Any] | None:
        if self._it.asking:
            return self._it.asking[0]
        return next(iter(self._unanswered), None)

    @property
    def _unanswered(self) -> list[Question[Any]]:
        waiting = self._it.transcript.questions.values() if self._it.transcript else ()
        return [it for it in waiting if it not in self._answered]

    def above(self) -> Iterator[tuple[RenderableType, bool]]:
        transcript = self._it.transcript
        if transcript:
            yield from transcript.live()
        if self._it.standing:
            yield self._it.standing, True
        waiting = [(_WAITING[it.mode], it.text) for it in transcript.queue.values()] if transcript else []
        waiting += [("unsent", it) for it in self.unsent[0 if self._link.trouble and not self._it.errand else 1 :]]
        if len(waiting) > _SHOWN_WAITING:
            waiting[_SHOWN_WAITING - 1 :] = [("and", f"{len(waiting) - _SHOWN_WAITING + 1} more")]
        for at, (how, text) in enumerate(waiting):
            yield marked(f"  {how}:", one_line(text), "dim"), not at
        if question := self.question:
            yield plain(question.title, "bold yellow"), True
            for key, meaning in question.choices:
                yield marked(f"  {key} ", plain(meaning), "bold cyan"), False

    def below(self) -> RenderableType:
        transcript, settings = self._it.transcript, self._it.settings
        facts = ["child"] * bool(self._it.parent) + [settings.model or "no model", settings.permission]
        if transcript and transcript.window:
            facts.append(f"context {transcript.tokens / transcript.window:.0%}")
        state, style = self._state()
        line = Text("  ", no_wrap=True, overflow="ellipsis")
        return line + one_line(state, style) + plain(" · " * bool(state) + " · ".join(facts), "dim")

    def _state(self) -> tuple[str, str]:
        spinner = _SPINNER[int(time.monotonic() / _SPIN_S) % len(_SPINNER)]
        if self._composer.warned:
            return "Ctrl-C again leaves", "yellow"
        if trouble := self._link.trouble:
            return (trouble.message, "red") if trouble.code == "forbidden" else ("Reconnecting…", "red")
        if question := self.question:
            if self._composer.text and self._composer.under is not question:
                return "This draft is no answer: send it first, or put it aside with Ctrl-C", "yellow"
            more = 0 if self._it.asking else len(self._unanswered) - 1
            return f"Answer, then Enter{f' · {more} more to come' * bool(more)} · Esc cancels", "yellow"
        if self._it.errand:
            return f"{spinner} {self._it.errand[0]} · Esc cancels", "cyan"
        if self._it.transcript and (activity := self._it.transcript.activity):
            return f"{spinner} {activity} · {'Enter steers' if self._composer.text else 'Esc cancels'}", "cyan"
        if self._it.busy:
            return f"{spinner} {listed(self._it.under_way or ['the session'])} at work · Esc stops all", "cyan"
        return "", ""

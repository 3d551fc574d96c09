"""The input: its text, history, completion and keys."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Protocol

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, has_focus
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys

from callboard.surfaces.progress import inert
from callboard.surfaces.terminal.questions import Question

HISTORY_FILE = "chat-history"
COMMAND = re.compile(r"/([\w:-]+)(?:\s+(.*))?", re.DOTALL)
_SHIFT_ENTER = "\x1b[27;2;13~"


class Listener(Protocol):
    def submit(self, line: str, under: Question[Any] | None) -> None:
        """`under` is the question that was on the screen when the line was begun."""

    def interrupt(self) -> bool:
        """Return whether there was anything to stop."""

    def leave(self) -> None: ...


def as_typed(prompt: str) -> str:
    """What to type for this to be sent as a prompt."""
    return f" {prompt}" if COMMAND.fullmatch(prompt) else prompt


def as_prompt(line: str) -> str:
    return line[1:] if line.startswith(" ") and COMMAND.fullmatch(line[1:]) else line


def open_history(home: Path) -> History:
    try:
        home.mkdir(0o700, parents=True, exist_ok=True)
        with open(os.open(home / HISTORY_FILE, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            os.fchmod(file.fileno(), 0o600)
    except OSError:
        return InMemoryHistory()
    return FileHistory(home / HISTORY_FILE)


class _Input(Buffer):
    """It always has its history. A plain one loads that in a task, which an Up in the same read as an Enter beats."""

    def __init__(self, history: History, **options: Any) -> None:
        self.past = list(history.load_history_strings())[::-1]
        super().__init__(history=history, **options)

    def reset(self, document: Document | None = None, append_to_history: bool = False) -> None:
        super().reset(document, append_to_history)
        self._working_lines.extendleft(reversed(self.past))
        self.working_index = len(self.past)

    def load_history_if_not_yet_loaded(self) -> None:
        pass


class Composer(Completer):
    def __init__(self, history: History) -> None:
        self.commands: dict[str, str] = {}
        """What can be completed, with descriptions."""
        self.asking: Question[Any] | None = None
        """The question that the person can see."""
        self.under: Question[Any] | None = None
        self.warned = False
        """Ctrl-C was pressed with nothing to stop, and another will leave."""
        self._empty = True
        self.buffer = _Input(
            history,
            completer=self,
            complete_while_typing=Condition(lambda: self.buffer.text.startswith("/")),
            on_text_changed=self._changed,
        )

    @property
    def text(self) -> str:
        return self.buffer.text.encode(errors="replace").decode()  # bytes that were not UTF-8

    def give_back(self, *lines: str) -> None:
        """Put text in the input, before whatever has been typed since."""
        if lines:
            self.buffer.document = Document("\n".join(filter(None, (*lines, self.text))))
            self.under = None

    def put_aside(self, line: str) -> None:
        """Add a line to the history, and leave the input empty."""
        if line.strip() and self.buffer.past[-1:] != [line]:
            self.buffer.past.append(line)
            with contextlib.suppress(OSError):  # a full disk must not keep a prompt from being sent
                self.buffer.history.store_string(line)
        self._clear()

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        typed = document.text
        for name, description in self.commands.items() if typed.startswith("/") else ():
            if f"/{name}".startswith(typed):
                yield Completion(f"/{name}", -len(typed), display_meta=inert(description.partition("\n")[0]))

    def _changed(self, buffer: Buffer) -> None:
        if self._empty:
            self.under = self.asking
        self._empty, self.warned = not buffer.text, False

    def _clear(self) -> None:
        self.buffer.reset()
        self._empty, self.under = True, None

    def keys(self, listener: Listener) -> KeyBindings:
        keys, buffer = KeyBindings(), self.buffer

        def on(*names: str, when: Callable[[], object] = lambda: True) -> Callable[[Any], Any]:
            return keys.add(*names, filter=has_focus(buffer) & Condition(lambda: bool(when())))

        @on("enter")
        def _enter(event: KeyPressEvent) -> None:
            if event.data == _SHIFT_ENTER:
                buffer.insert_text("\n")
            elif buffer.document.char_before_cursor == "\\" and buffer.cursor_position:
                buffer.delete_before_cursor()
                buffer.insert_text("\n")
            elif (line := self.text).strip():
                under = self.under
                self._clear()
                listener.submit(line, under)

        @on("c-j")
        @on("escape", "enter")
        def _new_line(event: KeyPressEvent) -> None:
            buffer.insert_text("\n")

        @on("escape")
        @on("escape", "escape")
        def _escape(event: KeyPressEvent) -> None:
            buffer.cancel_completion()
            listener.interrupt()

        @on("escape", Keys.Any)
        def _unbound_alt(event: KeyPressEvent) -> None:
            """It would otherwise count as Esc, and cancel the turn."""

        @on("c-c")
        def _control_c(event: KeyPressEvent) -> None:
            if buffer.text:
                self.put_aside(self.text)
            elif self.warned:
                listener.leave()
            else:
                self.warned = not listener.interrupt()

        @on("c-d", when=lambda: not buffer.text)
        def _control_d(event: KeyPressEvent) -> None:
            listener.leave()

        @on("c-z")
        def _suspend(event: KeyPressEvent) -> None:
            event.app.suspend_to_background()

        return keys

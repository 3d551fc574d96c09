"""The terminal. What is finished is written once, to its own scrollback; below that is a part that is redrawn."""

import asyncio
import contextlib
import io
import logging
import os
import select
import sys
import time
from collections import deque
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import Any, Protocol

import trio
from prompt_toolkit.application import Application
from prompt_toolkit.data_structures import Point, Size
from prompt_toolkit.formatted_text import ANSI, StyleAndTextTuples
from prompt_toolkit.layout import (
    AnyContainer,
    BufferControl,
    CompletionsMenu,
    FormattedTextControl,
    HSplit,
    Layout,
    Window,
)
from prompt_toolkit.layout.processors import Processor, TabsProcessor, Transformation, TransformationInput
from prompt_toolkit.output.color_depth import ColorDepth
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.styles import Style
from prompt_toolkit.widgets import SearchToolbar
from rich.cells import cell_len
from rich.console import RenderableType

from callboard.surfaces.progress import inert
from callboard.surfaces.terminal.composer import Composer, Listener
from callboard.surfaces.terminal.paint import Painter, marked, plain, uncoloured
from callboard.surfaces.terminal.questions import Question

FRAME_S = 1 / 30
_STYLE = {
    "mark": "bold ansicyan",
    "completion-menu": "bg:default fg:default",
    "completion-menu.completion.current": "bg:default fg:default reverse",
    "completion-menu.meta.completion": "bg:default ansibrightblack",
    "completion-menu.meta.completion.current": "bg:default fg:default",
}


class View(Listener, Protocol):
    @property
    def question(self) -> Question[Any] | None: ...

    def above(self) -> Iterable[tuple[RenderableType, bool]]: ...

    def below(self) -> RenderableType: ...


class _Output(Vt100_Output):
    """A frame is one write, so that nothing flickers and bracketed paste is never off in between."""

    held = False

    def flush(self) -> None:
        if not self.held:
            with contextlib.suppress(OSError):  # the terminal has gone, and SIGHUP is on its way
                super().flush()


class _InertInput(Processor):
    """Others' text comes into the input too. prompt_toolkit spells out controls, but not what reorders a line."""

    def apply_transformation(self, given: TransformationInput) -> Transformation:
        def shown(text: str) -> str:
            return text if text.isascii() else "".join(it if inert(it) == it else "\ufffd" for it in text)

        return Transformation([(part[0], shown(part[1])) for part in given.fragments])


def _size() -> Size:
    with contextlib.suppress(OSError):
        columns, rows = os.get_terminal_size(1)
        return Size(rows or 24, columns or 80)
    return Size(24, 80)


class Screen:
    def __init__(self, composer: Composer) -> None:
        self.composer = composer
        self._colour = not os.environ.get("NO_COLOR")
        self._painter = Painter(self._colour)
        # Not sys.stdout, whose last flush would fail the exit once the terminal has gone.
        stream = open(1, "w", encoding=sys.stdout.encoding, closefd=False)  # noqa: SIM115
        self._output = _Output(stream, _size, os.environ.get("TERM"), enable_bell=False, enable_cpr=False)
        self._finished: deque[tuple[RenderableType, bool]] = deque()
        self._app: Application[None] | None = None
        self._above: list[str] = []
        self._columns = 0
        self._painted: dict[tuple[int, int], tuple[RenderableType, list[str]]] = {}
        self._introduced: Question[Any] | None = None

    def show(self, shown: RenderableType, gap: bool = True) -> None:
        """Add to the scrollback. Any thread may."""
        self._finished.append((shown, gap))
        self.refresh()

    def note(self, text: str, style: str = "dim") -> None:
        self.show(marked("·", plain(text, style), style))

    def refresh(self) -> None:
        if self._app:
            self._app.invalidate()

    def flush(self, seconds: float = float("inf")) -> None:
        deadline, width = time.monotonic() + seconds, _size().columns
        while self._finished and time.monotonic() < deadline:
            shown, gap = self._finished.popleft()
            self._output.write_raw("\r\n" * gap + "".join(f"{it}\r\n" for it in self._painter.lines(shown, width)))
        self._output.flush()

    @contextlib.asynccontextmanager
    async def open(self, view: View) -> AsyncIterator[None]:
        """Take keys and draw. The terminal is as it was afterwards."""
        self._app = app = self._application(view)
        loop, ended = asyncio.get_running_loop(), trio.Event()
        task = loop.create_task(app.run_async(set_exception_handler=False, handle_sigint=False))

        def end(error: BaseException | None = None) -> None:
            if app.future and not app.future.done():
                app.exit(exception=error) if error else app.exit()
            elif not app.is_running:
                task.cancel()

        def on_end(_: object) -> None:
            ended.set()
            view.leave()

        task.add_done_callback(on_end)
        loop.set_exception_handler(lambda _, context: end(context.get("exception") or RuntimeError(context)))
        try:
            with self._catching_output():
                yield
        finally:
            end()
            with trio.CancelScope(shield=True):
                await ended.wait()
            loop.set_exception_handler(None)
            self._app, self._output.held = None, False
            self.flush()
        if not task.cancelled():
            with contextlib.suppress(EOFError):
                task.result()

    @contextlib.contextmanager
    def _catching_output(self) -> Iterator[None]:
        """Log records, warnings and what plugins print go to the scrollback like everything else."""
        stray, root = _Stray(self), logging.getLogger()
        handlers, root.handlers = root.handlers, [logging.StreamHandler(stray)]
        try:
            with contextlib.redirect_stdout(stray), contextlib.redirect_stderr(stray):
                yield
        finally:
            root.handlers = handlers

    def _application(self, view: View) -> Application[None]:
        def margin(line: int, wrapped: int) -> StyleAndTextTuples:
            return [("class:mark", "  " if line or wrapped else "› ")]

        def status() -> ANSI:
            return ANSI("\n".join(self._painter.lines(view.below(), _size().columns - 1)))

        above = FormattedTextControl(  # with too little room, its end is what is kept in sight
            lambda: ANSI("\n".join(self._above)), get_cursor_position=lambda: Point(0, max(len(self._above) - 1, 0))
        )
        search = SearchToolbar(ignore_case=True)
        typed = BufferControl(
            self.composer.buffer,
            [_InertInput(), TabsProcessor(char1=" ", char2=" ")],
            search_buffer_control=search.control,
            preview_search=True,
        )
        parts: list[AnyContainer] = [
            Window(above, dont_extend_height=True),
            Window(typed, wrap_lines=True, get_line_prefix=margin, dont_extend_height=True),
            search,
            CompletionsMenu(max_height=8),
            Window(FormattedTextControl(status), dont_extend_height=True),
            Window(),
        ]
        app: Application[None] = Application(
            Layout(HSplit(parts), typed),
            Style.from_dict(_STYLE),
            key_bindings=self.composer.keys(view),
            color_depth=ColorDepth.DEPTH_4_BIT if self._colour else ColorDepth.DEPTH_1_BIT,
            erase_when_done=True,
            min_redraw_interval=FRAME_S,
            max_render_postpone_time=None,
            before_render=lambda app: self._begin_frame(app, view),
            after_render=lambda app: self._end_frame(app),
            output=self._output,
        )
        app.ttimeoutlen = app.timeoutlen = 0.05  # how long Esc waits to be the start of another key
        return app

    def _begin_frame(self, app: Application[None], view: View) -> None:
        self._output.held = True
        if (question := view.question) is not self._introduced:
            self._introduced, self.composer.asking = question, None
            if question and question.about:
                self._finished.append((question.about, True))
        size, painted, lines = _size(), {}, []
        if size.columns < self._columns:
            self._erase_rewrapped(app, size.columns)
        self._columns = size.columns
        if self._finished:
            app.renderer.erase()
            self.flush(2 * FRAME_S)
        for shown, gap in view.above() if not self._finished else ():
            key = id(shown), size.columns
            painted[key] = self._painted.get(key) or (shown, self._painter.lines(shown, size.columns - 1))
            lines += [""] * gap + painted[key][1]
        self._painted, self._above = painted, [*lines, ""][-max(size.rows - 3, 1) :]

    def _erase_rewrapped(self, app: Application[None], columns: int) -> None:
        """A terminal that is narrowed wraps the lines that it has, so the redrawn part now begins higher up."""
        rewraps = "TMUX" in os.environ or not ("XTERM_VERSION" in os.environ or os.environ.get("TERM") == "linux")
        app.renderer.erase()
        self._output.cursor_up(rewraps * sum(max(cell_len(uncoloured(it)) - 1, 0) // columns for it in self._above))
        self._output.erase_down()

    def _end_frame(self, app: Application[None]) -> None:
        # Keys that are still unread were pressed before the question could be seen.
        unread = self.composer.asking is not self._introduced and select.select([app.input.fileno()], [], [], 0)[0]
        if self._finished or unread:
            app.invalidate()
        else:
            self.composer.asking = self._introduced
        self._output.held = False
        self._output.flush()


class _Stray(io.StringIO):
    def __init__(self, screen: Screen) -> None:
        super().__init__()
        self._screen, self._rest = screen, ""

    def write(self, text: str) -> int:
        whole, _, self._rest = (self._rest + text).rpartition("\n")
        if whole.strip():
            self._screen.note(whole)
        return len(text)

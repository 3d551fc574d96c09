"""Markdown that is still arriving.

Each block is given out once, when it is finished. Only the unfinished one is drawn again and again, and a block that
grows long is cut, so the work is linear in the length of the reply.
"""

import re
import textwrap
from collections.abc import Callable
from typing import ClassVar

from markdown_it import MarkdownIt
from rich import markdown
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.segment import Segment
from rich.syntax import Syntax
from rich.table import Table

from callboard.surfaces.progress import inert
from callboard.surfaces.terminal.paint import indented, plain

Show = Callable[[RenderableType, bool], None]
"""Put this in the scrollback, after an empty line or not."""

MOST_LINES, MOST_CHARACTERS = 40, 4000
_DEEPEST = 12
_FENCE = re.compile(r"( *)(`{3,}(?=[^`]*$)|~{3,})\s*(\S*)")
_ITEM = re.compile(r"([-*+]|\d{1,9}[.)]) ")
_TABLE_RULE = re.compile(r"(?=.*\|)(?=.*-)[ |:-]+")
# rich would leave out HTML, the definitions of links and the addresses of images. So they stay text.
_PARSER = MarkdownIt("js-default").disable(["reference", "image"])


def _code(text: str, language: str) -> Syntax:
    return Syntax(text, language or "text", theme="ansi_dark", background_color="default", word_wrap=True)


class _Heading(markdown.Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield self.text


class _Code(markdown.CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield indented(_code(str(self.text).rstrip(), self.lexer_name))


class _Table(markdown.TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            for column in table.columns if isinstance(table, Table) else ():
                column.overflow = "fold"
            yield table


class _Markdown(markdown.Markdown):
    elements: ClassVar = markdown.Markdown.elements | {
        "heading_open": _Heading,
        "fence": _Code,
        "code_block": _Code,
        "table_open": _Table,
    }


class _Prose:
    def __init__(self, text: str) -> None:
        self._text = text

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        document = _Markdown("", hyperlinks=False)
        document.parsed = tokens = _PARSER.parse(self._text)
        if any(it.level > _DEEPEST for it in tokens):  # no width would be left for the words
            yield plain(self._text)
            return
        for token in (child for it in tokens for child in it.children or () if child.type == "softbreak"):
            token.type = "hardbreak"
        lines = console.render_lines(document, options, pad=False)
        filled = [at for at, line in enumerate(lines) if any(it.text.strip() for it in line)]
        for line in lines[filled[0] : filled[-1] + 1] if filled else ():
            yield from (*line, Segment.line())


class Stream:
    def __init__(self, show: Show) -> None:
        self._show = show
        self._lines: list[str] = []
        self._size = 0
        self._partial = ""
        self._fence, self._language, self._margin = "", "", 0
        self._gap = True
        self._tail: RenderableType | None = None

    def feed(self, text: str) -> None:
        self._tail = None
        *lines, self._partial = (self._partial + text).split("\n")
        for line in lines:
            self._take(self._cut(line.removesuffix("\r")))
        if not self._fence and self._partial[:1].strip() and self._lines and not self._lines[-1].strip():
            self._finish(True)  # a paragraph is one line, and the block before need not wait for its end
            self._margin = 0
        self._partial = self._cut(self._partial)

    def close(self) -> None:
        if self._partial:
            self.feed("\n")
        self._finish(True)

    def tail(self) -> tuple[RenderableType, bool] | None:
        """The unfinished block, which is the same object for as long as it has not changed, and its gap."""
        partial = [] if not self._partial or self._closes(self._partial) else [self._partial]
        if self._tail is None and (lines := self._lines + partial):
            self._tail = self._block(lines)
        return None if self._tail is None else (self._tail, self._gap)

    def _cut(self, line: str) -> str:
        """Give out all but the end of an overlong line."""
        start = 0
        while len(line) - start > MOST_CHARACTERS:
            end = line.rfind(" ", start + MOST_CHARACTERS // 2, start + MOST_CHARACTERS) + 1 or start + MOST_CHARACTERS
            self._lines.append(line[start:end])
            self._finish(False)
            start = end
        return line[start:]

    def _closes(self, line: str) -> bool:
        inside = len(line) - len(line.lstrip()) >= self._margin + 4
        return bool(self._fence) and not inside and set(line.strip()) == {self._fence[0]}

    def _take(self, line: str) -> None:
        if self._fence:
            if self._closes(line) and len(line.strip()) >= len(self._fence):
                self._finish(True)
                self._fence = ""
                return
        elif fence := _FENCE.match(line):
            self._finish(True)
            self._margin, self._fence, self._language = len(fence[1]), fence[2], fence[3]
            return
        elif line[:1].strip():
            if self._margin or (self._lines and not self._lines[-1].strip()):
                self._finish(True)
            elif self._lines and _ITEM.match(line) and len(self._lines) > MOST_LINES // 2:
                self._finish(False)
            self._margin = 0
        if len(self._lines) >= MOST_LINES or self._size > MOST_CHARACTERS:
            head = self._lines[:2]
            self._finish(False)
            if not self._fence and len(head) == 2 and "|" in line and _TABLE_RULE.fullmatch(head[1]):
                self._lines = head
        self._lines.append(line)
        self._size += len(line)

    def _finish(self, gap_after: bool) -> None:
        if self._lines and (self._fence or any(it.strip() for it in self._lines)):
            self._show(self._block(self._lines), self._gap)
            self._gap = gap_after
        self._lines, self._size, self._tail, self._gap = [], 0, None, self._gap or gap_after

    def _block(self, lines: list[str]) -> RenderableType:
        """A margin is that of a fence in a list's item, and holds for the rest of the item."""
        margin = min(self._margin, 8)
        if self._fence:
            code = "\n".join(it.removeprefix(" " * self._margin) for it in lines)
            return indented(_code(inert(code) + "\n" * (not lines[-1]), self._language), margin + 2)
        text = inert("\n".join(lines))
        return indented(_Prose(textwrap.dedent(text)), margin) if margin else _Prose(text)


def whole(text: str) -> RenderableType:
    """Markdown that has all arrived."""
    parts: list[RenderableType] = []
    stream = Stream(lambda shown, gap: parts.extend(["", shown] if gap and parts else [shown]))
    stream.feed(text)
    stream.close()
    return Group(*parts)

"""From rich's renderables to lines for the terminal. Whatever is shown passes through `Painter.lines`."""

import re

from rich.color import ColorSystem
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.segment import Segment
from rich.table import Table
from rich.text import Text
from rich.theme import Theme

from callboard.surfaces.progress import inert

# Only the terminal's own palette and no backgrounds, so that light and dark themes both work.
_THEME = Theme({"markdown.code": "cyan", "markdown.h1": "bold underline", "markdown.h2": "bold magenta"})
_COLOURS = re.compile(r"\x1b\[[0-9;]*[mK]")
_DIFF = {"+": "green", "-": "red", "@": "cyan"}
_WIDEST = 400


class Painter:
    def __init__(self, colour: bool) -> None:
        self._colour = colour
        self._console = Console(theme=_THEME, markup=False, emoji=False, highlight=False)

    def lines(self, shown: RenderableType, width: int) -> list[str]:
        options = self._console.options.update(width=max(width, 10))
        return [self._line(it) for it in self._console.render_lines(shown, options, pad=False)]

    def _line(self, segments: list[Segment]) -> str:
        while segments and not segments[-1].text.strip():
            segments.pop()
        parts = []
        for at, (text, style, _) in enumerate(segments, 1):
            # Again here, since Markdown makes characters of entities after its source was made inert.
            text = inert(text.rstrip(" ") if at == len(segments) else text)
            if style:
                style = style.update_link() if self._colour else style.without_color.update_link()
                text = style.render(text, color_system=ColorSystem.STANDARD)
            parts.append(text)
        return "".join(parts)


def plain(text: str, style: str = "") -> Text:
    return Text(inert(text), style, overflow="fold")


def one_line(text: str, style: str = "") -> Text:
    return Text(inert(" ".join(text[:_WIDEST].split())), style, no_wrap=True, overflow="ellipsis")


def marked(mark: str, shown: RenderableType, style: str = "") -> Table:
    """With a mark in the margin, under which nothing wraps."""
    grid = Table.grid(padding=(0, 1, 0, 0), expand=True)
    grid.add_column(no_wrap=True, style=style)
    grid.add_column(overflow="fold", ratio=1)
    grid.add_row(plain(mark), shown)
    return grid


def indented(shown: RenderableType, by: int = 2) -> Padding:
    return Padding(shown, (0, 0, 0, by), expand=False)


def uncoloured(output: str) -> str:
    return _COLOURS.sub("", output)


def clipped(text: str, most: int, widest: int | None = _WIDEST) -> str:
    """The start and the end, which is where a command says how it went."""
    lines = text.strip("\n").split("\n")
    if len(lines) > most + 1:
        lines[most // 2 : -(most // 2)] = [f"… {len(lines) - most // 2 * 2:,} more lines"]
    return "\n".join(it[:widest] + "…" if widest and len(it) > widest else it for it in lines)


def diff(text: str) -> Text:
    lines = text.rstrip("\n").split("\n")
    return Text("\n", overflow="fold").join(plain(it, _DIFF.get(it[:1], "dim")) for it in lines)

"""Commands' standard streams."""

import sys
from collections.abc import Iterable, Sequence

from callboard.storage.codec import dumps
from callboard.storage.prompts import PROMPT_LIMIT, check_prompt
from callboard.supervisor.refusal import Refused
from callboard.surfaces.progress import inert


def read_prompt(text: str, may_be_empty: bool = False) -> str:
    """The argument, or for `-` standard input."""
    if text == "-":
        with open(sys.stdin.fileno(), encoding="utf-8-sig", closefd=False) as stdin:
            try:
                text = stdin.read(PROMPT_LIMIT + 1)
            except UnicodeDecodeError:
                raise Refused("invalid", "The prompt on standard input is not UTF-8 text.") from None
    check_prompt(text, may_be_empty)
    return text


def put(text: str) -> None:
    """Exactly, unless it is going to a terminal."""
    sys.stdout.buffer.write((inert(text) if sys.stdout.isatty() else text).encode())


def put_json(items: Iterable[object]) -> None:
    for item in items:
        put(dumps(item).decode() + "\n")


def put_table(rows: Sequence[Sequence[str]], numbers_from: int = 99) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (
            cell.rjust(width) if at >= numbers_from else cell.ljust(width)
            for at, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        put(inert("  ".join(cells).rstrip()) + "\n")

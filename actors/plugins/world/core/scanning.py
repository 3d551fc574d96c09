"""Searching a file's lines where ripgrep cannot."""

import re
import warnings
from collections.abc import Iterator
from io import BufferedReader

from callboard.actors.plugins.world.core.access import Refusal
from callboard.actors.plugins.world.core.encoding import CHUNK, UTF8, Decoder, Encoding, marked
from callboard.actors.plugins.world.core.opening import chunks

MAX_LINE = 16 * 1024 * 1024
"""A longer line is searched in pieces."""

POSIX_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "blank": r" \t",
    "digit": "0-9",
    "lower": "a-z",
    "punct": r"!-/:-@\[-`{-~",
    "space": r" \t\r\v\f",
    "upper": "A-Z",
    "word": "0-9A-Za-z_",
    "xdigit": "0-9A-Fa-f",
}


def portable(pattern: str) -> str:
    """Respell what Python and the versions of ripgrep would each read in their own way."""

    def respell(match: re.Match[str]) -> str:
        return match[1] or POSIX_CLASSES.get(match[2], match[0])

    return re.sub(r"""\\([!"%',/:;<=>@_`])|\\.|\[:(\w+):\]""", respell, pattern)


class Scanner:
    def __init__(self, pattern: str) -> None:
        try:
            with warnings.catch_warnings(action="ignore"):
                self._regex = re.compile(pattern, re.M)
        except (re.error, OverflowError, RecursionError) as error:
            raise Refusal(
                f"The pattern is not a valid regular expression: {error}. "
                r"To find any of ( ) [ ] { } . * + ? | ^ $ \ itself, put a backslash before it."
            ) from None
        # Searching many lines at once is far quicker, but these would see the neighbouring lines.
        self._line_by_line = bool(re.search(r"\\[AZ]|\(\?<?!", pattern))

    def matches(self, file: BufferedReader, encoding: Encoding) -> Iterator[tuple[int, str]]:
        number, begun, length = 1, list[str](), 0
        for text in Decoder(encoding, cr_ends=False).text(chunks(file)):
            whole, ended, rest = text.rpartition("\n")
            if ended or length > MAX_LINE:
                block = "".join([*begun, whole])
                yield from self._search(block, number)
                number, begun, length = number + text.count("\n"), [], 0
            begun.append(rest)
            length += len(rest)
        if length:
            yield from self._search("".join(begun), number)

    def _search(self, block: str, number: int) -> Iterator[tuple[int, str]]:
        at = 0
        while at <= len(block):
            start = at
            if not self._line_by_line:
                if (match := self._regex.search(block, at)) is None:
                    return
                start = block.rfind("\n", 0, match.start()) + 1
            number += block.count("\n", at, start)
            end = block.find("\n", start)
            line = block[start:] if end < 0 else block[start:end]
            if self._regex.search(line):  # what was found may have spanned lines
                yield number, line
            number, at = number + 1, start + len(line) + 1


def searchable(file: BufferedReader) -> Encoding | None:
    """As ripgrep sees it: UTF-8 unless a BOM says UTF-16, and binary if it has a NUL."""
    head = file.read(CHUNK) or b""
    encoding = marked(head) or UTF8
    is_binary = "\0" in head.decode(encoding.codec, "ignore") if encoding.width == 2 else b"\0" in head
    return None if is_binary else encoding

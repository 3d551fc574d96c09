"""Reading a file whole, or a page at a time in bounded memory."""

import binascii
import os
from collections.abc import Iterable, Iterator
from io import BufferedReader
from typing import Any

from callboard.actors import images
from callboard.actors.plugins.world.core.access import Access, Refusal
from callboard.actors.plugins.world.core.encoding import Binary, Decoder
from callboard.actors.plugins.world.core.opening import (
    HASHED,
    chunks,
    open_file,
    printable,
    shown,
    size_in_words,
    stamp_of,
)

MAX_WHOLE = 32 * 1024 * 1024
MAX_LINES = 2000
MAX_LINE = 2000
MAX_PAGE = 50_000


def read(access: Access, path: str) -> str:
    real = access.readable(path)
    with open_file(access, real) as file:
        if os.fstat(file.fileno()).st_size > MAX_WHOLE:
            raise Refusal(f"{shown(access, real)} is over {size_in_words(MAX_WHOLE)}, too large to read whole.")
        try:
            return "".join(Decoder().text(chunks(file)))
        except Binary as binary:
            raise Refusal(f"{shown(access, real)} is {binary.kind}, not text.") from None


def page(access: Access, path: str, offset: int | None, limit: int | None) -> dict[str, Any]:
    if (offset or 0) < 0 or (limit is not None and limit < 1):
        raise Refusal("offset is a line number and limit a number of lines. Both start at 1.")
    real = access.readable(path)
    name, image = shown(access, real), None
    with open_file(access, real) as file:
        size = os.fstat(file.fileno()).st_size
        kind = images.media_type(file.read(12) or b"")
        stamp = stamp_of(file)
        try:
            if kind:
                text, image = _image(file, kind, f"{name} is an image ({kind}, {size_in_words(size)})")
            else:
                text = _numbered(file, name, size, offset or 1, min(limit or MAX_LINES, MAX_LINES))
        except Binary as binary:
            text = f"{name} is {binary.kind} of {size_in_words(size)}. Use a command that understands it."
    return {"path": printable(real), "stamp": stamp, "text": text, "image": image}


def _image(file: BufferedReader, kind: str, title: str) -> tuple[str, dict[str, str] | None]:
    file.seek(0)
    data = file.read(images.MAX_BYTES + 1)
    try:
        width, height = images.measure(kind, data)
    except images.Unfit as unfit:
        return f"{title}. It cannot be shown because {unfit}.", None
    encoded = binascii.b2a_base64(data, newline=False).decode()
    return f"{title} of {width}x{height} pixels.", {"media_type": kind, "data": encoded}


def _numbered(file: BufferedReader, name: str, size: int, offset: int, limit: int) -> str:
    decoder = Decoder()
    lines = _Lines(decoder.text(chunks(file)))
    rows: list[str] = []
    notes, room = [], MAX_PAGE
    for number, line in enumerate(lines.starting_at(offset), offset):
        row = f"{number}\t{line}" if len(line) <= MAX_LINE else f"{number}\t{line[:MAX_LINE]}… [line cut]"
        room -= len(row.encode()) + 1
        if room < 0 or len(rows) == limit:
            # Counting a large file's lines would cost more than the page did.
            whole = f"{lines.total()}" if size <= HASHED else f"a file of {size_in_words(size)}"
            notes.append(f"Lines {offset}-{number - 1} of {whole}. Read on with offset={number}.")
            break
        rows.append(row)
    if not rows:
        if total := lines.total():
            raise Refusal(f"offset {offset} is past the end of {name}, whose last line is {total}.")
        return f"{name} is empty."
    if (encoding := decoder.encoding) and encoding.codec != "utf-8":
        notes.append(f"Read as {encoding.codec}{', a guess' * encoding.guessed}; edit and write keep the encoding.")
    if decoder.line_ends == {"CRLF", "LF"}:
        notes.append("The file mixes CRLF and LF line ends, all shown as LF; edit keeps them.")
    elif ends := decoder.line_ends - {"LF"}:
        notes.append(f"The file has {ends.pop()} line ends, shown as LF; edit and write keep them.")
    return "\n".join(rows) + (f"\n\n({' '.join(notes)})" if notes else "")


class _Lines:
    """Holds one chunk at a time, and of a line only enough to show that it is too long."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._ended = 0
        self._unended = False
        self._texts = self._count(texts)

    def _count(self, texts: Iterable[str]) -> Iterator[tuple[int, str]]:
        for text in filter(None, texts):
            before = self._ended
            self._ended += text.count("\n") if "\n" in text else 0
            self._unended = not text.endswith("\n")
            yield before, text

    def starting_at(self, offset: int) -> Iterator[str]:
        begun = ""
        for before, text in self._texts:
            if self._ended < offset - 1:
                continue
            lines = text.split("\n")[max(0, offset - 1 - before) :] if "\n" in text else [text]
            lines[0] = begun + lines[0][: MAX_LINE + 1]
            begun = lines.pop()[: MAX_LINE + 1]
            yield from lines
        if begun:
            yield begun

    def total(self) -> int:
        for _ in self._texts:
            pass
        return self._ended + self._unended

"""The one place where a file's bytes become text."""

import codecs
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from callboard.actors.plugins.world.core.access import Refusal

CHUNK = 64 * 1024
"""Files are read in pieces of this size, and the first piece that is not ASCII decides the encoding."""


class Encoding(NamedTuple):
    codec: str
    bom: bytes = b""

    @property
    def width(self) -> int:
        return len("\n".encode(self.codec))

    @property
    def lossless(self) -> str:
        """The error handler that carries invalid bytes there and back."""
        return "surrogateescape" if self.width == 1 else "surrogatepass"

    @property
    def guessed(self) -> bool:
        return not self.bom and self.codec != "utf-8"


UTF8 = Encoding("utf-8")
# UTF-32 goes first: its little-endian mark starts with that of UTF-16.
MARKED = [Encoding(c, "\ufeff".encode(c)) for c in ("utf-8", "utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")]


class Binary(Refusal):
    def __init__(self, media_type: str | None) -> None:
        self.kind = "a binary file" + ("" if media_type in (None, "application/octet-stream") else f" ({media_type})")
        super().__init__(f"This is {self.kind}, not text. Use a command that understands it.")


def encoding_of(data: bytes) -> Encoding:
    """Agrees with what a `Decoder` finds. Raises Binary."""
    if data.isascii():
        return _detect(data[:CHUNK], True) or UTF8
    guesses = (_detect(data[at : at + CHUNK], at == 0) for at in range(0, len(data), CHUNK))
    return next(filter(None, guesses), UTF8)


def ends_lines_with_cr(head: str) -> bool:
    """Only in a file that has no other line end. Elsewhere a lone CR is part of its line, as it is to grep and git."""
    return "\n" not in head and "\r" in head.removesuffix("\r")


class Decoder:
    """Turns a file's chunks into valid text with LF line ends."""

    def __init__(self, encoding: Encoding | None = None, cr_ends: bool | None = None) -> None:
        self.encoding = encoding
        """None while all has been ASCII."""
        self.line_ends: set[str] = set()
        """Those met so far, of LF, CRLF and CR."""
        self._cr_ends = cr_ends

    def text(self, chunks: Iterable[bytes]) -> Iterator[str]:
        held, cr_ends = "", self._cr_ends
        for text in self._decode(chunks):
            if cr_ends is None:
                cr_ends = ends_lines_with_cr(text)
            text, held = held + text, ""
            if text.endswith("\r"):  # its LF may be in the next chunk
                text, held = text[:-1], "\r"
            end, name = ("\r", "CR") if cr_ends else ("\r\n", "CRLF")
            if "\r" in text and (count := text.count(end)):
                text = text.replace(end, "\n")
                self.line_ends |= {name, "LF"} if text.count("\n") > count else {name}
            elif "\n" in text:
                self.line_ends.add("LF")
            yield text
        yield "\n" if held and cr_ends else held

    def _decode(self, chunks: Iterable[bytes]) -> Iterator[str]:
        decoder = None
        for index, chunk in enumerate(chunks):
            if decoder is None:
                self.encoding = self.encoding or _detect(chunk, index == 0)
                if self.encoding is None:
                    yield chunk.decode("ascii")
                    continue
                decoder = codecs.getincrementaldecoder(self.encoding.codec)("replace")
                chunk = chunk.removeprefix(self.encoding.bom)
            yield decoder.decode(chunk)
        if decoder:
            yield decoder.decode(b"", True)


def marked(head: bytes) -> Encoding | None:
    return next((encoding for encoding in MARKED if head.startswith(encoding.bom)), None)


def _detect(chunk: bytes, first: bool) -> Encoding | None:
    if first and (encoding := marked(chunk)):
        return encoding
    if first and b"\0" in chunk and (encoding := _guess(chunk, first)).width > 1:
        return encoding
    if chunk.isascii():
        return None
    if _is_utf8(chunk):
        return UTF8
    # Source code is nearly all ASCII, which drowns the few lines that tell one code page from another.
    telling = b"".join(line for line in chunk.splitlines(keepends=True) if not line.isascii())
    return _guess(telling.replace(b"\x1b", b""), first)  # colours in a log are no sign of a binary file


def _is_utf8(chunk: bytes) -> bool:
    """Each good character outweighs a stray byte, unless it is next to one: other encodings form those by chance."""
    text, _ = codecs.utf_8_decode(chunk, "replace", len(chunk) < CHUNK)
    invalid = text.count("\ufffd") - chunk.count("\ufffd".encode())
    return not invalid or len(re.findall(r"(?<!\ufffd)[^\0-\x7f\ufffd](?!\ufffd)", text)) >= invalid


def _guess(sample: bytes, may_be_binary: bool) -> Encoding:
    import chardet  # 0.15 s and 35 MB, which UTF-8 never pays

    era = chardet.EncodingEra.MODERN_WEB
    ranked = chardet.detect_all(sample, True, encoding_era=era, prefer_superset=True, compat_names=False)
    found = ranked[0]
    encoding = Encoding(codecs.lookup(found["encoding"] or "utf-8").name)
    if may_be_binary and found["encoding"] is None:
        raise Binary(found["mime_type"])
    if encoding.width > 1 and min(sample.decode(encoding.codec, "ignore"), default="") < "\a":
        raise Binary(None)  # a table of small numbers looks like UTF-16 too
    # A few accents score much alike in many code pages, so the fewer they are, the more cp1252 must lose by.
    western = next((other["confidence"] for other in ranked if other["encoding"] == "cp1252"), 0)
    accents = len(sample) - len(sample.decode("ascii", "ignore"))
    margin = (western / 2 + 0.013) * 3 / max(3, accents)
    if found["encoding"] and found["confidence"] < western + margin:
        return encoding if "\ufffd" in sample.decode("cp1252", "replace") else Encoding("cp1252")
    return encoding

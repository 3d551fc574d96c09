"""A text file as the model sees it, and the way from there back to its bytes.

There are three forms. `body` is the file without its BOM. `_utf8` is that in UTF-8, and `view` is that with LF line
ends. For most files all three are one object. A change is found in the view and spliced into the body, so the rest
of the file is copied and never encoded again.
"""

from collections.abc import Iterable

from callboard.actors.plugins.world.core.access import Refusal
from callboard.actors.plugins.world.core.encoding import CHUNK, Encoding, encoding_of, ends_lines_with_cr

LINE_ENDS_KEPT = (
    r"edit and write keep a file's line ends. To convert them use a command, such as sed -i 's/\r$//' for CRLF to LF."
)

Splice = tuple[int, int, str, int]
"""Start and end in the view, the text to put there, and a place in the line whose end new lines copy."""


class Document:
    def __init__(self, data: bytes, encoding: Encoding | None = None) -> None:
        self.encoding = encoding = encoding or encoding_of(data)
        self.body = self._utf8 = data.removeprefix(encoding.bom)
        self._bytewise = True
        """Whether a match in the bytes is always a match in the text."""
        if encoding.codec != "utf-8":
            whole_units = self.body[: len(self.body) - len(self.body) % encoding.width]
            try:
                text = whole_units.decode(encoding.codec, encoding.lossless)
            except UnicodeError:
                raise self._unsafe() from None
            self._utf8, self._bytewise = text.encode("utf-8", "surrogatepass"), len(text) == len(self.body)
        head = data[len(encoding.bom) : CHUNK].decode(encoding.codec, "replace")
        self._cr_ends = ends_lines_with_cr(head)
        self.view = self._utf8
        if b"\r" in self.view:
            self.view = self.view.replace(b"\r" if self._cr_ends else b"\r\n", b"\n")

    @property
    def hides_cr(self) -> bool:
        """Whether some line ends are not the LF that the view shows."""
        return self._cr_ends or len(self._utf8) != len(self.view)

    def rewritten(self, text: str) -> bytes:
        """New content in this file's encoding, with the line end that it mostly has."""
        if self.encoding.bom:
            text = text.removeprefix("\ufeff")
        pairs = len(self._utf8) - len(self.view)
        if self._cr_ends or (pairs and 2 * pairs > self.view.count(b"\n")):
            text = text.replace("\r\n", "\n").replace("\n", "\r" if self._cr_ends else "\r\n")
        return self.encoding.bom + self.encode(text)

    def replaced(self, old: str, new: str) -> bytes | None:
        """The file with every `old` replaced, if that needs no care for encodings or line ends."""
        if self._bytewise and (self._utf8 is self.view or not {"\r", "\n"} & set(old + new)):
            return self.encoding.bom + self.body.replace(self.encode(old), self.encode(new))
        return None

    def spliced(self, splices: Iterable[Splice]) -> bytes:
        """The file after these changes, which are in order."""
        result = bytearray(self.encoding.bom)
        in_view = in_utf8 = in_body = 0
        for start, end, text, neighbour in splices:
            utf8_start = self._advance_utf8(in_utf8, start - in_view)
            body_start = self._advance_body(in_body, in_utf8, utf8_start)
            result += memoryview(self.body)[in_body:body_start]
            if "\n" in text:
                text = text.replace("\n", self._line_end(utf8_start - (start - neighbour)))
            result += self.encode(text)
            in_view, in_utf8 = end, self._advance_utf8(utf8_start, end - start)
            in_body = self._advance_body(body_start, utf8_start, in_utf8)
        result += memoryview(self.body)[in_body:]
        return bytes(result)

    def encode(self, text: str) -> bytes:
        try:
            return text.encode(self.encoding.codec)
        except UnicodeEncodeError as error:
            raise Refusal(
                f"The file's encoding is guessed to be {self.encoding.codec}, which cannot hold {text[error.start]!r}. "
                "Use another character or an escape. The guess may be wrong, and converting from the wrong encoding "
                "corrupts a file, so find out the real one before you convert it."
            ) from None

    def _advance_utf8(self, at: int, length: int) -> int:
        """Go forward by what is `length` bytes in the view."""
        if len(self._utf8) == len(self.view):
            return at + length
        while length:
            end = at + length
            length = self._utf8.count(b"\r\n", at, end)  # each pair passed was one byte of the view, not two
            at = end + self._utf8.startswith(b"\r\n", end - 1)
        return at

    def _advance_body(self, at: int, start: int, end: int) -> int:
        """Go forward by what is `_utf8[start:end]`."""
        if self.body is self._utf8:
            return end
        codec, errors = self.encoding.codec, self.encoding.lossless
        text = self._utf8[start:end].decode("utf-8", "surrogatepass")
        # Some codecs have two spellings of a character, so only the length is used, and even that is checked.
        try:
            after = at + len(text.encode(codec, errors))
            if self.body[at:after].decode(codec, errors) == text:
                return after
        except UnicodeError:
            pass
        raise self._unsafe()

    def _line_end(self, at: int) -> str:
        if self._cr_ends:
            return "\r"
        if (end := self._utf8.find(b"\n", at)) < 0:
            end = self._utf8.rfind(b"\n")
        return "\r\n" if end > 0 and self._utf8.startswith(b"\r", end - 1) else "\n"

    def _unsafe(self) -> Refusal:
        return Refusal(
            f"The file does not read as regular {self.encoding.codec}, and cannot be changed safely. Use a command."
        )

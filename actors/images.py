"""Which images may go to a model.

An image stays in the history, so one that a vendor rejects would fail every later request.
"""

import re
import struct
import zlib

MAX_BYTES = 3_750_000
"""5 MB once in base64."""
MAX_SIDE = 8000

_SIGNATURES = re.compile(
    rb"(?P<png>\x89PNG\r\n\x1a\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF.{4}WEBP)", re.S
)


class Unfit(Exception):
    """Completes the sentence "It cannot be shown because ..."."""


def media_type(head: bytes) -> str | None:
    return f"image/{match.lastgroup}" if (match := _SIGNATURES.match(head)) else None


def measure(kind: str, data: bytes) -> tuple[int, int]:
    """The width and height, after a walk over the whole structure. Raises Unfit."""
    if len(data) > MAX_BYTES:
        raise Unfit(f"it is over the limit of {MAX_BYTES:,} bytes. Make a smaller copy and read that")
    try:
        return {"image/png": _png, "image/jpeg": _jpeg, "image/gif": _gif, "image/webp": _webp}[kind](data)
    except (ValueError, LookupError, struct.error, zlib.error):
        raise Unfit("it is damaged or cut short") from None


def _require(condition: object) -> None:
    if not condition:
        raise ValueError


def _sides(width: int, height: int) -> tuple[int, int]:
    _require(width and height)
    if max(width, height) > MAX_SIDE:
        raise Unfit(f"it is {width}x{height}, and a side may be {MAX_SIDE} at most. Make a smaller copy and read that")
    return width, height


def _png(data: bytes) -> tuple[int, int]:
    first, width, height, depth, colour = struct.unpack_from(">4sIIBB", data, 12)
    _require(first == b"IHDR")
    sides = _sides(width, height)
    needed = height * (1 + (width * depth * {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}[colour] + 7) // 8)
    pixels, inflated, at, kind = zlib.decompressobj(), 0, 8, b""
    while kind != b"IEND":
        length, kind = struct.unpack_from(">I4s", data, at)
        end = at + 8 + length
        _require(struct.unpack_from(">I", data, end)[0] == zlib.crc32(data[at + 4 : end]))
        packed = data[at + 8 : end] if kind == b"IDAT" else b""
        while not pixels.eof and (piece := pixels.decompress(packed, 1 << 20)):
            inflated += len(piece)
            packed = pixels.unconsumed_tail
        at = end + 4
    _require(pixels.eof and inflated >= needed)
    return sides


def _jpeg(data: bytes) -> tuple[int, int]:
    at, width, height = 2, 0, 0
    while True:
        while data[at : at + 2] == b"\xff\xff":
            at += 1
        lead, marker, length = struct.unpack_from(">BBH", data, at)
        _require(lead == 0xFF)
        if marker in (0xC0, 0xC1, 0xC2):  # the kinds of frame that every decoder knows
            height, width = struct.unpack_from(">HH", data, at + 5)
        at += 2 + length
        if marker == 0xDA:
            _require(data.find(b"\xff\xd9", at) > at)
            return _sides(width, height)


def _gif(data: bytes) -> tuple[int, int]:
    def palette(flags: int) -> int:
        return 3 << (flags & 7) + 1 if flags & 0x80 else 0

    at, frames = 13 + palette(data[10]), 0
    while data[at] != 0x3B:
        _require(data[at] in (0x21, 0x2C))
        frames += data[at] == 0x2C
        at += 11 + palette(data[at + 9]) if data[at] == 0x2C else 2
        while data[at]:
            at += 1 + data[at]
        at += 1
    _require(frames)
    if frames > 1:
        raise Unfit("it is animated. Save one frame as a PNG and read that")
    return _sides(*struct.unpack_from("<HH", data, 6))


def _webp(data: bytes) -> tuple[int, int]:
    end, at = 8 + struct.unpack_from("<I", data, 4)[0], 12
    _require(end <= len(data))
    while True:
        kind, length = struct.unpack_from("<4sI", data, at)
        _require(at + 8 + length <= end)
        if kind == b"ANIM":
            raise Unfit("it is animated. Save one frame as a PNG and read that")
        if kind == b"VP8 ":
            magic, width, height = struct.unpack_from("<3sHH", data, at + 11)
            _require(magic == b"\x9d\x01\x2a")
            return _sides(width & 0x3FFF, height & 0x3FFF)
        if kind == b"VP8L":
            magic, bits = struct.unpack_from("<BI", data, at + 8)
            _require(magic == 0x2F)
            return _sides((bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1)
        at += 8 + length + length % 2

"""What the log's tables hold."""

import struct
import zlib
from typing import Literal, NamedTuple

import attrs
import orjson

from callboard.storage.codec import decode, dumps
from callboard.storage.events import TYPES, Damaged, Event, Foreign, Owner, Permission, is_core
from callboard.supervisor.refusal import Refused

PAGE_EVENTS = 1000
PAGE_BYTES = 512 * 1024
"""A page ends with the event that crosses this."""
END = 1 << 32
"""Past any event."""


def span(key: str, after: str = "0", last: str = str(END)) -> str:
    """In SQL: the rows of `events` that are this session's own, past one seq and up to another."""
    return f"events.id > ({key} << 32) + max({after}, 0) AND events.id <= ({key} << 32) + min({last}, {END})"


def head_of(key: str) -> str:
    """In SQL: the last seq of this session's own, or NULL."""
    return f"(SELECT seq FROM events WHERE {span(key)} ORDER BY events.id DESC LIMIT 1)"


Activity = Literal["idle", "running", "waiting", "interrupted"]


@attrs.frozen
class Summary:
    session: str
    parent: str | None
    created: float
    updated: float
    title: str
    status: Activity
    """`waiting` is for a person. `interrupted` has work in hand and no live owner."""
    owner: Owner | None
    cwd: str
    model: str
    permission: Permission
    titled: bool = attrs.field(default=False, converter=bool)
    """Whether its title was given, and is not just the start of its first prompt."""
    archived: bool = attrs.field(default=False, converter=bool)
    depth: int = 0
    """1 for a child of its `parent`, 2 for a child's child, and so on. 0 for any other, a fork included."""
    due: float | None = None
    """When its next schedule is."""


SUMMARY_COLUMNS = ", ".join(attrs.fields_dict(Summary))


class Entry(NamedTuple):
    """A committed event, still encoded."""

    seq: int
    type: bytes
    time: float
    data: bytes

    def json(self) -> bytes:
        return b'{"seq":%d,"type":"%b","time":%r,"data":%b}' % self

    def line(self, session: str) -> bytes:
        """For JSONL."""
        return b'{"session":%b,%b\n' % (dumps(session), self.json()[1:])

    def event(self) -> Event:
        try:
            return decode(name := self.type.decode(), self.data)
        except Refused:
            if is_core(TYPES[name]):
                raise
            return Foreign(name, orjson.loads(self.data))  # written by another version of its plugin


def checksum(seq: int, time: float, name: bytes, data: bytes) -> int:
    return zlib.crc32(data, zlib.crc32(name, zlib.crc32(struct.pack("<qd", seq, time))))


def damaged(seq: int, name: bytes) -> Entry:
    return Entry(seq, Damaged.type.encode(), 0.0, dumps(Damaged(name.decode(errors="replace"))))

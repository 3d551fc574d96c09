"""The parameters of each websocket method, and its error codes.

The classes are only ever built and read, and each method that attrs need not write shortens the start.
"""

import attrs
from attrs.validators import ge, le, optional

from callboard.actors.seams.auxiliary import Exchange
from callboard.storage.events import Image, Mode, Permission

_LARGEST = 2**53

PARSE_ERROR, INVALID_REQUEST, INTERNAL = -32700, -32600, -32603
CODES = {
    "protocol": -32601,
    "invalid": -32602,
    "not_found": -32001,
    "busy": -32002,
    "stale_cursor": -32003,
    "disk_full": -32004,
    "overloaded": -32005,
    "config": -32006,
    "storage": -32007,
    "unavailable": -32008,
    "auxiliary": -32009,
    "cancelled": -32010,
}
"""JSON-RPC's number for each refusal. Its name is in the error's `data.code`."""


@attrs.frozen(eq=False, repr=False)
class Create:
    cwd: str
    model: str | None = None
    permission: Permission | None = None
    preset: str | None = None


@attrs.frozen(eq=False, repr=False)
class List:
    limit: int = attrs.field(default=100, validator=[ge(1), le(1000)])
    before: str | None = None
    archived: bool = False


@attrs.frozen(eq=False, repr=False)
class Configure:
    session: str
    model: str | None = None
    permission: Permission | None = None


@attrs.frozen(eq=False, repr=False)
class Prompt:
    session: str
    text: str
    mode: Mode = "queue"
    key: str | None = None
    images: tuple[Image, ...] = ()


@attrs.frozen(eq=False, repr=False)
class Cancel:
    session: str
    keep_queue: bool = False
    turn: int | None = None
    call: str | None = None
    job: str | None = None


@attrs.frozen(eq=False, repr=False)
class Watch:
    session: str
    after: int | None = attrs.field(default=None, validator=optional([ge(0), le(_LARGEST)]))
    after_time: float | None = None


@attrs.frozen(eq=False, repr=False)
class OneSession:
    session: str


@attrs.frozen(eq=False, repr=False)
class Read:
    session: str
    after: int = attrs.field(default=0, validator=[ge(0), le(_LARGEST)])
    after_time: float | None = None
    limit: int | None = attrs.field(default=None, validator=optional(ge(1)))


@attrs.frozen(eq=False, repr=False)
class AnswerApproval:
    session: str
    approval: str
    allow: bool
    remember: bool = False
    message: str = attrs.field(default="", validator=attrs.validators.max_len(10_000))


@attrs.frozen(eq=False, repr=False)
class Fork:
    session: str
    at: int | None = None


@attrs.frozen(eq=False, repr=False)
class Rename:
    session: str
    title: str


@attrs.frozen(eq=False, repr=False)
class Archive:
    session: str
    archived: bool = True


@attrs.frozen(eq=False, repr=False)
class Search:
    query: str
    session: str | None = None
    limit: int = attrs.field(default=20, validator=[ge(1), le(200)])


@attrs.frozen(eq=False, repr=False)
class Clarify:
    session: str
    draft: str
    rounds: tuple[Exchange, ...] = ()
    call: str | None = None


@attrs.frozen(eq=False, repr=False)
class CancelAuxiliary:
    call: str


@attrs.frozen(eq=False, repr=False)
class Nothing:
    pass


@attrs.frozen(eq=False, repr=False)
class RunCommand:
    session: str
    text: str

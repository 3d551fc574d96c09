"""The websocket's methods as types: each request class names its method, its result and who may call it.

The server, the Python client, the JSON Schema and the reference page all come from these classes. They are only ever
built and read, and each method that attrs need not write shortens the start.
"""

from collections.abc import Callable
from typing import Any, ClassVar, Generic, Literal, TypeVar, get_args

import attrs

Need = Literal["watch", "control", "manage", "owner"]
"""`manage` is control of all sessions."""

GROUPS = ("turns", "sessions", "daemon", "work")
"""The modules here, most used first. A daemon loads one when it is first wanted."""
LARGEST = 2**53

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
    "forbidden": -32011,
}
"""JSON-RPC's number for each refusal. Its name is in the error's `data.code`."""
REVOKED = 4401
"""The close code for a connection whose token is no longer good."""

R = TypeVar("R")


class Request(Generic[R]):
    __slots__ = ()
    method: ClassVar[str]
    need: ClassVar[Need]
    narrows: ClassVar[bool]
    """A token for one session may call it without naming that session, and is shown no other."""
    _repeatable: ClassVar[bool]

    @property
    def repeatable(self) -> bool:
        """Whether sending it again, when its answer was lost, does no harm."""
        return self._repeatable

    @classmethod
    def result(cls) -> type[R]:
        kind: type[R] = get_args(vars(cls)["__orig_bases__"][0])[0]
        return kind


Q = TypeVar("Q", bound=type[Request[Any]])


def method(name: str, need: Need, *, narrows: bool = False, repeatable: bool = True) -> Callable[[Q], Q]:
    def register(cls: Q) -> Q:
        cls.method, cls.need, cls.narrows, cls._repeatable = name, need, narrows, repeatable
        return cls

    return register


@attrs.frozen(eq=False)
class Done:
    """It was done."""

"""What it takes to have a turn."""

import attrs
from attrs.validators import ge, le, max_len, optional

from callboard.storage.answers import Cancelled
from callboard.storage.events import ApprovalAsked, Image, Mode, Permission
from callboard.surfaces.protocol import LARGEST, Done, Request, method


@attrs.frozen(eq=False)
class Created:
    session: str


@method("session/create", "manage")
@attrs.frozen(eq=False, repr=False)
class Create(Request[Created]):
    """Make a session."""

    cwd: str
    """An absolute path on the daemon's machine."""
    model: str | None = None
    """`provider/model`."""
    permission: Permission | None = None
    preset: str | None = None
    key: str | None = None
    """The same key again, for the same folder, gives the same session."""

    @property
    def repeatable(self) -> bool:
        return self.key is not None


@attrs.frozen(eq=False)
class Accepted:
    input: str


@method("session/prompt", "control")
@attrs.frozen(eq=False, repr=False)
class Prompt(Request[Accepted]):
    """Give a session input. It is answered once the input is on disk."""

    session: str
    text: str
    mode: Mode = "queue"
    key: str | None = None
    """The same key again gives the same input, and adds nothing."""
    images: tuple[Image, ...] = ()

    @property
    def repeatable(self) -> bool:
        return self.key is not None


@method("session/cancel", "control")
@attrs.frozen(eq=False, repr=False)
class Cancel(Request[Cancelled]):
    """End the turn and take back waiting input. It is answered once the work has stopped."""

    session: str
    keep_queue: bool = False
    """Let waiting input run at once instead."""
    turn: int | None = None
    """Do nothing unless this is the turn that is running."""
    call: str | None = None
    """Cancel only this tool call. The turn goes on."""
    job: str | None = None
    """Stop this job instead: a background command, a child or the goal."""
    jobs: bool = False
    """Stop all of the session's jobs too."""

    @property
    def repeatable(self) -> bool:
        return not self.keep_queue or self.turn is not None


@attrs.frozen(eq=False)
class Watching:
    head: int
    approvals: tuple[ApprovalAsked, ...]
    """Those that wait for an answer."""


@method("session/watch", "watch")
@attrs.frozen(eq=False, repr=False)
class Watch(Request[Watching]):
    """Be sent `session/events`: every event past `after`, in order, once."""

    session: str
    after: int | None = attrs.field(default=None, validator=optional([ge(0), le(LARGEST)]))
    """A `seq`. Without it, from now."""
    after_time: float | None = None
    """The `time` of the event at `after`. If the log holds no such event, the answer is `stale_cursor`."""


@method("session/unwatch", "watch")
@attrs.frozen(eq=False, repr=False)
class Unwatch(Request[Done]):
    """Be sent no more of a session's events."""

    session: str


@attrs.frozen(eq=False)
class Decided:
    allow: bool
    """As the first answer gave it."""


@method("approval/answer", "control")
@attrs.frozen(eq=False, repr=False)
class AnswerApproval(Request[Decided]):
    """Allow or deny a call that waits for a person. The first answer wins."""

    session: str
    approval: str
    allow: bool
    remember: bool = False
    """Allow what the approval's `rule` covers for the rest of the session."""
    message: str = attrs.field(default="", validator=max_len(10_000))
    """For the model: why it is denied, or the answer to an `ask_user`."""

"""Finding, reading and changing sessions."""

from typing import Literal

import attrs
from attrs.validators import ge, le, optional

from callboard.storage.answers import Capability, Clarification, Compaction, Exchange, Hit, Policy
from callboard.storage.codec import decode_leniently
from callboard.storage.events import ApprovalAsked, Event, Input, Json, Mode, Permission, Settings, Usage
from callboard.storage.rows import Summary
from callboard.surfaces.protocol import LARGEST, Done, Request, method
from callboard.surfaces.protocol.turns import Created


@attrs.frozen
class Logged:
    """An event at its place in a session."""

    seq: int
    """From 1 in each session, without gaps."""
    type: str
    time: float
    """In seconds since the epoch."""
    data: Json

    def event(self) -> Event:
        return decode_leniently(self.type, self.data)


@attrs.frozen(eq=False)
class SessionEvents:
    """The notification `session/events`."""

    session: str
    events: tuple[Logged, ...]


@attrs.frozen(eq=False)
class SessionDeleted:
    """The notification `session/deleted`, which ends a watch."""

    session: str


@attrs.frozen(eq=False)
class ListChanged:
    """The notification `list/changed`."""

    sessions: tuple[Summary, ...]
    """Those that are new or have changed, archived ones too."""
    deleted: tuple[str, ...]


@attrs.frozen(eq=False)
class Listing:
    sessions: tuple[Summary, ...]
    next: str | None
    """Pass it as `before` for the next page."""


@method("session/list", "watch", narrows=True)
@attrs.frozen(eq=False, repr=False)
class List(Request[Listing]):
    """List sessions, newest first."""

    limit: int = attrs.field(default=100, validator=[ge(1), le(1000)])
    before: str | None = None
    archived: bool = False
    """List the archived ones instead."""
    cwd: str | None = None
    """Only those in this folder."""
    at_work: bool = False
    """Only those with work in hand."""


@method("list/watch", "watch", narrows=True)
@attrs.frozen(eq=False, repr=False)
class WatchList(Request[Done]):
    """Be sent `list/changed` from now on. Call this and then `session/list`, and nothing is missed."""


@method("list/unwatch", "watch", narrows=True)
@attrs.frozen(eq=False, repr=False)
class UnwatchList(Request[Done]):
    """Be sent no more changes to the list."""


@attrs.frozen(eq=False)
class Overview:
    summary: Summary
    head: int
    queue: tuple[Input, ...]
    """What people have sent that no step has taken yet, as of `head`."""
    approvals: tuple[ApprovalAsked, ...]
    """Those that wait for an answer."""


@method("session/get", "watch", narrows=True)
@attrs.frozen(eq=False, repr=False)
class Get(Request[Overview]):
    """How a session stands now."""

    session: str
    """An id, or the start of just one."""


@attrs.frozen(eq=False)
class Page:
    events: tuple[Logged, ...]
    head: int


@method("session/read", "watch")
@attrs.frozen(eq=False, repr=False)
class Read(Request[Page]):
    """Read a page of events, oldest first. A page ends at about 512 KB, so read on until you have what you want."""

    session: str
    after: int = attrs.field(default=0, validator=[ge(0), le(LARGEST)])
    after_time: float | None = None
    """As for `session/watch`."""
    before: int | None = attrs.field(default=None, validator=optional([ge(1), le(LARGEST)]))
    """Give the last events below this `seq`, not the first ones past `after`."""
    limit: int | None = attrs.field(default=None, validator=optional(ge(1)))
    """1,000 by default, and at most 10,000."""
    brief: bool = False
    """With `before`: leave out the chunks, usage reports and live output that a finished step has summed up."""


@method("session/configure", "control")
@attrs.frozen(eq=False, repr=False)
class Configure(Request[Settings]):
    """Change the model from the next turn on, or the permission from the next call."""

    session: str
    model: str | None = None
    permission: Permission | None = None
    """A token for one session cannot raise it."""


@method("queue/edit", "control")
@attrs.frozen(eq=False, repr=False)
class EditInput(Request[Done]):
    """Change an input that is still waiting."""

    session: str
    input: str
    text: str | None = None
    mode: Mode | None = None
    """`steer` sends a queued prompt into the running turn."""
    first: bool = False
    """Move it to the front."""


@method("queue/remove", "control", repeatable=False)
@attrs.frozen(eq=False, repr=False)
class RemoveInput(Request[Input]):
    """Take back an input that is still waiting."""

    session: str
    input: str


@method("session/fork", "manage", repeatable=False)
@attrs.frozen(eq=False, repr=False)
class Fork(Request[Created]):
    """Make a session that shares this one's events up to `at`, or all of them."""

    session: str
    at: int | None = None


@method("session/rename", "control")
@attrs.frozen(eq=False, repr=False)
class Rename(Request[Done]):
    """Give a session a title."""

    session: str
    title: str


@method("session/archive", "control")
@attrs.frozen(eq=False, repr=False)
class Archive(Request[Done]):
    """Take a session off the list, or put it back."""

    session: str
    archived: bool = True


@method("session/delete", "manage", repeatable=False)
@attrs.frozen(eq=False, repr=False)
class Delete(Request[Done]):
    """Delete an idle session. Its forks stay whole."""

    session: str


@attrs.frozen(eq=False)
class Found:
    hits: tuple[Hit, ...]


@method("session/search", "watch", narrows=True)
@attrs.frozen(eq=False, repr=False)
class Search(Request[Found]):
    """Find events that have every word of the query. A part in double quotes is a phrase, and `word*` a start."""

    query: str
    session: str | None = None
    limit: int = attrs.field(default=20, validator=[ge(1), le(200)])


@attrs.frozen(eq=False)
class Exported:
    text: str


@method("session/export", "watch")
@attrs.frozen(eq=False, repr=False)
class Export(Request[Exported]):
    """A whole session as text, of up to 64 MiB. `callboard export` has no limit."""

    session: str
    format: Literal["jsonl", "markdown"] = "jsonl"


@method("session/import", "manage", repeatable=False)
@attrs.frozen(eq=False, repr=False)
class Import(Request[Created]):
    """Make a session of exported JSONL."""

    text: str
    cwd: str | None = None
    """Where it works from now on."""


@attrs.frozen(eq=False)
class Explanation:
    request: str
    """The body that was sent, byte for byte."""
    account: str
    """How it follows from the one before."""


@method("session/explain", "watch")
@attrs.frozen(eq=False, repr=False)
class Explain(Request[Explanation]):
    """What the model was sent at a step."""

    session: str
    step: str
    """`N` for the session's Nth step, or `TURN.STEP`."""


@method("session/compact", "control", repeatable=False)
@attrs.frozen(eq=False, repr=False)
class Compact(Request[Compaction]):
    """Replace the older part of the context with a summary. It is answered when that is done."""

    session: str


@method("session/clarify", "control", repeatable=False)
@attrs.frozen(eq=False, repr=False)
class Clarify(Request[Clarification]):
    """One round of making a draft clearer. The client keeps the draft and the rounds: nothing of them is stored."""

    session: str
    draft: str
    rounds: tuple[Exchange, ...] = ()
    call: str | None = None
    """An id of your own, with which to cancel it."""


@attrs.frozen(eq=False)
class Fill:
    tokens: int
    """The size of the last request and its reply, as the provider reported it. Zero just after a compaction."""
    window: int


@attrs.frozen(eq=False)
class Spending:
    official: Usage
    """By the agent loop."""
    auxiliary: Usage
    combined: Usage
    children: Usage
    """By its subagents and theirs. It is no part of `combined`."""
    capability: Capability
    context: Fill | None
    """Null until the model has been asked."""


@method("auxiliary/snapshot", "watch")
@attrs.frozen(eq=False, repr=False)
class Snapshot(Request[Spending]):
    """The tokens that a session has used, and how full its context is."""

    session: str


@attrs.frozen(eq=False)
class CallStatus:
    status: str
    """The call's state once it has stopped, or `not_found`."""


@method("auxiliary/cancel", "control", narrows=True)
@attrs.frozen(eq=False, repr=False)
class CancelAuxiliary(Request[CallStatus]):
    """Stop an auxiliary call."""

    call: str


@method("auxiliary/policy", "manage")
@attrs.frozen(eq=False, repr=False)
class Limit(Request[Policy]):
    """A session's limits on auxiliary calls, after setting them if `policy` is given."""

    session: str
    policy: Policy | None = None


@attrs.frozen(eq=False)
class CommandAnswer:
    text: str | None
    input: str | None
    """Set instead if the command sent a prompt."""


@method("command/run", "control", repeatable=False)
@attrs.frozen(eq=False, repr=False)
class RunCommand(Request[CommandAnswer]):
    """Run a plugin's slash command."""

    session: str
    text: str
    """Such as `/review main`."""

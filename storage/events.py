"""Everything that can happen in a session. These classes are the stored format and the wire format."""

import re
from collections.abc import Callable
from typing import Any, ClassVar, Literal, TypeVar, get_args

import attrs

Json = dict[str, Any]
Mode = Literal["queue", "steer", "inject"]
Permission = Literal["read-only", "workspace-write", "full-access"]
PERMISSIONS: tuple[Permission, ...] = get_args(Permission)
"""From the least to the most."""
Owner = Literal["daemon", "run", "acp"]
Status = Literal["ok", "error", "denied", "cancelled", "unknown"]
Reason = Literal["completed", "cancelled", "rejected", "max-tokens", "budget", "interrupted", "error"]
Recovery = Literal["again", "reconcile", "rejoin", "unknown"]

PROMPTERS = ("user", "schedule")
"""The origins of inputs that a person can see in the queue, change and take back."""


class Event:
    """Events compare and print by their fields. That is written once here: attrs would compile it for each class."""

    __slots__ = ()
    __attrs_attrs__: ClassVar[Any]
    type: ClassVar[str]

    def __eq__(self, other: object) -> bool:
        return self.__class__ is other.__class__ and all(
            getattr(self, it.name) == getattr(other, it.name) for it in self.__attrs_attrs__ if it.eq
        )

    def __hash__(self) -> int:
        return hash(tuple(getattr(self, it.name) for it in self.__attrs_attrs__ if it.eq))

    def __repr__(self) -> str:
        fields = (f"{it.name}={getattr(self, it.name)!r}" for it in self.__attrs_attrs__)
        return f"{self.__class__.__name__}({', '.join(fields)})"

    @property
    def durable(self) -> bool:
        """Whether it must reach the disk, and not just outlive the process, before anyone acts on it."""
        return False

    def for_model(self) -> str | None:
        """For a plugin's event: what the model is told of it, at its next step. That is logged as input."""
        return None


class Durable(Event):
    __slots__ = ()

    @property
    def durable(self) -> bool:
        return True


TYPES: dict[str, type[Event]] = {}
E = TypeVar("E", bound=type[Event])


def event(name: str) -> Callable[[E], E]:
    """Name an attrs class of events, as `noun/verb`."""

    def register(cls: E) -> E:
        if not re.fullmatch(r"[a-z0-9_.-]+(/[a-z0-9_.-]+)+", name) or (name in TYPES and is_core(TYPES[name])):
            raise ValueError(f"{name!r} cannot name a new kind of event")
        cls.type = name
        TYPES[name] = cls
        return cls

    return register


def is_core(kind: type) -> bool:
    return kind.__module__.startswith("callboard.storage.")


# Values that events carry


@attrs.frozen
class Usage:
    """Tokens, in four disjoint buckets."""

    uncached_input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*(a + b for a, b in zip(attrs.astuple(self), attrs.astuple(other), strict=True)))

    @property
    def total(self) -> int:
        return self.uncached_input + self.output + self.cache_read + self.cache_write


@attrs.frozen
class Problem:
    code: str
    message: str


@attrs.frozen
class Image:
    media_type: Literal["image/png", "image/jpeg", "image/gif", "image/webp"]
    data: str
    """Base64."""


@attrs.frozen
class ToolSchema:
    name: str
    description: str
    parameters: Json


@attrs.frozen
class Result:
    """What came of a tool call."""

    text: str
    status: Status = "ok"
    images: tuple[Image, ...] = ()
    details: Json = attrs.Factory(dict)
    """For surfaces and plugins, such as a diff. The model does not see it."""


@attrs.frozen
class Preset:
    """What a session is narrowed to, for good."""

    name: str
    tools: tuple[str, ...] | None = None
    """Names, in which `*` matches anything."""
    prompt: str = ""
    """Added to the system prompt."""
    sections: tuple[str, ...] | None = None
    """The sections of the system prompt that are kept."""
    world: str | None = None
    """The name of the world that it works in."""


# The session and its inbox


@event("session/settings")
@attrs.frozen(eq=False, repr=False)
class Settings(Event):
    """The first event, and again after each change. A new model takes over at the next turn."""

    cwd: str
    model: str
    permission: Permission
    preset: Preset | None = attrs.field(default=None, eq=False)
    """Only in the first."""


@event("session/title")
@attrs.frozen(eq=False, repr=False)
class Title(Durable):
    title: str
    by: Literal["user", "model"] = "user"


@event("session/archive")
@attrs.frozen(eq=False, repr=False)
class Archive(Durable):
    archived: bool


@event("session/fork")
@attrs.frozen(eq=False, repr=False)
class Forked(Durable):
    """The events before this one are the parent's. Its queue, jobs, remembered approvals and usage are not ours."""

    parent: str
    at: int


@event("session/import")
@attrs.frozen(eq=False, repr=False)
class Imported(Durable):
    """The events before this one came from a file. Their queue, jobs and remembered approvals do not hold here."""


@event("inbox/add")
@attrs.frozen(eq=False, repr=False)
class Input(Durable):
    input: str
    text: str
    mode: Mode
    owner: Owner
    key: str | None = None
    images: tuple[Image, ...] = ()
    origin: str = "user"
    """Who speaks: `user`, or a part of the runtime such as `job`."""
    by: str | None = None
    """The name of the token that it came with, here and in other events."""


@event("inbox/edit")
@attrs.frozen(eq=False, repr=False)
class InputEdit(Durable):
    """A waiting input is now this."""

    input: str
    text: str
    mode: Mode
    first: bool = False
    """It has moved to the front."""
    by: str | None = None


@event("inbox/remove")
@attrs.frozen(eq=False, repr=False)
class Withdrawal(Durable):
    """These inputs will not run."""

    inputs: tuple[str, ...]
    by: str | None = None


# Turns and steps


@event("turn/start")
@attrs.frozen(eq=False, repr=False)
class TurnStart(Event):
    turn: int
    owner: Owner
    inputs: tuple[str, ...]


@event("turn/cancel")
@attrs.frozen(eq=False, repr=False)
class TurnCancel(Event):
    """The turn is ending. It will not be resumed."""

    reason: Literal["cancelled", "budget"] = "cancelled"
    error: Problem | None = None
    by: str | None = None


@event("turn/resume")
@attrs.frozen(eq=False, repr=False)
class TurnResume(Event):
    """The turn was picked up after a crash or a restart."""


@event("turn/end")
@attrs.frozen(eq=False, repr=False)
class TurnEnd(Durable):
    turn: int
    reason: Reason
    error: Problem | None = None


@event("step/start")
@attrs.frozen(eq=False, repr=False)
class StepStart(Event):
    step: int
    inputs: tuple[str, ...]


@event("step/retry")
@attrs.frozen(eq=False, repr=False)
class StepRetry(Event):
    """The model call failed, and is tried again at `at`, in seconds since the epoch."""

    error: Problem
    delay_s: float
    at: float


@event("step/end")
@attrs.frozen(eq=False, repr=False)
class StepEnd(Event):
    step: int


# What the model is given. Each of the first three stands until the next of its type.


@event("request/model")
@attrs.frozen(eq=False, repr=False)
class ModelChoice(Event):
    provider: str
    name: str
    max_tokens: int | None = None
    effort: str | None = None
    """How hard to reason, in the vendor's words; `none` turns it off."""
    images: bool = False
    """Whether the model takes images."""
    context_window: int = 128_000
    """In tokens. A model of which nothing is known is taken to have this many."""

    @property
    def label(self) -> str:
        return f"{self.provider}/{self.name}"


@event("request/system")
@attrs.frozen(eq=False, repr=False)
class SystemPrompt(Event):
    text: str


@event("request/tools")
@attrs.frozen(eq=False, repr=False)
class ToolSet(Event):
    tools: tuple[ToolSchema, ...]


@event("user/message")
@attrs.frozen(eq=False, repr=False)
class UserMessage(Event):
    text: str
    input: str | None = None
    images: tuple[Image, ...] = ()
    origin: str = "user"


@attrs.frozen
class Pruning:
    """A tool result of over `over` characters keeps its first `head` and last `tail`, and loses its images."""

    over: int = 8192
    head: int = 4096
    tail: int = 1024


@event("context/compacted")
@attrs.frozen(eq=False, repr=False)
class Compacted(Durable):
    """All but the last `kept` messages give way to `summary`, or without one are pruned. Their events stay."""

    generation: int
    trigger: Literal["pressure", "overflow", "request"]
    kept: int
    summary: str | None = None
    pruning: Pruning = Pruning()


# What the model says


@event("assistant/chunk")
@attrs.frozen(eq=False, repr=False)
class Chunk(Event):
    kind: Literal["text", "reasoning", "tool-call"]
    text: str


@event("assistant/usage")
@attrs.frozen(eq=False, repr=False)
class UsageReport(Event):
    """The running total of the attempt in flight. `assistant/message` repeats the last one."""

    usage: Usage


@event("tool/call")
@attrs.frozen(eq=False, repr=False)
class ToolCall(Event):
    call: str
    name: str
    arguments: Json
    malformed: str | None = None
    """Why the arguments could not be read. They are then empty."""


@event("assistant/message")
@attrs.frozen(eq=False, repr=False)
class AssistantMessage(Event):
    text: str
    reasoning: str
    tool_calls: tuple[ToolCall, ...]
    usage: Usage | None
    interrupted: bool
    model: str
    replay: Json | None = None
    """What its vendor wants back unchanged, such as signed reasoning. It goes to no other model."""


# Tool calls


@event("approval/asked")
@attrs.frozen(eq=False, repr=False)
class ApprovalAsked(Event):
    approval: str
    call: str
    name: str
    arguments: Json
    reason: str
    preview: str
    """The whole command, or the diff."""
    rule: str | None = None
    """What an answer with `remember` allows for the rest of the session."""
    session: str | None = None
    """Set if the call is another's: the child that asks, or this session for the outside agent that it runs."""
    job: str | None = None
    """The job through which a child asks."""


@event("approval/answered")
@attrs.frozen(eq=False, repr=False)
class ApprovalAnswered(Durable):
    approval: str
    allow: bool
    rule: str | None = None
    """Set if the answer is to be remembered."""
    message: str = ""
    """With a denial, why. For `ask_user`, the answer."""
    by: str | None = None
    session: str | None = None
    """As it was asked."""


@event("tool/start")
@attrs.frozen(eq=False, repr=False)
class ToolStart(Event):
    """The call has begun. `recovery` says what becomes of it if its outcome is lost."""

    call: str
    recovery: Recovery

    @property
    def durable(self) -> bool:
        return self.recovery != "again"


@event("tool/output")
@attrs.frozen(eq=False, repr=False)
class ToolOutput(Event):
    call: str
    text: str


@event("tool/held")
@attrs.frozen(eq=False, repr=False)
class ToolHeld(Event):
    """A call ended before an earlier one. Its `tool/result` waits its turn."""

    call: str
    result: Result


@event("tool/result")
@attrs.frozen(eq=False, repr=False)
class ToolResult(Event):
    call: str
    text: str
    status: Status
    images: tuple[Image, ...] = ()
    details: Json = attrs.Factory(dict)


# Work that goes on between turns


@event("job/start")
@attrs.frozen(eq=False, repr=False)
class JobStart(Durable):
    job: str
    title: str
    owner: Owner
    kind: str | None = None
    """Set for an errand, such as `subagent` or `goal`: a job that goes on after a restart."""
    turn: int | None = None
    """The turn whose cancel stops this errand. With none, any cancel does."""
    call: str | None = None
    """The call that waits for this errand, which does not outlast it."""
    wakes: bool = True
    """Whether its end starts a turn, or only waits for the next."""


@event("job/stop")
@attrs.frozen(eq=False, repr=False)
class JobStop(Event):
    """The errand is ending. It will not be resumed."""

    job: str
    by: str | None = None


@event("job/end")
@attrs.frozen(eq=False, repr=False)
class JobEnd(Event):
    job: str
    status: Status
    text: str
    by: str | None = None
    """Who killed it."""
    call: str | None = None
    """As in its start."""


# Only read, never written


@event("log/damaged")
@attrs.frozen(eq=False, repr=False)
class Damaged(Event):
    """Stands in for a row that fails its checksum."""

    was: str


@attrs.frozen(eq=False, repr=False)
class Foreign(Event):
    """An event of a type that no loaded code knows."""

    name: str
    data: Json


PROGRESS = (Chunk, UsageReport, ToolOutput)
"""Events that a later one sums up, so that only those of the step in hand matter to a fold."""

"""A session as plugins see it, the hooks of its loop, and the service through which surfaces reach it."""

import fnmatch
import logging
from collections.abc import Awaitable, Callable
from typing import Any, Literal, Protocol, TypeVar

import attrs

from callboard.actors.seams.models import Emitter, Failure, Reply
from callboard.actors.seams.world import Place
from callboard.actors.state import State
from callboard.storage.answers import Cancelled
from callboard.storage.codec import storable
from callboard.storage.events import (
    Event,
    Image,
    Input,
    JobStart,
    Mode,
    ModelChoice,
    Permission,
    Preset,
    Problem,
    Result,
    Settings,
    StepRetry,
    Title,
    ToolSchema,
    UserMessage,
)
from callboard.storage.rows import Summary
from callboard.storage.transcript import Request, Transcript
from callboard.supervisor.hooks import Emit, Serial, Waterfall
from callboard.supervisor.registry import Registry


class View(Protocol):
    """A plugin's own fold over a session's events, less chunks and live output. It is made with no arguments.

    If it is an attrs class it is saved in checkpoints: change its fields or its name when its meaning changes.
    A class variable `reads`, with the kinds of event that it cares about, makes a long history quicker to catch up on.
    """

    def apply(self, event: Event) -> None: ...


T = TypeVar("T")
V = TypeVar("V", bound=View)


class Agent(Protocol):
    @property
    def summary(self) -> Summary: ...

    @property
    def state(self) -> State: ...

    @property
    def transcript(self) -> Transcript: ...

    async def record(self, *events: Event) -> None:
        """Add events, and wait until they and all before are committed. Only from a listener, a tool or `attend`."""

    def news(self, text: str, origin: str, mode: Mode = "inject") -> Input:
        """An input to record together with other events."""

    def add(self, *events: Event) -> None:
        """`record` without the wait. All that is added with no `await` in between is committed together."""

    async def until(self, condition: Callable[[State], object]) -> None: ...

    async def end_turn(self, turn: int, why: Problem) -> None:
        """Stop this turn, if it is still running, with the reason `budget`. Not for a listener that it waits for."""

    def view(self, kind: type[V]) -> V:
        """This session's one `kind`, up to date."""

    async def send(self, text: str, mode: Mode, origin: str) -> str:
        """Put input in the session's inbox."""

    async def start_job(self, job: str, title: str, work: Callable[[], Awaitable[Result]], wakes: bool = True) -> None:
        """Run `work` beyond the turn. The model is told of its result, or that it was lost."""

    async def wait_job(self, job: str, kill: bool = False, by: str | None = None) -> None: ...


class Errand(Protocol):
    """A kind of job that outlasts the process. Recording a `JobStart` of its kind starts one.

    After a crash or a passing refusal, whichever of the two was running is called again. The text of its result is
    told to the model, in the same commit as the job's end and as whatever it has just added.
    """

    async def pursue(self, agent: Agent, job: JobStart) -> Result: ...

    async def abandon(self, agent: Agent, job: JobStart) -> Result:
        """Stop all that it had set going. A cancel is not answered until this returns."""


class Errands(Registry[Errand]):
    pass


@attrs.frozen
class PreStep:
    agent: Agent
    messages: tuple[UserMessage, ...]


@attrs.frozen
class Reject:
    message: str
    reason: Literal["rejected", "budget"] = "rejected"
    code: str = "REJECTED"


@attrs.frozen
class Setup:
    """All of a request but its messages. Whatever differs from the last request is logged."""

    agent: Agent
    model: ModelChoice
    system: str
    tools: tuple[ToolSchema, ...]


@attrs.frozen
class Stream:
    agent: Agent
    request: Request
    emit: Emitter


@attrs.frozen
class RequestError:
    agent: Agent
    failure: Failure
    retries: tuple[StepRetry, ...]
    """Those that this step has had already."""


@attrs.frozen
class Retry:
    delay_s: float = attrs.field(validator=attrs.validators.ge(0))


Remedy = Retry | Problem | None
"""A Problem ends the turn with that in place of the provider's own words."""


def sound(value: Any) -> None:
    """Refuse a hook's value if the log would refuse any part of it."""
    for field in attrs.fields(type(value)) if attrs.has(type(value)) else ():
        if field.name not in ("agent", "call", "emit", "request", "tool", "args", "world", "output"):
            storable(getattr(value, field.name), field.type)


# Listeners that decide may run before the events that led there are committed, and again after a crash.
PRE_STEP = Waterfall[PreStep, PreStep | Reject]("agent/pre-step", PreStep | Reject, sound)
REQUEST = Waterfall[Setup, Setup]("agent/request", Setup, sound)
STREAM = Waterfall[Stream, Reply | Failure]("llm/stream", Reply | Failure, sound)
REQUEST_ERROR = Waterfall[RequestError, Remedy]("agent/request-error", Remedy, sound)
TURN_STOPPING = Serial[Agent]("agent/turn-stopping")
"""A listener that sends a steer keeps the turn going."""
TURN = Emit[Agent]("agent/turn")
"""A turn has started, or has been taken up again."""
SPENT = Waterfall[Agent, Problem | None]("agent/spent", Problem | None, sound)
"""A child has used more. A Problem says which of this session's budgets that has ended, and the child is stopped."""
DELETED = Emit[str]("agent/deleted")
STATUS = Emit[Summary]("agent/status")


def place_of(agent: Agent, permission: Permission) -> Place:
    state = agent.state
    return Place(agent.summary.session, state.settings.cwd, permission, state.preset.world if state.preset else None)


def named_by(name: str, patterns: tuple[str, ...] | None) -> bool:
    return patterns is None or any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


class Prompt(Registry[Callable[[Agent], str]]):
    """The sections of the system prompt, in order of name. Keep them steady: a change empties the provider's cache."""

    def render(self, agent: Agent) -> str:
        texts, preset = [], agent.state.preset or Preset("")
        for name, section in self.items():
            try:
                texts.append(section(agent).strip() if named_by(name, preset.sections) else "")
            except Exception:
                logging.getLogger("callboard").exception("The prompt section %r failed", name)
        return "\n\n".join(filter(None, [*texts, preset.prompt.strip()]))


@attrs.frozen
class Template:
    """A preset as it is configured."""

    tools: tuple[str, ...] | None = None
    """The tools that it keeps; `*` matches anything."""
    prompt: str = ""
    """Added to the system prompt."""
    sections: tuple[str, ...] | None = None
    """The sections of the system prompt that it keeps."""
    model: str | None = None
    """Unless the client names one, as is the permission."""
    permission: Permission | None = None
    world: str | None = None
    """One of the `others` of the row `world`."""


class Presets(Registry[Template]):
    pass


class Sessions(Protocol):
    """The loop. Methods raise Refused. `by` names, for the log, the token of whoever asks."""

    permission: Permission
    """What a new session gets unless it names another."""

    async def create(
        self,
        cwd: str,
        model: str | None = None,
        permission: Permission | None = None,
        preset: str | None = None,
        key: str | None = None,
    ) -> str: ...

    async def beget(self, parent: str, child: str, settings: Settings, title: str, at: int | None = None) -> None:
        """Make a child session under this id, as a fork if `at` is given. It has its parent's preset."""

    async def open(self, session: str) -> None:
        """If its owner died with work in hand, settle or continue that work."""

    async def configure(self, session: str, model: str | None = None, permission: Permission | None = None) -> Settings:
        """The model changes at the next turn, the permission at the next tool call."""

    async def prompt(
        self,
        session: str,
        text: str,
        mode: Mode = "queue",
        key: str | None = None,
        images: tuple[Image, ...] = (),
        by: str | None = None,
        origin: str = "user",
    ) -> str:
        """Return the input's id once it is on disk."""

    async def edit(
        self, session: str, input: str, text: str | None, mode: Mode | None, first: bool, by: str | None = None
    ) -> None:
        """Change a person's input that is still waiting."""

    async def withdraw(self, session: str, input: str, by: str | None = None) -> Input: ...

    async def cancel(
        self,
        session: str,
        keep_queue: bool = False,
        turn: int | None = None,
        call: str | None = None,
        by: str | None = None,
        jobs: bool = False,
    ) -> Cancelled:
        """Return once the turn, or just this call of it, has stopped and the log says so. `jobs` ends them all too."""

    async def cancel_job(self, session: str, job: str, by: str | None = None) -> None: ...

    async def answer(
        self, session: str, approval: str, allow: bool, remember: bool = False, message: str = "", by: str | None = None
    ) -> bool:
        """Return whether the call was allowed, which is up to whoever answered first."""

    async def attend(self, session: str, work: Callable[[Agent], Awaitable[T]]) -> T:
        """Run `work` as a child of the session, beside any turn. A cancel of the session stops it."""

    async def fork(self, session: str, at: int | None = None) -> str:
        """A new session that shares this one's events up to `at`, or all of them."""

    async def rename(self, session: str, title: Title) -> None:
        """A model's title never replaces one that was given."""

    async def archive(self, session: str, archived: bool) -> None: ...

    async def delete(self, session: str) -> None:
        """Its forks keep what they share with it."""

"""Keeping a session within its model's context: before a step, after an overflow, and on request.

Nothing changes until one `context/compacted` event is logged, so a crash or a cancel before that loses nothing.
"""

import logging
from typing import Literal
from weakref import WeakKeyDictionary

import attrs
import trio

from callboard.actors.plugins.context.narration import narrate
from callboard.actors.plugins.context.summary import Summariser
from callboard.actors.seams.agent import (
    PRE_STEP,
    REQUEST_ERROR,
    Agent,
    PreStep,
    Reject,
    Remedy,
    RequestError,
    Retry,
    Sessions,
)
from callboard.actors.seams.auxiliary import Auxiliary, Compactor, explain
from callboard.actors.seams.models import Models
from callboard.actors.state import State
from callboard.storage.answers import Compaction
from callboard.storage.events import AssistantMessage, Compacted, ModelChoice, Problem, Pruning, ToolResult, UserMessage
from callboard.storage.ledger import CallFailure
from callboard.storage.transcript import Message, Transcript, pruned, weight
from callboard.supervisor.compose import Tree, plugin
from callboard.supervisor.hooks import Hooks, Next
from callboard.supervisor.refusal import Refused

logger = logging.getLogger("callboard")

OVERFLOWS = 6
"""Compactions that one step may have on a provider's word."""
KEPT_ON_REQUEST = 2000
"""Tokens. Whoever asks for a compaction wants room."""
QUOTED = 4000
"""The user's latest message is repeated after a summary that covers it, if it has at most this many characters."""
_QUOTE = "\n\nThe user's latest message was:\n"
_OVERFLOW = "CONTEXT_WINDOW_EXCEEDED"
Trigger = Literal["pressure", "overflow", "request"]


@attrs.frozen(eq=False, repr=False)
class Config:
    pressure: float = attrs.field(default=0.8, validator=attrs.validators.gt(0))
    """The share of the window, less the room for output, at which to compact."""
    keep: float = attrs.field(default=0.16, validator=[attrs.validators.ge(0), attrs.validators.lt(1)])
    """The share of the window that stays word for word."""
    model: str | None = None
    """What writes the summaries; the session's own model by default."""
    retry_s: tuple[float, ...] = (1, 4, 15)
    """The pauses before a failed summary is tried again."""


@attrs.define
class Memory:
    lock: trio.Lock = attrs.Factory(trio.Lock)
    failed_at: int = 0
    """The size at which compacting under pressure last failed. It is not tried again at every step."""


def cut_for(transcript: Transcript, keep: float, unseen: float = 0) -> int:
    """How many messages are old. A call stays with its results.

    What the model has not seen yet is not old: a new prompt, or the latest results if they weigh under `unseen`.
    """
    messages = transcript.messages
    latest = max((at for at, it in enumerate(messages) if not isinstance(it, ToolResult)), default=0)
    size = sum(map(weight, messages[latest:])) if messages and isinstance(messages[-1], ToolResult) else 0
    if not (transcript.owed or (size < unseen and messages and not isinstance(messages[-1], AssistantMessage))):
        latest = len(messages)
    cut, kept = latest, 0
    for at in reversed(range(1, len(messages))):
        if (kept := kept + weight(messages[at])) > keep:
            break
        if not isinstance(messages[at], ToolResult):
            cut = min(cut, at)
    return cut


def _replacement(notes: str, old: list[Message], kept: list[Message]) -> str:
    text = f"The conversation so far was compacted into these notes. Go on from them.\n\n{notes}"
    said = [it for it in (*old, *kept) if isinstance(it, UserMessage) and it.origin in ("user", "parent", "compaction")]
    if not said or any(it is said[-1] for it in kept):
        return text
    latest = said[-1].text if said[-1].origin != "compaction" else said[-1].text.partition(_QUOTE)[2]
    return text + (_QUOTE + latest if 0 < len(latest) <= QUOTED else "")


def _no_request_in_flight(state: State) -> bool:
    return not (state.turn and state.turn.step) or state.turn.step.replied


class Compacting:
    def __init__(self, config: Config, tree: Tree, models: Models, auxiliary: Auxiliary) -> None:
        self._config, self._tree, self._models = config, tree, models
        self._summariser = Summariser(auxiliary, config.model, config.retry_s)
        self._memories: WeakKeyDictionary[Agent, Memory] = WeakKeyDictionary()

    async def before_step(self, step: PreStep, next: Next[PreStep, PreStep | Reject]) -> PreStep | Reject:
        if isinstance(verdict := await next(step), Reject):
            return verdict
        agent, memory = step.agent, self._memories.get(step.agent)
        if (model := self._model(agent)) is None:
            return verdict
        window, prompted = model.context_window, any(it.origin == "user" for it in verdict.messages)
        limit = self._config.pressure * (window - min(model.max_tokens or 0, window // 4))
        limit -= sum(map(weight, verdict.messages))
        if agent.transcript.tokens > limit or (memory and memory.lock.locked()):
            async with (memory := self._memory(agent)).lock:
                if agent.transcript.tokens > max(limit, memory.failed_at + window / 20 * bool(memory.failed_at)):
                    failure = await self._shrink(agent, "pressure", window, 0.75 * limit, not prompted)
                    memory.failed_at = agent.transcript.tokens if failure else 0
                    if failure:  # the step may still fit. If it does not, its error says why.
                        logger.warning("Session %s was not compacted: %s", agent.summary.session, explain(failure))
        return verdict

    async def after_error(self, error: RequestError, next: Next[RequestError, Remedy]) -> Remedy:
        agent, transcript = error.agent, error.agent.transcript
        before = sum(it.error.code == _OVERFLOW for it in error.retries)
        if error.failure.code != _OVERFLOW or before >= OVERFLOWS or transcript.model is None:
            return await next(error)
        # No lock: one who holds it is waiting for this step to get its reply, and checks the generation then.
        generation, window = transcript.generation, min(transcript.model.context_window, transcript.tokens)
        failure = await self._shrink(agent, "overflow", window, enough=0.75 * window)
        if transcript.generation > generation:
            return Retry(0)
        if failure and failure.category == "limit":
            return Problem(_OVERFLOW, f"{error.failure.message} It could not be compacted: {explain(failure)}.")
        return await next(error)

    async def compact(self, session: str) -> Compaction:
        async def work(agent: Agent) -> Compaction:
            async with self._memory(agent).lock:
                before, model = agent.transcript.tokens, self._models.choose(agent.state.settings.model)
                if failure := await self._shrink(agent, "request", model.context_window, enough=0):
                    raise Refused("auxiliary", f"The session was not compacted: {explain(failure)}.")
                return Compaction(agent.transcript.generation, before, agent.transcript.tokens)

        return await self._tree[Sessions].attend(session, work)

    async def _shrink(
        self, agent: Agent, trigger: Trigger, window: int, enough: float, quote: bool = True
    ) -> CallFailure | None:
        """Prune if that gets it down to `enough` tokens, and otherwise summarise."""
        transcript, asked = agent.transcript, trigger == "request"
        whole, generation = sum(map(weight, transcript.messages)), transcript.generation
        keep = min(self._config.keep * min(window, whole), KEPT_ON_REQUEST) if asked else self._config.keep * window
        cut = cut_for(transcript, keep, unseen=0 if asked else 0.6 * window)
        old, summary = transcript.messages[:cut], None
        if not old:
            return None
        size = sum(map(weight, old))
        saved = size - sum(weight(pruned(it, Pruning())) for it in old)
        if not saved or transcript.tokens - saved > enough:
            if trigger == "pressure" and size < window / 20:  # the pressure comes from what cannot be compacted
                return None
            room, desperate = self._summary_window(window), trigger == "overflow"
            notes = await self._summariser.summarise(agent.summary.session, narrate(old), room, desperate)
            if isinstance(notes, CallFailure):
                return notes
            summary = _replacement(notes, old if quote else [], transcript.messages[cut:])
            if weight(UserMessage(summary)) > (1 if asked else 0.9) * size:
                return None if asked else CallFailure("error", "SUMMARY_NOT_SMALLER")
        if asked:
            await agent.until(_no_request_in_flight)
        if transcript.generation == generation:
            await agent.record(Compacted(generation + 1, trigger, len(transcript.messages) - cut, summary))
        return None

    def _summary_window(self, own: int) -> int:
        return self._models.choose(self._config.model).context_window if self._config.model else own

    def _memory(self, agent: Agent) -> Memory:
        return self._memories.get(agent) or self._memories.setdefault(agent, Memory())

    def _model(self, agent: Agent) -> ModelChoice | None:
        label, last = agent.state.turn.model if agent.state.turn else "", agent.transcript.model
        try:
            return self._models.choose(label)
        except Refused:
            return last


@plugin
async def compaction(config: Config, tree: Tree, hooks: Hooks, models: Models, auxiliary: Auxiliary) -> Compactor:
    service = Compacting(config, tree, models, auxiliary)
    tree.check(lambda: models.require(config.model))
    hooks.on(PRE_STEP)(service.before_step)
    hooks.on(REQUEST_ERROR)(service.after_error)
    return service

"""The actor for one attempt at one model request."""

import re
import secrets
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import trio

from callboard.actors.seams.agent import REQUEST, REQUEST_ERROR, STREAM, RequestError, Retry, Setup, Stream
from callboard.actors.seams.models import Failure, RawCall, Reply
from callboard.actors.stage import Report, Stage
from callboard.actors.state import State, Step
from callboard.actors.turn import abandon, settle
from callboard.storage.codec import parse_json
from callboard.storage.events import (
    AssistantMessage,
    Chunk,
    Event,
    Json,
    Problem,
    StepEnd,
    StepRetry,
    SystemPrompt,
    ToolCall,
    ToolSet,
    UsageReport,
)
from callboard.storage.secrets import Sieve
from callboard.supervisor.refusal import Refused

_LEGAL_ID = re.compile(r"(?!\d+$)[!-~]{1,512}")  # some servers number the calls of every reply from 0
_NESTING = 64


async def ask_model(stage: Stage) -> Report:
    journal, hooks = stage.journal, stage.services.hooks
    if retries := _step(journal.state).retries:
        await trio.sleep(max(0, min(retries[-1].delay_s, retries[-1].at - time.time())))
    await stage.services.tree.settled()
    outcome = await _attempt(stage)
    if isinstance(outcome, Reply):
        step = _step(journal.state)
        text, reasoning = step.streamed("text"), step.streamed("reasoning")
        if text.strip() or reasoning or outcome.calls or outcome.truncated:
            calls = () if outcome.truncated else _read_calls(outcome.calls, journal.has_call)
            message = AssistantMessage(text, reasoning, calls, step.usage, False, journal.state.model, outcome.replay)
            if outcome.truncated:
                return lambda state: [message] if _cancelled(state) else settle(state, "max-tokens", None, message)
            return lambda _: [message, *calls] if calls else [message, StepEnd(step.number)]
        outcome = Failure("EMPTY", "The model's reply was empty.")

    async def give_up(_: RequestError) -> None:
        return None

    retry = await hooks.waterfall(REQUEST_ERROR, RequestError(stage.agent, outcome, retries), give_up)
    problem = Problem(outcome.code, outcome.message)

    def failed(state: State) -> list[Event]:
        if _cancelled(state):
            return []
        if not isinstance(retry, Retry):
            return settle(state, "error", retry or problem)
        return [*abandon(state), StepRetry(problem, retry.delay_s, time.time() + retry.delay_s)]

    return failed


async def _attempt(stage: Stage) -> Reply | Failure:
    services, journal, transcript = stage.services, stage.journal, stage.journal.transcript
    assert journal.state.turn

    async def accept(setup: Setup) -> Setup:
        return setup

    async def send(stream: Stream) -> Reply | Failure:
        if (provider := services.models.get(stream.request.model.provider)) is None:
            return Failure("NO_PROVIDER", f"There is no provider {stream.request.model.provider!r}.")
        link = await stage.link(stream.request.model.provider, provider)
        return await link.stream(stream.request, stream.emit)

    try:
        model = services.models.choose(journal.state.turn.model)
    except Refused as refusal:
        return Failure("NO_PROVIDER", refusal.message)
    tools = tuple(tool.schema for tool in services.tools.of(stage.agent).values())
    setup = Setup(stage.agent, model, services.prompt.render(stage.agent), tools)
    setup = await services.hooks.waterfall(REQUEST, setup, accept)
    if setup.model != transcript.model:
        journal.append(setup.model)
    if setup.system != transcript.system:
        journal.append(SystemPrompt(setup.system))
    if (setup.tools, transcript.tools) != stage.compared and setup.tools != transcript.tools:
        journal.append(ToolSet(setup.tools))
    stage.compared = setup.tools, transcript.tools
    await journal.flushed()
    sieves = defaultdict[Any, Sieve](lambda: Sieve(services.log.secrets))

    async def emit(item: Chunk | UsageReport) -> None:
        if isinstance(item, Chunk) and (text := sieves[item.kind].sift(item.text)) != item.text:
            item = Chunk(item.kind, text)
        await journal.stream(item)

    outcome = await services.hooks.waterfall(STREAM, Stream(stage.agent, transcript.request(), emit), send)
    journal.append(*(Chunk(kind, sieve.held) for kind, sieve in sieves.items() if sieve.held))
    return outcome


def _step(state: State) -> Step:
    assert state.turn and state.turn.step
    return state.turn.step


def _cancelled(state: State) -> bool:
    return state.turn is not None and state.turn.ending is not None


def _read_calls(raw: tuple[RawCall, ...], taken: Callable[[str], bool]) -> tuple[ToolCall, ...]:
    """Calls that every provider will take back, whatever this one sent."""
    calls: dict[str, ToolCall] = {}
    for it in raw:
        usable = _LEGAL_ID.fullmatch(it.id) and it.id not in calls and not taken(it.id)
        call = it.id if usable else f"call_{secrets.token_hex(12)}"
        name = re.sub(r"[^a-zA-Z0-9_-]", "_", it.name)[:64] or "unnamed"
        try:
            calls[call] = ToolCall(call, name, _read_arguments(it.arguments))
        except ValueError as error:
            calls[call] = ToolCall(call, name, {}, f"{error}. They began: {it.arguments[:200]}")
    return tuple(calls.values())


def _read_arguments(text: str) -> Json:
    try:
        arguments = parse_json(text.strip() or "null")
    except ValueError as error:
        raise ValueError(f"The arguments are not valid JSON ({error})") from None
    if not isinstance(arguments, dict | None):
        raise ValueError("The arguments must be a JSON object")
    level = [arguments]
    for _ in range(_NESTING):
        level = [
            item
            for it in level
            if isinstance(it, dict | list)
            for item in (it.values() if isinstance(it, dict) else it)
        ]
        if not level:
            return arguments or {}
    raise ValueError("The arguments are nested too deeply")

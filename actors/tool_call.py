"""The actor for one tool call: read its arguments, ask the policies, commit that it begins, run it."""

import logging
import secrets

import attrs
import trio

from callboard.actors.seams.agent import place_of
from callboard.actors.seams.tools import (
    EXECUTE,
    POST_EXECUTE,
    PRE_EXECUTE,
    Allow,
    Ask,
    Call,
    Deny,
    Effect,
    Finished,
    Tool,
)
from callboard.actors.seams.world import Lost, Unreachable, WorldError
from callboard.actors.stage import Report, Stage
from callboard.actors.state import Pending
from callboard.actors.turn import cut_short, finish
from callboard.storage.codec import dumps, nearest, storable, structure
from callboard.storage.events import ApprovalAsked, Result, ToolCall, ToolOutput, ToolStart
from callboard.storage.secrets import Secrets, Sieve
from callboard.supervisor.cell import current_cell, sole
from callboard.supervisor.refusal import Refused

logger = logging.getLogger("callboard")

ATTEMPTS = 3
RESULT_LIMIT = 100_000
"""Characters of one result. The shipped tools stay well below it by themselves."""


async def call_tool(stage: Stage, pending: Pending) -> Report:
    await stage.services.tree.settled()
    outcome = await _pipeline(stage, pending)
    if isinstance(outcome, ApprovalAsked):
        return lambda state: [] if state.turn and state.turn.ending else [outcome]
    return _reporting(pending, outcome)


def _reporting(pending: Pending, result: Result) -> Report:
    return lambda state: [finish(state, pending.call.call, result)]


async def _pipeline(stage: Stage, pending: Pending) -> Result | ApprovalAsked:
    services, journal, asked = stage.services, stage.journal, pending.call
    tool = (offered := services.tools.of(stage.agent)).get(asked.name)
    if pending.begun and (tool is None or tool.recovery != pending.begun):
        return cut_short(pending, cancelled=False)
    if tool is None:
        return Result(f"There is no tool {asked.name!r}{nearest(asked.name, list(offered))}.", "error")
    try:
        args, sieve = _arguments(tool, asked, services.log.secrets), Sieve(services.log.secrets)
    except Refused as refusal:
        return Result(f"{tool.name} was not run. {refusal}", "error")

    async def output(text: str) -> None:
        if (now := journal.state.pending(asked.call)) and now.begun and not now.held:
            await journal.stream(ToolOutput(asked.call, sieve.sift(text)))

    async def allow(_: Call) -> Allow:
        return Allow()

    place = place_of(stage.agent, services.tools.permission(stage.agent))
    try:
        call = Call(asked.call, tool, args, stage.agent, services.world.enter(place), output)
    except WorldError as error:
        return Result(str(error), "error")
    if pending.answer and not pending.answer.allow:
        return Result(f"The user did not allow this call. {pending.answer.message}".strip(), "denied")
    sealed = "" if pending.begun else services.tools.sealed(stage.agent)
    if sealed and tool.effect is Effect.ANYTHING:
        return Result(sealed, "denied")
    reconcile = tool.reconcile if pending.begun in ("reconcile", "rejoin") else None
    verdict = Allow() if reconcile else await services.hooks.waterfall(PRE_EXECUTE, call, allow)
    if isinstance(verdict, Deny):
        return Result(verdict.reason, verdict.status)
    if sealed and verdict.unconfined:
        return Result(sealed, "denied")
    if isinstance(verdict, Ask) and not (pending.answer and pending.asked and pending.asked.reason == verdict.reason):
        shown = (verdict.reason, verdict.preview, verdict.rule)
        return ApprovalAsked(secrets.token_hex(8), asked.call, asked.name, asked.arguments, *shown)
    if verdict.unconfined:
        call = attrs.evolve(call, world=services.world.enter(attrs.evolve(place, permission="full-access")))

    async def execute(call: Call) -> Result:
        """A lost worker or link is to one call what a crash is to all, and has the same rules."""
        run, loss = reconcile or call.tool.run, "It was cut off by a restart." * bool(reconcile)
        for _ in range(ATTEMPTS):
            try:
                result = await run(call.args, call)
                return storable(result if isinstance(result, Result) else Result(result))
            except Exception as raised:
                error = sole(raised)
            if not isinstance(error, Lost | Unreachable if loss else Lost):
                return _failure(call, error)
            loss, run = str(error), call.tool.reconcile or call.tool.run
            if call.tool.recovery == "unknown" or isinstance(error, Unreachable):
                break
        if call.tool.recovery == "again":
            return Result(loss, "error")
        return Result(f"{loss} {cut_short(journal.state.pending(asked.call) or pending, False).text}", "unknown")

    async def accept(finished: Finished) -> Result:
        return finished.result

    await trio.lowlevel.checkpoint_if_cancelled()
    journal.append(ToolStart(asked.call, tool.recovery))
    if tool.effect is not Effect.READS:
        await journal.flushed()
    result = await services.hooks.waterfall(EXECUTE, call, execute)
    # If a cancel comes now, the model must still hear that the call happened, but not what no listener has cleared.
    withheld = Result("It finished just as it was cancelled. Its output is lost.", result.status)
    current_cell().result = _reporting(pending, withheld)
    return _clipped(await services.hooks.waterfall(POST_EXECUTE, Finished(call, result), accept))


def _arguments(tool: Tool, asked: ToolCall, secrets: Secrets) -> object:
    text = dumps(asked.arguments) if tool.effect is not Effect.READS else b""
    if marks := [mark.decode() for mark in secrets.marks.values() if mark in text]:
        why = f"{marks[0]} stands for a key that is kept from you, and using it would put that mark in the key's place."
        raise Refused("invalid", f"{why} Leave that text alone: edit around it, or ask the user.")
    if asked.malformed:
        raise Refused("invalid", asked.malformed)
    if tool.arguments is dict:
        return asked.arguments
    # Models send null for what they mean to leave out.
    optional = {field.name for field in attrs.fields(tool.arguments) if field.default is not attrs.NOTHING}
    given = {name: value for name, value in asked.arguments.items() if value is not None or name not in optional}
    try:
        return structure(given, tool.arguments)
    except Refused as refusal:
        raise Refused("invalid", f"Bad arguments: {refusal}") from None


def _failure(call: Call, error: BaseException) -> Result:
    if isinstance(error, WorldError):
        return Result(error.advice, "denied" if error.denied else "error")
    if isinstance(error, Refused):
        return Result(error.message, "denied" if error.code == "denied" else "error")
    logger.error("The tool %s failed", call.tool.name, exc_info=error)
    return Result(f"{call.tool.name} failed: {error!r}", "error")


def _clipped(result: Result) -> Result:
    if (extra := len(result.text) - RESULT_LIMIT) <= 0:
        return result
    head, tail = result.text[: RESULT_LIMIT // 2], result.text[-RESULT_LIMIT // 2 :]
    return attrs.evolve(result, text=f"{head}\n[… {extra} characters left out …]\n{tail}")

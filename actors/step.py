"""The children of a session that run the hooks between steps."""

from callboard.actors.seams.agent import PRE_STEP, TURN_STOPPING, PreStep, Reject
from callboard.actors.stage import Report, Stage
from callboard.actors.state import State
from callboard.actors.turn import Finish, decide, settle, withdraw
from callboard.storage.events import Event, Input, Problem, StepStart, UserMessage, Withdrawal


async def prepare_step(stage: Stage, inputs: tuple[Input, ...]) -> Report:
    async def accept(step: PreStep) -> PreStep:
        return step

    offered = tuple(UserMessage(it.text, it.input, it.images, it.origin) for it in inputs)
    verdict = await stage.services.hooks.waterfall(PRE_STEP, PreStep(stage.agent, offered), accept)
    taken = tuple(it.input for it in inputs)

    def report(state: State) -> list[Event]:
        assert state.turn
        dropped: list[Event] = [Withdrawal(taken)] if taken else []
        if state.turn.ending or not all(it in state.inbox for it in inputs):  # one was edited or taken back
            return []
        if isinstance(verdict, Reject):
            # A budget objects to no input, and no rejection loses the runtime's news.
            _, back = withdraw(state, keep_queue=True)
            refused = tuple(it.input for it in inputs if it.origin == "user" and it.input not in state.turn.inputs)
            back += [Withdrawal(refused)] if refused and verdict.reason == "rejected" else []
            return settle(state, verdict.reason, Problem(verdict.code, verdict.message), *back)
        messages = [it for it in verdict.messages if it.text.strip() or it.images]
        return [StepStart(state.turn.steps + 1, taken), *messages] if messages or state.turn.owed else dropped

    return report


async def finish_turn(stage: Stage) -> Report:
    await stage.services.hooks.serial(TURN_STOPPING, stage.agent, first=stage.journal.flushed)
    return lambda state: settle(state, "completed") if decide(state, stage.services.owner) == Finish() else []

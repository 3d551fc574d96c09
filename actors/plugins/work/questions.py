"""Questions for a person. Each is an approval whose answer has words, so it waits and is shown as approvals are."""

from typing import Annotated

import attrs

from callboard.actors.seams.tools import PRE_EXECUTE, Ask, Call, Deny, Effect, Tools, Verdict
from callboard.supervisor.compose import plugin
from callboard.supervisor.hooks import Hooks, Next

MOST_OPTIONS, LONGEST = 9, 10_000


@attrs.frozen(eq=False, repr=False)
class Question:
    """Ask the user one question, and wait for the answer. They may be away for long, so ask only when a wrong guess
    would be costly."""

    question: str
    options: Annotated[tuple[str, ...], "Likely answers, best first. The user may give another."] = ()


@plugin
async def questions(tools: Tools, hooks: Hooks) -> None:
    @tools.register(Question, effect=Effect.READS, parallel=False)
    async def ask_user(_: Question, call: Call) -> str:
        pending = call.agent.state.pending(call.id)
        said = pending.answer.message.strip() if pending and pending.answer else ""
        return f"The user answered: {said}" if said else "The user left it to you. Choose, and say what you chose."

    @hooks.on(PRE_EXECUTE)
    async def wait_for_the_answer(call: Call, next: Next[Call, Verdict]) -> Verdict:
        if isinstance(verdict := await next(call), Deny) or not isinstance(args := call.args, Question):
            return verdict
        if (
            not args.question.strip()
            or len(args.options) > MOST_OPTIONS
            or sum(map(len, (args.question, *args.options))) > LONGEST
        ):
            return Deny(f"Ask a question, with at most {MOST_OPTIONS} options, in {LONGEST:,} characters.", "error")
        return Ask(
            "It has a question.", "\n".join([args.question, *(f"{at}. {it}" for at, it in enumerate(args.options, 1))])
        )

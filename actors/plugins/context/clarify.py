"""Clarify: a rough draft of a prompt becomes a clear one, through questions."""

import contextlib
import secrets

import attrs

from callboard.actors.plugins.context.narration import narrate, question
from callboard.actors.seams.agent import Agent, Sessions
from callboard.actors.seams.auxiliary import Auxiliary, Clarifier, ModelConfig, Question, Resolved, explain
from callboard.actors.seams.models import Models
from callboard.storage.answers import Clarification, Exchange
from callboard.storage.codec import parse_json
from callboard.supervisor.compose import Tree, plugin
from callboard.supervisor.refusal import Refused

SYSTEM = """
A user is drafting their next message to a coding agent. Help them make it clear enough to act on. You are given \
the recent conversation, the draft, and any questions that they have answered. Do not do the task.

Rewrite the draft in the user's voice and language, so that it takes in their answers and invents nothing. Then, if \
something that would change the work is still open and the conversation does not settle it, ask the one question \
that matters most, with two to four short options. Reply with JSON alone:
{"draft": "...", "question": "..." or null, "options": ["...", "..."]}
""".strip()

LONGEST = 30_000
"""Characters of draft and answers together."""
CONTEXT = 24_000
OUTPUT = 8000


@attrs.frozen(eq=False, repr=False)
class Config:
    model: str | None = None
    """The session's own by default."""


async def _recent(agent: Agent) -> tuple[str, str]:
    return agent.state.settings.cwd, narrate(agent.transcript.messages[-60:])


@attrs.frozen(eq=False, repr=False)
class Clarifying:
    _config: Config
    _sessions: Sessions
    _auxiliary: Auxiliary

    async def clarify(self, session: str, draft: str, rounds: tuple[Exchange, ...], call: str | None) -> Clarification:
        answers = "".join(f"\n\n<question>{it.question}</question>\n<answer>{it.answer}</answer>" for it in rounds)
        if not draft.strip() or len(draft) + len(answers) > LONGEST:
            raise Refused("invalid", f"Clarify needs a draft, of at most {LONGEST:,} characters with its answers.")
        refusals: list[Refused] = []

        async def prepare(resolved: Resolved) -> Question:
            try:
                cwd, story = await self._sessions.attend(session, _recent)
            except Refused as refusal:
                refusals.append(refusal)
                raise
            recent = story[-min(CONTEXT, resolved.context_window) :]
            text = f'<conversation folder="{cwd}">\n{recent}\n</conversation>\n\n<draft>\n{draft}\n</draft>{answers}'
            return question(SYSTEM, text, min(OUTPUT, resolved.model.max_tokens or OUTPUT))

        call = call or f"clarify-{secrets.token_hex(8)}"
        outcome = await self._auxiliary.run(call, session, "clarify", ModelConfig(self._config.model), prepare)
        if refusals or (outcome.failure and outcome.failure.code == "NO_SESSION"):
            raise refusals[0] if refusals else Refused("not_found", f"There is no session {session!r}.")
        if outcome.replayed:
            raise Refused("invalid", f"The call {call} has been made, and its answer was not kept. Use a new id.")
        if outcome.failure:
            raise Refused(
                "cancelled" if outcome.state == "cancelled" else "auxiliary", f"No answer: {explain(outcome.failure)}."
            )
        return _read(call, outcome.output or "")


def _read(call: str, output: str) -> Clarification:
    with contextlib.suppress(ValueError):  # models wrap their JSON in fences and remarks
        match parse_json(output[output.find("{") : output.rfind("}") + 1]):
            case {"draft": str(draft), **rest} if draft.strip():
                asked, options = rest.get("question"), rest.get("options")
                if not (isinstance(asked, str) and asked.strip()):
                    return Clarification(call, draft, None, ())
                return Clarification(call, draft, asked, tuple(map(str, options if isinstance(options, list) else ())))
    raise Refused("auxiliary", "No answer: the model did not reply in the form that was asked for. Try again.")


@plugin
async def clarify(config: Config, tree: Tree, models: Models, sessions: Sessions, auxiliary: Auxiliary) -> Clarifier:
    tree.check(lambda: models.require(config.model))
    return Clarifying(config, sessions, auxiliary)

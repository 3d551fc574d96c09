"""What is asked just above the input, and answered by a line typed there."""

import re
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import attrs
from rich.console import Group, RenderableType

from callboard.storage.events import ApprovalAnswered, ApprovalAsked
from callboard.supervisor.refusal import Refused
from callboard.surfaces.following import PLAN, QUESTION, options_of, spoken
from callboard.surfaces.protocol import Request
from callboard.surfaces.protocol.turns import AnswerApproval
from callboard.surfaces.terminal.markdown import whole
from callboard.surfaces.terminal.paint import clipped, diff, indented, marked, plain

T = TypeVar("T", covariant=True)
# A bare "no" before more words is as often "no problem" as a refusal, so it takes a mark to make it one.
_DENIAL = re.compile(r"(?:no?[,.:;!]+(?:\s+|$)|no?[,:]|no?$|n\s+)(.*)", re.IGNORECASE | re.DOTALL)


@attrs.frozen(eq=False)
class Question(Generic[T]):
    title: str
    choices: Sequence[tuple[str, str]]
    """What to type, and what that means."""
    read: Callable[[str], T | None]
    """What a line means as an answer. With None it is none, and is sent as usual. It may refuse the line."""
    about: RenderableType | None = None
    """It goes to the scrollback, whole, when the question's turn comes."""


def choice(title: str, options: Sequence[tuple[str, str]], otherwise: str) -> Question[str]:
    """Options are a value and its label. The answer is the value whose number was typed, or else the line."""
    values = {str(at): value for at, (value, _) in enumerate(options, 1)}
    choices = [(str(at), label) for at, (_, label) in enumerate(options, 1)]
    return Question(title, [*choices, ("…", otherwise)], lambda line: values.get(line.strip(), line.strip()))


def _question(asked: ApprovalAsked) -> str:
    return str(asked.arguments.get("question") or asked.preview)


def approval(session: str, asked: ApprovalAsked) -> Question[Request[Any]]:
    def answer(allow: bool, always: bool = False, message: str = "") -> AnswerApproval:
        try:
            return AnswerApproval(session, asked.approval, allow, always, message)
        except ValueError:
            raise Refused("invalid", "An answer has at most 10,000 characters.") from None

    def read(line: str) -> AnswerApproval | None:
        if denial := _DENIAL.fullmatch(line.strip()):
            return answer(False, message=denial[1])
        word = line.strip().lower().rstrip(".!")
        always = word in ("a", "always") and asked.rule is not None
        return answer(True, always) if always or word in ("y", "yes") else None

    def about(head: str, body: RenderableType) -> Group:
        return Group(marked("?", plain(head, "yellow"), "bold yellow"), indented(body))

    if asked.name == QUESTION:
        choices = [(str(at), it) for at, it in enumerate(options_of(asked), 1)]
        return Question(
            "Your answer?",
            [*choices, ("…", "your own words")],
            lambda line: answer(True, message=spoken(asked, line)),
            about(asked.reason, plain(_question(asked), "bold")),
        )
    if asked.name == PLAN:
        choices = [("y", "yes, carry it out"), ("n", "no; `n REASON` tells the model what to change")]
        return Question("Approve the plan?", choices, read, about(asked.reason, whole(asked.preview)))
    choices = [("y", "yes"), ("n", "no; `n REASON` tells the model why")]
    if asked.rule:
        choices.append(("a", f"always allow this call in {'that child' if asked.job else 'this session'}"))
    preview = diff(asked.preview) if asked.preview.startswith("--- ") else plain(asked.preview.rstrip("\n"), "bold")
    title = f"Allow {asked.name}{' for a child' * bool(asked.job)}?"
    return Question(title, choices, read, about(f"{asked.name} needs approval. {asked.reason}", preview))


def verdict(asked: ApprovalAsked, given: ApprovalAnswered) -> str:
    if asked.name == QUESTION:
        return f"{clipped(_question(asked), 2)} {'Answered' if given.allow else 'Not answered'}"
    if asked.name == PLAN:
        return "The plan was approved" if given.allow else "The plan was sent back"
    word = ("Always allowed" if given.rule else "Allowed") if given.allow else "Denied"
    return f"{word} {asked.name}{' for a child' * bool(asked.job)}"

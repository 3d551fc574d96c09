"""What is asked just above the input, and answered by a line typed there."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import attrs
from rich.console import Group, RenderableType

from callboard.storage.events import ApprovalAsked
from callboard.surfaces.protocol import Request
from callboard.surfaces.protocol.turns import AnswerApproval
from callboard.surfaces.terminal.paint import diff, indented, marked, plain

T = TypeVar("T", covariant=True)


@attrs.frozen(eq=False)
class Question(Generic[T]):
    title: str
    choices: Sequence[tuple[str, str]]
    """What to type, and what that means."""
    read: Callable[[str], T | None]
    """What a line means as an answer. With None it is none, and is sent as usual."""
    about: RenderableType | None = None
    """It goes to the scrollback, whole, when the question's turn comes."""


def choice(title: str, options: Sequence[tuple[str, str]], otherwise: str) -> Question[str]:
    """Options are a value and its label. The answer is the value whose number was typed, or else the line."""
    values = {str(at): value for at, (value, _) in enumerate(options, 1)}
    choices = [(str(at), label) for at, (_, label) in enumerate(options, 1)]
    return Question(title, [*choices, ("…", otherwise)], lambda line: values.get(line.strip(), line.strip()))


def approval(session: str, asked: ApprovalAsked) -> Question[Request[Any]]:
    def read(line: str) -> AnswerApproval | None:
        word, *why = line.strip().split(maxsplit=1)
        if word.lower().rstrip(",.:") in ("n", "no"):
            return AnswerApproval(session, asked.approval, False, message="".join(why))
        always = word.lower() in ("a", "always") and asked.rule is not None
        if not why and (always or word.lower() in ("y", "yes")):
            return AnswerApproval(session, asked.approval, True, always)
        return None

    choices = [("y", "yes"), ("n", "no; add a reason to tell the model why")]
    if asked.rule:
        choices.append(("a", "always allow this call in this session"))
    preview = diff(asked.preview) if asked.preview.startswith("--- ") else plain(asked.preview.rstrip("\n"), "bold")
    head = marked("?", plain(f"{asked.name} needs approval. {asked.reason}", "yellow"), "bold yellow")
    return Question(f"Allow {asked.name}?", choices, read, Group(head, indented(preview)))

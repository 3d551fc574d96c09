"""What people may put in a session's inbox, and change there."""

from callboard.actors.state import State, edited
from callboard.storage.events import PROMPTERS, Input, InputEdit
from callboard.storage.reader import Reader
from callboard.supervisor.refusal import Refused


def waiting(state: State, input: str) -> Input:
    """A person's input that can still be changed."""
    for it in state.inbox:
        if it.input == input and it.origin in PROMPTERS and not (state.turn and input in state.turn.inputs):
            return it
    raise Refused("not_found", f"No input {input!r} is waiting. It may have begun already.")


def queue(reader: Reader, key: int, last: int) -> tuple[Input, ...]:
    """People's inputs that were waiting at this event, read without loading the session."""
    inbox: tuple[Input, ...] = ()
    for event in (entry.event() for entry in reader.waiting(key, last)):
        if isinstance(event, InputEdit):
            inbox = edited(inbox, event)
        elif isinstance(event, Input) and event.origin in PROMPTERS:
            inbox += (event,)
    return inbox

"""What can be a prompt. Clients check it too, so as to refuse before they have sent or started anything."""

from callboard.supervisor.refusal import Refused

PROMPT_LIMIT = 4_000_000
"""Characters, which is about as many as the largest context windows hold."""


def check_prompt(text: str, images: object) -> None:
    if not (text.strip() or images):
        raise Refused("invalid", "The prompt is empty.")
    if len(text) > PROMPT_LIMIT:
        raise Refused("invalid", f"The prompt is too long: the limit is {PROMPT_LIMIT:,} characters.")

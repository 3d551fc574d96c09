"""Values that must never reach the log."""

import orjson

SHORTEST = 12
"""Anything shorter is a placeholder such as `ollama`, and hiding it would garble ordinary text."""
_HEAD = 4
"""A stream is held back once it has this much of a secret's start."""


class Secrets:
    def __init__(self) -> None:
        self.texts: dict[str, str] = {}
        """Each secret, and what is stored in its place."""
        self.marks: dict[bytes, bytes] = {}
        """The same, as they look inside JSON."""

    def hide(self, name: str, value: str) -> None:
        if len(value) >= SHORTEST and value not in self.texts:
            self.texts[value] = mark = f"[redacted {name}]"
            self.marks[orjson.dumps(value)[1:-1]] = orjson.dumps(mark)[1:-1]


class Sieve:
    """Takes secrets out of a text that comes in pieces."""

    def __init__(self, secrets: Secrets) -> None:
        self.held = ""
        """What looks like the start of one. It is given with the next piece, if that shows that it is not."""
        self._secrets, self._passed = secrets.texts, ""

    def sift(self, piece: str) -> str:
        text, start = self._passed + self.held + piece, len(self._passed)
        end = len(text)
        for secret, mark in self._secrets.items():
            at = text.find(secret[:_HEAD])
            while 0 <= at < end:
                if text.startswith(secret, at):
                    size, text = len(text), text[: max(at, start)] + mark + text[at + len(secret) :]
                    end += len(text) - size
                elif secret.startswith(text[at : at + len(secret)]):
                    end = max(at, start)
                at = text.find(secret[:_HEAD], at + 1)
        self._passed, self.held = text[:end][1 - _HEAD :], text[end:]
        return text[start:end]

"""Values that must never reach the log."""

import orjson

SHORTEST = 12
"""Anything shorter is a placeholder such as `ollama`, and hiding it would garble ordinary text."""


class Secrets:
    def __init__(self) -> None:
        self.marks: dict[bytes, bytes] = {}
        """Each secret as it looks inside JSON, and what is stored in its place."""

    def hide(self, name: str, value: str) -> None:
        if len(value) >= SHORTEST:
            self.marks[orjson.dumps(value)[1:-1]] = orjson.dumps(f"[redacted {name}]")[1:-1]

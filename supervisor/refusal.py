"""The one exception that means "no", as opposed to a crash."""


class Refused(Exception):
    """A request that cannot be met, with a stable code for programs and a message for people."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message

"""What a write meant to do, kept outside the workspace so that a later worker can settle it."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any


def write_all(fd: int, data: bytes | memoryview, at: int = 0) -> None:
    rest = memoryview(data)
    while rest:
        written = os.pwrite(fd, rest, at)
        rest, at = rest[written:], at + written


def sync_folder(path: str, dir_fd: int | None = None) -> None:
    with suppress(OSError):  # some file systems cannot, and the change is made by now
        fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY, dir_fd=dir_fd)
        try:
            os.fsync(fd)
        finally:
            os.close(fd)


class Receipt:
    """Facts about the latest write, one JSON object a line. A torn line is a step that never began."""

    def __init__(self, scratch: str, fd: int) -> None:
        self._scratch, self._fd = scratch, fd
        self._staged = os.path.join(scratch, "receipt.staged")
        self.facts: dict[str, Any] = {}
        for line in os.pread(fd, os.fstat(fd).st_size, 0).splitlines():
            with suppress(ValueError, TypeError):
                self.facts.update(json.loads(line))

    def clear(self) -> None:
        self.unstage()
        os.ftruncate(self._fd, 0)
        self.facts = {}

    def note(self, **facts: object) -> None:
        self.facts.update(facts)
        write_all(self._fd, b"\n" + json.dumps(facts).encode(), os.fstat(self._fd).st_size)

    def sync(self) -> None:
        os.fsync(self._fd)

    def stage(self, old: bytes, new: bytes) -> None:
        """Keep both contents: the new to finish with, the old to tell a torn write from someone else's."""
        fd = os.open(self._staged, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        try:
            write_all(fd, old)
            write_all(fd, new, len(old))
            os.fsync(fd)
            sync_folder(self._scratch)
            self.note(staged=len(old))
        except OSError:
            self.unstage()
            raise
        finally:
            os.close(fd)

    def staged(self) -> tuple[bytes, bytes] | None:
        if "staged" not in self.facts or not os.path.exists(self._staged):
            return None
        with open(self._staged, "rb") as file:
            return file.read(self.facts["staged"]), file.read()

    def unstage(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self._staged)


@contextmanager
def open_receipt(scratch: str) -> Iterator[Receipt]:
    os.makedirs(scratch, 0o700, exist_ok=True)
    fd = os.open(os.path.join(scratch, "receipt"), os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX)  # the worker of a killed daemon may still be finishing
        if not os.fstat(fd).st_size:
            sync_folder(scratch)
            sync_folder(os.path.dirname(scratch))
        yield Receipt(scratch, fd)
    finally:
        os.close(fd)

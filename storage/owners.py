"""Which process may write to a session, by locks that the kernel releases when it dies.

Each lock is a slot of bytes in one file, where its holder also signs its name.
"""

import contextlib
import fcntl
import os
import struct
from collections.abc import Iterator
from pathlib import Path

_SLOT = 32
_FLOCK = struct.Struct("hhqqi4x")

DAEMON = -1
"""The slot of the one daemon. A session's slot is its row id."""
UNSIGNED = 1 << 40
"""Slots from here on are for locks that need no name, and take no room in the file."""
_OPENING = 0


class Owners:
    def __init__(self, path: Path, name: str) -> None:
        """`name` is the kind of process and a word that no other has."""
        self._fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        self._signature = f"{os.getpid()} {name}".encode().ljust(_SLOT)
        self._held: set[int] = set()

    def take(self, slot: int) -> bool:
        try:
            self._control(fcntl.F_OFD_SETLK, fcntl.F_WRLCK, slot)
        except BlockingIOError:
            return False
        if slot < UNSIGNED:
            with contextlib.suppress(OSError):  # on a full disk the lock still holds, unsigned
                os.pwrite(self._fd, self._signature, _offset(slot))
        self._held.add(slot)
        return True

    def release(self, slot: int) -> None:
        self._held.discard(slot)
        self._control(fcntl.F_OFD_SETLK, fcntl.F_UNLCK, slot)

    def held(self, slot: int) -> bool:
        """By this process or any other."""
        return slot in self._held or self._control(fcntl.F_OFD_GETLK, fcntl.F_WRLCK, slot) != fcntl.F_UNLCK

    def was_ours(self, slot: int) -> bool:
        return os.pread(self._fd, _SLOT, _offset(slot)) == self._signature

    def pid(self, slot: int) -> int | None:
        signed = os.pread(self._fd, _SLOT, _offset(slot)).split()
        return int(signed[0]) if signed and signed[0].isdigit() else None

    def holder(self, slot: int) -> str:
        match os.pread(self._fd, _SLOT, _offset(slot)).decode(errors="replace").split():
            case [pid, kind, _]:
                return f"`callboard {'serve' if kind == 'daemon' else kind}` ({kind}, pid {pid})"
        return "another process"

    @contextlib.contextmanager
    def opening(self) -> Iterator[None]:
        """Wait for a turn at opening the log: SQLite's switch to WAL mode does not wait by itself."""
        self._control(fcntl.F_OFD_SETLKW, fcntl.F_WRLCK, _OPENING)
        try:
            yield
        finally:
            self.release(_OPENING)

    def close(self) -> None:
        os.close(self._fd)

    def _control(self, command: int, kind: int, slot: int) -> int:
        answer = fcntl.fcntl(self._fd, command, _FLOCK.pack(kind, os.SEEK_SET, _offset(slot), _SLOT, 0))
        return int(_FLOCK.unpack(answer)[0])


def _offset(slot: int) -> int:
    return (slot + 1) * _SLOT

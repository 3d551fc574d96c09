"""Opening a regular file, naming it for the model, and telling whether it has changed."""

import os
import stat
from collections.abc import Iterator
from io import BufferedReader

from callboard.actors.plugins.world.core.access import Access, Refusal
from callboard.actors.plugins.world.core.encoding import CHUNK

HASHED = 1024 * 1024
"""Up to this size a stamp follows the content. Beyond, it follows the inode, size and time."""

KINDS = {
    stat.S_IFDIR: "a folder, not a file. Use glob to see what it holds",
    stat.S_IFIFO: "a named pipe, not a file",
    stat.S_IFSOCK: "a socket, not a file",
    stat.S_IFLNK: "a loop of symbolic links",
}


def printable(name: str) -> str:
    """A name on one line and in valid Unicode, whatever its bytes are."""
    return os.fsencode(name).decode("utf-8", "backslashreplace").replace("\n", "\\n")


def shown(access: Access, real: str) -> str:
    return "." if real == access.cwd else printable(real.removeprefix(access.cwd.rstrip("/") + "/"))


def size_in_words(size: int) -> str:
    return f"{size:,} bytes" if size < 1024 * 1024 else f"{size / 1024 / 1024:,.1f} MiB"


def open_file(access: Access, real: str) -> BufferedReader:
    try:
        # Looked at first, since merely opening a device can have effects.
        _require_regular(access, real, os.lstat(real))
    except (FileNotFoundError, NotADirectoryError):
        raise missing(access, real) from None
    fd = access.open(real, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        _require_regular(access, real, os.fstat(fd))
    except Refusal:
        os.close(fd)
        raise
    return open(fd, "rb")


def _require_regular(access: Access, real: str, status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise Refusal(f"{shown(access, real)} is {KINDS.get(stat.S_IFMT(status.st_mode), 'a device, not a file')}.")


def missing(access: Access, real: str) -> Refusal:
    """Suggests a near name for the first part of the path that is not there."""
    import difflib

    folder, name = os.path.split(real)
    while not os.path.lexists(folder):
        folder, name = os.path.split(folder)
    rest = real[len(os.path.join(folder, name)) :]
    try:
        names = {entry.lower(): entry for entry in sorted(os.listdir(folder))[:5000]}
    except OSError:
        names = {}
    near = [os.path.join(folder, names[key]) for key in difflib.get_close_matches(name.lower(), names, cutoff=0.7)]
    near = [path + rest if os.path.exists(path + rest) else path for path in near]
    hint = " or ".join(shown(access, path) for path in near if access.may_read(path))
    return Refusal(f"{shown(access, real)} does not exist." + (f" Did you mean {hint}?" if hint else ""))


def chunks(file: BufferedReader) -> Iterator[bytes]:
    file.seek(0)
    while chunk := file.read(CHUNK):
        yield chunk


def stamp_of(file: BufferedReader) -> str:
    """Take it before reading, so that a change made meanwhile is noticed later."""
    status = os.fstat(file.fileno())
    if status.st_size > HASHED:
        return stamp(b"", status)
    file.seek(0)
    return stamp(file.read(status.st_size), status)


def stamp(data: bytes, status: os.stat_result) -> str:
    if status.st_size > HASHED:
        return f"{status.st_ino}-{status.st_size}-{status.st_mtime_ns}"
    import hashlib

    return hashlib.sha256(data).hexdigest()[:32]

"""Giving a file new content, so that a crash at any point can be settled.

The content goes to a temporary file that is renamed over the old one. Where that would lose something (a hard link,
the owner) or is not allowed, it is staged beside the receipt and written in place. Either way the receipt is on disk
before the file changes, and `after` in it is the stamp that shows the change was made.
"""

import errno
import os
import stat
from contextlib import ExitStack, suppress
from typing import NamedTuple

from callboard.actors.plugins.world.core.access import Access, Refusal
from callboard.actors.plugins.world.core.diffs import shared
from callboard.actors.plugins.world.core.opening import open_file, shown, stamp
from callboard.actors.plugins.world.core.receipts import Receipt, sync_folder, write_all

NO_RENAME = {errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY, errno.EXDEV, errno.EINVAL, errno.ENOTSUP}
BLOCK = 4096


class Original(NamedTuple):
    data: bytes
    status: os.stat_result
    stamp: str


def replace(access: Access, receipt: Receipt, real: str, old: Original | None, new: bytes) -> None:
    if old is None or old.status.st_nlink == 1:
        try:
            return _by_rename(access, receipt, real, old, new)
        except OSError as error:
            if old is None or error.errno not in NO_RENAME:
                raise
    receipt.stage(old.data, new)
    try:
        receipt.sync()
        _require_unchanged(access, real, old)
    except (OSError, Refusal):
        receipt.unstage()
        raise
    return _in_place(access, receipt, real, old.data, new)


def tidy(access: Access, receipt: Receipt) -> None:
    """Leave nothing half done of the write that the receipt describes."""
    if temporary := receipt.facts.get("temporary"):
        with suppress(OSError, Refusal), ExitStack() as stack:
            os.unlink(temporary, dir_fd=_folder(access, os.path.dirname(receipt.facts["path"]), stack))
    if staged := receipt.staged():
        real, (old, new) = receipt.facts["path"], staged
        with suppress(Refusal):  # it is gone, or no longer ours to change
            with open_file(access, access.writable(real)) as file:
                now = file.read(max(len(old), len(new)) + 1)
            if now != old and _is_torn(now, old, new):
                _in_place(access, receipt, real, now, new, finishing=True)
        receipt.unstage()


def _by_rename(access: Access, receipt: Receipt, real: str, old: Original | None, new: bytes) -> None:
    temporary = f".callboard-{os.urandom(8).hex()}.tmp"
    receipt.note(temporary=temporary)
    with ExitStack() as stack:
        folder = _folder(access, os.path.dirname(real), stack, create=old is None)
        fd = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if old else 0o666, dir_fd=folder)
        stack.callback(os.close, fd)
        try:
            write_all(fd, new)
            if old:
                _copy_attributes(stack.enter_context(open_file(access, real)).fileno(), fd)
            os.fsync(fd)
            receipt.note(after=stamp(new, os.fstat(fd)))
            receipt.sync()
            _require_unchanged(access, real, old)
            os.rename(temporary, os.path.basename(real), src_dir_fd=folder, dst_dir_fd=folder)
        except (OSError, Refusal):
            os.unlink(temporary, dir_fd=folder)
            raise
        sync_folder(".", folder)


def _folder(access: Access, real: str, stack: ExitStack, create: bool = False) -> int:
    if create and not os.path.lexists(real):
        parent = _folder(access, os.path.dirname(real), stack, create)
        with suppress(FileExistsError):
            os.mkdir(os.path.basename(real), dir_fd=parent)
        sync_folder(".", parent)
    try:
        fd = access.open(real, os.O_PATH | os.O_DIRECTORY)
    except NotADirectoryError:
        raise Refusal(f"{shown(access, real)} is not a folder, so nothing can be made in it.") from None
    stack.callback(os.close, fd)
    return fd


def _copy_attributes(source: int, target: int) -> None:
    wanted, given = os.fstat(source), os.fstat(target)
    if (wanted.st_uid, wanted.st_gid) != (given.st_uid, given.st_gid):
        os.fchown(target, wanted.st_uid, wanted.st_gid)
    kept, inherited = _xattrs(source), _xattrs(target)
    for name in inherited.keys() - kept.keys():
        os.removexattr(target, name)
    for name, value in kept.items() - inherited.items():
        os.setxattr(target, name, value)
    os.fchmod(target, stat.S_IMODE(wanted.st_mode))  # last, since a new owner clears the set-id bits


def _xattrs(fd: int) -> dict[str, bytes]:
    try:
        names = os.listxattr(fd)
    except OSError:  # the file system has none
        return {}
    return {name: os.getxattr(fd, name) for name in names}


def _require_unchanged(access: Access, real: str, old: Original | None) -> None:
    """A last look, since preparing and syncing the new content takes time."""

    def identity(status: os.stat_result) -> tuple[int, ...]:
        return status.st_ino, status.st_size, status.st_mtime_ns

    if (identity(os.lstat(real)) if os.path.lexists(real) else None) != (old and identity(old.status)):
        raise Refusal(f"Something else changed {shown(access, real)} just now. Read it again, then repeat the change.")


def _in_place(access: Access, receipt: Receipt, real: str, old: bytes, new: bytes, finishing: bool = False) -> None:
    fd = access.open(real, os.O_RDWR | os.O_NONBLOCK)
    try:
        try:
            _overwrite(fd, old, new)
        except OSError:
            if not finishing:
                _overwrite(fd, os.pread(fd, len(old), 0), old)
                receipt.unstage()
            raise
        with suppress(OSError):  # the change is made, and what stays staged lets a repeat see that
            receipt.note(after=stamp(new, os.fstat(fd)))
            receipt.sync()
            receipt.unstage()
    finally:
        os.close(fd)


def _overwrite(fd: int, old: bytes, new: bytes) -> None:
    # What needs more room goes first, so that a full disk stops it before any old byte is lost.
    write_all(fd, memoryview(new)[len(old) :], len(old))
    start = shared(old, new)
    write_all(fd, memoryview(new)[start : len(old)], start)
    os.ftruncate(fd, len(new))
    os.fsync(fd)


def _is_torn(now: bytes, old: bytes, new: bytes) -> bool:
    """Whether every byte is the old one or the new one. After a power cut, any part may have reached the disk."""
    if not min(len(old), len(new)) <= len(now) <= max(len(old), len(new)):
        return False
    for at in range(0, len(now), BLOCK):
        block = now[at : at + BLOCK]
        was, meant = (side[at : at + BLOCK].ljust(BLOCK, b"\0") for side in (old, new))
        if was.startswith(block) or meant.startswith(block):
            continue
        if any(byte not in choices for byte, *choices in zip(block, was, meant, strict=False)):
            return False
    return True

"""The sandbox that needs nothing installed. Landlock only grants, so to hide a path is to grant its siblings."""

import contextlib
import ctypes
import os
import socket
import stat
import struct
from collections.abc import Callable, Iterator

from callboard.actors.plugins.world.core import seccomp
from callboard.actors.plugins.world.core.access import within
from callboard.actors.plugins.world.core.bounds import Bounds
from callboard.actors.plugins.world.core.family import libc, prctl

OLDEST = 2
"""Before this version of the interface, no file can be moved to another folder."""
_TRUNCATES, _SCOPES, _KNOWS_SOCKETS = 3, 6, 9

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_EXECUTE, _WRITE, _READ, _LIST, _MAKE_CHAR, _MAKE_BLOCK = 1, 2, 4, 8, 1 << 6, 1 << 11
_TRUNCATE, _RESOLVE_UNIX = 1 << 14, 1 << 16
_ABSTRACT_SOCKETS, _SIGNALS = 1, 2
_NO_NEW_PRIVS, _SET_SECCOMP, _CAP_DAC_OVERRIDE = 38, 22, 2
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty")


def version() -> int:
    return max(0, int(libc.syscall(_CREATE_RULESET, None, 0, 1))) if seccomp.SUPPORTED else 0


def gaps(abi: int) -> list[str]:
    return [
        "Git hooks, git config and project settings can be changed while a command runs; that is undone after it.",
        "Modes, owners and times of files outside the workspace can be changed, and hidden folders can be listed.",
        "Commands cannot use /dev/shm or open a terminal, nor use loopback while the network is off.",
        *(["Commands cannot use Unix sockets, even their own (Linux 7.1 lifts this)."] * (abi < _KNOWS_SOCKETS)),
        *(["Commands can signal the user's other processes (Linux 6.12 stops this)."] * (abi < _SCOPES)),
    ]


@contextlib.contextmanager
def confinement(bounds: Bounds) -> Iterator[Callable[[], None]]:
    """A function that confines the process that calls it."""
    abi = bounds.machine.landlock
    handled = (1 << 14) - 1 | _TRUNCATE * (abi >= _TRUNCATES) | _RESOLVE_UNIX * (abi >= _KNOWS_SOCKETS)
    families = [socket.AF_UNIX] * (abi >= _KNOWS_SOCKETS)
    families += [socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK] * bounds.machine.network
    calls = ctypes.create_string_buffer(program := seccomp.program(families, truncation=abi >= _TRUNCATES))
    header = ctypes.create_string_buffer(struct.pack("HP", len(program) // 8, ctypes.addressof(calls)))
    with _ruleset(handled, (_ABSTRACT_SOCKETS | _SIGNALS) * (abi >= _SCOPES)) as ruleset:
        _grant(ruleset, "/", _LIST)
        for path in (*_all_but("/", [*bounds.hidden, "/dev"]), bounds.output):
            _grant(ruleset, path, _READ | _EXECUTE)
        for path in _DEVICES:
            _grant(ruleset, path, _READ | _WRITE)
        for path in bounds.roots:  # a socket made by a command stays open to it; a service's in the workspace does not
            _grant(ruleset, path, handled & ~(_MAKE_CHAR | _MAKE_BLOCK | _RESOLVE_UNIX))

        def confine() -> None:
            _restrict(ruleset)
            # Root keeps only the power to work in a folder that another user owns.
            kept = _CAP_DAC_OVERRIDE * (os.geteuid() == 0)
            for held in (kept, 0):
                if libc.capset(struct.pack("Ii", 0x20080522, 0), struct.pack("6I", held, held, 0, 0, 0, 0)) == 0:
                    break
            else:
                raise OSError(ctypes.get_errno(), "capset failed")
            prctl(_SET_SECCOMP, 2, ctypes.addressof(header))

        yield confine


@contextlib.contextmanager
def socket_scope(abi: int) -> Iterator[Callable[[], None] | None]:
    """A function that cuts a process off from abstract sockets, for a bubblewrap that shares the network."""
    if abi < _SCOPES:
        yield None
        return
    with _ruleset(0, _ABSTRACT_SOCKETS) as ruleset:
        yield lambda: _restrict(ruleset)


def _all_but(folder: str, hidden: list[str]) -> Iterator[str]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_symlink() or entry.path in hidden:
                continue
            if inside := [path for path in hidden if within(path, (entry.path,))]:
                yield from _all_but(entry.path, inside)
            else:
                yield entry.path


@contextlib.contextmanager
def _ruleset(files: int, scopes: int) -> Iterator[int]:
    fd = _call(_CREATE_RULESET, struct.pack("QQQ", files, 0, scopes), ctypes.c_size_t(24), 0)
    try:
        yield fd
    finally:
        os.close(fd)


def _grant(ruleset: int, path: str, rights: int) -> None:
    try:
        fd = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    except OSError:
        return
    try:
        if not stat.S_ISLNK(os.fstat(fd).st_mode):
            libc.syscall(_ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, fd), 0)  # failing grants less, never more
    finally:
        os.close(fd)


def _restrict(ruleset: int) -> None:
    prctl(_NO_NEW_PRIVS, 1)
    _call(_RESTRICT_SELF, ruleset, 0)


def _call(number: int, *arguments: object) -> int:
    if (result := int(libc.syscall(number, *arguments))) < 0:
        raise OSError(ctypes.get_errno(), "Landlock refused the sandbox")
    return result

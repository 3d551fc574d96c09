"""A system call filter for what neither sandbox covers by itself."""

import errno
import os
import socket
import struct
from collections.abc import Collection

_MACHINES = {
    "x86_64": (0xC000003E, {"socket": 41, "socketpair": 53, "truncate": 76, "open": 2, "openat": 257, "keys": 248}),
    "aarch64": (0xC00000B7, {"socket": 198, "socketpair": 199, "truncate": 45, "openat": 56, "keys": 217}),
}
SUPPORTED = os.uname().machine in _MACHINES
_IO_URING_SETUP, _OPENAT2, _X32 = 425, 437, 0x40000000
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_ALLOW, _ERRNO = 0x7FFF0000, 0x00050000

_Instruction = tuple[int, int, int, int]


def program(families: Collection[int], truncation: bool = True) -> bytes:
    """Allow sockets of these families only. Without `truncation`, refuse the ways to empty a file unopened."""
    arch, calls = _MACHINES[os.uname().machine]
    code = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, arch), _fail(errno.ENOSYS)]
    code += [(_LOAD, 0, 0, 0), (_IF_AT_LEAST, 0, 1, _X32), _fail(errno.ENOSYS)]
    # io_uring makes sockets of its own, and the kernel's keyring is a credential store.
    for number in (_IO_URING_SETUP, *range(calls["keys"], calls["keys"] + 3)):
        code += _when(number, [_fail(errno.ENOSYS)])
    code += _when(calls["socket"], _only(0, 0xFFFFFFFF, families))
    if socket.AF_UNIX not in families:  # one of a datagram pair can send to any path
        code += _when(calls["socketpair"], _only(1, 0xF, (socket.SOCK_STREAM, socket.SOCK_SEQPACKET)))
    if not truncation:
        code += _when(calls["truncate"], [_fail(errno.EACCES)]) + _when(_OPENAT2, [_fail(errno.ENOSYS)])
        flags = (os.O_RDONLY, os.O_WRONLY, os.O_RDWR, os.O_WRONLY | os.O_TRUNC, os.O_RDWR | os.O_TRUNC)
        for name, argument in (("open", 1), ("openat", 2)):
            if name in calls:
                code += _when(calls[name], _only(argument, os.O_ACCMODE | os.O_TRUNC, flags))
    return b"".join(struct.pack("HBBI", *it) for it in (*code, (_RETURN, 0, 0, _ALLOW)))


def _fail(number: int) -> _Instruction:
    return _RETURN, 0, 0, _ERRNO | number


def _when(call: int, then: list[_Instruction]) -> list[_Instruction]:
    return [(_IF_EQUAL, 0, len(then), call), *then]


def _only(argument: int, mask: int, values: Collection[int]) -> list[_Instruction]:
    tests = [(_IF_EQUAL, len(values) - index, 0, value) for index, value in enumerate(values)]
    return [(_LOAD, 0, 0, 16 + 8 * argument), (_AND, 0, 0, mask), *tests, _fail(errno.EACCES), (_RETURN, 0, 0, _ALLOW)]

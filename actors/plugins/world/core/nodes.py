"""A small tree of files as a value, to be compared and put back."""

import hashlib
import os
import stat

Node = tuple[int, "bytes | dict[str, Node]"] | None
"""A mode, with a file's bytes, a link's target or a folder's entries; None where there is nothing."""

LARGEST = 64 << 20
UNREADABLE: Node = (0, b"")


def read(path: str) -> Node:
    try:
        found = os.lstat(path)
        if stat.S_ISLNK(found.st_mode):
            return found.st_mode, os.readlink(os.fsencode(path))
        if stat.S_ISDIR(found.st_mode):
            names = sorted(name for name in os.listdir(path) if not name.endswith(".sample"))
            return found.st_mode, {name: read(f"{path}/{name}") for name in names}
        if stat.S_ISREG(found.st_mode) and found.st_size <= LARGEST:
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
                return found.st_mode, file.read(LARGEST)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, RecursionError):
        pass
    return UNREADABLE


def write(path: str, node: Node) -> None:
    if node is None or node == UNREADABLE:
        return
    mode, content = node
    if isinstance(content, dict):
        os.mkdir(path, 0o700)
        for name, below in content.items():
            write(f"{path}/{name}", below)
    elif stat.S_ISLNK(mode):
        os.symlink(content, os.fsencode(path))
        return
    else:
        with open(path, "xb") as file:
            file.write(content)
    os.chmod(path, stat.S_IMODE(mode))


def text(node: Node) -> bytes | None:
    return node[1] if node and stat.S_ISREG(node[0]) and isinstance(node[1], bytes) else None


def entries(node: Node) -> "dict[str, Node] | None":
    return node[1] if node and isinstance(node[1], dict) else None


def digest(path: str, node: Node) -> bytes:
    return hashlib.sha256(repr((os.path.basename(path), node)).encode()).digest()[:16]


def changed_at(path: str, node: Node) -> int:
    """The latest change to anything in it. No process can set this back."""
    try:
        own = os.lstat(path).st_ctime_ns
    except OSError:
        return 0
    return max([own, *(changed_at(f"{path}/{name}", it) for name, it in (entries(node) or {}).items())])

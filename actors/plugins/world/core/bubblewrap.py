"""The sandbox of mount, process and network namespaces."""

import contextlib
import os
import shutil
import stat
import subprocess

from callboard.actors.plugins.world.core.access import within
from callboard.actors.plugins.world.core.bounds import Bounds

GAPS = [
    "Git hooks and config of repositories below the top one, and settings that did not exist, can be changed "
    "while a command runs; that is undone after it.",
    "A service socket outside /run can be reached if it is made after the command began or in another network "
    "namespace, or was bound by a relative path or renamed.",
    "While the network is off each command has a loopback of its own, so it cannot reach a background job's server.",
]
_BASE = ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--unshare-pid", "--unshare-ipc"]
_BASE += ["--die-with-parent", "--cap-drop", "ALL"]
_FROM_RUN = ("/etc/resolv.conf", "/run/current-system")


def find() -> str | None:
    """The program, if it is installed and this machine lets it make namespaces."""
    program = shutil.which("bwrap", path="/usr/bin:/bin:/usr/local/bin") or shutil.which("bwrap")
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        if program:
            subprocess.run([program, *_BASE, "--unshare-net", "true"], capture_output=True, timeout=10, check=True)
            return os.path.realpath(program)
    return None


def arguments(bounds: Bounds, frozen: list[str]) -> list[str]:
    """Later mounts cover earlier ones, so each path is mounted after every path above it."""
    masked = [path for path in bounds.hidden if os.path.isdir(path)] + ["/run"] * os.path.isdir("/run")
    kept = [real for real in map(os.path.realpath, _FROM_RUN) if within(real, ("/run",)) and os.path.exists(real)]
    blanked = [path for path in bounds.hidden if path not in masked]
    blanked += [path for path in _sockets() if not within(path, masked) or within(path, bounds.folders)]
    mounts = [
        *((path, ["--tmpfs", path]) for path in masked),
        *((path, ["--ro-bind", path, path]) for path in (*kept, bounds.output, *frozen)),
        *((path, ["--ro-bind", bounds.cwd, path]) for path in [bounds.cwd] if within(path, masked)),
        *((path, ["--bind", path, path]) for path in bounds.roots),
        *((path, ["--ro-bind", "/dev/null", path]) for path in blanked),
    ]
    words = [word for _, mount in sorted(mounts, key=lambda it: it[0]) for word in mount]
    words += [word for path in masked for word in ("--remount-ro", path)]
    # Root keeps only the power to work in a folder that another user owns.
    words += ["--cap-add", "CAP_DAC_OVERRIDE"] * (os.geteuid() == 0)
    return [*_BASE, *words, *["--unshare-net"] * (not bounds.machine.network), "--chdir", bounds.cwd]


def _sockets() -> set[str]:
    """A read-only mount does not stop a connection, so each socket that a service listens on has to be covered."""
    found = set()
    with open("/proc/net/unix", "rb") as table:
        for path in {line.partition(b" /")[2].rstrip(b"\n") for line in table} - {b""}:
            with contextlib.suppress(OSError):
                if stat.S_ISSOCK(os.stat(b"/" + path).st_mode):
                    found.add(os.fsdecode(os.path.realpath(b"/" + path)))
    return {path for path in found if not within(path, ("/dev",))}

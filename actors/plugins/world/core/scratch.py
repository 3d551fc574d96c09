"""Each session's own folder: `tmp` for its commands, `output` for what they spill, and the receipt of a write."""

import contextlib
import glob
import os
import shutil
import time

KEEP_S = 14 * 24 * 3600
"""A folder that has not been used for this long is removed."""
SPILL_FILE_BYTES = 64 << 20
SPILL_TOTAL_BYTES = 1 << 30


def prepare(folder: str) -> None:
    for name in ("tmp", "output"):
        os.makedirs(os.path.join(folder, name), 0o700, exist_ok=True)
    os.utime(folder)


def sweep(root: str) -> None:
    for folder in glob.glob(os.path.join(glob.escape(root), "*")):
        with contextlib.suppress(OSError):
            if os.stat(folder).st_mtime < time.time() - KEEP_S:
                shutil.rmtree(folder)


def make_room(root: str) -> int:
    """Remove the oldest spill files, of any session, until one more fits under the cap. Returns its size."""
    files = []
    for path in glob.glob(os.path.join(glob.escape(root), "*", "output", "*")):
        with contextlib.suppress(OSError):
            files.append(((found := os.stat(path)).st_mtime, found.st_size, path))
    used = SPILL_FILE_BYTES
    for _, size, path in sorted(files, reverse=True):
        if (used := used + size) > SPILL_TOTAL_BYTES:
            with contextlib.suppress(OSError):
                os.unlink(path)
    return min(SPILL_FILE_BYTES, shutil.disk_usage(root).free // 4)  # the log needs this disk too

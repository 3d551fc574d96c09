"""A command's output, in bounded memory however much there is."""

import codecs
import os
import time
from collections.abc import Callable

from callboard.actors.plugins.world.core import scratch

END_BYTES = 24_000
"""What the model gets of each end."""
LIVE_BURST = 256_000
LIVE_PER_S = 16_000
"""Watchers get every byte up to the burst, and after it the latest at this rate. All of it goes into the log."""
LIVE_EVERY_S = 0.02
_FLOODED_EVERY_S = 0.25


class Output:
    def __init__(self, spill_path: str, show: Callable[[str], None]) -> None:
        self._path, self._show = spill_path, show
        self._head, self._tail, self._unshown = bytearray(), bytearray(), bytearray()
        self._size = self._spilled = self._skipped = self._room = 0
        self._spill: int | None = None
        self._spill_ended = False
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._allowance, self._shown_at = float(LIVE_BURST), time.monotonic()
        self._pause = LIVE_EVERY_S

    def add(self, data: bytes) -> None:
        if self._size + len(data) > 2 * END_BYTES:
            self._keep(data)
        self._size += len(data)
        room = END_BYTES - len(self._head)
        self._head += data[:room]
        self._tail += data[room:][-END_BYTES:]
        del self._tail[:-END_BYTES]
        self._unshown += data
        self._skip_to(LIVE_BURST)

    @property
    def due(self) -> float | None:
        """When to call `flush` next."""
        return self._shown_at + self._pause if self._unshown else None

    def flush(self) -> None:
        now = time.monotonic()
        self._allowance = min(self._allowance + (now - self._shown_at) * LIVE_PER_S, LIVE_BURST)
        self._shown_at = now
        self._skip_to(max(int(self._allowance), 1000))
        self._allowance -= len(self._unshown)
        gap = f"\n[… {self._skipped:,} bytes not shown …]\n" if self._skipped else ""
        if text := gap + self._decoder.decode(self._unshown):
            self._show(text)
        self._pause = _FLOODED_EVERY_S if self._skipped else LIVE_EVERY_S
        self._unshown.clear()
        self._skipped = 0

    def close(self) -> str:
        if self._spill is not None:
            os.close(self._spill)
        if self._size <= 2 * END_BYTES:
            return (self._head + self._tail).decode(errors="replace")
        kept = "All of it is" if self._spilled == self._size else f"The first {self._spilled:,} bytes are"
        where = f"{kept} in {self._path}" if self._spilled else "It could not be saved"
        gap = f"\n[… {self._size - 2 * END_BYTES:,} of {self._size:,} bytes left out. {where} …]\n"
        return self._head.decode(errors="replace") + gap + self._tail.decode(errors="replace")

    def _skip_to(self, size: int) -> None:
        if (extra := len(self._unshown) - size) > 0:
            self._skipped += extra
            del self._unshown[:extra]

    def _keep(self, data: bytes) -> None:
        if self._spill_ended:
            return
        try:
            if self._spill is None:
                self._room = scratch.make_room(os.path.normpath(os.path.join(self._path, "../../..")))
                self._spill = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o600)
                data = bytes(self._head + self._tail) + data
            written = os.write(self._spill, data[: self._room - self._spilled])
        except OSError:  # a full disk is no reason to lose the command
            written = 0
        self._spilled += written
        self._spill_ended = written < len(data)

"""When a cell that ended is started again."""

from typing import Literal

import attrs

Kind = Literal["permanent", "transient", "temporary"]


@attrs.frozen
class Restart:
    """A permanent cell comes back however it ended, a transient one after a crash, a temporary one never."""

    kind: Kind
    budget: int = 5
    """Restarts allowed within `window_s`."""
    window_s: float = 60
    backoff_s: float = 0.05
    max_backoff_s: float = 5

    def delay(self, crashes: list[float]) -> float | None:
        """How long to wait after the latest of these crash times, or None to give up."""
        recent = sum(at > crashes[-1] - self.window_s for at in crashes)
        if self.kind == "temporary" or recent > self.budget:
            return None
        return min(self.backoff_s * 2.0 ** (recent - 1), self.max_backoff_s)


TEMPORARY = Restart("temporary")

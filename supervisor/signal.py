"""A wake-up call that can be given again and again."""

from collections.abc import Callable

import trio


class Signal:
    """Wakes whoever waits for a condition, to look at it again."""

    def __init__(self) -> None:
        self._lot = trio.lowlevel.ParkingLot()

    def notify(self) -> None:
        if self._lot:
            self._lot.unpark_all()

    async def until(self, condition: Callable[[], object]) -> None:
        """Return once the condition holds. If it holds already, other tasks do not get to run."""
        await trio.lowlevel.checkpoint_if_cancelled()
        while not condition():
            await self._lot.park()

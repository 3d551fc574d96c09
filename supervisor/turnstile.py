"""Keeping each round of the scheduler short when more tasks have work than one core can do."""

import trio

AT_ONCE = 24


class Turnstile:
    """trio runs every ready task in each round, so a crowd would delay each step of a cancel by all its work."""

    def __init__(self) -> None:
        self.closed = False
        self._passed = 0
        self._queue = trio.lowlevel.ParkingLot()

    async def wait(self) -> None:
        """Let a few through at a time, in order. The last of each few lets in the next."""
        if self.closed:
            await self._queue.park()
        self._passed += 1
        if self._passed % AT_ONCE == 0:
            self.closed = True
            await trio.lowlevel.cancel_shielded_checkpoint()
            self._queue.unpark(count=AT_ONCE)
            self.closed = bool(self._queue)

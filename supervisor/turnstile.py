"""Letting all other work go first when streams have more to do than one core can."""

import trio

AT_ONCE = 8
OTHERS_S = 0.01
"""The longest that other work can hold up the next few."""


class Turnstile:
    """trio runs every ready task in each round, so a crowd would delay each step of a cancel by all its work."""

    def __init__(self) -> None:
        self.closed = False
        self._passed = 0
        self._queue = trio.lowlevel.ParkingLot()

    async def wait(self) -> None:
        """Let a few through at a time, in order. The last of each few lets in the next, once nothing else can run."""
        from trio.testing import wait_all_tasks_blocked  # the only way to ask that, and most runs never need to

        if self.closed:
            await self._queue.park()
        self._passed += 1
        if self._passed % AT_ONCE == 0:
            self.closed = True
            try:
                with trio.move_on_after(OTHERS_S):
                    await wait_all_tasks_blocked()
            finally:
                self._queue.unpark(count=AT_ONCE)
                self.closed = bool(self._queue)

"""Stopping in order on the first signal, and at once on the second."""

import contextlib
import os
import signal
from collections.abc import AsyncIterator

import attrs
import trio

from callboard.supervisor.cell import sole


@attrs.define(eq=False, repr=False)
class Stop:
    asked: trio.Event = attrs.Factory(trio.Event)
    status: int = 0
    booting: bool = True
    """Until this is cleared there is nothing to stop in order, and a signal simply cancels."""


@contextlib.asynccontextmanager
async def open_stop() -> AsyncIterator[Stop]:
    stop = Stop()
    wanted = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN

    async def listen(received: AsyncIterator[int]) -> None:
        first = 0.0
        async for number in received:
            if not stop.asked.is_set():
                stop.status, first = 128 + number, trio.current_time()
                stop.asked.set()
                if stop.booting:
                    nursery.cancel_scope.cancel()
            elif trio.current_time() > first + 0.2:  # a wrapper such as `timeout` passes one signal on twice
                os._exit(128 + number)  # no worse than kill -9, which loses nothing

    try:
        with trio.open_signal_receiver(*wanted[: 2 if under_nohup else 3]) as received:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(listen, received)
                yield stop
                nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        raise sole(group) from None

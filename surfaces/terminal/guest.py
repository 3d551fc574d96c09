"""trio as a guest on asyncio's loop.

prompt_toolkit needs asyncio, and the client and the runtime need trio. On one thread they share state without locks,
and a key is handled wholly before or wholly after an event.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import trio


def run(main: Callable[[], Awaitable[int]]) -> int:
    async def host() -> int:
        loop = asyncio.get_running_loop()
        done: asyncio.Future[Any] = loop.create_future()
        trio.lowlevel.start_guest_run(
            main,
            run_sync_soon_threadsafe=loop.call_soon_threadsafe,
            run_sync_soon_not_threadsafe=loop.call_soon,
            done_callback=done.set_result,
            host_uses_signal_set_wakeup_fd=True,
        )
        return int((await done).unwrap())

    return asyncio.run(host())

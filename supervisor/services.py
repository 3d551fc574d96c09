"""What cells provide to each other, by type."""

from collections.abc import Callable
from typing import Any

from callboard.supervisor.signal import Signal


class Services:
    """One table for a whole tree, which knows who is using each service."""

    def __init__(self) -> None:
        self._provided: dict[type, object] = {}
        self._users: dict[Callable[[], None], tuple[type, ...]] = {}
        self.changed = Signal()

    def __contains__(self, key: type) -> bool:
        return key in self._provided

    def __getitem__(self, key: type) -> Any:
        return self._provided[key]

    def provide(self, key: type, service: object) -> None:
        if key in self._provided:
            raise RuntimeError(f"{key.__name__} is provided twice")
        self._provided[key] = service
        self.changed.notify()

    async def acquire(self, needs: tuple[type, ...], on_loss: Callable[[], None]) -> None:
        await self.changed.until(lambda: all(key in self._provided for key in needs))
        self._users[on_loss] = needs

    def release(self, on_loss: Callable[[], None]) -> None:
        if self._users.pop(on_loss, None):
            self.changed.notify()

    async def withdraw(self, key: type) -> None:
        """Take a service away, and wait until its users have stopped."""
        self._provided.pop(key, None)
        for on_loss, needs in list(self._users.items()):
            if key in needs:
                on_loss()
        await self.changed.until(lambda: not any(key in needs for needs in self._users.values()))

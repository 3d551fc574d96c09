"""How actors are spoken to."""

from collections import deque
from typing import Generic, TypeVar

import trio

from callboard.supervisor.refusal import Refused
from callboard.supervisor.signal import Signal

T = TypeVar("T")


class Mailbox(Generic[T]):
    """Messages in order of arrival. It outlives its actor's restarts."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._messages: deque[T] = deque()
        self._changed = Signal()

    def __len__(self) -> int:
        return len(self._messages)

    def offer(self, message: T) -> None:
        """Add a message from outside, unless the mailbox is full."""
        if len(self._messages) >= self._capacity:
            raise Refused("overloaded", f"{self._capacity} messages are waiting already. Try again shortly.")
        self.tell(message)

    def tell(self, message: T) -> None:
        """Add a message that must not be turned away: a child's report, or a cancel."""
        self._messages.append(message)
        self._changed.notify()

    async def wait(self) -> None:
        await self._changed.until(self.__len__)

    def take(self) -> T:
        return self._messages.popleft()


class Answer(Generic[T]):
    """The way back to whoever sent a message. The first answer stands."""

    def __init__(self) -> None:
        self._given = trio.Event()
        self._value: T | Refused

    def give(self, value: T | Refused) -> None:
        if not self._given.is_set():
            self._value = value
            self._given.set()

    async def wait(self) -> T:
        await self._given.wait()
        if isinstance(self._value, Refused):
            raise self._value
        return self._value

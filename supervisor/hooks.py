"""Typed points at which plugins listen. A listener that fails is logged and passed over."""

import logging
from collections.abc import Awaitable, Callable
from types import UnionType
from typing import Any, Generic, TypeVar, overload

import attrs

from callboard.supervisor.cell import Cell, current_cell

logger = logging.getLogger("callboard")

T = TypeVar("T")
R = TypeVar("R")
Next = Callable[[T], Awaitable[R]]


@attrs.frozen(eq=False)
class Emit(Generic[T]):
    """News. Listeners are plain functions, and cannot hold anything up."""

    name: str


@attrs.frozen(eq=False)
class Serial(Generic[T]):
    """Listeners are awaited one after another."""

    name: str


@attrs.frozen(eq=False)
class Waterfall(Generic[T, R]):
    """Each listener wraps the rest: it calls `next` to pass on, or answers by itself."""

    name: str
    returns: type | UnionType
    check: Callable[[Any], object] = lambda _: None
    """Raises for a value that a listener has made and that would do harm further on."""
    on_failure: Callable[[str], R] | None = None
    """For a guard, which must not fail open: the answer when the named cell's listener fails."""


_Listener = tuple[Cell, Callable[..., Any]]


class Hooks:
    def __init__(self, settled: Callable[[], Awaitable[None]]) -> None:
        """`settled` returns once no listener is away for a restart."""
        self._settled = settled
        self._listeners: dict[object, tuple[_Listener, ...]] = {}

    @overload
    def on(self, hook: Emit[T]) -> Callable[[Callable[[T], None]], None]: ...
    @overload
    def on(self, hook: Serial[T]) -> Callable[[Callable[[T], Awaitable[None]]], None]: ...
    @overload
    def on(self, hook: Waterfall[T, R]) -> Callable[[Callable[[T, Next[T, R]], Awaitable[R]]], None]: ...
    def on(self, hook: object) -> Callable[[Any], None]:
        """A decorator that listens for as long as the calling cell runs. Listeners go in the order of their rows."""

        def listen(function: Callable[..., Any]) -> None:
            cell = current_cell()
            added = (cell, function)
            self._listeners[hook] = tuple(sorted((*self._listeners.get(hook, ()), added), key=lambda it: it[0].rank))

            def undo() -> None:
                self._listeners[hook] = tuple(it for it in self._listeners[hook] if it is not added)

            cell.defer(undo)

        return listen

    def emit(self, hook: Emit[T], value: T) -> None:
        for cell, listener in self._listeners.get(hook, ()):
            try:
                listener(value)
            except Exception:
                logger.exception("%s failed at %s", cell.path, hook.name)

    async def serial(self, hook: Serial[T], value: T, first: Callable[[], Awaitable[None]] | None = None) -> None:
        """`first` is awaited only if anyone listens."""
        await self._settled()
        if first and self._listeners.get(hook):
            await first()
            await self._settled()
        for cell, listener in self._listeners.get(hook, ()):
            try:
                await listener(value)
            except Exception:
                logger.exception("%s failed at %s", cell.path, hook.name)

    async def waterfall(self, hook: Waterfall[T, R], value: T, last: Next[T, R]) -> R:
        await self._settled()
        return await _descend(hook, self._listeners.get(hook, ()), value, last)


async def _descend(hook: Waterfall[T, R], listeners: tuple[_Listener, ...], value: T, last: Next[T, R]) -> R:
    if not listeners:
        return await last(value)
    cell, listener = listeners[0]
    answers: list[R] = []
    errors: list[Exception] = []

    async def rest(passed: T) -> R:
        if not isinstance(passed, type(value)):
            raise TypeError(f"next takes a {type(value).__name__}, not {passed!r}")
        if passed is not value:
            hook.check(passed)
        try:
            answers.append(await _descend(hook, listeners[1:], passed, last))
        except Exception as error:
            errors.append(error)
            raise
        return answers[-1]

    try:
        answer: R = await listener(value, rest)
        if not isinstance(answer, hook.returns):
            raise TypeError(f"the listener returned {answer!r}")
        if answer is not value and not any(answer is it for it in answers):
            hook.check(answer)
        return answer
    except Exception:
        if errors:
            raise errors[-1] from errors[-1].__cause__  # not this listener's failure
        logger.exception("%s failed at %s", cell.path, hook.name)
    if hook.on_failure:
        return hook.on_failure(cell.name)
    return answers[-1] if answers else await rest(value)  # what lies below never runs twice

"""The one mechanism for lifetimes: plugins and actors are both cells.

A cell waits for the services it needs and runs its body. When the body ends, crashes, is stopped or loses a
service, the cell withdraws what it provides, waits for its dependents, stops its children from the youngest
to the oldest and undoes its registrations. Then its restart policy says whether it goes round again.

Only a body is ever cancelled, never the nursery around it, so this order holds however the end comes.
"""

import contextlib
import inspect
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sized
from contextvars import ContextVar
from typing import Any, Literal

import trio

from callboard.supervisor.restart import TEMPORARY, Restart
from callboard.supervisor.services import Services

logger = logging.getLogger("callboard")

STOP_DEADLINE_S = 10.0
"""How long one dependent, child or undo may hold up the rest of a stop."""

Body = Callable[["Cell"], Awaitable[Any]]
_current: ContextVar["Cell"] = ContextVar("cell")


def current_cell() -> "Cell":
    return _current.get()


def sole(error: BaseException) -> BaseException:
    """The error itself, where nurseries have wrapped just one."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error


class Cell:
    def __init__(
        self,
        name: str,
        body: Body,
        parent: "Cell | None" = None,
        needs: tuple[type, ...] = (),
        restart: Restart = TEMPORARY,
        on_exit: Callable[["Cell"], None] | None = None,
    ) -> None:
        self.name, self.parent, self.needs, self.restart = name, parent, needs, restart
        self.services: Services = parent.services if parent else Services()
        self.children: dict[Cell, None] = {}
        self.position = 0
        """Of a row among the rows. It orders listeners, whichever started first."""
        self.restarts = 0
        self.mailbox: Sized | None = None
        self.starting = False
        """For a cell to set while it does not know yet whether it works. `doctor` waits for it."""
        self.note = ""
        """What `callboard status` and `doctor` say of it: set it while something is wrong."""
        self.state: Literal["waiting", "running", "stopping", "stopped", "failed"] = "waiting"
        self.result: Any = None
        self.error: BaseException | None = None
        self.ended = trio.Event()
        self._body, self._on_exit = body, on_exit
        self._scope = trio.CancelScope()
        self._nursery: trio.Nursery | None = None
        self._provided: list[type] = []
        self._withdrawn: trio.Event | None = None
        self._drains: list[Callable[[], Awaitable[None]]] = []
        self._undos: list[Callable[[], object]] = []
        self._crashes: list[float] = []
        self._interrupted = self._final = False

    @property
    def path(self) -> str:
        return f"{self.parent.path}/{self.name}" if self.parent else self.name

    @property
    def rank(self) -> int:
        return self.position or (self.parent.rank if self.parent else 0)

    @property
    def cancelled(self) -> bool:
        return self._final

    def walk(self) -> Iterator["Cell"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def spawn(
        self,
        name: str,
        body: Body,
        *,
        needs: tuple[type, ...] = (),
        restart: Restart = TEMPORARY,
        on_exit: Callable[["Cell"], None] | None = None,
    ) -> "Cell":
        """Start a child. Its end is told to `on_exit`; without one, its failure is this cell's crash."""
        if self._nursery is None:
            raise RuntimeError(f"{self.path} is not running")
        child = Cell(name, body, self, needs, restart, on_exit)
        self.children[child] = None
        self._nursery.start_soon(child._live, name=name)
        return child

    def provide(self, key: type, service: object) -> None:
        self.services.provide(key, service)
        self._provided.append(key)

    def defer(self, undo: Callable[[], object]) -> None:
        """Call `undo`, and await it if need be, when this run of the cell is over."""
        self._undos.append(undo)

    def on_drain(self, drain: Callable[[], Awaitable[None]]) -> None:
        """Await `drain` before an orderly stop, while the whole tree is still up. It keeps its own deadline."""
        self._drains.append(drain)

    def crash(self, error: BaseException) -> None:
        """End this run as though the body had raised `error`."""
        self.error = self.error or error
        self._interrupt()

    def cancel(self) -> None:
        """Begin to stop for good, without draining and without waiting."""
        self._final = True
        self._interrupt()

    async def stop(self) -> None:
        """Drain this cell and all below it at once, then stop it for good."""
        try:
            async with trio.open_nursery() as nursery:
                for cell in self.walk():
                    while cell._drains:
                        nursery.start_soon(cell._attempt, cell._drains.pop())
        finally:
            self.cancel()
        await self.ended.wait()

    def _interrupt(self) -> None:
        if self._interrupted:
            return
        self._interrupted = True
        if self._provided and self._nursery and self.state == "running":
            self._withdrawn = trio.Event()
            self._nursery.start_soon(self._withdraw)  # dependents need the body until they have stopped
        else:
            self._scope.cancel()

    async def _withdraw(self) -> None:
        self.state = "stopping"
        for key in reversed(self._provided):
            with self._deadline(f"the users of {key.__name__}"):
                await self.services.withdraw(key)
        self._scope.cancel()
        if self._withdrawn is not None:
            self._withdrawn.set()

    async def _live(self) -> None:
        _current.set(self)
        delay: float | None = 0
        while delay is not None and not self._final:
            self._scope, self._interrupted, self.error = trio.CancelScope(), False, None
            await self._run(delay)
            if self.error is None and self._interrupted:
                delay = 0  # a lost service is not this cell's fault
            elif self.error is None and self.restart.kind != "permanent":
                delay = None
            else:
                self.error = self.error or RuntimeError(f"{self.path} returned")
                self._crashes = [*self._crashes[-self.restart.budget :], trio.current_time()]
                delay = self.restart.delay(self._crashes)
                if delay is not None:
                    self.restarts += 1
                    logger.error("%s crashed and will restart", self.path, exc_info=self.error)
        self.state = "failed" if self.error else "stopped"
        self.ended.set()
        if self.parent:
            del self.parent.children[self]
            if self._on_exit:
                self._on_exit(self)
            elif self.error:
                self.parent.crash(self.error)

    async def _run(self, delay: float) -> None:
        self.state = "waiting"
        # Temporary cells are many and brief, so they share their parent's nursery. Children are waited for below.
        lent = self.parent._nursery if self.parent and self.restart is TEMPORARY else None
        async with contextlib.nullcontext(lent) if lent else trio.open_nursery() as self._nursery:
            try:
                with self._scope:
                    if delay:
                        await trio.sleep(delay)
                    if self.needs:
                        await self.services.acquire(self.needs, self._interrupt)
                    self.state = "running"
                    self.result = await self._body(self)
            except (Exception, SystemExit) as error:
                self.error = self.error or sole(error)
            if self._withdrawn is not None:
                await self._withdrawn.wait()
                self._withdrawn = None
            await self._withdraw()
            while self.children:
                for child in reversed(list(self.children)):
                    child.cancel()
                    with self._deadline(child.name):
                        await child.ended.wait()
        self._nursery = None
        while self._undos:
            with self._deadline("an undo"):
                await self._attempt(self._undos.pop())
        self._provided.clear()
        self._drains.clear()
        self.services.release(self._interrupt)

    async def _attempt(self, step: Callable[[], object]) -> None:
        try:
            if inspect.isawaitable(result := step()):
                await result
        except Exception:
            logger.exception("%s failed to clean up", self.path)

    @contextlib.contextmanager
    def _deadline(self, what: str) -> Iterator[None]:
        with trio.move_on_after(STOP_DEADLINE_S) as scope:
            yield
        if scope.cancelled_caught:
            logger.warning("%s is stopping, and has waited %g s for %s", self.path, STOP_DEADLINE_S, what)


@contextlib.asynccontextmanager
async def open_root(name: str, body: Body) -> AsyncIterator[Cell]:
    """Run a tree beside the `async with` block, and stop it in order on any exit, cancellation included.

    If the root fails, the block is cancelled and the root's error is raised.
    """
    root = Cell(name, body)

    async def live() -> None:
        with trio.CancelScope(shield=True):
            await root._live()
        if root.error:
            raise root.error

    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(live, name=name)
            try:
                yield root
            finally:
                with trio.CancelScope(shield=True):
                    await root.stop()
    except BaseExceptionGroup as group:
        error = sole(group)
        raise error from error.__cause__

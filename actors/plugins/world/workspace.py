"""A session's use of a machine, as requests to its workers."""

import contextlib
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any

import attrs
import trio

from callboard.actors.plugins.world.core import survey
from callboard.actors.plugins.world.pool import Pool, Worker
from callboard.actors.seams.world import Change, Exit, Lost, OnOutput, Page, Place, Program, Screen, WorldError
from callboard.storage.codec import dumps, structure
from callboard.supervisor.cell import sole
from callboard.supervisor.signal import Signal

WRITE_S = 60
"""How long a cancel waits for a write, which is never stopped halfway."""


class PooledTerminal:
    def __init__(self, worker: Worker, pool: Pool) -> None:
        self._worker, self._pool = worker, pool
        self._asked, self._answers, self._changed = 0, dict[int, Screen](), Signal()
        self._end: Screen | WorldError | None = None

    async def listen(self) -> None:
        try:
            while (message := await self._worker.receive()) and "screen" in message:
                self._answers = {message["number"]: Screen(message["screen"])}
                self._changed.notify()
        except Lost as crash:
            message = {"refusal": str(crash), "denied": False}
        if message is None:
            self._end = Lost(self._pool.launcher.loss())
        elif "refusal" in message:
            self._end = WorldError(message["refusal"], message["denied"])
        else:
            self._end = Screen(message["result"]["screen"], message["result"]["code"])
        self._changed.notify()

    async def exchange(self, keys: str, wait_s: float, until: str | None = None) -> Screen:
        self._asked += 1
        line = dumps({"number": self._asked, "keys": keys, "wait_s": wait_s, "until": until}) + b"\n"
        await self._changed.until(lambda: self._answers or self._end)  # before that, it would be read as a request
        with trio.move_on_after(WRITE_S, shield=True), contextlib.suppress(OSError):
            await self._worker.send(line)
        return await self._answer(self._asked)

    async def first(self) -> Screen:
        return await self._answer(0)

    async def ended(self) -> Screen:
        return await self._answer(-1)

    async def _answer(self, number: int) -> Screen:
        await self._changed.until(lambda: number in self._answers or self._end)
        if not isinstance(answer := self._answers.get(number) or self._end, Screen):
            assert answer
            raise answer
        return answer


@attrs.frozen(eq=False, repr=False)
class PooledWorkspace:
    _pool: Pool
    place: Place

    @property
    def remote(self) -> bool:
        return self._pool.remote

    async def resolve(self, path: str) -> str:
        return str(await self._file("resolve", path=path))

    async def read(self, path: str) -> str:
        return str(await self._file("read", path=path))

    async def page(self, path: str, offset: int | None, limit: int | None) -> Page:
        return structure(await self._file("page", path=path, offset=offset, limit=limit), Page)

    async def write(self, path: str, content: str, *, seen: dict[str, str], token: str | None) -> Change:
        return await self._change("write", path=path, content=content, seen=seen, token=token)

    async def edit(
        self, path: str, old: str, new: str, replace_all: bool, *, seen: dict[str, str], token: str | None
    ) -> Change:
        return await self._change("edit", path=path, old=old, new=new, replace_all=replace_all, seen=seen, token=token)

    async def glob(self, pattern: str, path: str | None) -> str:
        return str(await self._file("glob", pattern=pattern, path=path))

    async def grep(self, pattern: str, path: str | None, include: str | None) -> str:
        return str(await self._file("grep", pattern=pattern, path=path, include=include))

    async def survey(self, patterns: Sequence[str], folder: str | None = None) -> list[dict[str, str]]:
        if self.remote:
            return list(await self._file("survey", patterns=list(patterns), folder=folder))
        return survey.find(self.place.cwd, list(patterns), folder)

    async def stamps(self, suffixes: Sequence[str]) -> dict[str, str]:
        return dict(await self._file("stamps", suffixes=list(suffixes)))

    async def run(self, command: str, timeout_s: float | None, on_output: OnOutput, name: str) -> Exit:
        request = self._request("run", command=command, timeout_s=timeout_s, name=name)
        return structure(await self._pool.perform(request, on_output), Exit)

    def open_program(self, argv: Sequence[str], env: Mapping[str, str]) -> AbstractAsyncContextManager[Program]:
        return self._pool.open_program(self._request("program", argv=list(argv), cwd=self.place.cwd, env=dict(env)))

    @contextlib.asynccontextmanager
    async def open_terminal(self, command: str, wait_s: float) -> AsyncIterator[PooledTerminal]:
        exchange = {"number": 0, "keys": "", "wait_s": wait_s, "until": None}
        try:
            async with (
                self._pool.open_worker(self._request("terminal", program=command, exchange=exchange)) as worker,
                trio.open_nursery() as nursery,
            ):
                nursery.start_soon((terminal := PooledTerminal(worker, self._pool)).listen)
                yield terminal
                nursery.cancel_scope.cancel()
        except BaseExceptionGroup as group:
            raise sole(group) from None

    def _request(self, op: str, **args: object) -> dict[str, object]:
        place = {"session": self.place.session, "cwd": self.place.cwd, "permission": self.place.permission}
        return {"op": op, "place": place, "args": args}

    async def check(self) -> str:
        return str(await self._pool.perform(self._request("admit")))

    async def _file(self, op: str, **args: object) -> Any:
        async with self._pool.turn():
            return await self._pool.perform(self._request(op, **args))

    async def _change(self, op: str, **args: object) -> Change:
        await self._pool.launcher.ready()  # which a cancel must not have to wait for
        async with self._pool.turn():
            with trio.move_on_after(WRITE_S, shield=True):
                return structure(await self._pool.perform(self._request(op, **args)), Change)
        raise WorldError(f"The file system has not answered in {WRITE_S} s. The change may or may not be made.")

"""The runtime's end of the launcher and its workers."""

import base64
import contextlib
import socket
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any

import orjson
import trio

from callboard.actors.plugins.world.launchers import STOP_S, Launcher, Link
from callboard.actors.seams.world import Lost, OnOutput, WorldError
from callboard.storage.codec import dumps

IDLE_WORKERS = 4
FILE_OPERATIONS = 32
"""At once, over all sessions of a machine. Each is a process."""
STDERR_TAIL = 2000


class Worker:
    def __init__(self, line: socket.socket) -> None:
        self.line = line
        self._buffer = bytearray()

    async def send(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[self.line.send(rest) :]
            except BlockingIOError:
                await trio.lowlevel.wait_writable(self.line)

    async def receive(self) -> dict[str, Any] | None:
        searched = 0
        while (end := self._buffer.find(b"\n", searched)) < 0:
            searched = len(self._buffer)
            await trio.lowlevel.wait_readable(self.line)
            try:
                data = self.line.recv(1 << 18)
            except ConnectionError:
                return None
            if not data:
                return None
            self._buffer += data
        message: dict[str, Any] = orjson.loads(self._buffer[:end])
        del self._buffer[: end + 1]
        if "crash" in message:
            raise Lost(f"The process that was doing this failed: {message['crash']}.")
        return message


class Relay:
    """A program at the far end of a worker's line."""

    def __init__(self, worker: Worker, launcher: Launcher) -> None:
        self._worker, self._launcher, self._stderr = worker, launcher, b""

    @property
    def stderr(self) -> str:
        return self._stderr.decode(errors="replace").strip()

    async def send(self, data: bytes) -> None:
        with contextlib.suppress(ConnectionError):
            await self._worker.send(data)

    async def receive(self) -> bytes:
        while (message := await self._worker.receive()) and "stderr" in message:
            self._stderr += base64.b64decode(message["stderr"])
            if len(self._stderr) > STDERR_TAIL:  # cut between words, since half a secret cannot be recognised
                self._stderr = b"".join(self._stderr[-STDERR_TAIL:].split(None, 1)[1:])
        if message is None:
            raise Lost(self._launcher.loss())
        if "stdout" in message:
            return base64.b64decode(message["stdout"])
        raise WorldError(message.get("refusal") or f"It exited with code {message['result']}.")


class Pool:
    def __init__(self, launcher: Launcher) -> None:
        self.launcher, self.remote = launcher, isinstance(launcher, Link)
        self._turns = trio.CapacityLimiter(FILE_OPERATIONS)
        self.used = False
        """Since it was last closed."""
        self._idle: list[Worker] = []
        self._busy, self._used_at = 0, trio.current_time()
        self._description: Any = None

    @property
    def idle_s(self) -> float:
        return 0 if self._busy else trio.current_time() - self._used_at

    @contextlib.asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """For a file operation. With room no other task goes first, so the worker is busy while they run."""
        try:
            self._turns.acquire_nowait()
        except trio.WouldBlock:
            await self._turns.acquire()
        try:
            yield
        finally:
            self._turns.release()

    async def describe(self) -> Any:
        self._description = self._description or await self.perform({"op": "sandbox", "place": None, "args": {}})
        return self._description

    async def perform(self, request: Mapping[str, object], on_output: OnOutput | None = None) -> Any:
        await trio.lowlevel.checkpoint_if_cancelled()
        with self._using():
            worker, answer = await self._take(), None
            try:
                with contextlib.suppress(ConnectionError):
                    await worker.send(dumps(request) + b"\n")
                    answer = await _answer(worker, on_output)
            except trio.Cancelled:
                with trio.move_on_after(STOP_S, shield=True), contextlib.suppress(OSError, Lost):
                    worker.line.shutdown(socket.SHUT_WR)
                    await _answer(worker, on_output)
                raise
            finally:
                if answer and len(self._idle) < IDLE_WORKERS:
                    self._idle.append(worker)
                else:
                    worker.line.close()
        if answer is None:
            raise Lost(self.launcher.loss())
        if "refusal" in answer:
            raise WorldError(answer["refusal"], answer["denied"])
        return answer["result"]

    @contextlib.asynccontextmanager
    async def open_worker(self, request: Mapping[str, object]) -> AsyncIterator[Worker]:
        """For a request after which the line is the program's. When the block is left, its processes are gone."""
        with self._using():
            worker = await self._take()
            try:
                with contextlib.suppress(ConnectionError):
                    await worker.send(dumps(request) + b"\n")
                yield worker
            finally:
                with worker.line, trio.move_on_after(STOP_S, shield=True), contextlib.suppress(OSError, Lost):
                    worker.line.shutdown(socket.SHUT_WR)
                    while await worker.receive():
                        pass

    @contextlib.asynccontextmanager
    async def open_program(self, request: Mapping[str, object]) -> AsyncIterator[Relay]:
        async with self.open_worker(request) as worker:
            await (relay := Relay(worker, self.launcher)).receive()  # it has started
            try:
                yield relay
            finally:
                with trio.move_on_after(STOP_S, shield=True), contextlib.suppress(OSError, WorldError):
                    worker.line.shutdown(socket.SHUT_WR)
                    while True:
                        await relay.receive()  # for its last words

    async def aclose(self) -> None:
        self.used = False
        while self._idle:
            self._idle.pop().line.close()
        await self.launcher.aclose()

    @contextlib.contextmanager
    def _using(self) -> Iterator[None]:
        self._busy, self.used = self._busy + 1, True
        try:
            yield
        finally:
            self._busy, self._used_at = self._busy - 1, trio.current_time()

    async def _take(self) -> Worker:
        while self._idle:
            worker = self._idle.pop()
            try:
                worker.line.recv(1)
            except BlockingIOError:
                return worker
            except ConnectionError:
                pass
            worker.line.close()  # it died while it waited
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        with theirs:
            try:
                await self.launcher.hand_over(theirs)
            except BaseException:
                ours.close()
                raise
        return Worker(ours)


async def _answer(worker: Worker, on_output: OnOutput | None) -> dict[str, Any] | None:
    while (message := await worker.receive()) and "output" in message:
        if on_output:
            await on_output(message["output"])
    return message

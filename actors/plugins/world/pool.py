"""The runtime's end of the launcher and its workers."""

import base64
import contextlib
import os
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping
from typing import Any

import orjson
import trio

import callboard
from callboard.actors.seams.world import OnOutput, WorldError
from callboard.storage.codec import dumps

IDLE_WORKERS = 4
STOP_S = 5
"""How long a cancel waits to hear that the processes are gone."""
STDERR_TAIL = 2000

# Isolated, so that nothing in the workspace or the environment is imported.
_START = "import sys; sys.path += sys.argv[2:]; from {0} import main; main()"
_LAUNCHER = "callboard.actors.plugins.world.core.launcher"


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
        return message


class Relay:
    """A program at the far end of a worker's line."""

    def __init__(self, worker: Worker) -> None:
        self._worker, self._stderr = worker, b""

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
            raise WorldError("The process that owned it died.")
        if "stdout" in message:
            return base64.b64decode(message["stdout"])
        raise WorldError(message.get("refusal") or f"It exited with code {message['result']}.")


class Pool:
    """The launcher starts with the first operation, so a session that uses no tool costs no process."""

    def __init__(self, settings: Mapping[str, object], environment: Mapping[str, str]) -> None:
        self._settings, self._environment = settings, environment
        self._launcher: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._idle: list[Worker] = []

    async def perform(self, request: Mapping[str, object], on_output: OnOutput | None = None) -> Any:
        await trio.lowlevel.checkpoint_if_cancelled()
        worker, answer = await self._take(), None
        try:
            with contextlib.suppress(ConnectionError):
                await worker.send(dumps(request) + b"\n")
                answer = await _answer(worker, on_output)
        except trio.Cancelled:
            with trio.move_on_after(STOP_S, shield=True), contextlib.suppress(OSError):
                worker.line.shutdown(socket.SHUT_WR)
                await _answer(worker, on_output)
            raise
        finally:
            if answer and len(self._idle) < IDLE_WORKERS:
                self._idle.append(worker)
            else:
                worker.line.close()
        if answer is None:
            raise WorldError("The process that was doing this died. How far it got is unknown.")
        if "refusal" in answer:
            raise WorldError(answer["refusal"], answer["denied"])
        return answer["result"]

    @contextlib.asynccontextmanager
    async def open_program(self, args: Mapping[str, object]) -> AsyncIterator[Relay]:
        relay = Relay(worker := await self._take())
        try:
            await relay.send(dumps({"op": "program", "place": None, "args": args}) + b"\n")
            await relay.receive()  # it has started, and from here on the line is its input
            yield relay
        finally:
            with worker.line, trio.move_on_after(STOP_S, shield=True), contextlib.suppress(OSError, WorldError):
                worker.line.shutdown(socket.SHUT_WR)
                while True:
                    await relay.receive()

    async def aclose(self) -> None:
        while self._idle:
            self._idle.pop().line.close()
        if self._launcher:
            (process, line), self._launcher = self._launcher, None
            line.close()
            with trio.move_on_after(STOP_S):
                while process.poll() is None:
                    await trio.to_thread.run_sync(_wait_briefly, process)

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
                await self._hand_over(theirs)
            except BaseException:
                ours.close()
                raise
        return Worker(ours)

    async def _hand_over(self, theirs: socket.socket) -> None:
        while True:
            if self._launcher and self._launcher[0].poll() is not None:
                self._launcher[1].close()
                self._launcher = None
            self._launcher = self._launcher or self._launch()
            try:
                socket.send_fds(self._launcher[1], [b"w"], [theirs.fileno()])
            except BlockingIOError:
                await trio.sleep(0.005)
            else:
                return

    def _launch(self) -> tuple[subprocess.Popen[bytes], socket.socket]:
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        roots = [os.path.dirname(os.path.dirname(module.__file__ or "")) for module in (callboard, trio)]
        argv = [
            sys.executable,
            "-I",
            "-S",
            "-X",
            "utf8",
            "-c",
            _START.format(_LAUNCHER),
            dumps(self._settings).decode(),
        ]
        with theirs:
            process = subprocess.Popen(
                [*argv, *roots],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                cwd="/",
                env=self._environment,
                start_new_session=True,  # out of reach of Ctrl-C, and of a kill of the runtime's group
            )
        return process, ours


async def _answer(worker: Worker, on_output: OnOutput | None) -> dict[str, Any] | None:
    while (message := await worker.receive()) and "output" in message:
        if on_output:
            await on_output(message["output"])
    return message


def _wait_briefly(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(0.2)

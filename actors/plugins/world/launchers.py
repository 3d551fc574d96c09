"""The process that turns a socket into a worker: a launcher here, or the near end of a link to one elsewhere."""

import contextlib
import logging
import os
import socket
import subprocess
import sys
from collections.abc import Mapping

import trio

import callboard
from callboard.actors.seams.world import Unreachable
from callboard.storage.codec import dumps

logger = logging.getLogger("callboard")

STOP_S = 5
"""How long to wait to hear that processes are gone."""
FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.25, 30
# Isolated, so that nothing in the workspace or the environment is imported.
_START = "import sys; sys.path += sys.argv[2:]; from callboard.actors.plugins.world.core.{} import main; main()"


class Launcher:
    """It starts with the first operation, so a session that uses no tool costs no process."""

    module = "launcher"

    def __init__(self, settings: Mapping[str, object], environment: Mapping[str, str]) -> None:
        self._settings, self._environment = settings, environment
        self._line: socket.socket | None = None
        self._processes: list[subprocess.Popen[bytes]] = []

    async def ready(self) -> socket.socket:
        if self._line and self._processes[-1].poll() is not None:
            self.hang_up()
        return self._line or self._launch()

    async def hand_over(self, theirs: socket.socket) -> None:
        while True:
            line = await self.ready()
            try:
                socket.send_fds(line, [b"w"], [theirs.fileno()])
            except (BlockingIOError, ConnectionError):
                await trio.sleep(0.005)
            else:
                return

    def loss(self) -> str:
        return "The process that was doing this died."

    def hang_up(self) -> None:
        if self._line:
            trio.lowlevel.notify_closing(self._line)
            self._line.close()
        self._line = None

    async def aclose(self) -> None:
        self.hang_up()
        with trio.move_on_after(STOP_S):
            for process in self._processes:
                while process.poll() is None:
                    await trio.to_thread.run_sync(_wait_briefly, process)

    def _launch(self) -> socket.socket:
        self._line, theirs = socket.socketpair()
        self._line.setblocking(False)
        roots = [os.path.dirname(os.path.dirname(module.__file__ or "")) for module in (callboard, trio)]
        start = [sys.executable, "-I", "-S", "-X", "utf8", "-c", _START.format(self.module)]
        with theirs:
            process = subprocess.Popen(
                [*start, dumps(self._settings).decode(), *roots],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                cwd="/",
                env=self._environment,
                start_new_session=True,  # out of reach of Ctrl-C, and of a kill of the runtime's group
            )
        self._processes = [*(it for it in self._processes if it.poll() is None), process]
        return self._line


class Link(Launcher):
    module = "near"

    def __init__(self, settings: Mapping[str, object], environment: Mapping[str, str], name: str, patience_s: float):
        super().__init__(settings, environment)
        self._name, self._patience_s = name, patience_s
        self._turn = trio.Lock()
        self._up, self._worked, self._why = False, False, ""
        self._pause, self._not_before, self._patient_until = FIRST_PAUSE_S, 0.0, 0.0

    async def ready(self) -> socket.socket:
        """One that has worked is tried again and again, for a while. After that, each call makes one attempt."""
        self._hear()
        if self._up and self._line:
            return self._line
        async with self._turn:
            while not (self._up and self._line):
                await trio.sleep_until(self._not_before if self._line is None else 0)
                await trio.lowlevel.wait_readable(self._line or self._launch())
                self._hear()
                if not self._line and trio.current_time() >= self._patient_until:
                    raise Unreachable(f"There is no link to {self._name}. {self._why}")
            return self._line

    def loss(self) -> str:
        self._hear()
        return super().loss() if self._up else f"The link to {self._name} was lost. {self._why}".strip()

    def hang_up(self) -> None:
        self._up = False
        super().hang_up()

    def _hear(self) -> None:
        try:
            said = self._line.recv(4096) if self._line else None
        except BlockingIOError:
            return
        except ConnectionError:
            said = b""
        if said == b"ready\n":
            self._up, self._worked, self._pause = True, True, FIRST_PAUSE_S
        elif said is not None:
            self._why = said.removeprefix(b"ready\n").decode(errors="replace").strip()
            logger.warning("There is no link to %s. %s", self._name, self._why)
            now = trio.current_time()
            if self._worked:
                self._worked, self._patient_until = False, now + self._patience_s
            self._not_before = max(now + FIRST_PAUSE_S, min(now + self._pause, self._patient_until))
            self._pause = min(2 * self._pause, LONGEST_PAUSE_S)
            self.hang_up()


def _wait_briefly(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(0.2)

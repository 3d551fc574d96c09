"""One configured server: the tools that it offers, and the cell that keeps it connected."""

import functools
import importlib
import logging
import math
from typing import TYPE_CHECKING

import trio

from callboard.actors.plugins.integrations.mcp.config import Config
from callboard.actors.plugins.integrations.mcp.entries import Address, Command
from callboard.actors.plugins.integrations.mcp.listing import Listed, Memory
from callboard.actors.seams.tools import Call, Effect, Tool
from callboard.actors.seams.world import World
from callboard.storage.events import Json, Result
from callboard.storage.secrets import Secrets, Sieve
from callboard.supervisor.cell import Cell
from callboard.supervisor.signal import Signal

if TYPE_CHECKING:
    from callboard.actors.plugins.integrations.mcp.connection import Connection

logger = logging.getLogger("callboard")

FIRST_DELAY_S = 0.5
LONGEST_DELAY_S = 30.0


class Server:
    def __init__(
        self, name: str, target: Command | Address, memory: Memory, config: Config, world: World, secrets: Secrets
    ) -> None:
        self.name, self.target = name, target
        self.tools: tuple[Tool, ...] = ()
        self._memory, self._config, self._world, self._secrets = memory, config, world, secrets
        self._listed: tuple[Listed, ...] | None = None
        self._connection: Connection | None = None
        self._changed, self._pause = Signal(), trio.CancelScope()
        self._losses, self._why = 0, ""
        self._awaited_until = math.inf
        self._retired = False
        self._offer(memory.load())

    async def run(self, cell: Cell) -> None:
        def on_tools(listed: tuple[Listed, ...]) -> None:
            cell.note, cell.starting = "", False
            if listed != self._listed:  # the same in another order of keys would only empty the provider's cache
                self._offer(listed)
                self._memory.save(listed)
            self._changed.notify()

        cell.starting = True
        module = await trio.to_thread.run_sync(
            importlib.import_module, f"{__package__}.connection", abandon_on_cancel=True
        )
        self._awaited_until = trio.current_time() + self._config.first_wait_s
        self._changed.notify()
        delay = FIRST_DELAY_S
        while True:
            began = trio.current_time()
            self._connection = connection = module.Connection(self.name, self._config.connect_timeout_s, on_tools)
            why = Sieve(self._secrets).sift(await connection.serve(self.target, self._world) + " ")
            self._lose(" ".join(why.split()))
            if not cell.note:
                logger.warning("The MCP server %r is down, and will be tried again. %s", self.name, self._why)
                if trio.current_time() - began > LONGEST_DELAY_S:  # one that dies soon after each start backs off too
                    delay = FIRST_DELAY_S
            cell.note, cell.starting = f"Down. {self._why}", False
            with trio.move_on_after(delay) as self._pause:
                await trio.sleep_forever()
            delay = min(2 * delay, LONGEST_DELAY_S)

    def retire(self) -> None:
        """Its cell has ended, so nobody may wait for it."""
        self._retired = True
        self._lose("It was stopped.")

    async def known(self) -> None:
        """Wait, if nothing is known of its tools, for the outcome of its first start."""

        def settled() -> bool:
            return self._listed is not None or self._losses > 0

        await self._changed.until(lambda: settled() or self._awaited_until < math.inf)
        with trio.move_on_at(self._awaited_until):
            await self._changed.until(settled)
        if not settled():  # remembered, or a server that never answers would hold up every `callboard run`
            logger.warning("The MCP server %r is slow to start. Its tools will be offered once it has.", self.name)
            self._offer(())
            self._memory.save(())

    def _offer(self, listed: tuple[Listed, ...] | None) -> None:
        self._listed = listed
        # A hint is the server's word. It may let calls overlap, but never skips an approval or repeats a call.
        self.tools = tuple(
            Tool(it.schema, dict, functools.partial(self._call, it.name), Effect.ANYTHING, it.read_only, None, None)
            for it in listed or ()
        )

    def _lose(self, why: str) -> None:
        self._losses, self._why = self._losses + 1, why
        self._changed.notify()

    async def _call(self, tool: str, arguments: Json, _: Call) -> Result:
        server, sent = f"The MCP server {self.name!r}", False
        with trio.move_on_after(self._config.call_timeout_s):
            for _attempt in range(2):
                if (connection := await self._connected()) is None:
                    break
                losses, sent = self._losses, True
                try:
                    if result := await connection.call(tool, arguments):
                        return result
                except ConnectionResetError:  # it has restarted, and did not know us
                    sent = False
                await self._lost_since(losses)
                if sent:
                    return Result(f"{server} was lost during the call, which may have run. {self._why}", "error")
            return Result(f"{server} is down, so the call was not run. {self._why}", "error")
        outcome = "was cancelled, and may have run" if sent else "was not run"
        return Result(f"{server} timed out after {self._config.call_timeout_s:g} s. The call {outcome}.", "error")

    async def _lost_since(self, losses: int) -> None:
        await self._changed.until(lambda: self._losses > losses)

    async def _connected(self) -> "Connection | None":
        """A call is worth a try at once, however long the pause between tries has grown."""

        def ready() -> "Connection | None":
            return self._connection if self._connection and self._connection.open else None

        losses = self._losses
        self._pause.cancel()
        await self._changed.until(lambda: ready() or self._losses > losses or self._retired)
        return ready()

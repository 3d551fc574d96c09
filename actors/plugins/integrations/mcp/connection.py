"""One connection to one server, from the handshake until it is lost. This module is slow to import."""

import contextlib
import importlib.metadata
import logging
import math
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn

import trio
from mcp import Client, types
from mcp.client.subscriptions import ListenNotSupportedError
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from callboard.actors.plugins.integrations.mcp.entries import Address, Command
from callboard.actors.plugins.integrations.mcp.listing import Listed
from callboard.actors.plugins.integrations.mcp.results import result_of
from callboard.actors.plugins.integrations.mcp.schemas import tool_schema
from callboard.actors.plugins.integrations.mcp.transports import open_http, open_stdio
from callboard.actors.seams.world import Program, World
from callboard.storage.events import Json, Result
from callboard.supervisor.signal import Signal

MOST_PAGES = 100
RELIST_S = 0.2
"""The least time between two listings, however often a server says that its tools have changed."""
CHECK_S = 30.0
"""The most, over HTTP, where a server can die or restart without a sign."""

logging.getLogger("mcp").setLevel(logging.CRITICAL)  # it logs tracebacks for what is reported here in a line
_US = types.Implementation(name="callboard", version=importlib.metadata.version("callboard"))


class Connection:
    _client: Client
    _nursery: trio.Nursery

    def __init__(self, name: str, connect_s: float, on_tools: Callable[[tuple[Listed, ...]], None]) -> None:
        self._name, self._connect_s, self._on_tools = name, connect_s, on_tools
        self._stale, self._changed = True, Signal()
        self._program: Program | None = None
        self._odd_schemas: dict[str, Any] = {}
        self.open = False

    async def serve(self, target: Command | Address, world: World) -> str:
        """Keep the connection for as long as it lasts, and return why it ended."""
        why = f"It did not answer within {self._connect_s:g} s."
        try:
            with trio.move_on_after(self._connect_s) as deadline:
                async with contextlib.AsyncExitStack() as stack:
                    if isinstance(target, Command):
                        program = world.open_program(target.argv, target.cwd, target.env)
                        self._program = await stack.enter_async_context(program)
                        transport = open_stdio(self._program)
                    else:
                        transport = open_http(target)
                    client = Client(
                        transport,
                        message_handler=self._hear,
                        middleware=[self._spare],
                        client_info=_US,
                        validate_tool_results=False,
                    )
                    async with client as self._client, trio.open_nursery() as self._nursery:
                        await self._follow(deadline, CHECK_S if isinstance(target, Address) else math.inf)
        except Exception as error:
            why = _explain(error)
        said = self._program.stderr if self._program else ""
        return f"{why} Its last words: {said}" if said else why

    async def call(self, tool: str, arguments: Json) -> Result | None:
        """None if the connection is lost first. Raises ConnectionResetError if the call surely did not begin."""
        scope, done = trio.CancelScope(), trio.Event()
        outcome: Result | None = None
        forgotten = False

        # In the connection's task, so that telling a stuck server of a cancel does not hold up the cancel.
        async def ask() -> None:
            nonlocal outcome, forgotten
            try:
                with scope:
                    outcome = result_of(await self._client.call_tool(tool, arguments))
            except (ConnectionClosedError, SessionNotFoundError) as error:
                self.open, forgotten = False, isinstance(error, SessionNotFoundError)
                raise
            except Exception as error:
                outcome = Result(f"The MCP server {self._name!r} failed the call: {_explain(error)}", "error")
            finally:
                done.set()

        self._nursery.start_soon(ask)
        try:
            await done.wait()
        finally:
            scope.cancel()
        if forgotten:
            raise ConnectionResetError
        return outcome

    async def _follow(self, deadline: trio.CancelScope, check_s: float) -> NoReturn:
        try:
            offers = self._client.server_capabilities.tools
            if offers and offers.list_changed:
                await self._nursery.start(self._listen)
            while True:
                self._stale = False
                deadline.relative_deadline = self._connect_s
                tools = await self._list() if offers else ()
                deadline.relative_deadline = math.inf
                self.open = True
                self._on_tools(tools)
                await trio.sleep(RELIST_S)
                with trio.move_on_after(check_s):
                    await self._changed.until(lambda: self._stale)
        finally:
            self.open = False

    async def _listen(self, task_status: trio.TaskStatus[None]) -> None:
        """Newer servers tell of changes only to those who ask; older ones tell `_hear` anyway."""
        async with contextlib.AsyncExitStack() as stack:
            try:
                news = await stack.enter_async_context(self._client.listen(tools_list_changed=True))
            except (ListenNotSupportedError, MCPError):
                task_status.started()
                return
            task_status.started()
            async for _ in news:
                self._relist()
        raise ConnectionError("It closed its stream of changes.")

    async def _hear(self, message: Any) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._relist()

    async def _spare(self, message: Any, send: Callable[[Any], Awaitable[Json]]) -> Json:
        """The package refuses a whole list for one schema that is no object, so those are set aside."""
        answer = await send(message)
        for tool in answer.get("tools", ()) if message.method == "tools/list" else ():
            tool.pop("outputSchema", None)
            if not _plain(tool.get("inputSchema")):
                self._odd_schemas[tool["name"]] = tool.get("inputSchema") or {}
                tool["inputSchema"] = {"type": "object"}
        return answer

    def _relist(self) -> None:
        self._stale = True
        self._changed.notify()

    async def _list(self) -> tuple[Listed, ...]:
        found: dict[str, types.Tool] = {}
        cursor, self._odd_schemas = None, {}
        for _ in range(MOST_PAGES):
            page = await self._client.list_tools(cursor=cursor)
            found |= {tool.name: tool for tool in page.tools}
            if not (cursor := page.next_cursor):
                break
        # Checking schemas takes milliseconds each.
        return await trio.to_thread.run_sync(lambda: tuple(self._listed(found[name]) for name in sorted(found)))

    def _listed(self, tool: types.Tool) -> Listed:
        given = self._odd_schemas.get(tool.name, tool.input_schema)
        schema = tool_schema(self._name, tool.name, tool.description or tool.title or "", given)
        return Listed(tool.name, schema, bool(tool.annotations and tool.annotations.read_only_hint))


def _plain(schema: Any) -> bool:
    match schema:
        case {"type": "object"} if isinstance(properties := schema.get("properties", {}), dict):
            return isinstance(schema.get("required", []), list) and all(
                isinstance(it, dict) for it in properties.values()
            )
    return False


def _explain(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):  # a closed connection is only the effect of any other
        error = min(error.exceptions, key=lambda it: isinstance(it, ConnectionClosedError))
    return f"{(str(error) or type(error).__name__)[:2000].rstrip('.')}."

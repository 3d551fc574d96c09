"""Definitions, references and diagnostics, from the language servers that are configured."""

from typing import TYPE_CHECKING, Annotated, Literal

import attrs
from attrs.validators import gt, min_len

from callboard.actors.seams.tools import FS_ACCESS, Allow, Call, Deny, Effect, FileAccess, Tools
from callboard.actors.seams.world import Place
from callboard.storage.events import Json
from callboard.supervisor.cell import Cell
from callboard.supervisor.compose import plugin
from callboard.supervisor.hooks import Hooks
from callboard.supervisor.refusal import Refused

if TYPE_CHECKING:
    from callboard.actors.plugins.tools.language_server import LanguageServer

MOST_SERVERS = 8
"""Past this, the one that has been idle longest makes room."""


@attrs.frozen(eq=False, repr=False)
class Language:
    command: list[str] = attrs.field(validator=min_len(1))
    """It runs in the session's world, and unless the session has full access it can only read."""
    extensions: list[str] = attrs.field(validator=min_len(1))
    """Such as `.py`."""
    language_id: str | None = None
    """The `languageId` of all its files. By default each file's comes from its extension."""
    env: dict[str, str] = attrs.Factory(dict)
    options: Json = attrs.Factory(dict)
    """Its `initializationOptions`."""
    timeout_s: float = attrs.field(default=60, validator=gt(0))
    """For one call."""
    idle_s: float = attrs.field(default=600, validator=gt(0))
    """How long it outlasts its last call."""


@attrs.frozen(eq=False, repr=False)
class Query:
    """Ask a language server where a symbol is defined or used, which is more exact than grep, or for the errors and
    warnings in a file."""

    operation: Literal["definition", "references", "diagnostics"]
    file_path: str
    line: Annotated[int | None, "The line that has the symbol, counted from 1."] = None
    symbol: Annotated[str | None, "As it is written on that line."] = None


@plugin
async def lsp(cell: Cell, config: dict[str, Language], tools: Tools, hooks: Hooks) -> None:
    if not config:
        return
    servers: dict[tuple[Place, str], LanguageServer] = {}

    async def allow(_: FileAccess) -> Allow:
        return Allow()

    def server(call: Call, name: str) -> "LanguageServer":
        from callboard.actors.plugins.tools.language_server import LanguageServer

        if (found := servers.pop(key := (call.world.place, name), None)) is None or found.over:
            for old in [key for key, it in servers.items() if it.over or not it.busy][
                : max(0, len(servers) + 1 - MOST_SERVERS)
            ]:
                servers.pop(old).stop()
            found = LanguageServer(name, config[name], call.world)
            cell.spawn(f"{name} ({call.world.place.session})", found.run)
        servers[key] = found
        return found

    @tools.register(Query, name="lsp", effect=Effect.READS)
    async def query(args: Query, call: Call) -> str:
        if isinstance(
            verdict := await hooks.waterfall(FS_ACCESS, FileAccess(call, args.file_path, False), allow), Deny
        ):
            raise Refused("denied", verdict.reason)
        for name, language in config.items():
            if args.file_path.endswith(tuple(language.extensions)):
                return await server(call, name).answer(args)
        known = ", ".join(it for language in config.values() for it in language.extensions)
        raise Refused("invalid", f"There are language servers only for {known}.")

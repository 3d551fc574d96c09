"""The tools with which the model searches and reads the other sessions of its folder."""

import time
from typing import Annotated

import attrs

from callboard.actors.plugins.context.narration import narrate
from callboard.actors.seams.tools import Call, Effect, Tools
from callboard.storage.events import AssistantMessage, ToolResult, UserMessage
from callboard.storage.log import Log
from callboard.storage.rows import END
from callboard.supervisor.compose import plugin
from callboard.supervisor.refusal import Refused

HITS = 20
PAGE = 40_000
"""Characters."""


@attrs.frozen(eq=False, repr=False)
class Search:
    """Search what was said and done in past sessions of this folder. With no query, list the latest of them."""

    query: Annotated[str, "Words that must all be there. Put a phrase in double quotes."] = ""


@attrs.frozen(eq=False, repr=False)
class Read:
    """Read a past session of this folder, or a child's."""

    session: str
    start: Annotated[int, "The number of the event to start at."] = 1
    skip: Annotated[int, "Characters of that event to skip, as when you are told to."] = 0


def _day(at: float) -> str:
    return time.strftime("%Y-%m-%d", time.localtime(at))


@plugin
async def recall(tools: Tools, log: Log) -> None:
    @tools.register(Search, effect=Effect.READS)
    async def session_search(args: Search, call: Call) -> str:
        from callboard.storage.search import search

        cwd, own = call.agent.summary.cwd, call.agent.summary.session
        if not args.query.strip():
            lines = [
                f"{it.session} {_day(it.updated)} {it.title}" for it in log.sessions(HITS, cwd=cwd) if it.session != own
            ]
        else:
            hits = await search(log, args.query, HITS, beside=own)
            lines = [f"{it.session} event {it.seq}, {_day(it.time)}, “{it.title}”: {it.snippet}" for it in hits]
        return "\n".join(lines) or "Nothing was found."

    @tools.register(Read, effect=Effect.READS)
    async def session_read(args: Read, call: Call) -> str:
        if not (found := log.reader.summaries("session = ? AND cwd = ?", args.session, call.agent.summary.cwd)):
            raise Refused("not_found", f"This folder has no session {args.session!r}. session_search finds them.")
        parts, room, after = list[str](), PAGE, min(max(args.start - 1, 0), END)
        for page in log.reader.of_types(found[0][0], after, END, (UserMessage, AssistantMessage, ToolResult)):
            for entry in page:
                event, skip = entry.event(), max(args.skip, 0) * (entry.seq == args.start)
                if isinstance(event, UserMessage | AssistantMessage | ToolResult) and (text := narrate([event])[skip:]):
                    parts.append(f"#{entry.seq} {text[:room]}")
                    if len(text) > room:
                        return "\n\n".join([*parts, f"[Go on with start={entry.seq} and skip={skip + room}.]"])
                    room -= len(text)
        return "\n\n".join(parts) or "There is nothing from there on."

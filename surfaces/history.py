"""What the command line and the websocket both make of stored sessions: exports, imports, explanations and usage."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

import attrs
import trio

from callboard.actors.fork import adopt
from callboard.actors.seams.agent import Sessions
from callboard.actors.seams.models import Models
from callboard.actors.state import IllegalEvent, State, apply, replay
from callboard.storage import spending
from callboard.storage.codec import decode, dumps, parse_json, structure
from callboard.storage.events import PERMISSIONS, Damaged, Event, Json, Settings
from callboard.storage.ledger import without_path
from callboard.storage.log import Log
from callboard.storage.requests import difference, requests
from callboard.supervisor.compose import Tree
from callboard.supervisor.refusal import Refused
from callboard.surfaces.markdown import markdown
from callboard.surfaces.protocol.daemon import UsageLine
from callboard.surfaces.protocol.sessions import Explanation

LARGEST = 1 << 30
"""Characters in a file to import."""


@attrs.frozen
class Line:
    seq: int
    type: str = attrs.field(validator=attrs.validators.matches_re(r"[a-zA-Z0-9_./-]{1,100}"))
    time: float
    data: Json
    session: str = ""


def export(log: Log, session: str, form: str) -> Iterator[str]:
    summary, key, seq = log.summary(session), log.reader.key(session), 0
    if form == "markdown":
        events = (entry.event() for page in log.reader.history(key) for entry in page)
        yield from (block + "\n\n" for block in markdown(summary, events))
        return
    while page := log.reader.page(key, seq):
        yield b"".join(entry.line(session) for entry in page).decode()
        seq = page[-1].seq


async def bring(tree: Tree, texts: Iterable[str], cwd: str | None, source: str) -> str:
    """Make a session of exported lines. Its own folder need not be here, but one that is given must."""
    try:
        lines, events, state = await trio.to_thread.run_sync(_read, texts, abandon_on_cancel=True)
    except Refused as refusal:
        raise Refused("invalid", f"Nothing was imported from {source}: {refusal}") from None
    if cwd is not None and not (os.path.isabs(cwd) and os.path.isdir(cwd)):
        raise Refused("invalid", f"{cwd} is not a folder.")
    # A file must not grant itself more than a new session would get.
    permission = min(state.settings.permission, tree[Sessions].permission, key=PERMISSIONS.index)
    wanted = lines[0].session if re.fullmatch(r"[a-zA-Z0-9_]{16,64}", lines[0].session) else None
    settings = Settings(
        os.path.realpath((cwd or state.settings.cwd).replace("\0", "")), state.settings.model, permission
    )
    return await adopt(tree[Log], wanted, events, [line.time for line in lines], state, settings)


def _read(texts: Iterable[str]) -> tuple[list[Line], list[Event], State]:
    lines: list[Line] = []
    events: list[Event] = []
    state, size, fold = None, 0, apply
    for number, text in enumerate(texts, 1):
        if (size := size + len(text)) > LARGEST:
            raise Refused("invalid", f"it is over the limit of {LARGEST:,} characters.")
        if not text.strip():
            continue
        try:
            line = structure(parse_json(text), Line)
            if line.seq != len(lines) + 1:
                raise ValueError(f"event {len(lines) + 1} should come here, not event {line.seq}")
            if not 0 <= line.time < 1e11:
                raise ValueError("its time is not in seconds since the epoch")
            event = decode(line.type, dumps(line.data))
            if (usage := getattr(event, "usage", None)) and min(attrs.astuple(usage)) < 0:
                raise ValueError("its usage is negative")
            if state is None and not isinstance(event, Settings):
                raise ValueError(f"a session begins with {Settings.type}")
            fold = replay if isinstance(event, Damaged) else fold
            state = State(event) if state is None and isinstance(event, Settings) else state and fold(state, event)
        except (ValueError, TypeError, Refused, IllegalEvent) as error:
            raise Refused("invalid", f"line {number} is not as `callboard export` writes it: {error}") from None
        lines.append(attrs.evolve(line, data={}))
        events.append(event)
    if state is None:
        raise Refused("invalid", "it is empty.")
    return lines, events, state


async def explain(tree: Tree, session: str, step: str) -> Explanation:
    reader, models, sent = tree[Log].reader, tree[Models], None
    for sent in requests(entry for page in reader.history(reader.key(session)) for entry in page):
        if step in (str(sent.number), f"{sent.turn}.{sent.step}"):
            break
        await trio.lowlevel.checkpoint()
    else:
        last = f"Its last is {sent.number}, or {sent.turn}.{sent.step}." if sent else "It has made none."
        raise Refused("not_found", f"The session made no request at a step {step!r}. {last}")
    models.choose(sent.request.model.label)  # its provider must be there to encode it
    body = models[sent.request.model.provider].encode(sent.request, sent.replay).decode()
    unanswered = "" if sent.answered else " It got no whole reply, so it may not have been sent."
    where = f"Step {sent.number} (turn {sent.turn}, step {sent.step}), to {sent.request.model.label}."
    return Explanation(body, f"{where}{unanswered}\n{difference(sent)}")


async def usage(tree: Tree, by: str, session: str | None) -> list[UsageLine]:
    prices, reader = {without_path(model): it for model, it in tree[Models].prices.items()}, tree[Log].reader
    groups = defaultdict[str, dict[tuple[str, str], spending.Spent]](dict)
    for page in spending.spent_by_all(reader) if session is None else [spending.spent(reader, session)]:
        for spent in page:
            row = attrs.evolve(spent, model=without_path(spent.model))
            before = (group := groups[getattr(row, by, "all")]).get(kind := (row.view, row.model))
            group[kind] = attrs.evolve(row, usage=before.usage + row.usage) if before else row
        await trio.lowlevel.checkpoint()
    lines = []
    for key, group in sorted(groups.items()):
        for view, used in spending.views(rows := list(group.values())).items():
            counted = [it for it in rows if view in (it.view, "combined") and it.usage.total]
            priced = prices and all(it.model in prices for it in counted)
            cost = sum(prices[it.model].cost(it.usage) for it in counted) if priced else None
            given = used.total - used.output
            lines.append(UsageLine(by, key, view, used, used.cache_read / given if given else None, cost))
        await trio.lowlevel.checkpoint()
    return lines

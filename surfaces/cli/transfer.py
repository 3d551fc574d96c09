"""`callboard export` and `callboard import`."""

import argparse
import os
import re
import sys
from collections.abc import Iterable

import attrs

from callboard.actors.fork import adopt
from callboard.actors.seams.agent import Sessions
from callboard.actors.state import IllegalEvent, State, apply, replay
from callboard.storage.codec import decode, dumps, parse_json, structure
from callboard.storage.events import Damaged, Event, Json, Permission, Settings
from callboard.storage.log import Log
from callboard.supervisor.compose import Tree
from callboard.supervisor.refusal import Refused
from callboard.surfaces.cli.once import once, put
from callboard.surfaces.markdown import markdown

LARGEST = 1 << 30
"""Characters in a file to import."""
_ALLOWS: tuple[Permission, ...] = ("read-only", "workspace-write", "full-access")


@attrs.frozen
class Line:
    seq: int
    type: str = attrs.field(validator=attrs.validators.matches_re(r"[a-zA-Z0-9_./-]{1,100}"))
    time: float
    data: Json
    session: str = ""


def main(args: argparse.Namespace) -> int:
    return once(_export if args.command == "export" else _import, args)


async def _export(tree: Tree, args: argparse.Namespace) -> None:
    log, seq = tree[Log], 0
    summary, key = log.summary(args.session), log.reader.key(args.session)
    if args.format == "markdown":
        for block in markdown(summary, (entry.event() for page in log.reader.history(key) for entry in page)):
            put(block + "\n\n")
        return
    while page := log.reader.page(key, seq):
        put(b"".join(entry.line(args.session) for entry in page).decode())
        seq = page[-1].seq


async def _import(tree: Tree, args: argparse.Namespace) -> None:
    try:
        with open(0 if args.file == "-" else args.file, encoding="utf-8-sig", closefd=args.file != "-") as file:
            lines, events, state = _read(iter(lambda: file.readline(LARGEST + 1), ""))
    except OSError as error:
        raise Refused("invalid", f"Cannot read {args.file}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise Refused("invalid", f"{args.file} is not UTF-8 text. Save it as UTF-8.") from None
    except Refused as refusal:
        raise Refused("invalid", f"Nothing was imported from {args.file}: {refusal}") from None
    # A file must not grant itself more than a new session would get.
    permission = min(state.settings.permission, tree[Sessions].permission, key=_ALLOWS.index)
    cwd = os.path.realpath(args.cwd) if args.cwd else state.settings.cwd
    if not (os.path.isabs(cwd) and os.path.isdir(cwd)):
        if args.cwd:
            raise Refused("invalid", f"{args.cwd} is not a folder.")
        print(f"Its folder, {cwd!r}, is not here. To go on with it, import it with --cwd.", file=sys.stderr)
    wanted = lines[0].session if re.fullmatch(r"[a-zA-Z0-9_]{16,64}", lines[0].session) else None
    settings = Settings(os.path.realpath(cwd.replace("\0", "")), state.settings.model, permission)
    put(await adopt(tree[Log], wanted, events, [line.time for line in lines], state, settings) + "\n")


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

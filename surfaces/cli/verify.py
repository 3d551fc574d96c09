"""`callboard verify`."""

import argparse
import os

from callboard.actors.state import IllegalEvent, State, apply
from callboard.storage import database, upkeep
from callboard.storage.events import Damaged, Settings
from callboard.storage.reader import Reader
from callboard.storage.rows import Summary
from callboard.supervisor.refusal import Refused
from callboard.surfaces.home import find_home
from callboard.surfaces.progress import inert

_READABLE = "SELECT title = ? FROM sessions WHERE id = ?"


def main(args: argparse.Namespace) -> int:
    with upkeep.open_reader(args.file or find_home(os.environ) / database.FILE) as reader:
        reader.db.execute("BEGIN")  # one moment of a log that may be in use
        problems = [f"the file: {fault}" for fault in upkeep.faults(reader)]
        sessions = reader.summaries("TRUE")
        problems += [f"session {it.session}: {why}" for key, it in sessions for why in _problems(reader, key, it)]
    for problem in problems:
        print(inert(problem))
    print(f"Sessions checked: {len(sessions)}. Problems: {len(problems)}.")
    return 1 if problems else 0


def _problems(reader: Reader, key: int, summary: Summary) -> list[str]:
    state, seq, found = State(Settings(summary.cwd, summary.model, summary.permission)), 0, []
    try:
        while entries := reader.page(key, seq):
            for entry in entries:
                seq = entry.seq
                if isinstance(event := entry.event(), Damaged):
                    found.append(f"event {seq} is {f'damaged (it was {event.was})' if event.was else 'missing'}")
                state = apply(state, event)
    except (IllegalEvent, Refused) as error:
        found.append(f"it does not fold at event {seq}: {error}")
    if not found and seq and state.settings != Settings(summary.cwd, summary.model, summary.permission):
        found.append("its row in the list of sessions does not match its events")
    if "\ufffd" in summary.title + summary.status and not reader.value(_READABLE, summary.title, key):
        found.append("its row in the list of sessions is damaged")
    return found if seq or found else ["it has no events"]

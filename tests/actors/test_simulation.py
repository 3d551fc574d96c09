import attrs
import pytest

from callboard.actors import sessions, turn
from callboard.actors.journal import Journal
from callboard.actors.plugins.delegation.attendance import Attendance
from callboard.actors.seams.tools import Tool
from callboard.storage.events import Event, Result, event
from callboard.storage.log import Log
from support.simulation import simulate


@pytest.mark.parametrize("first", range(0, 60, 20))
def test_nothing_is_lost_repeated_or_left_running(first):
    assert {seed: faults for seed in range(first, first + 20) if (faults := simulate(seed).faults)} == {}


@pytest.mark.parametrize(("seed", "told"), [(22, 0), (22, 1)])
def test_the_daemon_can_die_just_before_and_just_after_every_commit(seed, told):
    commits = simulate(seed, cuts=set()).commits
    assert commits > 20
    cuts = range(2 + told, 2 * commits + 2, 2)
    assert {cut: faults for cut in cuts if (faults := simulate(seed, {cut}).faults)} == {}


def test_a_seed_replays():
    assert simulate(16).story == simulate(16).story != simulate(11).story


async def acknowledge_early(log, write):
    log.writer.send(write)
    if not write.durable or write.action:
        await write.pen.flushed()


async def never_wait(journal):
    pass


@event("planted/cancel")
@attrs.frozen
class Unheard(Event):
    by: str | None
    reason: str = "cancelled"


async def walk_away(*_):
    return Result("")


BUGS = {
    "every tool is run again": (Tool, "recovery", "again", "happened twice"),
    "input is acknowledged before its commit": (Log, "request", acknowledge_early, "acknowledged before its commit"),
    "work begins before its commit": (Journal, "flushed", never_wait, "not the log's projection"),
    "a begun call is said not to have begun": (
        turn,
        "cut_short",
        lambda it, cancelled, real=turn.cut_short: real(attrs.evolve(it, begun=None), cancelled),
        "a hidden effect",
    ),
    "a cancel leaves children running": (turn, "hit_by_cancel", lambda *_: [], "outlived"),
    "a stopped child is not waited for": (Attendance, "abandon", walk_away, "nobody attends"),
    "a cancel is not logged": (sessions, "TurnCancel", Unheard, "a cancel was answered early"),
}
FOUND_BY = {"recovery": 26, "cut_short": 14, "hit_by_cancel": 32, "abandon": 22}
"""The seed to try first, which only saves time."""


@pytest.mark.parametrize(("target", "name", "bug", "symptom"), BUGS.values(), ids=BUGS)
def test_the_simulation_catches_a_planted_bug(monkeypatch, target, name, bug, symptom):
    monkeypatch.setattr(target, name, bug)
    seeds = (FOUND_BY.get(name, 0), *range(200))
    assert any(symptom in fault for seed in seeds for fault in simulate(seed).faults)

import itertools

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from callboard.supervisor.cell import STOP_DEADLINE_S, open_root
from callboard.supervisor.mailbox import Answer, Mailbox
from callboard.supervisor.refusal import Refused
from callboard.supervisor.restart import Restart


class Clock:
    pass


def idling(trail, setup=lambda cell: None):
    async def body(cell):
        trail.append(f"{cell.name} up")
        cell.defer(lambda: trail.append(f"{cell.name} undone"))
        setup(cell)
        try:
            await trio.sleep_forever()
        finally:
            trail.append(f"{cell.name} down")

    return body


@pytest.mark.parametrize("cancelled", [False, True])
async def test_children_stop_youngest_first_and_then_the_parent_unwinds(cancelled):
    trail = []
    with trio.CancelScope() as scope:
        async with open_root("root", idling(trail, lambda cell: [cell.spawn(name, idling(trail)) for name in "ab"])):
            await wait_all_tasks_blocked()
            trail.clear()
            if cancelled:
                scope.cancel()
                await trio.sleep_forever()
    assert trail == ["root down", "b down", "b undone", "a down", "a undone", "root undone"]


async def test_a_provider_outlives_its_dependents_whatever_their_order():
    trail = []
    async with open_root("root", idling([])) as root:
        await wait_all_tasks_blocked()
        user = root.spawn("user", idling(trail), needs=(Clock,))
        await wait_all_tasks_blocked()
        assert (user.state, trail) == ("waiting", [])
        provider = root.spawn("provider", idling(trail, lambda cell: cell.provide(Clock, Clock())))
        await wait_all_tasks_blocked()
        await provider.stop()
        assert trail == ["provider up", "user up", "user down", "user undone", "provider down", "provider undone"]
        assert user.state == "waiting"


async def test_a_provider_that_cancels_its_children_while_it_is_withdrawn_still_stops(autojump_clock):
    trail = []
    async with open_root("root", idling([])) as root:
        await wait_all_tasks_blocked()
        provider = root.spawn("provider", idling(trail, lambda cell: cell.provide(Clock, Clock())))
        root.spawn("user", idling(trail, lambda cell: cell.defer(lambda: trio.sleep(1))), needs=(Clock,))
        await wait_all_tasks_blocked()
        provider.cancel()
        await wait_all_tasks_blocked()
        for child in provider.children:
            child.cancel()
        with trio.fail_after(2):
            await provider.ended.wait()
        assert trail[2:] == ["user down", "user undone", "provider down", "provider undone"]


async def test_losing_a_service_spends_no_budget(autojump_clock):
    trail = []
    async with open_root("root", idling([])) as root:
        await wait_all_tasks_blocked()
        user = root.spawn("user", idling(trail), needs=(Clock,), restart=Restart("permanent", budget=1))
        body = idling([], lambda cell: cell.provide(Clock, Clock()))
        provider = root.spawn("provider", body, restart=Restart("permanent", budget=10))
        for _ in range(5):
            await trio.sleep(10)
            provider.crash(RuntimeError())
        await trio.sleep(10)
        assert (user.state, trail.count("user up")) == ("running", 6)


@pytest.mark.parametrize(
    ("kind", "raises", "runs", "state"),
    [
        ("permanent", True, 4, "failed"),
        ("permanent", False, 4, "failed"),
        ("transient", True, 4, "failed"),
        ("transient", False, 1, "stopped"),
        ("temporary", True, 1, "failed"),
    ],
)
async def test_restarts_follow_the_policy_and_back_off(autojump_clock, kind, raises, runs, state):
    starts, ended = [], []

    async def body(cell):
        starts.append(trio.current_time())
        if raises:
            raise KeyError

    async with open_root("root", idling([])) as root:
        await wait_all_tasks_blocked()
        restart = Restart(kind, budget=3, backoff_s=1, max_backoff_s=3)
        await root.spawn("child", body, restart=restart, on_exit=ended.append).ended.wait()
    assert [b - a for a, b in itertools.pairwise(starts)] == [1, 2, 3][: runs - 1]
    assert [cell.state for cell in ended] == [state]


async def test_old_crashes_leave_the_budget(autojump_clock):
    starts = []

    async def body(cell):
        starts.append(trio.current_time())
        await trio.sleep(61)
        raise KeyError

    async with open_root("root", idling([])) as root:
        await wait_all_tasks_blocked()
        root.spawn("child", body, restart=Restart("permanent", budget=1, window_s=60))
        await trio.sleep(620)
    assert len(starts) == 11


async def test_a_failure_that_nobody_hears_of_climbs_to_the_root_unwrapped():
    async def body(cell):
        async with trio.open_nursery():
            raise KeyError("deep")

    with pytest.raises(KeyError, match="deep"):
        async with open_root("root", idling([], lambda cell: cell.spawn("child", body))):
            await trio.sleep_forever()


async def test_the_whole_tree_drains_at_once_before_anything_stops(autojump_clock):
    trail = []

    async def drain():
        await trio.sleep(5)
        trail.append("drained")

    child = idling(trail, lambda cell: cell.on_drain(drain))
    async with open_root("root", idling([], lambda cell: [cell.spawn(name, child) for name in "ab"])):
        await wait_all_tasks_blocked()
    assert trail[2:5] == ["drained", "drained", "b down"]
    assert trio.current_time() == 5


async def test_an_undo_that_fails_or_hangs_does_not_stop_the_rest(autojump_clock):
    trail = []

    def setup(cell):
        cell.defer(trio.sleep_forever)
        cell.defer(lambda: 1 / 0)

    async with open_root("root", idling(trail, setup)):
        await wait_all_tasks_blocked()
    assert (trail[-1], trio.current_time()) == ("root undone", STOP_DEADLINE_S)


async def test_a_full_mailbox_refuses_strangers_but_not_reports():
    mailbox = Mailbox(2)
    mailbox.offer(1)
    mailbox.offer(2)
    with pytest.raises(Refused, match="waiting already"):
        mailbox.offer(3)
    mailbox.tell(4)
    assert [mailbox.take() for _ in range(len(mailbox))] == [1, 2, 4]


async def test_the_first_answer_stands():
    answer = Answer()
    answer.give(1)
    answer.give(Refused("late", "late"))
    assert await answer.wait() == 1

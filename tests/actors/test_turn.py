"""The fold, with no I/O."""

from functools import reduce

import pytest

from callboard.actors import turn
from callboard.actors.state import IllegalEvent, State, apply
from callboard.storage.events import (
    AssistantMessage,
    Chunk,
    Input,
    Problem,
    Result,
    Settings,
    StepEnd,
    StepRetry,
    StepStart,
    ToolCall,
    ToolHeld,
    ToolOutput,
    ToolResult,
    ToolStart,
    TurnCancel,
    TurnEnd,
    TurnResume,
    TurnStart,
    Usage,
    UsageReport,
    UserMessage,
    Withdrawal,
)

CALLS = tuple(
    ToolCall(call, name, {}) for call, name in zip("abcde", ["read", "read", "bash", "read", "read"], strict=True)
)
STORY = [
    Input("i", "Go.", "queue", "daemon"),
    TurnStart(1, "daemon", ("i",)),
    StepStart(1, ("i",)),
    UserMessage("Go.", "i"),
    UsageReport(Usage(5)),
    Chunk("text", "On "),
    Chunk("text", "it"),
    AssistantMessage("On it", "", CALLS, None, False, "m"),
    ToolStart("a", "again"),
    ToolStart("b", "again"),
    ToolHeld("b", Result("B")),
    ToolResult("a", "A", "ok"),
    ToolResult("b", "B", "ok"),
    ToolStart("c", "unknown"),
    ToolOutput("c", "so far"),
]


def fold(events, state=None):
    return reduce(apply, events, state or State(Settings("/", "a/b", "read-only")))


@pytest.mark.parametrize(
    ("length", "event"),
    [
        (0, TurnStart(1, "run", ("i",))),
        (1, TurnStart(2, "run", ("i",))),
        (1, Chunk("text", "")),
        (2, TurnStart(2, "run", ())),
        (3, StepStart(2, ())),
        (3, TurnEnd(1, "completed")),
        (3, ToolResult("a", "", "ok")),
        (7, StepEnd(1)),
        (8, Chunk("text", "")),
        (8, ToolResult("b", "", "ok")),
        (8, ToolOutput("a", "")),
        (8, StepEnd(1)),
        (12, ToolResult("a", "", "ok")),
        (14, ToolStart("c", "unknown")),
    ],
)
def test_an_event_out_of_order_is_refused(length, event):
    state = fold(STORY[:length])
    with pytest.raises(IllegalEvent, match=event.type):
        apply(state, event)


@pytest.mark.parametrize("length", range(2, len(STORY) + 1))
def test_settling_anywhere_ends_the_turn_with_one_result_for_each_call(length):
    events = [*STORY[:length], *turn.settle(fold(STORY[:length]), "cancelled")]
    assert turn.decide(fold(events), "daemon") == turn.Rest()
    assert [it.call for it in events if isinstance(it, ToolResult)] == list("abcde" * (length >= 8))


def test_a_crash_keeps_the_partial_reply_and_asks_again():
    state = fold(STORY[:7])
    events = turn.recover(state, owner_died=True)
    assert events == [AssistantMessage("On it", "", (), Usage(5), True, ""), TurnResume()]
    assert turn.decide(fold(events, state), "daemon") == turn.AskModel()


def test_a_crash_gives_up_only_the_call_that_cannot_be_taken_up_again():
    assert turn.recover(fold(STORY[:11]), owner_died=True) == [TurnResume()]
    lost, resumed = turn.recover(fold(STORY), owner_died=True)
    assert (lost.call, lost.status, resumed) == ("c", "unknown", TurnResume())
    assert lost.text.endswith("so far")


def test_a_logged_cancel_is_not_resumed():
    state = fold([*STORY[:4], TurnCancel()])
    assert turn.recover(state, owner_died=True) == []
    assert turn.decide(state, "daemon") == turn.Settle("cancelled")


def test_the_work_of_a_run_ends_with_its_process_but_not_with_its_actor():
    state = fold([Input("i", "", "queue", "run"), TurnStart(1, "run", ("i",)), Input("j", "", "queue", "run")])
    assert turn.recover(state, owner_died=False) == [TurnResume()]
    assert turn.recover(state, owner_died=True) == [Withdrawal(("i",)), TurnEnd(1, "interrupted"), Withdrawal(("j",))]


def test_only_restarts_in_a_row_park_a_turn():
    stalled = [TurnResume()] * turn.PARK_AFTER
    assert turn.recover(fold([*STORY[:4], *stalled]), True)[-1].error.code == "PARKED"
    assert turn.recover(fold([*STORY[:4], *stalled, STORY[7]]), True) == [TurnResume()]


@pytest.mark.parametrize(
    ("done", "width", "expected"), [(0, 10, "ab"), (0, 1, "a"), (1, 10, "b"), (2, 10, "c"), (3, 10, "de")]
)
def test_an_exclusive_call_is_a_barrier(done, width, expected):
    calls = fold(STORY[:8]).calls[done:]
    assert "".join(it.call.call for it in turn.runnable(calls, lambda name: name == "read", width)) == expected


def test_restarts_during_a_logged_wait_do_not_count():
    state = fold([*STORY[:4], StepRetry(Problem("RATE_LIMIT", ""), 600, 1000), *[TurnResume()] * turn.PARK_AFTER])
    assert turn.recover(state, True, now=999) == []
    assert turn.recover(state, True, now=1001)[-1].reason == "interrupted"

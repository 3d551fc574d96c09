import attrs
import pytest
import trio

from callboard.storage.codec import structure
from callboard.supervisor.cell import Cell
from callboard.supervisor.compose import Row, open_tree, plugin
from callboard.supervisor.hooks import Emit, Hooks, Serial, Waterfall
from callboard.supervisor.refusal import Refused
from callboard.supervisor.registry import Registry
from support.runtime import row

NEWS, CHORES = Emit("news"), Serial("chores")
WORDS, GUARD = Waterfall("words", str), Waterfall("guard", str, on_failure=lambda name: f"closed by {name}")


class Egg(Registry):
    pass


class Hen:
    pass


@attrs.frozen
class Size:
    size: int = 1


@plugin
async def lays(hen: Hen) -> Egg:
    return Egg()


@plugin
async def hatches(egg: Egg) -> Hen:
    return Hen()


@plugin
async def bought(config: Size) -> Egg:
    return Egg()


def boot(**rows):
    return open_tree({name: Row(**(it if isinstance(it, dict) else row(it))) for name, it in rows.items()}, structure)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"farm": lays}, "Row 'farm' needs Hen, which no row provides"),
        ({"farm": lays, "nest": row(hatches, disabled=True)}, "Row 'farm' needs Hen"),
        ({"farm": lays, "nest": hatches}, "cycle: (farm → nest → farm|nest → farm → nest)"),
        ({"a": bought, "b": bought}, "Rows 'a' and 'b' both provide Egg"),
        ({"a": row(bought, config={"sise": 2})}, "Row 'a': unknown field 'sise' .did you mean 'size'"),
        ({"a": row(bought, config={"size": "2"})}, 'size: expected an integer, not "2"'),
        ({"a": {"plugin": "no.such:thing"}}, "Row 'a': cannot load the plugin 'no.such:thing'"),
        ({"a": {"plugin": "os:getcwd"}}, "not a function marked @plugin"),
    ],
)
async def test_rows_that_cannot_start_are_named(rows, message):
    with pytest.raises(Refused, match=message):
        async with boot(**rows):
            pass


async def test_a_plugin_that_fails_to_set_up_fails_the_boot_by_name():
    @plugin
    async def broken() -> None:
        raise KeyError("oops")

    with pytest.raises(Refused, match="Row 'b' failed: KeyError"):
        async with boot(a=bought, b=broken):
            pass


async def test_registrations_leave_with_their_plugin_and_return_with_it(autojump_clock):
    cells = []

    @plugin
    async def adds(cell: Cell, egg: Egg, hooks: Hooks) -> None:
        cells.append(cell)
        egg.add("yolk", 1)
        hooks.on(NEWS)(lambda heard: heard.append(1))

    async with boot(adds=adds, egg=bought) as tree:
        cells[0].crash(RuntimeError())
        await trio.sleep(0.01)
        tree[Hooks].emit(NEWS, heard := [])
        assert (list(tree[Egg]), heard) == ([], [])
        await tree.settled()
        tree[Hooks].emit(NEWS, heard)
        assert (list(tree[Egg]), heard) == (["yolk"], [1])


async def test_a_service_that_is_away_for_a_restart_is_not_said_to_be_missing(autojump_clock):
    async with boot(egg=bought) as tree:
        next(it for it in tree.root.children if it.name == "egg").crash(RuntimeError())
        await trio.sleep(0.01)
        for kind, code in ((Egg, "unavailable"), (Hen, "config")):
            with pytest.raises(Refused) as refusal:
                tree[kind]
            assert refusal.value.code == code


def crashing(restart):
    @plugin
    async def crashes(cell: Cell) -> None:
        async def body(_):
            await trio.sleep(1)
            raise KeyError

        cell.spawn("worker", body)

    return row(crashes, restart=restart)


async def test_the_runtime_stops_without_a_permanent_row_and_goes_on_without_another(autojump_clock):
    with pytest.raises(Refused, match="Row 'policy' failed"):
        async with boot(policy=crashing("permanent")):
            await trio.sleep(100)
    async with boot(extra=crashing("transient"), egg=bought) as tree:
        await trio.sleep(100)
        await tree.settled()
        assert [cell.name for cell in tree.root.children] == ["egg"]


def listening(hook, listener, delay=0):
    @plugin
    async def listens(hooks: Hooks) -> None:
        await trio.sleep(delay)
        hooks.on(hook)(listener)

    return listens


def adding(word):
    async def listener(value, next):
        return await next(value + word)

    return listener


async def before(value, next):
    raise KeyError


async def after(value, next):
    await next(value)
    raise KeyError


async def silent(value, next):
    await next(value)


@pytest.mark.parametrize("failing", [before, after, silent])
async def test_a_waterfall_goes_in_row_order_round_a_failing_listener(autojump_clock, failing):
    calls = []

    async def last(value):
        calls.append(value)
        return value + "."

    rows = {"a": listening(WORDS, adding("a"), 2), "x": listening(WORDS, failing), "b": listening(WORDS, adding("b"))}
    async with boot(**rows, guard=listening(GUARD, failing)) as tree:
        assert await tree[Hooks].waterfall(WORDS, "", last) == "ab."
        assert calls == ["ab"]
        assert await tree[Hooks].waterfall(GUARD, "", last) == "closed by guard"


async def test_an_error_below_a_listener_is_not_taken_for_its_own():
    async def last(value):
        raise ZeroDivisionError

    async with boot(a=listening(WORDS, adding("a"))) as tree:
        with pytest.raises(ZeroDivisionError):
            await tree[Hooks].waterfall(WORDS, "", last)


async def test_failing_emit_and_serial_listeners_harm_nobody(caplog):
    async def fails(heard):
        raise KeyError

    async def notes(heard):
        heard.append("serial")

    rows = {"a": listening(NEWS, lambda _: 1 / 0), "b": listening(NEWS, lambda heard: heard.append("emit"))}
    async with boot(**rows, c=listening(CHORES, fails), d=listening(CHORES, notes)) as tree:
        tree[Hooks].emit(NEWS, heard := [])
        await tree[Hooks].serial(CHORES, heard)
    assert heard == ["emit", "serial"]
    assert caplog.messages == ["callboard/a failed at news", "callboard/c failed at chores"]


async def test_work_asked_of_a_stopped_tree_is_refused_and_does_not_hang(autojump_clock):
    async with boot(a=listening(WORDS, adding("a"))) as tree:
        pass
    with trio.fail_after(1), pytest.raises(Refused, match="has stopped"):
        await tree.settled()

import gc
import os

import attrs
import pytest
import trio

from callboard.api import (
    EXECUTE,
    PRE_EXECUTE,
    PRE_STEP,
    Allow,
    Cell,
    Commands,
    Hooks,
    Log,
    Methods,
    Prompt,
    Refused,
    Result,
    Tools,
    plugin,
    subscribe,
)
from callboard.supervisor.compose import Row
from support.model_server import Say
from support.runtime import row, running


@attrs.frozen
class Nothing:
    pass


async def ignore(*_):
    return ""


@plugin
async def everything(
    cell: Cell, tools: Tools, hooks: Hooks, prompt: Prompt, commands: Commands, methods: Methods, log: Log
) -> None:
    tools.register(Nothing, name="extra")(ignore)
    commands.register("extra")(ignore)
    methods.register("extra/one", Nothing)(ignore)
    prompt.add("99-extra", lambda _: "")
    hooks.on(PRE_STEP)(lambda step, next: next(step))
    cell.spawn("follower", lambda _: subscribe(log, "extra", ignore))
    for fd in os.pipe():
        cell.defer(lambda fd=fd: os.close(fd))


async def become(app, **changes):
    rows = {name: it.row for name, it in app.tree.planned.items()} | changes
    return await app.tree.reconcile(app.tree.plan({name: it for name, it in rows.items() if it}))


async def test_a_thousand_loads_and_unloads_leave_nothing_and_interrupt_no_turn(tmp_path, server):
    def census():
        gc.collect()
        registries = [len(app.tree[kind]) for kind in (Tools, Prompt, Commands, Methods)]
        listeners = sum(map(len, app.tree[Hooks]._listeners.values())) + len(app.log._taps)
        return registries, listeners, trio.lowlevel.current_statistics().tasks_living, len(os.listdir("/proc/self/fd"))

    server.script, extra = (
        lambda seen: Say(calls=[("glob", {"pattern": f"x{len(seen.results)}"})]),
        Row(**row(everything)),
    )
    async with running(tmp_path, server) as app:
        session, objects = await app.create(), []
        before = census()
        for cycle in range(1000):
            assert await become(app, extra=extra) == ["extra"] == await become(app, extra=None)
            if cycle in (99, 999):
                assert census() == before
                # Trio keeps up to a thousand spent deadlines before it prunes them.
                objects.append(
                    sum(not isinstance(it, tuple) and "Cancel" not in type(it).__name__ for it in gc.get_objects())
                )
        assert objects[1] - objects[0] < 200
        await app.sessions.prompt(session, "Go.")
        while len(server.requests) < 20:
            await become(app, extra=extra)
            await become(app, extra=None)
        assert (app.of(session, "turn/resume"), app.of(session, "turn/end")) == ([], [])
        assert {it["status"] for it in app.of(session, "tool/result")} == {"ok"}


async def test_only_changed_rows_and_their_dependents_restart(tmp_path, server):
    async with running(tmp_path, server) as app:
        runs = {cell.name: cell._scope for cell in app.tree.root.children}
        await become(app, auxiliary=attrs.evolve(app.tree.planned["auxiliary"].row, config={"total_calls": 1}))
        restarted = {cell.name for cell in app.tree.root.children if cell._scope is not runs[cell.name]}
        assert restarted == {"auxiliary", "compaction"}


async def test_a_row_that_never_starts_is_taken_out_again(tmp_path, server, monkeypatch):
    @plugin
    async def stuck() -> None:
        await trio.sleep_forever()

    server.script = [Say("Fine.")]
    async with running(tmp_path, server) as app:
        monkeypatch.setattr("callboard.supervisor.compose.SLOW_S", 0.2)
        with pytest.raises(Refused, match="'stuck' did not start"):
            await become(app, stuck=Row(**row(stuck)))
        assert (await app.turn(await app.create()))["reason"] == "completed"


async def test_no_call_slips_past_a_listener_that_is_being_reloaded(tmp_path, server):
    deciding, restarting = trio.Event(), trio.Event()

    @plugin
    async def slow(hooks: Hooks) -> None:
        @hooks.on(PRE_EXECUTE)
        async def decide(call, next):
            deciding.set()
            await restarting.wait()
            return Allow()

    @plugin
    async def dry(hooks: Hooks) -> None:
        if deciding.is_set():
            restarting.set()
            await trio.sleep(0.3)

        @hooks.on(EXECUTE)
        async def pretend(call, next):
            return Result("Not really.")

    server.script = [Say(calls=[("write", {"file_path": "a", "content": ""})]), Say("Done.")]
    async with running(tmp_path, server, slow, dry) as app:
        await app.sessions.prompt(session := await app.create(), "Go.")
        await deciding.wait()
        await become(app, **{"test-1": Row(**row(dry))})
        await app.until(session, "turn/end")
    assert server.requests[1].results == ["Not really."]

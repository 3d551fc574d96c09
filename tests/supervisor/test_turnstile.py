import itertools

import trio

from callboard.supervisor.turnstile import AT_ONCE, Turnstile


async def test_a_crowd_passes_a_few_at_a_time_and_evenly_though_some_are_cancelled():
    turnstile, passes, seen = Turnstile(), [0] * 500, [0]

    async def go_round(number):
        with scopes[number]:
            while True:
                await trio.lowlevel.checkpoint()
                await turnstile.wait()
                passes[number] += 1

    scopes = [trio.CancelScope() for _ in passes]
    async with trio.open_nursery() as nursery:
        for number in range(len(passes)):
            nursery.start_soon(go_round, number)
        for scope in scopes[:300]:
            scope.cancel()
            await trio.lowlevel.checkpoint()
            seen.append(sum(passes))
        nursery.cancel_scope.cancel()
    assert max(after - before for before, after in itertools.pairwise(seen)) <= 2 * AT_ONCE
    assert min(passes[300:]) >= max(max(passes) - 2, 5)

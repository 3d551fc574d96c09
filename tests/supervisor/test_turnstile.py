import trio

from callboard.supervisor import turnstile


async def test_other_work_goes_first_and_a_crowd_passes_evenly_though_some_are_cancelled(monkeypatch):
    monkeypatch.setattr(turnstile, "OTHERS_S", 60)
    gate, passes = turnstile.Turnstile(), [0] * 200

    async def go_round(number):
        with scopes[number]:
            while passes[number] < 5:
                await gate.wait()
                passes[number] += 1
                await trio.lowlevel.checkpoint()
            firsts.append(min(passes[100:]))

    scopes, firsts = [trio.CancelScope() for _ in passes], []
    with trio.fail_after(30):
        async with trio.open_nursery() as nursery:
            for number in range(len(passes)):
                nursery.start_soon(go_round, number)
            for _ in range(100):
                await trio.lowlevel.checkpoint()
            assert sum(passes) < turnstile.AT_ONCE
            for scope in scopes[:100]:
                scope.cancel()
                await trio.lowlevel.checkpoint()
    assert passes[100:] == [5] * 100 and firsts[0] >= 3

import pytest
import trio

from callboard.storage import subscription
from callboard.storage.events import Title
from callboard.storage.subscription import subscribe
from support.runtime import running, soon


@pytest.fixture(autouse=True)
def brisk(monkeypatch):
    monkeypatch.setattr(subscription, "GATHER_S", 0.005)
    monkeypatch.setattr(subscription, "OTHERS_S", 0.01)


class Taker:
    def __init__(self):
        self.taken, self.refusing = [], set()

    async def __call__(self, session, entries):
        if session in self.refusing:
            raise OSError("down")
        self.taken += [(session, entry.seq) for entry in entries]


async def test_a_session_that_fails_comes_again_and_holds_up_no_other(tmp_path, server):
    async with running(tmp_path, server) as app, trio.open_nursery() as nursery:
        first, second, taker = await app.create(), await app.create(), Taker()
        taker.refusing.add(first)
        nursery.start_soon(subscribe, app.log, "test", taker)
        await soon(lambda: taker.taken)
        taker.refusing.clear()
        await soon(lambda: len(taker.taken) > 1)
        nursery.cancel_scope.cancel()
    assert taker.taken == [(second, 1), (first, 1)]


async def test_one_subscriber_of_a_name_is_served_and_the_next_goes_on_from_its_position(tmp_path, server):
    first, second = Taker(), Taker()
    async with (
        running(tmp_path, server) as app,
        running(tmp_path, server, owner="run") as other,
        trio.open_nursery() as nursery,
    ):
        session = await app.create()
        async with trio.open_nursery() as earlier:
            earlier.start_soon(subscribe, app.log, "test", first)
            await soon(lambda: first.taken)
            nursery.start_soon(subscribe, other.log, "test", second)
            await other.sessions.rename(session, Title("By another"))
            await soon(lambda: len(first.taken) > 1)
            earlier.cancel_scope.cancel()
        await other.sessions.rename(session, Title("Again"))
        await soon(lambda: second.taken)
        nursery.cancel_scope.cancel()
    assert (first.taken, second.taken) == ([(session, 1), (session, 2)], [(session, 3)])

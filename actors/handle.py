"""A session as plugins hold it."""

import secrets
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

import trio

from callboard.actors import attachments, turn
from callboard.actors.journal import Journal
from callboard.actors.seams.agent import Agent, T, V
from callboard.actors.stage import Report, Services
from callboard.actors.state import State
from callboard.storage.events import Event, Image, Input, JobStart, Mode, Problem, Result, TurnCancel
from callboard.storage.rows import Summary
from callboard.storage.transcript import Transcript
from callboard.supervisor.cell import Cell
from callboard.supervisor.refusal import Refused

if TYPE_CHECKING:
    from callboard.actors.session import Session

INBOX_LIMIT = 1000
JOB_LIMIT = 10
CHORE = "chore:"


def _input_id() -> str:
    return f"in_{secrets.token_hex(8)}"


class Handle:
    def __init__(self, session: "Session", services: Services) -> None:
        self._session, self._services = session, services
        self._killers: dict[str, str | None] = {}

    @property
    def summary(self) -> Summary:
        return self._session.journal.summary

    @property
    def state(self) -> State:
        return self._session.journal.state

    @property
    def transcript(self) -> Transcript:
        return self._session.journal.transcript

    def view(self, kind: type[V]) -> V:
        return self._session.journal.folds.view(kind)

    async def record(self, *events: Event) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()
        self.add(*events)
        await self._session.journal.flushed()

    def news(self, text: str, origin: str, mode: Mode = "inject") -> Input:
        return Input(_input_id(), text, mode, self._services.owner, origin=origin)

    def add(self, *events: Event) -> None:
        if events:
            self._session.journal.append(
                *events, *(self.news(text, it.type) for it in events if (text := it.for_model()))
            )
            self._session.poke()

    async def until(self, condition: Callable[[State], object]) -> None:
        await self._session.changed.until(lambda: not self._session.journal.requesting and condition(self.state))

    async def end_turn(self, turn: int, why: Problem) -> None:
        await self._session.cancel(True, turn, None, TurnCancel("budget", why), False)

    async def send(
        self,
        text: str,
        mode: Mode,
        origin: str,
        key: str | None = None,
        images: tuple[Image, ...] = (),
        by: str | None = None,
    ) -> str:
        async def add(journal: Journal) -> str:
            log = self._services.log
            stored = log.seal(Input("", "", mode, "run", key))[0] if key else None  # as the log would have the key
            if key is not None and (known := log.reader.keyed_input(journal.pen.key, getattr(stored, "key", key))):
                return known
            if len(journal.state.inbox) >= INBOX_LIMIT:
                raise Refused("overloaded", f"{INBOX_LIMIT} inputs are waiting in this session already.")
            if images:  # here, so that a slow check cannot let later messages overtake this one
                await trio.to_thread.run_sync(attachments.check, images)
            added = Input(_input_id(), text, mode, self._services.owner, key, images, origin, by)
            await journal.request(added)
            return added.input

        return await self._session.ask(add)

    async def start_job(self, job: str, title: str, work: Callable[[], Awaitable[Result]], wakes: bool = True) -> None:
        session, started = self._session, JobStart(job, title, self._services.owner, wakes=wakes)

        async def body() -> Report:
            result = await work()
            return lambda _: turn.end_job(started, result)

        def stopped(_: State) -> list[Event]:
            result = turn.LOST if session.draining else Result("It was killed.", "cancelled")
            return turn.end_job(started, result, self._killers.pop(job, None))

        async def start(journal: Journal) -> None:
            if len(journal.state.jobs) - len(journal.state.errands) >= JOB_LIMIT:
                raise Refused("overloaded", f"{JOB_LIMIT} jobs are running already. Kill one first.")
            await journal.request(started)
            self._set_aside(job, body, stopped)

        await session.ask(start)

    async def wait_job(self, job: str, kill: bool = False, by: str | None = None) -> None:
        if errands := [it for it in self.state.errands if it.job == job]:
            self.add(*turn.stop(self.state, errands if kill else (), by))
            return await self.until(lambda state: errands[0] not in state.jobs)
        if kill and job in self._session.aside:
            self._killers.setdefault(job, by)
            self._session.aside[job].cancel()
        return await self._session.changed.until(lambda: job not in self._session.aside)

    async def attend(self, work: Callable[[Agent], Awaitable[T]]) -> T:
        outcome: list[T | Exception] = []

        async def body() -> Report:
            try:
                outcome.append(await work(self))
            except Exception as error:  # the caller's to handle, and no crash of the session
                outcome.append(error)
            return lambda _: []

        async def start(_: Journal) -> Cell:
            return self._set_aside(CHORE + secrets.token_hex(4), body, None)

        await (await self._session.ask(start)).ended.wait()
        if not outcome:
            raise Refused("cancelled", "It was cancelled, or the session stopped.")
        if isinstance(outcome[0], Exception):
            raise outcome[0]
        return outcome[0]

    def _set_aside(self, role: str, body: Callable[[], Awaitable[Report]], if_stopped: Report | None) -> Cell:
        self._session.aside[role] = child = self._session.spawn(role, body, if_stopped)
        if self._session.draining:
            child.cancel()
        return child

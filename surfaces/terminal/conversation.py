"""The session that is on the screen, and what commands can do with it."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any, TypeVar

import trio
from rich.console import RenderableType
from rich.text import Text

from callboard.storage.events import Mode, Permission, Settings, StepStart, TurnStart
from callboard.storage.prompts import check_prompt
from callboard.storage.rows import Summary
from callboard.supervisor.refusal import Refused
from callboard.surfaces.client.client import Client
from callboard.surfaces.protocol.sessions import Get, List, Logged, Read, Snapshot
from callboard.surfaces.protocol.work import CHANGES, GetWork, Work
from callboard.surfaces.terminal.composer import as_typed
from callboard.surfaces.terminal.paint import plain
from callboard.surfaces.terminal.questions import Question
from callboard.surfaces.terminal.screen import Screen
from callboard.surfaces.terminal.transcript import Transcript
from callboard.surfaces.terminal.work import NO_WORK, at_work, brief, under_way

T = TypeVar("T")
RECENT = 300
"""About how many events are shown of a session that is opened."""
LOOK_S, PAUSE_S = 0.3, 0.03
"""How often children at work are looked at, since most of what they do is not in this log; and the least gap."""


class Conversation:
    def __init__(self, client: Client, screen: Screen, nursery: trio.Nursery, fresh: Settings, preset: str | None):
        self.client, self.screen, self.nursery = client, screen, nursery
        self.fresh, self.preset = fresh, preset
        """What a new session is expected to get. None is made until it is needed."""
        self.model: str | None = None
        self.permission: Permission | None = None
        """What commands have chosen for new sessions."""
        self.attached = False
        self.parent: str | None = None
        """Set while a child is shown."""
        self.work = NO_WORK
        self.standing: RenderableType | None = None
        """The work in brief."""
        self.transcript: Transcript | None = None
        self.visited: set[str] = set()
        self.errand: tuple[str, trio.CancelScope] | None = None
        """What a command is waiting for."""
        self.asking: tuple[Question[Any], trio.MemorySendChannel[Any]] | None = None
        self.doctor_options: list[str] = []
        self.leaving = trio.Event()
        self._following = trio.CancelScope()

    @property
    def settings(self) -> Settings:
        return self.transcript.settings if self.transcript else self.fresh

    @property
    def working(self) -> bool:
        return bool(self.transcript and self.transcript.activity)

    @property
    def busy(self) -> bool:
        """With a turn, or between turns with children or a goal."""
        return bool(self.under_way or (self.transcript and self.transcript.errands))

    @property
    def under_way(self) -> list[str]:
        return under_way(self.work, self.working)

    async def fetch_work(self) -> Work:
        if transcript := self.transcript:
            work = await self.client.call(GetWork(transcript.session))
            if transcript is self.transcript:
                self._set_work(work)
        return self.work

    def _set_work(self, work: Work) -> None:
        if work != self.work:
            self.work, self.standing = work, brief(work)
            self.screen.refresh()

    async def top_sessions(self, cwd: str | None = None) -> list[Summary]:
        """The newest that are no children, however many children are newer."""
        found: list[Summary] = []
        before = None
        while len(found) < 200:
            page = await self.client.call(List(500, before, cwd=cwd))
            found += (it for it in page.sessions if not it.depth)
            if not (before := page.next):
                break
        return found

    def existing(self) -> str:
        if not self.transcript:
            raise Refused("invalid", "There is no session yet. Send a prompt, or /resume one.")
        return self.transcript.session

    async def session(self) -> str:
        if not self.transcript:
            session = await self.client.create(self.fresh.cwd, self.model, self.permission, self.preset)
            self._switch(Transcript(session, self.fresh, self.screen.show), None)
        return self.existing()

    async def send(self, text: str, mode: Mode | None = None) -> None:
        check_prompt(text, ())
        await self.client.prompt(await self.session(), text, mode or ("steer" if self.working else "queue"))

    async def cancel(self) -> None:
        if self.transcript:
            withdrawn = (await self.client.cancel(self.transcript.session)).withdrawn
            self.screen.composer.give_back(*(as_typed(it.text) for it in withdrawn if it.origin == "user"))

    async def open(self, wanted: str, replay: bool = True) -> None:
        """Show a session from near its end, and follow it."""
        now = await self.client.call(Get(wanted))
        summary = now.summary
        past = await self._recent(summary.session, now.head)
        fill = (await self.client.call(Snapshot(summary.session))).context
        work = await self.client.call(GetWork(summary.session))
        if replay:
            self.screen.show(Text.assemble(plain(summary.title or "Untitled", "bold"), (f"  {summary.session}", "dim")))
            if summary.cwd != self.fresh.cwd:
                self.screen.note(f"This session works in {summary.cwd}.", "yellow")
            if past and past[0].seq > 1:
                self.screen.note(f"For what came before: callboard export {summary.session} --format markdown")
        settings, shown = Settings(summary.cwd, summary.model, summary.permission), replay
        transcript = Transcript(summary.session, settings, lambda *it: self.screen.show(*it) if shown else None)
        transcript.restore(now, [it.event() for it in past])
        shown = True
        if fill:
            transcript.tokens, transcript.window = fill.tokens, fill.window
        self._switch(transcript, past[-1] if past else None)
        self._set_work(work)
        if summary.depth:
            self.parent = summary.parent
            self.screen.note(f"This is a child of {summary.parent}. To go there: /parent")

    def close(self) -> None:
        self._following.cancel()
        self.transcript = self.parent = None
        self._set_work(NO_WORK)

    @contextlib.contextmanager
    def waiting(self, label: str) -> Iterator[None]:
        """Say what is taking time. Esc ends the wait, which raises a refusal with the code `dismissed`."""
        with trio.CancelScope() as scope:
            self.errand = label, scope
            self.screen.refresh()
            try:
                yield
            finally:
                self.errand = None
        if scope.cancelled_caught:
            raise Refused("dismissed", "")

    async def ask(self, question: Question[T]) -> T:
        answer, answered = trio.open_memory_channel[T](1)
        with self.waiting(""):
            self.asking = question, answer
            try:
                return await answered.receive()
            finally:
                self.asking = None

    async def _recent(self, session: str, head: int) -> list[Logged]:
        """From the start of a turn if one is near, and at least from that of a step."""
        past: list[Logged] = []
        before = head + 1
        while page := (await self.client.call(Read(session, before=before, limit=RECENT, brief=True))).events:
            past[:0], before = page, page[0].seq
            if before > 1 and len(past) >= RECENT:
                for kind in (TurnStart, StepStart):
                    if starts := [at for at, it in enumerate(past) if it.type == kind.type]:
                        return past[starts[0] :]
        return past

    def _switch(self, transcript: Transcript, last: Logged | None) -> None:
        self.close()
        self.transcript, self._following = transcript, trio.CancelScope()
        self.visited.add(transcript.session)
        changes, changed = trio.open_memory_channel[None](1)
        self.nursery.start_soon(self._follow, transcript, last, changes, self._following)
        self.nursery.start_soon(self._keep_work, transcript, changed)
        self.screen.refresh()

    async def _keep_work(self, transcript: Transcript, changed: trio.MemoryReceiveChannel[None]) -> None:
        """However many changes come during one fetch, they lead to one more."""
        with contextlib.suppress(trio.EndOfChannel):
            while True:
                children = at_work(self.work) or any(it.kind != "goal" for it in transcript.errands.values())
                with trio.move_on_after(LOOK_S if children else math.inf):
                    await changed.receive()
                with contextlib.suppress(Refused):  # the watch meets the same trouble, and tells of it
                    await self.fetch_work()
                await trio.sleep(PAUSE_S)

    async def _follow(
        self,
        transcript: Transcript,
        last: Logged | None,
        changes: trio.MemorySendChannel[None],
        scope: trio.CancelScope,
    ) -> None:
        with scope, changes:
            try:
                try:
                    after, time = (last.seq, last.time) if last else (0, None)
                    async with self.client.watch(transcript.session, after, time) as watch:
                        while True:
                            for it in await watch.next():
                                transcript.apply(it.event())
                                if it.type.startswith(CHANGES):
                                    with contextlib.suppress(trio.WouldBlock):
                                        changes.send_nowait(None)
                            self.screen.refresh()
                except Refused as refusal:
                    if refusal.code != "stale_cursor":
                        raise
                    self.screen.note("The log is not as it was, so the session is shown afresh.", "yellow")
                    await self.open(transcript.session)
            except Refused as refusal:
                if refusal.code == "not_found":
                    self.screen.note("This session has been deleted. The next prompt starts a new one.", "red")
                else:
                    self.screen.note(f"{refusal.message} Try /resume {transcript.session}, or start a new one.", "red")
                self.close()

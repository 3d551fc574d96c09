"""The loop as a service: it keeps one supervised actor for each session that is in use."""

import hashlib
import logging
import secrets
from collections.abc import Awaitable, Callable

import attrs
import trio

from callboard.actors.fork import beget, create_session, fork
from callboard.actors.inbox import waiting
from callboard.actors.journal import Journal
from callboard.actors.seams.agent import DELETED, Agent, Presets, Prompt, Sessions, T
from callboard.actors.seams.environment import Environment
from callboard.actors.seams.models import Models
from callboard.actors.seams.tools import Tools
from callboard.actors.seams.world import Place, World, WorldError
from callboard.actors.session import Limits, Session
from callboard.actors.stage import Services
from callboard.actors.turn import PARK_AFTER
from callboard.storage import family
from callboard.storage.answers import Cancelled
from callboard.storage.codec import dumps, nearest, structure
from callboard.storage.events import (
    PERMISSIONS,
    ApprovalAnswered,
    Archive,
    Image,
    Input,
    InputEdit,
    Mode,
    Permission,
    Preset,
    Settings,
    Title,
    TurnCancel,
    Withdrawal,
)
from callboard.storage.log import Log
from callboard.storage.prompts import check_prompt
from callboard.supervisor.cell import Cell
from callboard.supervisor.compose import Tree, plugin
from callboard.supervisor.hooks import Hooks
from callboard.supervisor.refusal import Refused
from callboard.supervisor.restart import Restart

logger = logging.getLogger("callboard")

KEY_LIMIT = 256
TITLE_LIMIT = 200
RESUME_EVERY_S = 3
RETRY_FAILED_S = 300
# A turn that keeps crashing its session is parked well within this budget.
RESTART = Restart("transient", budget=4 * PARK_AFTER, window_s=60, backoff_s=0.01, max_backoff_s=1)


@attrs.frozen(eq=False, repr=False)
class Config:
    permission: Permission = "workspace-write"
    """For new sessions, unless CALLBOARD_PERMISSION is set."""
    parallel_calls: int = attrs.field(default=10, validator=attrs.validators.ge(1))
    """The pool for calls that may run side by side."""
    idle_s: float = attrs.field(default=60, validator=attrs.validators.ge(0))
    """How long an idle session stays in memory."""
    grace_s: float = attrs.field(default=10, validator=attrs.validators.ge(0))
    """How long running tools get to finish at shutdown."""
    resume_per_s: int = attrs.field(default=25, validator=attrs.validators.ge(1))
    """How many interrupted turns a start takes up at once, and then in each second."""


class Loop:
    def __init__(self, cell: Cell, services: Services, config: Config) -> None:
        self._cell, self._services, self._config = cell, services, config
        self.permission = config.permission
        self._live: dict[str, Session] = {}
        self._failed: dict[str, float] = {}
        self._draining = False

    async def create(
        self,
        cwd: str,
        model: str | None = None,
        permission: Permission | None = None,
        preset: str | None = None,
        key: str | None = None,
    ) -> str:
        await self._services.tree.settled()
        narrowed = None
        if preset is not None:
            if (it := (presets := self._services.tree[Presets]).get(preset)) is None:
                raise Refused("invalid", f"There is no preset {preset!r}{nearest(preset, list(presets))}.")
            model, permission = model or it.model, permission or it.permission
            narrowed = Preset(preset, it.tools, it.prompt, it.sections, it.world)
        model, permission = self._services.models.usable(model), permission or self.permission
        session = secrets.token_hex(8) if key is None else hashlib.sha256(dumps([cwd, key])).hexdigest()[:16]
        try:
            cwd = await self._services.world.admit(
                Place(session, cwd, permission, narrowed.world if narrowed else None)
            )
        except WorldError as error:
            raise Refused("invalid", str(error)) from None
        try:
            return await create_session(self._services.log, Settings(cwd, model, permission, narrowed), session)
        except Refused:
            if key is None or not self._services.log.summaries("session = ?", session):
                raise
        return session

    async def beget(self, parent: str, child: str, settings: Settings, title: str, at: int | None = None) -> None:
        await beget(self._services.log, parent, child, settings, title[:TITLE_LIMIT], at)

    async def open(self, session: str) -> None:
        if self._services.log.summary(session).status == "interrupted" and session not in self._failed:
            try:
                await self._actor(session).ask(lambda journal: journal.pen.flushed(patient=False))
            except Refused as refusal:  # it can still be read
                logger.warning("Session %s could not be taken up: %s", session, refusal)

    async def configure(self, session: str, model: str | None = None, permission: Permission | None = None) -> Settings:
        model, log = None if model is None else self._services.models.usable(model), self._services.log
        if permission:
            for _, above in family.ancestors(log.reader, log.summary(session)):
                if PERMISSIONS.index(permission) > PERMISSIONS.index(above.permission):
                    why = f"A child has no more permission than its parent, which has {above.permission}."
                    raise Refused("invalid", why)

        async def change(journal: Journal) -> Settings:
            old = journal.state.settings
            if (new := Settings(old.cwd, model or old.model, permission or old.permission)) != old:
                await journal.request(new)
            return new

        return await self._actor(session).ask(change)

    async def prompt(
        self,
        session: str,
        text: str,
        mode: Mode = "queue",
        key: str | None = None,
        images: tuple[Image, ...] = (),
        by: str | None = None,
        origin: str = "user",
    ) -> str:
        check_prompt(text, images)
        if key is not None and len(key) > KEY_LIMIT:
            raise Refused("invalid", f"A key has at most {KEY_LIMIT} characters.")
        return await self._actor(session).agent.send(text, mode, origin, key, images, by)

    async def edit(
        self, session: str, input: str, text: str | None, mode: Mode | None, first: bool, by: str | None = None
    ) -> None:
        async def edit(journal: Journal) -> None:
            it = waiting(journal.state, input)
            check_prompt(it.text if text is None else text, it.images)
            await journal.request(InputEdit(input, it.text if text is None else text, mode or it.mode, first, by))

        await self._actor(session).ask(edit)

    async def withdraw(self, session: str, input: str, by: str | None = None) -> Input:
        async def withdraw(journal: Journal) -> Input:
            it = waiting(journal.state, input)
            await journal.request(Withdrawal((input,), by))
            return it

        return await self._actor(session).ask(withdraw)

    async def cancel(
        self,
        session: str,
        keep_queue: bool = False,
        turn: int | None = None,
        call: str | None = None,
        by: str | None = None,
        jobs: bool = False,
    ) -> Cancelled:
        return await self._actor(session).cancel(keep_queue, turn, call, TurnCancel(by=by), jobs)

    async def cancel_job(self, session: str, job: str, by: str | None = None) -> None:
        agent = (actor := self._actor(session)).agent

        async def find(journal: Journal) -> None:
            if not any(it.job == job for it in journal.state.jobs):
                raise Refused("not_found", f"No job {job!r} is running in this session.")

        if job not in actor.aside:
            await actor.ask(find)
        await agent.wait_job(job, kill=True, by=by)
        await actor.journal.flushed()

    async def answer(
        self, session: str, approval: str, allow: bool, remember: bool = False, message: str = "", by: str | None = None
    ) -> bool:
        log = self._services.log
        for asked in log.approvals(session):
            if asked.approval == approval and asked.session not in (None, session):  # the child's word is the last
                await self.answer(child := asked.session or "", approval, allow, remember, message, by)
                if first := log.reader.answer(log.reader.key(child), approval):
                    allow, message, by = first.allow, first.message, first.by

        async def answer(journal: Journal) -> bool:
            for it in journal.state.calls:
                if it.waiting and it.asked and it.asked.approval == approval:
                    rule = it.asked.rule if allow and remember else None
                    await journal.request(ApprovalAnswered(approval, allow, rule, message, by))
            for asked in (it for it in journal.state.relayed if it.approval == approval):
                journal.append(ApprovalAnswered(approval, allow, None, message, by, asked.session))
            await journal.pen.flushed(patient=False)
            if (given := log.reader.answer(journal.pen.key, approval)) is None:
                raise Refused("not_found", f"No approval {approval!r} is waiting in this session.")
            return given.allow

        return await self._actor(session).ask(answer)

    async def attend(self, session: str, work: Callable[[Agent], Awaitable[T]]) -> T:
        return await self._actor(session).agent.attend(work)

    async def fork(self, session: str, at: int | None = None) -> str:
        return await fork(self._services.log, session, at)

    async def rename(self, session: str, title: Title) -> None:
        title = attrs.evolve(title, title=" ".join(title.title.split()))
        if not 0 < len(title.title) <= TITLE_LIMIT:
            raise Refused("invalid", f"A title has from 1 to {TITLE_LIMIT} characters.")

        async def rename(journal: Journal) -> None:
            if title.by == "user" or not journal.summary.titled:
                await journal.request(title)

        await self._actor(session).ask(rename)

    async def archive(self, session: str, archived: bool) -> None:
        async def archive(journal: Journal) -> None:
            if journal.state.archived != archived:
                await journal.request(Archive(archived))

        await self._actor(session).ask(archive)

    async def delete(self, session: str) -> None:
        actor = self._actor(session)

        async def delete(journal: Journal) -> None:
            if journal.summary.owner or actor.aside:
                raise Refused("busy", f"Session {session} has a turn or a job in hand. End that first.")
            await self._services.log.delete(journal.pen)
            actor.deleted = True

        await actor.ask(delete)
        self._services.hooks.emit(DELETED, session)
        await self._services.world.forget(session)

    def _actor(self, session: str) -> Session:
        """Whoever calls this must send their message before the next `await`, or the actor may have retired."""
        if (actor := self._live.get(session)) and not actor.deleted:
            return actor
        self._services.log.reader.key(session)

        def retire(why: Refused | None) -> None:
            assert actor
            if self._live.get(session) is actor:
                del self._live[session]
            if why:
                logger.error("Session %s was unloaded: %s", session, why)
                self._failed[session] = trio.current_time()
            actor.close(why or Refused("unavailable", "The session has stopped. Ask again."))

        def ended(cell: Cell) -> None:
            retire(Refused("unavailable", f"The session keeps failing: {cell.error!r}") if cell.error else None)
            assert actor
            actor.unlink()

        limits = Limits(self._config.parallel_calls, self._config.idle_s)
        self._live[session] = actor = Session(session, self._services, limits, retire)
        actor.draining = self._draining
        self._cell.spawn(session, actor.run, restart=RESTART, on_exit=ended)
        return actor

    async def _resume(self, _: Cell) -> None:
        """Continue what was left, one session after another, so that clients are served and no provider is swamped.

        It looks again now and then, since a `run` that had taken over a daemon's turn can die at any time.
        """
        log = self._services.log
        while True:
            await self._services.tree.settled()
            self._failed = {it: at for it, at in self._failed.items() if at > trio.current_time() - RETRY_FAILED_S}
            try:
                burst = rate = self._config.resume_per_s
                for session in log.left_by(self._services.owner):
                    if session not in self._failed and not self._draining:
                        await self.open(session)
                        if log.summaries("session = ? AND status = 'running'", session) and (burst := burst - 1) <= 0:
                            await trio.sleep(1 / rate)
            except Refused as refusal:
                logger.error("Interrupted sessions cannot be looked for: %s", refusal)
            await trio.sleep(RESUME_EVERY_S)

    async def _drain(self) -> None:
        self._draining = True
        with trio.move_on_after(self._config.grace_s):
            async with trio.open_nursery() as nursery:
                for actor in self._live.values():
                    actor.draining = True
                    nursery.start_soon(actor.drain)
        for child in self._cell.children:  # all at once: the grace period is over for each of them
            child.cancel()


@plugin
async def loop(
    cell: Cell,
    config: Config,
    environment: Environment,
    tree: Tree,
    log: Log,
    hooks: Hooks,
    models: Models,
    tools: Tools,
    prompt: Prompt,
    world: World,
) -> Sessions:
    if permission := environment.variables.get("CALLBOARD_PERMISSION"):
        try:
            config = structure(attrs.asdict(config) | {"permission": permission}, Config)
        except Refused as refusal:
            raise Refused("config", f"CALLBOARD_PERMISSION is wrong. {refusal}") from None
    service = Loop(cell, Services(tree, log, hooks, models, tools, prompt, world, environment.owner), config)
    cell.on_drain(service._drain)
    cell.spawn("resume", service._resume)
    return service

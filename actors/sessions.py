"""The loop as a service: it keeps one supervised actor for each session that is in use."""

import logging
import secrets
import time

import attrs
import trio

from callboard.actors.journal import Journal
from callboard.actors.seams.agent import Cancelled, Prompt, Sessions
from callboard.actors.seams.environment import Environment
from callboard.actors.seams.models import Models
from callboard.actors.seams.tools import Tools
from callboard.actors.seams.world import Place, World, WorldError
from callboard.actors.session import Cancel, Limits, Session
from callboard.actors.stage import Services
from callboard.actors.turn import PARK_AFTER
from callboard.storage.codec import structure
from callboard.storage.events import ApprovalAnswered, Event, Image, Mode, Permission, Settings
from callboard.storage.log import Log
from callboard.storage.rows import Summary
from callboard.supervisor.cell import Cell
from callboard.supervisor.compose import Tree, plugin
from callboard.supervisor.hooks import Hooks
from callboard.supervisor.refusal import Refused
from callboard.supervisor.restart import Restart

logger = logging.getLogger("callboard")

PROMPT_LIMIT = 4_000_000
"""Characters, which is about as many as the largest context windows hold."""
KEY_LIMIT = 256
# A turn that keeps crashing its session is parked well within this budget.
RESTART = Restart("transient", budget=4 * PARK_AFTER, window_s=60, backoff_s=0.01, max_backoff_s=1)


@attrs.frozen
class Config:
    permission: Permission = "workspace-write"
    """For new sessions, unless CALLBOARD_PERMISSION is set."""
    parallel_calls: int = attrs.field(default=10, validator=attrs.validators.ge(1))
    idle_s: float = 60
    """How long an idle session stays in memory."""
    grace_s: float = 10
    """How long running tools get to finish at shutdown."""


class Answers:
    """The approvals that were answered, for whoever answers second."""

    def __init__(self) -> None:
        self.allowed: dict[str, bool] = {}

    def apply(self, event: Event) -> None:
        if isinstance(event, ApprovalAnswered):
            self.allowed[event.approval] = event.allow


class Loop:
    def __init__(self, cell: Cell, services: Services, config: Config) -> None:
        self._cell, self._services, self._config = cell, services, config
        self.permission = config.permission
        self._live: dict[str, Session] = {}
        self._draining = False

    async def create(self, cwd: str, model: str | None = None, permission: Permission | None = None) -> str:
        await self._services.tree.settled()
        model, permission = self._services.models.usable(model), permission or self.permission
        session, now = secrets.token_hex(8), round(time.time(), 6)
        try:
            cwd = await self._services.world.admit(Place(session, cwd, permission))
        except WorldError as error:
            raise Refused("invalid", str(error)) from None
        summary = Summary(session, None, now, now, "", "idle", None, cwd, model, permission)
        await self._services.log.create(summary, Settings(cwd, model, permission))
        return session

    async def open(self, session: str) -> None:
        if self._services.log.summary(session).status == "interrupted":
            try:
                await self._actor(session).ask(Journal.flushed)
            except Refused as refusal:  # it can still be read
                logger.warning("Session %s could not be taken up: %s", session, refusal)

    async def configure(self, session: str, model: str | None = None, permission: Permission | None = None) -> Settings:
        model = None if model is None else self._services.models.usable(model)

        async def change(journal: Journal) -> Settings:
            old = journal.state.settings
            if (new := Settings(old.cwd, model or old.model, permission or old.permission)) != old:
                await journal.request(new)
            return new

        return await self._actor(session).ask(change)

    async def prompt(
        self, session: str, text: str, mode: Mode = "queue", key: str | None = None, images: tuple[Image, ...] = ()
    ) -> str:
        if not (text.strip() or images):
            raise Refused("invalid", "The prompt is empty.")
        if len(text) > PROMPT_LIMIT:
            raise Refused("invalid", f"The prompt has {len(text):,} characters, and the limit is {PROMPT_LIMIT:,}.")
        if key is not None and len(key) > KEY_LIMIT:
            raise Refused("invalid", f"A key has at most {KEY_LIMIT} characters.")
        return await self._actor(session).send(text, mode, "user", key, images)

    async def cancel(
        self, session: str, keep_queue: bool = False, turn: int | None = None, call: str | None = None
    ) -> Cancelled:
        return await self._actor(session).cancel(Cancel(keep_queue, turn, call))

    async def answer(self, session: str, approval: str, allow: bool, remember: bool = False, message: str = "") -> bool:
        async def answer(journal: Journal) -> bool:
            for it in journal.state.calls:
                if it.waiting and it.asked and it.asked.approval == approval:
                    rule = it.asked.rule if allow and remember else None
                    await journal.request(ApprovalAnswered(approval, allow, rule, message))
            if (allowed := journal.view(Answers).allowed.get(approval)) is None:
                raise Refused("not_found", f"No approval {approval!r} is waiting in this session.")
            return allowed

        return await self._actor(session).ask(answer)

    def _actor(self, session: str) -> Session:
        """Whoever calls this must send their message before the next `await`, or the actor may have retired."""
        if actor := self._live.get(session):
            return actor
        self._services.log.reader.key(session)

        def retire() -> None:
            if self._live.get(session) is actor:
                del self._live[session]

        def ended(cell: Cell) -> None:
            assert actor
            retire()
            if cell.error:
                logger.error("Session %s keeps failing, and was unloaded", session, exc_info=cell.error)
            actor.close(Refused("unavailable", f"The session has stopped: {cell.error or 'the runtime is stopping'}."))

        limits = Limits(self._config.parallel_calls, self._config.idle_s)
        self._live[session] = actor = Session(session, self._services, limits, retire)
        actor.draining = self._draining
        self._cell.spawn(session, actor.run, restart=RESTART, on_exit=ended)
        return actor

    async def _resume(self, _: Cell) -> None:
        """Continue what the last daemon left, one session after another, so that clients are served meanwhile."""
        await self._services.tree.settled()
        for session in self._services.log.left_by("daemon"):
            await self.open(session)

    async def _drain(self) -> None:
        self._draining = True
        with trio.move_on_after(self._config.grace_s):
            async with trio.open_nursery() as nursery:
                for actor in self._live.values():
                    actor.draining = True
                    nursery.start_soon(actor.drain)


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
    if environment.owner == "daemon":
        cell.spawn("resume", service._resume)
    return service

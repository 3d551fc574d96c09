"""Terminals that stay open between calls. Each is a job of its session, so it is owned and ended as one."""

from typing import Annotated, ClassVar, Literal

import attrs
import trio

from callboard.actors.plugins.tools.shell import Jobs
from callboard.actors.seams.tools import Call, Effect, Tools
from callboard.actors.seams.world import Screen, Terminal, WorldError
from callboard.storage.events import PERMISSIONS, Event, JobStart, Permission, Result
from callboard.supervisor.compose import plugin
from callboard.supervisor.mailbox import Answer
from callboard.supervisor.refusal import Refused

LONGEST_WAIT_S = 600
LONGEST_TEXT = 100_000
LAST_SCREENS = 10
Key = Literal["enter", "none", "tab", "escape", "up", "down", "left", "right", "ctrl-c", "ctrl-d", "ctrl-z"]
_KEYS = {"enter": "\r", "none": "", "tab": "\t", "escape": "\x1b", "ctrl-c": "\x03", "ctrl-d": "\x04", "ctrl-z": "\x1a"}
_KEYS |= {"up": "\x1b[A", "down": "\x1b[B", "right": "\x1b[C", "left": "\x1b[D"}
Wait = Annotated[float, "The longest to wait. It returns sooner when new output pauses."]
Until = Annotated[str | None, "Do not return before the output has had this text, such as a prompt."]


@attrs.frozen(eq=False, repr=False)
class Config:
    idle_s: float = attrs.field(default=86400, validator=attrs.validators.gt(0))
    """A terminal that no call has used for this long is closed."""


@attrs.frozen(eq=False, repr=False)
class Open:
    """Start a command on a terminal that stays open between calls, and see its screen. It is for a REPL, a debugger
    or a program that asks questions: for anything else use bash."""

    command: str


@attrs.frozen(eq=False, repr=False)
class Send:
    """Type text into a terminal, then a key, and see its screen."""

    terminal: str
    text: str = ""
    key: Key = "enter"
    wait_s: Wait = 5
    until: Until = None


@attrs.frozen(eq=False, repr=False)
class Read:
    """See a terminal's screen."""

    terminal: str
    wait_s: Wait = 0
    until: Until = None


@attrs.frozen(eq=False, repr=False)
class Close:
    """Close a terminal, and kill all that runs on it."""

    terminal: str


class Opened:
    def __init__(self, terminal: Terminal, permission: Permission, idle: trio.CancelScope) -> None:
        self.terminal, self.permission, self.idle = terminal, permission, idle
        self.watched = True
        """A call is waiting, and will show how it ended."""


class Terminals:
    reads: ClassVar = (JobStart,)

    def __init__(self) -> None:
        self.started = 0
        self.open: dict[str, Opened] = {}
        self.exited: dict[str, Screen] = {}

    def apply(self, event: Event) -> None:
        self.started += isinstance(event, JobStart) and event.job.startswith("term")


def _shown(screen: Screen) -> str:
    ending = "" if screen.code is None else f"\n[It exited with code {screen.code}.]"
    return (screen.text or "(The screen is empty.)") + ending


def _ending(call: Call, name: str) -> str | None:
    """The log has the last screen too, unless a call has shown it."""
    if last := call.agent.view(Terminals).exited.get(name):
        return _shown(last)
    end = call.agent.view(Jobs).ends.get(name)
    return end.text if end and name.startswith("term") else None


@plugin
async def terminals(tools: Tools, config: Config) -> None:
    def find(call: Call, name: str) -> Opened:
        if name not in (known := call.agent.view(Terminals).open):
            ended = " That one has ended, and terminal_read shows how." if _ending(call, name) else ""
            raise WorldError(f"No terminal {name!r} is open.{ended} These are open: {', '.join(known) or 'none'}.")
        return known[name]

    async def show(call: Call, name: str, screen: Screen) -> str:
        if screen.code is not None:  # news of its end goes with this result, or it would cost a request of its own
            await call.agent.wait_job(name)
        return _shown(screen)

    async def exchange(call: Call, keys: str, args: Send | Read) -> str:
        it = find(call, args.terminal)
        if len(keys) > LONGEST_TEXT or not 0 <= args.wait_s <= LONGEST_WAIT_S:
            raise WorldError(f"Send at most {LONGEST_TEXT:,} characters, and wait from 0 to {LONGEST_WAIT_S} s.")
        it.idle.deadline, it.watched = trio.current_time() + config.idle_s + args.wait_s, True
        try:
            screen = await it.terminal.exchange(keys, args.wait_s, args.until)
        except BaseException:
            it.watched = False
            raise
        it.watched = screen.code is not None
        return await show(call, args.terminal, screen)

    async def preview(args: Open | Send, _: Call) -> str:
        return args.command if isinstance(args, Open) else args.text

    @tools.register(Open, effect=Effect.WORLD, preview=preview)
    async def terminal_open(args: Open, call: Call) -> Result:
        known, first = call.agent.view(Terminals), Answer[Screen]()
        name = f"term{known.started + 1}"

        async def keep() -> Result:
            try:
                with trio.move_on_after(config.idle_s) as idle:
                    async with call.world.open_terminal(args.command, 5) as terminal:
                        known.open[name] = it = Opened(terminal, call.world.place.permission, idle)
                        call.agent.view(Jobs).output[name] = "(It is a terminal: use terminal_read while it is open.)"
                        first.give(screen := await terminal.first())
                        it.watched = screen.code is not None
                        last = await terminal.ended()
                        del known.open[name]
                        known.exited = dict([*known.exited.items(), (name, last)][-LAST_SCREENS:])
                        return Result(f"It exited with code {last.code}." if it.watched else _shown(last))
                return Result("It was closed, since it had long been unused.", "cancelled")
            except WorldError as error:
                first.give(Refused("denied" if error.denied else "failed", str(error)))
                return Result(str(error), "error")
            finally:
                first.give(Refused("failed", "It was closed."))
                known.open.pop(name, None)

        await call.agent.start_job(name, " ".join(args.command.split())[:100], keep, wakes=False)
        return Result(f"Terminal {name}:\n{await show(call, name, await first.wait())}", details={"job": name})

    @tools.register(Send, effect=Effect.WORLD, preview=preview)
    async def terminal_send(args: Send, call: Call) -> str:
        it = find(call, args.terminal)
        if PERMISSIONS.index(it.permission) > PERMISSIONS.index(call.world.place.permission):
            raise Refused("denied", f"That terminal has {it.permission}, and the session has not now. Open another.")
        return await exchange(call, args.text.replace("\r\n", "\n").replace("\n", "\r") + _KEYS[args.key], args)

    @tools.register(Read, effect=Effect.READS, parallel=False)
    async def terminal_read(args: Read, call: Call) -> str:
        return _ending(call, args.terminal) or await exchange(call, "", args)

    @tools.register(Close, effect=Effect.WORLD)
    async def terminal_close(args: Close, call: Call) -> str:
        find(call, args.terminal)
        await call.agent.wait_job(args.terminal, kill=True)
        return "It is closed."

"""Skills: a catalogue in the context, and a tool that loads one."""

import contextlib
import re
from pathlib import Path
from typing import Annotated, ClassVar

import attrs

from callboard.actors.plugins.context.briefing import LIMIT, File, Shelf, Wording, brief, cut, enter, shown, survey
from callboard.actors.seams.agent import Agent, named_by
from callboard.actors.seams.environment import Environment
from callboard.actors.seams.tools import Call, Effect, Tools
from callboard.actors.seams.world import World
from callboard.storage.events import Event, Result, UserMessage
from callboard.storage.log import Log
from callboard.supervisor.compose import plugin
from callboard.supervisor.hooks import Hooks

FOLDER = ".agents/skills"
NAME, DESCRIPTION = 64, 1024
"""Characters."""
_USE = "When a task matches one, load it with the skill tool before you start, and follow it."
WORDING = Wording(
    "skills",
    first=f"These skills are instructions for particular tasks. {_USE}",
    changed=f"The skills have changed, and this list replaces the earlier one. {_USE}",
    removed="The skills have been removed.",
)
_FRONT = re.compile(r"---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)


@attrs.frozen(eq=False, repr=False)
class Load:
    """Load the instructions of one of the listed skills."""

    name: Annotated[str, "As it is listed."]


@attrs.frozen
class Skill:
    name: str
    description: str
    file: File


@attrs.define
class Catalogued:
    """Whether a session has skills. It comes from the log, so that a resumed step is offered the same tools."""

    reads: ClassVar = (UserMessage,)
    listed: bool = False

    def apply(self, event: Event) -> None:
        if isinstance(event, UserMessage) and event.origin == WORDING.origin:
            self.listed = event.text != WORDING.removed


def split(text: str) -> tuple[str, str]:
    """The front matter and the body."""
    if found := _FRONT.match(text := text.strip()):
        return found[1], text[found.end() :].strip()
    if text.startswith("---"):
        raise ValueError("its front matter has no closing ---")
    return "", text


def field(front: str, key: str) -> str:
    """One value, on one line. Plain text is taken as written: people put `: ` and ` #` in it, which YAML would not."""
    found = re.search(rf"^{key}[ \t]*:(.*(\n([ \t].*)?$)*)", front[:LIMIT], re.MULTILINE | re.IGNORECASE)
    value = found[1].strip() if found else ""
    if value.startswith(("'", '"', "|", ">")):
        import yaml

        with contextlib.suppress(yaml.YAMLError, RecursionError):  # it only begins like YAML
            if isinstance(parsed := yaml.load(value, yaml.BaseLoader), str):
                value = parsed.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # JSON's \ud83d\ude00
    return " ".join(value.split())


def parse(file: File, text: str) -> Skill:
    front, body = split(text)
    name = field(front, "name").partition(" #")[0] or shown(Path(file.path.parent.name))
    if not (description := field(front, "description") or body.partition("\n")[0].lstrip("# ")):
        raise ValueError("it has neither a description nor a body")
    return Skill(name[:NAME], description[:DESCRIPTION], file)


@plugin
async def skills(hooks: Hooks, log: Log, world: World, tools: Tools, environment: Environment) -> None:
    async def read(agent: Agent, file: File) -> str:
        return await enter(world, agent, file.own).read(str(file.path))

    async def describe(agent: Agent, file: File) -> Skill:
        return parse(file, await read(agent, file))

    shelf = Shelf(describe)

    async def find(agent: Agent) -> dict[str, Skill]:
        """The nearest first, and of one name only the nearest."""
        tables = await survey(world, agent, [f"{FOLDER}/*/SKILL.md"], environment.variables.get("HOME"))
        found: dict[str, Skill] = {}
        for skill in (await shelf.of(agent, reversed(tables))).values():
            found.setdefault(skill.name, skill)
        return found

    async def catalogue(agent: Agent) -> str:
        if (preset := agent.state.preset) and not named_by("skill", preset.tools):
            return ""
        return cut("\n".join(f"- {it.name}: {it.description}" for it in (await find(agent)).values()), LIMIT, FOLDER)

    @tools.register(Load, name="skill", effect=Effect.READS, when=lambda agent: agent.view(Catalogued).listed)
    async def load(args: Load, call: Call) -> str | Result:
        found = await find(call.agent)
        if (skill := found.get(args.name)) is None:
            return Result(f"There is no skill {args.name!r}. The skills are: {', '.join(found) or 'none'}.", "error")
        body = cut(split(await read(call.agent, skill.file))[1], LIMIT, shown(skill.file.path))
        if skill.file.own and call.world.remote:
            return f"This skill's other files are not on the machine where you work.\n\n{body}"
        return f"This skill's folder, where its relative paths start, is {shown(skill.file.path.parent)}\n\n{body}"

    brief(hooks, log, WORDING, catalogue)

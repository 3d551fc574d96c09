"""AGENTS.md and CLAUDE.md, from the home and the project."""

import os
import re
from pathlib import Path

from callboard.actors.plugins.context.briefing import LIMIT, File, Shelf, Wording, brief, cut, enter, shown, survey
from callboard.actors.seams.agent import Agent
from callboard.actors.seams.environment import Environment
from callboard.actors.seams.world import World
from callboard.storage.log import Log
from callboard.supervisor.compose import plugin
from callboard.supervisor.hooks import Hooks

NAMES = ("AGENTS.md", "CLAUDE.md")
_PRECEDENCE = "Where they disagree the later file wins, and what the user asks for wins over all of them."
WORDING = Wording(
    "instructions",
    first=f"Follow these standing instructions from the user's and the project's files. {_PRECEDENCE}",
    changed=f"The instruction files have changed. Follow these in place of the earlier ones. {_PRECEDENCE}",
    removed="The instruction files have been removed. What they said no longer applies.",
)
_IMPORT = re.compile(rf"^@(\./)?({'|'.join(map(re.escape, NAMES))})[ \t]*$", re.MULTILINE)
"""Of the file beside it, which is read anyway."""


def render(files: dict[File, str]) -> str:
    """Each text once. The longest give way first, so that one huge file cannot push out the others."""
    sources: dict[str, str] = {}
    for (path, _), text in files.items():
        if text:
            sources.setdefault(text, shown(path))
    room, kept = LIMIT, dict[str, str]()
    for size, text in sorted((len(text.encode()), text) for text in sources):
        share = min(size, room // (len(sources) - len(kept)))
        room, kept[text] = room - share, cut(text, share, sources[text])
    return "\n\n".join(f'<instructions from="{path}">\n{kept[text]}\n</instructions>' for text, path in sources.items())


@plugin
async def instructions(hooks: Hooks, log: Log, world: World, environment: Environment) -> None:
    async def load(agent: Agent, file: File) -> str:
        # The home is hidden from sessions, so its files need full access, unless a link leads somewhere doubtful.
        real = Path(os.path.realpath(file.path))
        sound = file.own and real.name in NAMES
        sound = sound and (not file.path.is_symlink() or not real.is_relative_to(agent.state.settings.cwd))
        space = enter(world, agent, file.own, "full-access" if sound else "read-only")
        text = await space.read(str(real if sound else file.path))
        return _IMPORT.sub("", text[: 2 * LIMIT]).strip()

    shelf = Shelf(load)

    async def compose(agent: Agent) -> str:
        return render(await shelf.of(agent, await survey(world, agent, NAMES, str(environment.home))))

    brief(hooks, log, WORDING, compose)

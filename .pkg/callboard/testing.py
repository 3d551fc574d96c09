"""A kit for testing plugins: the real runtime in a temporary home, with a scripted model."""

import contextlib
import os
import tempfile
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

import attrs

from callboard.actors.seams.agent import STREAM, Stream
from callboard.actors.seams.models import Failure, Reply
from callboard.storage.events import Json
from callboard.storage.transcript import Request
from callboard.supervisor.compose import Plugin, plugin
from callboard.supervisor.hooks import Hooks, Next
from callboard.surfaces.embedding import Callboard, open_callboard
from callboard.surfaces.following import Answer

__all__ = ["Trial", "call", "open_trial", "say"]


def say(text: str) -> Json:
    return {"text": text}


def call(tool: str, /, **arguments: object) -> Json:
    return {"text": "", "tool": tool, "arguments": arguments}


@attrs.frozen
class Trial:
    callboard: Callboard
    session: str
    workspace: Path
    requests: list[Request]
    """What the model was asked by the loop."""

    async def ask(self, text: str = "Go.", *, approve: bool = False) -> Answer:
        return await self.callboard.ask(self.session, text, approve=approve)


@contextlib.asynccontextmanager
async def open_trial(
    *plugins: Plugin,
    script: Sequence[Json] = (),
    aside: str = "Noted.",
    model: str = "scripted/kit",
    rows: Json | None = None,
) -> AsyncIterator[Trial]:
    """One session, whose model plays `script`, a line for each step, and answers auxiliary calls with `aside`."""
    requests: list[Request] = []

    @plugin
    async def recorder(hooks: Hooks) -> None:
        @hooks.on(STREAM)
        async def note(stream: Stream, next: Next[Stream, Reply | Failure]) -> Reply | Failure:
            requests.append(stream.request)
            return await next(stream)

    scripted = {
        "plugin": "callboard.actors.plugins.models.scripted:scripted",
        "config": {"lines": list(script), "aside": aside},
    }
    with tempfile.TemporaryDirectory() as folder:
        (workspace := Path(folder, "workspace").resolve()).mkdir()
        variables = {"PATH": os.environ.get("PATH", os.defpath), "HOME": folder, "CALLBOARD_MODEL": model}
        layer = {"model-scripted": scripted, "retry": {"disabled": True}, **(rows or {})}
        async with open_callboard(
            *plugins, recorder, rows=layer, home=f"{folder}/home", variables=variables
        ) as callboard:
            yield Trial(callboard, await callboard.sessions.create(str(workspace)), workspace, requests)

"""A whole runtime inside the test's own trio loop, with the test's plugins as rows."""

import contextlib
import itertools
import json
import os
import sys

import trio

from callboard.actors.seams.agent import Sessions
from callboard.storage.log import Log
from callboard.surfaces.layers import Composition
from callboard.surfaces.runtime import open_runtime
from support.daemon import of

_names = itertools.count()


def row(plugin, **more):
    """Rows name plugins by string, so this one is given a name."""
    setattr(sys.modules[__name__], name := f"plugin{next(_names)}", plugin)
    return {"plugin": f"{__name__}:{name}", **more}


class App:
    def __init__(self, tree, workspace):
        self.tree, self.workspace = tree, workspace

    @property
    def sessions(self):
        return self.tree[Sessions]

    @property
    def log(self):
        return self.tree[Log]

    async def create(self, **options):
        return await self.sessions.create(str(self.workspace), **options)

    def events(self, session):
        events = []
        while page := self.log.read(session, len(events))[0]:
            events += [json.loads(entry.json()) for entry in page]
        return events

    def of(self, session, kind):
        return of(self.events(session), kind)

    async def until(self, session, kind, count=1):
        with trio.fail_after(20), contextlib.closing(self.log.follow(session)) as cursor:
            while len(found := self.of(session, kind)) < count:
                await cursor.next()
        return found[count - 1]

    async def turn(self, session, text="Go."):
        ended = len(self.of(session, "turn/end"))
        await self.sessions.prompt(session, text)
        return await self.until(session, "turn/end", ended + 1)

    def cell(self, path):
        return next(cell for cell in self.tree.root.walk() if cell.path == f"callboard/{path}")


@contextlib.asynccontextmanager
async def running(folder, server, *plugins, provider="deepseek", owner="daemon", rows=None, env=None, profile="base"):
    (workspace := folder / "workspace").mkdir(exist_ok=True)
    variables = {"PATH": os.environ["PATH"], "HOME": str(folder), "CALLBOARD_HOME": str(folder / "home")}
    server.separate = True
    variables |= server.env(provider) | (env or {})
    layer = {"retry": {"config": {"first_delay_s": 0.01}}, **(rows or {})}
    layer |= {f"test-{number}": row(plugin) for number, plugin in enumerate(plugins)}
    async with open_runtime(Composition(folder / "home", profile, last=layer), variables, owner) as tree:
        yield App(tree, workspace)


async def soon(condition):
    with trio.fail_after(20):
        while not (value := condition()):
            await trio.sleep(0.003)
    return value

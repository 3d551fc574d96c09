"""A to-do list that the model keeps, and that survives compaction."""

import attrs

from callboard.actors.plugins.work.reminders import remind
from callboard.actors.plugins.work.standing import Standing
from callboard.actors.seams.agent import Agent
from callboard.actors.seams.tools import Call, Effect, Tools
from callboard.storage.work import Todo, TodoList
from callboard.supervisor.compose import plugin
from callboard.supervisor.hooks import Hooks
from callboard.supervisor.refusal import Refused

MOST, LONGEST = 100, 1000


@attrs.frozen(eq=False, repr=False)
class Write:
    """Replace your to-do list, which the user sees and which is kept when your context is compacted. Use it for work
    of several steps, and keep it current."""

    todos: tuple[Todo, ...]


def _recall(agent: Agent) -> str:
    lines = [f"- [{it.status}] {it.content}" for it in agent.view(Standing).todos.todos]
    return "\n".join(["Your to-do list:", *lines]) if lines else ""


@plugin
async def todos(tools: Tools, hooks: Hooks) -> None:
    async def todo_write(args: Write, call: Call) -> str:
        if len(args.todos) > MOST or not all(0 < len(it.content.strip()) <= LONGEST for it in args.todos):
            raise Refused("invalid", f"A list has at most {MOST} items, each of 1 to {LONGEST:,} characters.")
        await call.agent.record(TodoList(args.todos))
        return f"{sum(it.status == 'completed' for it in args.todos)} of {len(args.todos)} are done."

    tools.register(Write, effect=Effect.READS, parallel=False)(todo_write)
    remind(hooks, _recall)

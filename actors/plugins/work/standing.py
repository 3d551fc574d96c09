"""A session's latest event of each kind that holds a whole state."""

from typing import ClassVar

import attrs

from callboard.storage.events import Event, Forked, Imported
from callboard.storage.work import Goal, Plan, ScheduleList, TodoList


@attrs.define(eq=False, repr=False)
class Standing:
    reads: ClassVar = (Goal, Plan, ScheduleList, TodoList, Forked, Imported)
    goal: Goal = Goal()
    plan: Plan | None = None
    schedules: ScheduleList = ScheduleList()
    todos: TodoList = TodoList()

    def apply(self, event: Event) -> None:
        match event:
            case Goal():
                self.goal = event
            case Plan():
                self.plan = event
            case ScheduleList():
                self.schedules = event
            case TodoList():
                self.todos = event
            case Forked() | Imported():
                self.goal, self.schedules = Goal(), ScheduleList()

"""The methods for work that outlasts a turn."""

import itertools
from collections.abc import Iterator

from callboard.actors.seams.work import Goals, Planner, Schedules
from callboard.storage import family
from callboard.storage.log import Log
from callboard.storage.work import Goal, Plan, Schedule, ScheduleList, TodoList
from callboard.surfaces.protocol import Done
from callboard.surfaces.protocol import work as p
from callboard.surfaces.websocket.methods import Peer, answers

MOST_CHILDREN = 200


def _below(log: Log, session: str) -> Iterator[p.Child]:
    for child in reversed(family.children(log.reader, session)):
        yield p.Child(log.summary(child), family.used(log.reader, child))
        yield from _below(log, child)


@answers
async def get(it: p.GetWork, peer: Peer) -> p.Work:
    key = (reader := peer.log.reader).key(it.session)
    return p.Work(
        tuple(itertools.islice(_below(peer.log, it.session), MOST_CHILDREN)),
        reader.standing(key, ScheduleList).schedules,
        goal if (goal := reader.standing(key, Goal)).text else None,
        reader.standing(key, TodoList).todos,
        family.plan(reader, peer.log.summary(it.session)),
    )


@answers
async def create_schedule(it: p.CreateSchedule, peer: Peer) -> Schedule:
    return await peer.tree[Schedules].create(
        it.session, it.prompt, it.after_s, it.at, it.cron, it.timezone, peer.grant.name
    )


@answers
async def delete_schedule(it: p.DeleteSchedule, peer: Peer) -> Done:
    await peer.tree[Schedules].delete(it.session, it.schedule)
    return Done()


@answers
async def set_goal(it: p.SetGoal, peer: Peer) -> Goal:
    return await peer.tree[Goals].set(it.session, it.text, it.check, it.max_turns, it.max_tokens, peer.grant.name)


@answers
async def change_goal(it: p.ChangeGoal, peer: Peer) -> Goal:
    return await peer.tree[Goals].change(it.session, it.action, peer.grant.name)


@answers
async def set_planning(it: p.SetPlanning, peer: Peer) -> Plan:
    return await peer.tree[Planner].set(it.session, it.planning, peer.grant.name)

"""What a program asks of each of its ranks' devices."""

from math import prod
from typing import NamedTuple

from sim.collectives.patterns import AllPairs
from sim.collectives.schedule import Exchange, Fork, Local, Node, Repeat, Schedule, Serial
from sim.engine.graph import Collective, Compute, Program

_HANDSHAKE_TASKS = 4


class Needs(NamedTuple):
    streams: int = 0
    events: int = 0
    """A collective holds one, on which its completion is recorded."""
    notifies: int = 0
    tasks: int = 0
    """Along the longest chain of tasks, which no stream's queue exceeds."""


class NeedCounter:
    """Counts each program once, however many operations share it."""

    def __init__(self) -> None:
        self._known: dict[Program, Needs] = {}

    def __call__(self, program: Program) -> Needs:
        return self._known.get(program) or self._known.setdefault(program, self._count(program))

    def _count(self, program: Program) -> Needs:
        if isinstance(program, Compute):
            return Needs(streams=1, tasks=1)
        if isinstance(program, Collective):
            schedule = program.schedule
            return Needs(max(schedule.streams, 1), 1, schedule.notifies, schedule_tasks(schedule))
        if isinstance(program, Repeat):
            needs = self(program.body)
            return needs._replace(tasks=needs.tasks * program.count)
        streams, events, notifies, tasks = zip(Needs(), *map(self, program.parts), strict=True)
        if isinstance(program, Serial):
            return Needs(max(streams), max(events), max(notifies), sum(tasks))
        return Needs(sum(streams), sum(events), sum(notifies), max(tasks) + 2 * len(program.parts))


def schedule_tasks(schedule: Schedule) -> int:
    sizes = schedule.shape.sizes

    def tasks(node: Node) -> int:
        if isinstance(node, Exchange):
            if type(node.pattern) is not AllPairs:
                return _HANDSHAKE_TASKS + node.writes
            other_streams = prod(sizes[node.axes.start : node.axes.stop]) - 2
            return _HANDSHAKE_TASKS + node.writes + 2 * other_streams
        if isinstance(node, Local):
            return node.tasks
        if isinstance(node, Serial):
            return sum(map(tasks, node.parts))
        if isinstance(node, Fork):
            return max(map(tasks, node.parts), default=0) + 2 * len(node.parts)
        return tasks(node.body) * node.count

    return sum(tasks(loop.body) * loop.count for loop in schedule.loops)

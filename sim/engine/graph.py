"""The operation graph: what every workload is lowered to, and the order that it imposes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sim.base.errors import InputError, first_few, quoted
from sim.collectives.schedule import Fork, Repeat, Schedule, Serial
from sim.groups.cohort import Cohort
from sim.groups.placement import Placement


@dataclass(slots=True, eq=False)
class Compute:
    """Work that holds no link. `duration_us` is its time on a healthy rank."""

    duration_us: float
    label: str = "compute"
    kind: str = "compute"
    """Or `transfer` or `host`, for a measured time that a slow device does not stretch."""


class Summary(NamedTuple):
    """What a collective's steps come to, if its ranks start together and nothing competes."""

    steps_us: float
    kinds: int
    demand: Any


@dataclass(slots=True, eq=False)
class Collective:
    """A schedule, run in all the groups of a placement at once."""

    schedule: Schedule
    placement: Placement
    label: str = ""
    summary: Summary | None = None


Work = Compute | Collective
Program = Work | Serial[Work] | Fork[Work] | Repeat[Work]
"""Share equal programs between operations: the engine times an object once for each skew that it meets."""


@dataclass(slots=True, eq=False)
class Operation:
    """A program that every rank of a cohort runs on one of its streams.

    A rank runs the operations of a stream in the order listed, skipping those that it has no part in.
    """

    name: str
    cohort: Cohort
    program: Program
    stream: str = "main"
    after: Sequence[Operation] = ()
    """Ranks in both wait for their own end of the other. If there are none, all wait for its last rank."""
    lags_us: Sequence[float] = ()
    """If given, how long after each of `after` it may start."""


def parts_of(program: Program) -> Sequence[Program]:
    if isinstance(program, (Compute, Collective)):
        return ()
    return [program.body] if isinstance(program, Repeat) else program.parts


def collectives_in(operations: Iterable[Operation]) -> list[Collective]:
    """Each distinct collective, in the order of first appearance."""
    seen: dict[Program, None] = {}
    _visit([operation.program for operation in operations], seen)
    return [program for program in seen if type(program) is Collective]


def _visit(programs: Sequence[Program], seen: dict[Program, None]) -> None:
    for program in programs:
        if program not in seen:
            seen[program] = None
            _visit(parts_of(program), seen)


Waits = dict[Operation, list[Operation]]


def waits_of(operations: Sequence[Operation], alike: Mapping[Cohort, list[int]]) -> Waits:
    """For each operation: those just before it on its ranks' streams, and those that it names."""
    last: dict[str, dict[int, Operation]] = defaultdict(dict)
    waits: Waits = {}
    for operation in operations:
        before = waits[operation] = list(operation.after)
        on_stream = last[operation.stream]
        for ranks in alike[operation.cohort]:
            if (previous := on_stream.get(ranks)) and (not before or previous is not before[-1]):
                before.append(previous)
            on_stream[ranks] = operation
    return waits


def issue_order(waits: Waits) -> list[Operation]:
    """The operations as listed, except that none comes before what it waits for. A cycle is an error."""
    issued: dict[Operation, None] = {}
    for first in waits:
        path = {} if first in issued else {first: iter(waits[first])}
        while path:
            operation = next(reversed(path))
            awaited = next((other for other in path[operation] if other not in issued), None)
            if awaited is None:
                issued[path.popitem()[0]] = None
            elif awaited in path:
                cycle = [*list(path)[list(path).index(awaited) :], awaited]
                names = first_few((quoted(member.name) for member in cycle), separator=" waits for ")
                raise InputError(f"deadlock: {names}; reorder them, or move one to another stream", key="ops")
            else:
                path[awaited] = iter(waits[awaited])
    return list(issued)

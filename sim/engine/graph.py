"""The operation graph: what every workload is lowered to."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sim.collectives.schedule import Fork, Repeat, Schedule, Serial
from sim.groups.cohort import Cohort
from sim.groups.placement import Placement


@dataclass(slots=True, eq=False)
class Compute:
    """Work that holds no link."""

    duration_us: float
    label: str = "compute"


@dataclass(slots=True, eq=False)
class Collective:
    """A schedule, run in all the groups of a placement at once."""

    schedule: Schedule
    placement: Placement
    label: str = ""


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


def parts_of(program: Program) -> Sequence[Program]:
    if isinstance(program, Compute | Collective):
        return ()
    return [program.body] if isinstance(program, Repeat) else program.parts


def collectives_in(operations: Iterable[Operation]) -> list[Collective]:
    """Each distinct collective, in the order of first appearance."""
    seen: dict[Program, None] = {}

    def visit(program: Program) -> None:
        seen[program] = None
        for part in parts_of(program):
            if part not in seen:
                visit(part)

    for operation in operations:
        if operation.program not in seen:
            visit(operation.program)
    return [program for program in seen if isinstance(program, Collective)]

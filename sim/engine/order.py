"""What each operation must wait for: other operations, and room in the task queues."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sim.base.errors import InputError
from sim.engine.graph import Operation
from sim.engine.needs import Needs
from sim.groups.cohort import Cohort

Waits = dict[Operation, list[Operation]]


class Stall(NamedTuple):
    """The enqueuing side is blocked until `operation` has run this share of its tasks."""

    operation: Operation
    share: float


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
                names = " waits for ".join(repr(member.name) for member in cycle)
                raise InputError(f"deadlock: {names}; reorder them, or move one to another stream", key="ops")
            else:
                path[awaited] = iter(waits[awaited])
    return list(issued)


def stalls_of(
    waits: Waits, needs: Mapping[Operation, Needs], alike: Mapping[Cohort, list[int]], depth: int
) -> dict[Operation, list[Stall]]:
    """A rank enqueues its operations one after another, and a full queue holds back all that follow.

    Queues drain in order, so the task that frees the last slot is known beforehand.
    """
    queued: dict[tuple[int, str], tuple[list[Operation], list[int]]] = defaultdict(lambda: ([], [0]))
    blocked: dict[int, dict[str, Stall]] = defaultdict(dict)
    stalls: dict[Operation, list[Stall]] = {}
    for operation in issue_order(waits):
        for ranks in alike[operation.cohort]:
            if others := [stall for stream, stall in blocked[ranks].items() if stream != operation.stream]:
                stalls.setdefault(operation, []).extend(others)
            members, totals = queued[ranks, operation.stream]
            members.append(operation)
            totals.append(totals[-1] + needs[operation].tasks)
            if (excess := totals[-1] - depth) > 0:
                index = bisect_left(totals, excess) - 1
                share = (excess - totals[index]) / (totals[index + 1] - totals[index])
                blocked[ranks][operation.stream] = Stall(members[index], share)
    return stalls

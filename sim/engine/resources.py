"""Each rank's streams, events, notifies and task queues, which operations hold while they run."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Generator, Iterable, Mapping, Sequence
from math import prod
from operator import lshift
from typing import Any, NamedTuple

import numpy as np
from simpy import Container, Environment, Event

from sim.base.errors import OverBudgetError
from sim.base.types import Ints
from sim.collectives.patterns import AllPairs
from sim.collectives.schedule import Exchange, Fork, Local, Repeat, fold
from sim.engine.graph import Collective, Compute, Operation, Program, Waits, Work, issue_order
from sim.engine.network import Network
from sim.engine.step_cost import fork_notifies, step_notifies
from sim.groups.cohort import Cohort

HELD = ("streams", "events", "notifies")
_HANDSHAKE_TASKS = 4

_SHIFTS, _FIELD = range(0, 512, 128), 2**128 - 1


class ResourceDemand(NamedTuple):
    """What a program holds on each of its ranks while it runs."""

    streams: int = 0
    events: int = 0
    """A collective holds one event, on which its completion is recorded."""
    notifies: int = 0
    tasks: int = 0
    """The tasks along the longest chain, which no stream's queue exceeds."""


def demand_of(program: Program, known: dict[Program, ResourceDemand]) -> ResourceDemand:
    """`known` keeps the answers, so that a program is counted once, however many operations share it."""
    if type(program) is Collective and program not in known:
        known[program] = _work_demand(program)
    return known.get(program) or fold(program, _work_demand, _serial_demand, _fork_demand, _repeated, known)


def _work_demand(work: Work) -> ResourceDemand:
    if isinstance(work, Compute):
        return ResourceDemand() if work.kind == "host" else ResourceDemand(streams=1, tasks=1)
    if work.summary:
        return ResourceDemand(*work.summary.demand)
    schedule = work.schedule
    longest = _tasks([schedule.tree], schedule.shape.sizes)
    return ResourceDemand(schedule.streams or 1, 1, schedule.notifies, longest)


def _tasks(nodes: Iterable[Any], sizes: tuple[int, ...]) -> int:
    """The tasks along the longest chain of nodes in turn. Every point counts them, and `fold` is slower."""
    tasks = 0
    for node in nodes:
        if (kind := type(node)) is Exchange:
            if type(node.pattern) is AllPairs:
                peers = prod(sizes[node.axes.start : node.axes.stop]) - 1
                tasks += node.turns * (_HANDSHAKE_TASKS + node.writes) + step_notifies(
                    -(-peers // node.turns)
                )
            else:
                tasks += _HANDSHAKE_TASKS + node.writes
        elif kind is Local:
            tasks += node.tasks
        elif kind is Repeat:
            tasks += node.count * _tasks([node.body], sizes)
        elif kind is Fork:
            tasks += _fork_tasks([_tasks([part], sizes) for part in node.parts])
        else:
            tasks += _tasks(node.parts, sizes)
    return tasks


def _fork_tasks(parts: Sequence[int]) -> int:
    return max(parts, default=0) + 2 * fork_notifies(len(parts))


def _serial_demand(parts: list[ResourceDemand]) -> ResourceDemand:
    streams, events, notifies, tasks = zip(ResourceDemand(), *parts, strict=True)
    return ResourceDemand(max(streams), max(events), max(notifies), sum(tasks))


def _fork_demand(parts: list[ResourceDemand]) -> ResourceDemand:
    streams, events, notifies, tasks = zip(ResourceDemand(), *parts, strict=True)
    return ResourceDemand(sum(streams), sum(events), sum(notifies), _fork_tasks(tasks[1:]))


def _repeated(demand: ResourceDemand, count: int) -> ResourceDemand:
    return demand._replace(tasks=demand.tasks * count)


def alike_ranks(cohorts: Iterable[Cohort], places: int) -> dict[Cohort, list[int]]:
    """Number the sets of ranks that are in the same cohorts, and list the sets that make up each cohort."""
    cohorts = list(cohorts)
    if len(cohorts) == 1:
        return {cohorts[0]: [0]}
    labels = set_numbers(cohorts, places)
    return {cohort: np.unique(labels[cohort.places]).tolist() for cohort in cohorts}


def set_numbers(cohorts: Iterable[Cohort], places: int) -> Ints:
    """A number for each place, which it shares with just the places that are in the same cohorts."""
    labels, count = np.zeros(places, dtype=np.int64), 1
    for cohort in cohorts:
        kinds, labels_within = np.unique(labels[cohort.places], return_inverse=True)
        labels[cohort.places] = count + labels_within
        count += len(kinds)
    return labels


class Devices:
    """One set of resources stands for all ranks that run the same operations."""

    def __init__(
        self,
        env: Environment,
        network: Network,
        streams: Iterable[Sequence[Operation]],
        demands: Mapping[Operation, ResourceDemand],
        alike: Mapping[Cohort, list[int]],
    ) -> None:
        self._alike = alike
        self._in_use: dict[int, int] = defaultdict(int)
        self._seen = {0}
        self._packed: dict[ResourceDemand, int] = {}
        self._pools: dict[int, dict[int, Container]] = defaultdict(dict)
        limits = [getattr(network.device, resource) for resource in HELD]
        if any(limit is not None for limit in limits):
            self._limit(env, limits, streams, demands)
        self.can_run_out = bool(self._pools)

    def _limit(
        self,
        env: Environment,
        limits: list[int | None],
        streams: Iterable[Sequence[Operation]],
        demands: Mapping[Operation, ResourceDemand],
    ) -> None:
        """Refuse what can never fit, and make a SimPy resource of each limit that could be reached."""
        totals: dict[tuple[int, int], int] = defaultdict(int)
        for stream in streams:
            kinds = {demands[operation]: operation for operation in reversed(stream)}
            for resource, limit in enumerate(limits):
                greediest = max(kinds, key=lambda need: need[resource])
                if limit is not None and greediest[resource] > limit:
                    raise OverBudgetError(
                        f"operation {kinds[greediest].name!r} needs {greediest[resource]} {HELD[resource]} "
                        f"on a rank, and the device's limit is {limit}",
                        HELD[resource],
                        greediest[resource],
                        limit,
                    )
                for ranks in self._alike[stream[0].cohort]:
                    totals[ranks, resource] += greediest[resource]
        for (ranks, resource), amount in sorted(totals.items()):
            if (limit := limits[resource]) is not None and amount > limit:
                self._pools[ranks][resource] = Container(env, limit, limit)

    def wait_for(self, alike: list[int], demand: ResourceDemand) -> Generator[Event, Any, None]:
        """Everyone takes resources in one order, so waiting for them cannot deadlock."""
        for ranks in alike:
            for resource, pool in self._pools[ranks].items():
                if demand[resource]:
                    yield pool.get(demand[resource])

    def begin(self, alike: list[int], demand: ResourceDemand) -> int:
        """Returns what to pass to `end`."""
        held = self._packed.get(demand) or self._packed.setdefault(demand, _pack(demand))
        for ranks in alike:
            self._in_use[ranks] += held
            self._seen.add(self._in_use[ranks])
        return held

    def end(self, alike: list[int], demand: ResourceDemand, held: int) -> None:
        for ranks in alike:
            self._in_use[ranks] -= held
            if self.can_run_out:
                for resource, pool in self._pools[ranks].items():
                    if demand[resource]:
                        pool.put(demand[resource])

    @property
    def peak(self) -> ResourceDemand:
        """The most of each that any rank has held at once."""
        return ResourceDemand(*[max([held >> shift & _FIELD for held in self._seen]) for shift in _SHIFTS])


def _pack(demand: ResourceDemand) -> int:
    """All four counts in one integer, so that adding them is one operation."""
    return sum(map(lshift, demand, _SHIFTS))


class Stall(NamedTuple):
    """The enqueuing side is blocked until `operation` has run this share of its tasks."""

    operation: Operation
    share: float


def stalls_of(
    waits: Waits, demands: Mapping[Operation, ResourceDemand], alike: Mapping[Cohort, list[int]], depth: int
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
            totals.append(totals[-1] + demands[operation].tasks)
            if (excess := totals[-1] - depth) > 0:
                index = bisect_left(totals, excess) - 1
                share = (excess - totals[index]) / (totals[index + 1] - totals[index])
                blocked[ranks][operation.stream] = Stall(members[index], share)
    return stalls

"""Each rank's streams, events and notifies, which operations hold while they run."""

from collections import defaultdict
from collections.abc import Generator, Iterable, Mapping, Sequence
from operator import lshift
from typing import Any

import numpy as np
from simpy import Container, Environment, Event

from sim.base.errors import OverBudgetError
from sim.cluster.topologies import Ints
from sim.engine.graph import Operation
from sim.engine.needs import Needs
from sim.engine.network import Network
from sim.groups.cohort import Cohort

HELD = ("streams", "events", "notifies")

_SHIFTS, _FIELD = range(0, 512, 128), 2**128 - 1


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
        needs: Mapping[Operation, Needs],
        alike: Mapping[Cohort, list[int]],
    ) -> None:
        self._alike = alike
        self._in_use: dict[int, int] = defaultdict(int)
        self._seen = {0}
        self._packed: dict[Needs, int] = {}
        self._pools: dict[int, dict[int, Container]] = defaultdict(dict)
        limits = [getattr(network.device, resource) for resource in HELD]
        if any(limit is not None for limit in limits):
            self._limit(env, limits, streams, needs)
        self.can_run_out = bool(self._pools)

    def _limit(
        self,
        env: Environment,
        limits: list[int | None],
        streams: Iterable[Sequence[Operation]],
        needs: Mapping[Operation, Needs],
    ) -> None:
        """Refuse what can never fit, and make a SimPy resource of each limit that could be reached."""
        demand: dict[tuple[int, int], int] = defaultdict(int)
        for stream in streams:
            kinds = {needs[operation]: operation for operation in reversed(stream)}
            for resource, limit in enumerate(limits):
                greediest = max(kinds, key=lambda need: need[resource])
                if limit is not None and greediest[resource] > limit:
                    raise OverBudgetError(
                        f"operation {kinds[greediest].name!r} needs {greediest[resource]} {HELD[resource]} "
                        f"on a rank, and the device's limit is {limit}"
                    )
                for ranks in self._alike[stream[0].cohort]:
                    demand[ranks, resource] += greediest[resource]
        for (ranks, resource), amount in sorted(demand.items()):
            if (limit := limits[resource]) is not None and amount > limit:
                self._pools[ranks][resource] = Container(env, limit, limit)

    def wait_for(self, alike: list[int], needs: Needs) -> Generator[Event, Any, None]:
        """Everyone takes resources in one order, so waiting for them cannot deadlock."""
        for ranks in alike:
            for resource, pool in self._pools[ranks].items():
                if needs[resource]:
                    yield pool.get(needs[resource])

    def begin(self, alike: list[int], needs: Needs) -> int:
        """Returns what to pass to `end`."""
        held = self._packed.get(needs) or self._packed.setdefault(needs, _pack(needs))
        for ranks in alike:
            self._in_use[ranks] += held
            self._seen.add(self._in_use[ranks])
        return held

    def end(self, alike: list[int], needs: Needs, held: int) -> None:
        for ranks in alike:
            self._in_use[ranks] -= held
            if self.can_run_out:
                for resource, pool in self._pools[ranks].items():
                    if needs[resource]:
                        pool.put(needs[resource])

    @property
    def peak(self) -> Needs:
        """The most of each that any rank has held at once."""
        return Needs(*[max([held >> shift & _FIELD for held in self._seen]) for shift in _SHIFTS])


def _pack(needs: Needs) -> int:
    """All four counts in one integer, so that adding them is one operation."""
    return sum(map(lshift, needs, _SHIFTS))

"""What every workload is given, and what it gives back."""

import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import inf, prod
from typing import ClassVar

import numpy as np

from sim.base.errors import OverBudgetError, within
from sim.base.types import Row
from sim.cluster.cluster import Cluster
from sim.cluster.defaults import Rule
from sim.cluster.protocol import Protocol, combined, scaled
from sim.cluster.residual import Scale, residual_factor
from sim.collectives.algorithm import Algorithm
from sim.collectives.build import build_schedule, why_not
from sim.collectives.schedule import Request, Schedule
from sim.engine.graph import Collective, Operation
from sim.engine.network import Network
from sim.engine.simulate import Timeline, cost_on
from sim.engine.summary import summarised
from sim.groups.directory import Directory
from sim.groups.placement import Placement
from sim.groups.shape import Shape

_FEW_RANKS = 16
"""Up to so many, a loop is quicker than NumPy."""


class Setting:
    """The cluster, groups and algorithm that a workload runs with."""

    def __init__(self, network: Network, groups: Directory, algorithm: Algorithm | None) -> None:
        self.network, self.cluster, self.groups, self.algorithm = network, network.cluster, groups, algorithm
        self._collectives: dict[tuple[object, ...], Collective] = {}
        self.whole_schedules = inf
        """How many schedules are kept whole. A caller that only wants times lets the rest be summarised."""

    def collective(
        self, request: Request, placement: Placement, algorithm: Algorithm | None = None, label: str = ""
    ) -> Collective:
        """The request in all the placement's groups, by its own algorithm or else the scenario's.

        Equal calls get one object, which is built and timed once.
        """
        key = (request, placement, algorithm, label)
        if (collective := self._collectives.get(key)) is None:
            build = partial(self._schedule, request, placement, algorithm)
            collective = Collective(build(), placement, label or request.op)
            if len(self._collectives) >= self.whole_schedules:
                collective = summarised(collective, self.network, build)
            self._collectives[key] = collective
        return collective

    def _schedule(self, request: Request, placement: Placement, algorithm: Algorithm | None) -> Schedule:
        shape, cost = placement.shape(self.cluster), cost_on(self.network, placement)
        chosen, protocol = (algorithm, None) if algorithm else self.choice_for(request, placement)
        try:
            schedule = build_schedule(chosen, request, shape, self.cluster.device, cost)
        except OverBudgetError as error:
            error.work = request, shape
            raise
        if protocol and schedule.protocol:
            protocol = combined(schedule.protocol, protocol)
        if (factor := self._residual(schedule, placement, chosen)) != 1:
            protocol = scaled(protocol or schedule.protocol, factor)
            if chosen and chosen.name != "best" and (used := schedule.algorithm_used) != str(chosen):
                # The residual belongs to the library, so its choice alone would give another time.
                schedule = replace(schedule, winner=f"{chosen} # {used.removeprefix(f'{chosen.name} ')}")
        return replace(schedule, protocol=protocol) if protocol else schedule

    def choice_for(self, request: Request, placement: Placement) -> tuple[Algorithm | None, Protocol | None]:
        """The scenario's algorithm, else that of the cluster's first rule that can run, with its protocol."""
        if self.algorithm or not self.cluster.algorithm:
            return self.algorithm, None
        return self._first_fit(self.cluster.algorithm, request, placement)

    def _residual(self, schedule: Schedule, placement: Placement, chosen: Algorithm | None) -> float:
        """The calibrated factor on the collective's time, if it runs as the measured library would run it."""
        record, request, shape = self.cluster.calibration, schedule.request, schedule.shape
        if not (record and record.residual) or shape.ranks == 1:
            return 1.0
        library = self._first_fit(record.algorithm, request, placement)[0]
        is_best = chosen is not None and chosen.name == "best"
        if library != (Algorithm.parse(schedule.winner) if is_best else chosen):
            return 1.0
        scale = scale_of(shape, self.cluster)
        return residual_factor(record.residual, request.op, schedule.algorithm, request.size_bytes, scale)

    def _first_fit(
        self, rules: Sequence[Rule], request: Request, placement: Placement
    ) -> tuple[Algorithm | None, Protocol | None]:
        shape, nodes = placement.shape(self.cluster), _nodes_of(placement, self.cluster)
        levels = sum(size > 1 for size in shape.sizes)
        for rule in rules:
            if rule.fits(request.op, request.size_bytes, shape.ranks, levels, nodes):
                # The network holds its cluster's rules, so their ids stay theirs.
                if (algorithm := self.network.derived.get(key := (Rule, id(rule)))) is None:
                    with within("cluster.algorithm"):
                        algorithm = self.network.derived.keep(key, Algorithm.parse(rule.use))
                if not why_not(algorithm, request, shape):
                    return algorithm, rule.protocol
        return None, None


def scale_of(shape: Shape, cluster: Cluster) -> Scale:
    """A group of at least two ranks, as a benchmark on whole nodes would state it."""
    in_node = shape.sizes[: cluster.levels_in_node]
    width = min(shape.ranks, cluster.ranks_per_node) if shape.uneven else prod(in_node)
    return Scale(-(-shape.ranks // width), width, shape.spanned_axes[-1].name)


def _nodes_of(placement: Placement, cluster: Cluster) -> int:
    """How many nodes a group spans; the most, if the groups differ."""
    if placement.tables:
        return prod(table.shape[1] for table in placement.tables[cluster.levels_in_node :])
    if placement.size == placement.group_ranks <= _FEW_RANKS:
        return len({place // cluster.ranks_per_node for place in placement.places[0].tolist()})
    nodes = np.sort(placement.places // cluster.ranks_per_node, axis=1)
    return 1 + int(np.count_nonzero(np.diff(nodes, axis=1), axis=1).max())


@dataclass(frozen=True, slots=True)
class Lowered:
    """A workload as an operation graph, and how to read its results off the timeline."""

    operations: Sequence[Operation]
    columns: Callable[[Timeline], Row] = lambda timeline: {}
    """Values for the workload's `COLUMNS`, and a `message` if it has one."""
    tables: Callable[[Timeline], Mapping[str, Sequence[Row]]] = lambda timeline: {}
    """Detail tables of its own, by name. The workload lists the names in `TABLES`, for the output guard."""


class Workload(typing.Protocol):
    """A new workload is a `Spec` like this, and a field of `Scenario`."""

    COLUMNS: ClassVar[dict[str, type]]
    """The result columns that it adds to those of every point."""
    TESTED: ClassVar[tuple[str, ...]]
    """Its dotted keys that `check` lets differ from a baseline's: devices, algorithms, policies and labels.

    Every other key says what the work is.
    """

    def lower(self, setting: Setting) -> Lowered:
        """The keys of its errors are whole dotted paths."""
        ...

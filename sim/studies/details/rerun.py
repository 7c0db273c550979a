"""A point, ready to be simulated again with every step observed."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from sim.base.errors import InputError, refuse_past_limit
from sim.base.types import Floats, Ints
from sim.collectives.schedule import fold
from sim.engine.contention.branches import Observer
from sim.engine.graph import Collective, collectives_in
from sim.engine.simulate import Timeline, simulate
from sim.engine.uncontended import MAX_RANK_STEPS
from sim.scenario.scenario import Scenario
from sim.scenario.study import Study

MAX_STEPS = 2_000_000

_REMEDY = "use a smaller size, fewer repeats or layers, or an algorithm with fewer steps"


def _steps(node: Any, known: dict[object, int]) -> int:
    """How many observations a program will give. A part that is shared is walked once."""

    def in_leaf(leaf: object) -> int:
        return _steps(leaf.schedule.tree, known) if isinstance(leaf, Collective) else 1

    return fold(node, in_leaf, known=known)


class Rerun:
    def __init__(self, scenario: Scenario) -> None:
        setting = scenario.setting()
        self.scenario, self.network = scenario, setting.network
        self.lowered = scenario.workload.lower(setting)
        known: dict[object, int] = {}
        self.steps_of = {each: _steps(each.program, known) for each in self.lowered.operations}
        self.steps = sum(self.steps_of.values())

    @cached_property
    def timeline(self) -> Timeline:
        """The timeline of a plain run. Raises if the point is over budget or deadlocks."""
        return simulate(self.lowered.operations, self.network)

    def refuse_past_limits(self, most_rank_steps: int = MAX_RANK_STEPS, remedy: str = _REMEDY) -> None:
        """Raise for too many steps: an observed run cannot time a repeated step once and multiply."""
        refuse_past_limit(self.steps, MAX_STEPS, "steps", remedy)
        rank_steps = sum(steps * operation.cohort.size for operation, steps in self.steps_of.items())
        if rank_steps > most_rank_steps and self._ranks_differ():
            what = "rank-steps on ranks that differ (through faults or an uneven group)"
            refuse_past_limit(rank_steps, most_rank_steps, what, remedy)

    def _ranks_differ(self) -> bool:
        return (
            self.network.delays_us is not None
            or self.network.compute_slowdowns is not None
            or any(kind.slowdown is not None for kind in self.network.fabric.kinds)
            or any(each.placement.tables is None for each in collectives_in(self.lowered.operations))
        )

    def observe(self, observer: Observer) -> Timeline:
        return simulate(self.lowered.operations, self.network, observer)

    def ranks_of(self, places: Ints | int) -> Ints:
        """The inverse of `Cluster.places_of`."""
        return np.asarray(places - self._absent.searchsorted(places))

    @cached_property
    def _absent(self) -> Ints:
        return np.sort(np.array(self.network.cluster.absent, dtype=np.int64))

    @cached_property
    def ends_us(self) -> Floats:
        """When each place finishes, in µs; NaN for those with nothing to do."""
        ends_us = np.full(self.network.fabric.places, np.nan)
        for operation in {(each.cohort, each.stream): each for each in self.lowered.operations}.values():
            cohort, end = operation.cohort, self.timeline.ends[operation]
            end = end if isinstance(end, float) else end[cohort.slots]
            ends_us[cohort.places] = np.fmax(ends_us[cohort.places], end)
        return ends_us

    def position_of(self, place: int) -> str:
        """The place's coordinate on each level, innermost first, such as `board 1, pod 4`."""
        cluster = self.network.cluster
        pairs = zip(cluster.levels, cluster.strides, strict=True)
        return ", ".join(f"{level.name} {place // stride % level.size}" for level, stride in pairs)


def reruns(study: Study, points: Iterable[int]) -> Iterator[tuple[int, Rerun]]:
    """A rerun of each valid point. Raises at one that has too many steps to look into."""
    for point in points:
        try:
            rerun = Rerun(study.scenario(point))
        except Exception:  # The point's row tells why.
            continue
        try:
            rerun.refuse_past_limits()
        except InputError as error:
            raise InputError(f"point {point}: {error}" if study.is_sweep else str(error)) from None
        yield point, rerun

"""The fastest choice that a library can be told to run, at every size of one kind of call."""

from collections.abc import Sequence
from dataclasses import replace
from math import inf, isqrt
from typing import Any, NamedTuple

from sim.base.errors import InputError, OverBudgetError
from sim.base.operations import VECTOR_OPS
from sim.collectives.algorithm import Algorithm
from sim.collectives.algorithms.best import MARGIN
from sim.collectives.build import build_schedule, named
from sim.engine.simulate import cost_on
from sim.scenario.scenario import Scenario
from sim.scenario.study import Study
from sim.studies.tune import collective as tuning
from sim.studies.tune.export.library import NO_LIMIT_BYTES, Calls, Choice, Library, Rule

_PROBES_BYTES = [1 << power for power in range(8, 36)]
"""A rule binds every call that it matches, so the search does not stop at the scenario's sizes."""


class Size(NamedTuple):
    """One of the scenario's sizes."""

    size_bytes: int
    choice: Choice | None
    """None where no rule can be as fast as the library's own choice."""
    time_us: float
    untuned_time_us: float | None
    best_algorithm: Algorithm
    """The winner of the search without the library's limits."""
    best_time_us: float


class Table(NamedTuple):
    """The result for one combination of the swept keys other than the size and the algorithm."""

    cells: dict[str, Any]
    calls: Calls | None
    sizes: list[Size]
    rules: list[Rule]
    messages: list[str]


class _Winner(NamedTuple):
    choice: Choice | None
    time_us: float
    untuned_time_us: float


def search(library: Library, study: Study, points: Sequence[int]) -> Table:
    cells, messages = tuning.other_cells(study, points[0]), list[str]()
    by_size = tuning.scenarios_by_size(study, points, messages)
    try:
        found = _Search(library, next(iter(by_size.values()))[0]) if by_size else None
    except InputError as error:
        if not study.is_sweep:
            raise study.located(error) from None
        found, messages = None, [*messages, str(error)]
    if found is None:
        return Table(cells, None, [], [], list(dict.fromkeys(messages)))
    sizes = []
    for best in tuning.winners_of(study, by_size, messages):
        choice, time_us, untuned_us = found.at(best.size_bytes)
        if time_us == inf:
            messages.append(f"{library.name} cannot run {best.size_bytes:,} bytes on this device")
            continue
        is_outside = best.algorithm != found.untuned
        is_beaten = is_outside and best.time_us < time_us * (1 - MARGIN)
        inside = choice.algorithm if choice else found.untuned or best.algorithm
        winner = (best.algorithm, best.time_us) if is_beaten else (inside, time_us)
        sizes.append(
            Size(best.size_bytes, choice, time_us, untuned_us if untuned_us < inf else None, *winner)
        )
    return Table(cells, found.calls, sizes, found.rules([*by_size]), list(dict.fromkeys(messages)))


class _Search:
    def __init__(self, library: Library, scenario: Scenario) -> None:
        call, setting = tuning.call_of(scenario), scenario.setting()
        if call.op not in library.ops:
            message = f"{library.name}'s tuner has no say in {call.op}; it takes {', '.join(library.ops)}"
            raise InputError(message, key="collective.op")
        if reason := library.why_not(scenario.cluster):
            raise InputError(reason, key="cluster")
        collective = call.collective(setting, "collective", named("flat", levels="mesh"))
        self.request, self.shape = request, shape = collective.schedule.request, collective.schedule.shape
        if shape.ranks == 1:
            raise InputError("a group of one rank has nothing to tune", key="collective.group")
        self.device, self.cost = scenario.cluster.device, cost_on(setting.network, collective.placement)
        self.untuned = library.untuned(scenario.algorithm, scenario.cluster)
        self.calls = library.calls(request, shape, call.dtype)
        self.choices = library.choices(request, shape, self.untuned)
        self.unit_bytes = request.element_bytes * (1 if request.op in VECTOR_OPS else shape.ranks)
        self._times_us: dict[tuple[int, Algorithm], float] = {}

    def at(self, size_bytes: int) -> _Winner:
        units = self._units(size_bytes)
        choice = self._fastest(units)
        return _Winner(choice, self._time_us(units, choice), self._time_us(units, None))

    def rules(self, sizes_bytes: Sequence[int]) -> list[Rule]:
        """Rules that start where the winner changes. The first and the last are open-ended."""
        probes = sorted({*map(self._units, [*_PROBES_BYTES, *sizes_bytes])})
        rules, min_bytes, low = [], 0, probes[0]
        below = self.at(low * self.unit_bytes).choice
        for high in probes[1:]:
            while below != (above := self.at(high * self.unit_bytes).choice):
                last, low, following = self._crossover(low, high, below, above)
                if below:
                    rules.append(Rule(self.calls, min_bytes, last * self.unit_bytes, below))
                min_bytes, below = last * self.unit_bytes + 1, following
            low = high
        return [*rules, Rule(self.calls, min_bytes, NO_LIMIT_BYTES, below)] if below else rules

    def _crossover(
        self, low: int, high: int, below: Choice | None, above: Choice | None
    ) -> tuple[int, int, Choice | None]:
        """The last size at which `below` is known to win, the next that was tried, and the winner there."""
        while high - low > max(tuning.PRECISION * low, 1):
            middle = max(isqrt(low * high), low + 1)
            if (winner := self.at(middle * self.unit_bytes).choice) == below:
                low = middle
            else:
                high, above = middle, winner
        return low, high, above

    def _fastest(self, units: int) -> Choice | None:
        """None stands for the library's own choice, which wins no tie."""
        winner, least_us = None, inf
        for choice in [*self.choices, None]:
            if (time_us := self._time_us(units, choice)) < least_us * (1 - MARGIN):
                winner, least_us = choice, time_us
        return winner

    def _time_us(self, units: int, choice: Choice | None) -> float:
        """A calibration's residual is left out, since only the library's own choice would have one."""
        if (algorithm := choice.algorithm if choice else self.untuned) is None:
            return inf
        key = units, algorithm
        if key not in self._times_us:
            request = replace(self.request, size_bytes=units * self.unit_bytes)
            try:
                self._times_us[key] = self.cost(
                    build_schedule(algorithm, request, self.shape, self.device, self.cost)
                )
            except (InputError, OverBudgetError):
                self._times_us[key] = inf
        return self._times_us[key]

    def _units(self, size_bytes: int) -> int:
        """A size is rounded up to whole elements in every block, as a scenario's is."""
        return max(-(-size_bytes // self.unit_bytes), 1)

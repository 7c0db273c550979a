"""The best algorithm and settings for each size of a collective, and the sizes where the winner changes."""

from collections.abc import Sequence
from itertools import pairwise
from math import inf, isqrt
from typing import Any, NamedTuple

from sim.base.errors import InputError, OverBudgetError, VerificationError
from sim.collectives.algorithm import Algorithm
from sim.collectives.algorithms import best
from sim.collectives.bounds import bound_us
from sim.collectives.build import named
from sim.engine.simulate import cost_on
from sim.scenario.scenario import Scenario
from sim.scenario.study import Study
from sim.studies.distinct_points import MAX_POINTS
from sim.studies.point import refuse_common_faults, refuse_many_points
from sim.studies.sweep.execute import workers_that_pay
from sim.studies.sweep.workers import answers_to
from sim.workloads.collective import OneCollective

_SIZE_KEY = "collective.size"
PRECISION = 0.01
_POINT_S = 0.01  # Assumed. It only decides whether workers pay.


class Winner(NamedTuple):
    size_bytes: int
    algorithm: Algorithm
    time_us: float
    bound_us: float
    own_time_us: float | None
    """The time of the fastest of the scenario's own algorithms, if any of them can run."""


class Crossover(NamedTuple):
    """From `size_bytes` on, to within 1 %, `above` is faster than `below`."""

    size_bytes: int
    below: Algorithm
    above: Algorithm


class Tuning(NamedTuple):
    """The result for one combination of the swept keys other than the size and the algorithm."""

    cells: dict[str, Any]
    winners: list[Winner]
    crossovers: list[Crossover]
    messages: list[str]
    """Why a size has no winner, or a plug-in's plan was left out."""


def tune_collective(study: Study, jobs: int | None = None) -> list[Tuning]:
    """A result for each combination of the swept keys other than the size and the algorithm.

    `jobs` processes share the combinations: by default all cores, if the study is large.
    """
    series = series_of(study)
    jobs = jobs or workers_that_pay(len(study) * _POINT_S, len(series))
    return answers_to(_tune_series, study, series, jobs)


def series_of(study: Study) -> list[list[int]]:
    """The points that differ only in size and algorithm, in sweep order."""
    refuse_many_points(study, MAX_POINTS, "to tune")
    if study.is_sweep:
        refuse_common_faults(study)
    series: dict[tuple[Any, ...], list[int]] = {}
    for point in range(len(study)):
        series.setdefault(tuple(other_cells(study, point).values()), []).append(point)
    return list(series.values())


def _tune_series(study: Study, points: Sequence[int]) -> Tuning:
    """Time `best` and the scenario's own algorithms at every size, and bisect between different winners."""
    messages: list[str] = []
    by_size = scenarios_by_size(study, points, messages)
    winners = winners_of(study, by_size, messages)
    crossovers = [
        _crossover(by_size[high.size_bytes][0], low, high)
        for low, high in pairwise(winners)
        if low.algorithm != high.algorithm
    ]
    return Tuning(other_cells(study, points[0]), winners, crossovers, list(dict.fromkeys(messages)))


def scenarios_by_size(study: Study, points: Sequence[int], messages: list[str]) -> dict[int, list[Scenario]]:
    """The valid points. `messages` gains the faults of the others."""
    by_size: dict[int, list[Scenario]] = {}
    for point in points:
        try:
            scenario = study.scenario(point)
            by_size.setdefault(call_of(scenario).size_bytes or 0, []).append(scenario)
        except InputError as error:
            if not study.is_sweep:
                raise study.located(error) from None
            messages.append(str(error))
    return by_size


def winners_of(study: Study, by_size: dict[int, list[Scenario]], messages: list[str]) -> list[Winner]:
    winners = []
    for size_bytes in sorted(by_size):
        try:
            winners.append(_winner(by_size[size_bytes], messages))
        except (InputError, OverBudgetError) as error:
            if isinstance(error, InputError) and not study.is_sweep:
                raise study.located(error) from None
            messages.append(str(error))
    return winners


def other_cells(study: Study, point: int) -> dict[str, Any]:
    cells = study.cells(point)
    return {key: cells[key] for key in cells if key != _SIZE_KEY and key.split(".")[0] != "algorithm"}


def _winner(scenarios: Sequence[Scenario], messages: list[str]) -> Winner:
    """The fastest algorithm at one size, for scenarios that differ only in their algorithms."""
    call, setting = call_of(scenarios[0]), scenarios[0].setting()
    any_way = call.collective(setting, "collective", named("flat", levels="mesh"))
    request, shape, placement = any_way.schedule.request, any_way.schedule.shape, any_way.placement
    algorithm, _, time_us = best.choose(
        request, shape, setting.cluster.device, cost_on(setting.network, placement)
    )
    own_time_us = inf
    for scenario in scenarios:
        try:
            own_us = _time_us(scenario, call, None)
        except VerificationError as error:
            messages.append(str(error))
            continue
        own_time_us = min(own_time_us, own_us)
        own, _ = scenario.setting().choice_for(request, placement)
        if own and own_us < time_us * (1 - best.MARGIN):
            algorithm, time_us = own, own_us
    if time_us == inf:
        raise OverBudgetError(f"no algorithm for {request.op} fits the device's streams and notifies")
    size_bytes = request.size_bytes if call.size_bytes is None else call.size_bytes
    return Winner(
        size_bytes, algorithm, time_us, bound_us(request, shape), own_time_us if own_time_us < inf else None
    )


def _crossover(scenario: Scenario, low: Winner, high: Winner) -> Crossover:
    below_bytes, above_bytes = low.size_bytes, high.size_bytes
    while above_bytes - below_bytes > max(PRECISION * below_bytes, 1):
        middle_bytes = max(isqrt(below_bytes * above_bytes), below_bytes + 1)
        call = call_of(scenario).model_copy(update={"size_bytes": middle_bytes})
        if _time_us(scenario, call, high.algorithm) < _time_us(scenario, call, low.algorithm):
            above_bytes = middle_bytes
        else:
            below_bytes = middle_bytes
    return Crossover(above_bytes, low.algorithm, high.algorithm)


def _time_us(scenario: Scenario, call: OneCollective, algorithm: Algorithm | None) -> float:
    """The time in µs by the given algorithm, or else the scenario's. It is infinite if that cannot run."""
    setting = scenario.setting()
    try:
        collective = call.collective(setting, "collective", algorithm)
        return cost_on(setting.network, collective.placement)(collective.schedule)
    except (InputError, OverBudgetError):
        return inf


def call_of(scenario: Scenario) -> OneCollective:
    if scenario.collective is None:
        raise InputError("this key is required; add it", key="collective")
    return scenario.collective

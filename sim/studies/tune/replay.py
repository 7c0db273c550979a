"""The best algorithm for each collective of a traced job, and what the step gains."""

from collections import defaultdict

from sim.base.errors import InputError
from sim.base.types import Row
from sim.collectives.algorithms import best
from sim.engine.graph import Collective
from sim.engine.simulate import cost_on, simulate
from sim.scenario.scenario import Scenario
from sim.scenario.study import Study
from sim.studies.distinct_points import map_distinct_points
from sim.workloads.replay.figures import columns_of
from sim.workloads.replay.lowering import ReplayGraph


def tune_replay(study: Study, jobs: int | None = None) -> list[Row]:
    """An answer for each point, with the collectives that gain most first."""
    return map_distinct_points(study, _tune, lambda name: True, jobs)


def _tune(scenario: Scenario) -> Row:
    if (replay := scenario.replay) is None:
        raise TypeError("the scenario has no replay to tune")
    if replay.times == "measured":
        message = "measured times do not depend on the algorithm; to tune, give a cluster and simulated times"
        raise InputError(message, key="replay.times")
    setting = scenario.setting()
    graph = replay.graph(setting)
    groups: dict[Collective, list[str]] = defaultdict(list)
    for traced, operation in graph.collectives.items():
        if isinstance(operation.program, Collective):
            groups[operation.program].append(str(traced.call.group))
    steps = next(iter(graph.trace.ranks.values())).step_count
    rows: list[Row] = []
    choices = {}
    for collective, names in groups.items():
        own, cost = collective.schedule, cost_on(setting.network, collective.placement)
        algorithm, _, time_us = best.choose(own.request, own.shape, setting.cluster.device, cost)
        own_us = cost(own)
        if wins := time_us < own_us * (1 - best.MARGIN):
            choices[own.request, collective.placement] = algorithm
        rows.append(
            {
                "group": ", ".join(dict.fromkeys(names)),
                "group_ranks": collective.placement.group_ranks,
                "op": own.request.op,
                "size_bytes": own.request.size_bytes,
                "per_step": len(names) / steps,
                "own_algorithm": own.algorithm_used,
                "own_time_us": own_us,
                "algorithm": algorithm.written() if wins else None,
                "time_us": time_us if wins else own_us,
            }
        )
    alike: dict[str, Row] = {}
    for row in rows:  # Groups of one name on different ranks often have the same answer.
        if (first := alike.setdefault(repr(row | {"per_step": 0}), row)) is not row:
            first["per_step"] += row["per_step"]
    rows = list(alike.values())
    rows.sort(key=lambda row: (row["time_us"] - row["own_time_us"]) * row["per_step"])
    own_us, tuned_us = _step_us(graph), _step_us(replay.graph(setting, choices))
    gain = 1 - tuned_us / own_us if own_us else 0.0
    return {"collectives": rows, "own_time_us": own_us, "time_us": tuned_us, "gain": gain}


def _step_us(graph: ReplayGraph) -> float:
    return float(columns_of(graph, simulate(graph.operations, graph.setting.network))["time_us"])

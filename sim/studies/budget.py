"""A scenario's resources: what HCCL reserves, what the simulated schedules use, and what the device has."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from itertools import accumulate, chain
from math import prod
from typing import NamedTuple

import numpy as np

from sim.base.errors import OverBudgetError
from sim.base.types import Ints, Row
from sim.budgets.reservation import HcclOptions, Reservation, hccl_device, most_of, reservation
from sim.cluster.cluster import Cluster
from sim.engine.clocks import latest
from sim.engine.graph import Collective, Operation, collectives_in
from sim.engine.resources import ResourceDemand, demand_of, set_numbers
from sim.engine.simulate import Timeline, simulate
from sim.groups.directory import Directory
from sim.groups.placement import Placement
from sim.scenario.scenario import Scenario
from sim.scenario.study import Study
from sim.studies.advice import advice_for
from sim.studies.distinct_points import map_distinct_points
from sim.studies.groups import check_rank, group_names
from sim.studies.point import chosen_points

_ROUNDING = 1e-12


def budget_study(
    study: Study, options: HcclOptions, rank: int | None = None, points: int | Iterable[int] | None = None
) -> list[Row]:
    """For each point: its distinct operations, and each set of ranks that are in the same groups.

    With `rank`, only that rank's set is listed. A point that does not fit keeps its figures. A point has
    `advice` if it is over a limit, or loses time to one.
    """
    answers = map_distinct_points(
        study, partial(_budget, options=options, rank=rank), lambda name: True, points=points
    )
    chosen = chosen_points(study, points, len(study), "")
    numbers = {tuple(study.cells(point).items()): point for point in reversed(chosen)}
    for answer in answers:
        answer["point_number"] = numbers[tuple(answer["point"].items())]
        written = study.raw(answer["point_number"])
        if answer["status"] != "invalid" and (advice := advice_for(written)):
            answer["advice"] = advice
    return answers


def _budget(scenario: Scenario, options: HcclOptions, rank: int | None) -> Row:
    setting, device = scenario.setting(), scenario.cluster.device
    check_rank(0 if rank is None else rank, scenario.cluster.ranks)
    operations = scenario.workload.lower(setting).operations
    needs = partial(demand_of, known={})
    reserved = {each: reservation(each, scenario.cluster, options) for each in collectives_in(operations)}
    users: dict[tuple[str, Collective], list[str]] = defaultdict(list)
    namer = _GroupNamer(setting.groups)
    for operation, written in zip(operations, _written_groups(scenario, len(operations)), strict=True):
        for collective in collectives_in([operation]):
            users[written or namer.name(collective.placement), collective].append(operation.name)
    answer: Row = {
        "device": device.base,
        "hccl_device": hccl_device(scenario.cluster),
        "limits": {
            **{key: getattr(device, key) for key in ("streams", "events", "notifies", "queue_depth")},
            "buffer_bytes": device.buffer_bytes,
        },
        "operations": [
            {
                "names": names,
                "group": group,
                "op": collective.schedule.request.op,
                "size_bytes": collective.schedule.request.size_bytes,
                "algorithm": collective.schedule.algorithm,
                "reserved": reserved[collective]._asdict(),
                "used": needs(collective)._asdict() | {"buffer_bytes": _buffer_bytes(collective)},
            }
            for (group, collective), names in users.items()
        ],
    }
    try:
        timeline = simulate(operations, setting.network)
    except OverBudgetError as error:
        timeline = None
        answer |= {"status": "over_budget", "message": str(error)}
    answer["ranks"] = [
        {
            "ranks": alike.ranks,
            "groups": list(dict.fromkeys(group for group, _ in alike.groups)),
            "reserved": _total([most_of(map(reserved.__getitem__, each)) for each in alike.groups.values()]),
            "used": _peak({each: needs(each.program) for each in alike.operations}, timeline)._asdict()
            | {"buffer_bytes": max(map(_buffer_bytes, chain(*alike.groups.values())), default=0)},
        }
        for alike in _alike_ranks(scenario.cluster, operations, users)
        if rank is None or rank in alike.ranks
    ]
    return answer


def _buffer_bytes(collective: Collective) -> int:
    return max((loop.buffer_bytes for loop in collective.schedule.loops), default=0)


def _written_groups(scenario: Scenario, operations: int) -> list[str | None]:
    """Each operation's group as the scenario names it, if it does."""
    if scenario.ops:
        return [entry.group for entry in scenario.ops]
    if scenario.replay:
        graph = scenario.replay.graph(scenario.setting())
        names = {operation: each.call.group for each, operation in graph.collectives.items()}
        return [names.get(operation) for operation in graph.operations]
    return [getattr(scenario.workload, "group", None)] * operations


class _GroupNamer:
    """Names the placements of a workload that chooses its own groups."""

    def __init__(self, directory: Directory) -> None:
        self._directory = directory
        self._names: dict[Placement, str] = {}

    def name(self, placement: Placement) -> str:
        if placement not in self._names:
            groups = placement.places.reshape(-1, placement.group_ranks)
            world, *others = group_names(self._directory)
            kinds = (name for name in [*others, world] if self._includes(name, groups[0]))
            self._names[placement] = next(kinds, "point to point")
        return self._names[placement]

    def _includes(self, name: str, places: Ints) -> bool:
        groups = self._directory.cluster.places_of(self._directory.ranks(name))
        return groups.shape[1] == len(places) and bool((groups == places).all(axis=1).any())


class _Alike(NamedTuple):
    """Ranks that take part in the same work."""

    ranks: Ints
    operations: list[Operation]
    groups: dict[tuple[str, Placement], list[Collective]]


def _alike_ranks(
    cluster: Cluster, operations: Sequence[Operation], uses: Collection[tuple[str, Collective]]
) -> list[_Alike]:
    """In the order of their first ranks. `uses` has each collective with the name of its group."""
    cohorts = {each.cohort for each in operations} | {each.placement.cohort for _, each in uses}
    by_place = set_numbers(cohorts, prod(cluster.sizes))
    by_rank = by_place[cluster.places_of(np.arange(cluster.ranks))]
    order = by_rank.argsort(kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(by_rank[order])) + 1)
    sets = {by_rank[ranks[0]]: _Alike(ranks, [], defaultdict(list)) for ranks in members}
    parts = {cohort: [sets[number] for number in np.unique(by_place[cohort.places])] for cohort in cohorts}
    for operation in operations:
        for alike in parts[operation.cohort]:
            alike.operations.append(operation)
    for group, collective in uses:
        for alike in parts[collective.placement.cohort]:
            alike.groups[group, collective.placement].append(collective)
    return sorted(sets.values(), key=lambda alike: int(alike.ranks[0]))


def _total(by_group: Sequence[Reservation]) -> Row:
    """Each group is a communicator with resources of its own, enough for its greediest operation."""
    totals: Row = {}
    for name in ("streams", "tasks", "sync_tasks", "workspace_bytes"):
        figures = [getattr(each, name) for each in by_group]
        totals[name] = None if None in figures else sum(figures)
    return totals


def _peak(held: dict[Operation, ResourceDemand], timeline: Timeline | None) -> ResourceDemand:
    """The most that a rank holds at once. Without a timeline, the most that one operation needs."""
    amounts = [ResourceDemand(), *held.values()]
    if timeline:
        changes = []
        for operation, needs in held.items():
            start_us = latest(timeline.starts[operation])
            end_us = latest(timeline.ends[operation]) * (1 - _ROUNDING)
            if start_us < end_us:
                changes += [(start_us, np.array(needs)), (end_us, -np.array(needs))]
        changes.sort(key=lambda change: change[0])
        amounts += [
            ResourceDemand(*amount.tolist()) for amount in accumulate(change for _, change in changes)
        ]
    return ResourceDemand(*map(max, zip(*amounts, strict=True)))

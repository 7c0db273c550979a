"""A scenario's groups: their members, and how they lie on the cluster."""

from collections.abc import Mapping
from functools import partial
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from sim.base.documents import Document
from sim.base.errors import InputError, quoted, unknown
from sim.base.types import Ints, Row
from sim.groups.directory import Directory
from sim.scenario.scenario import WORKLOADS, Scenario
from sim.scenario.study import Source, Study, is_trace
from sim.studies.distinct_points import map_distinct_points

_RATE_KEYS = ("bandwidth", "latency", "oversubscription", "efficiency")


def with_a_workload(scenario: Source, settings: Mapping[str, Any] | None) -> Mapping[str, Any] | None:
    """The settings, with an empty collective if there is no workload: groups do not depend on one."""
    written: Any = scenario
    if isinstance(scenario, str | PathLike) and not is_trace(Path(scenario)):
        written = Document.read(Path(scenario)).data
    if isinstance(written, Mapping) and isinstance(settings, Mapping | None):
        sections = {*written, *(settings or ())}
        if not sections & WORKLOADS.keys():
            return {"collective": {"op": "all_reduce", "size": 0}, **(settings or {})}
    return settings


def groups_of_study(study: Study, rank: int = 0, kind: str | None = None) -> list[Row]:
    """For each point: the world, the kinds and the named groups, or `kind` alone, with the rank's places."""

    def matters(name: str) -> bool:
        return name.startswith(("cluster", "parallel", "groups")) and not name.endswith(_RATE_KEYS)

    return map_distinct_points(study, partial(_describe, rank=rank, kind=kind), matters)


def check_rank(rank: object, ranks: int) -> None:
    if isinstance(rank, bool) or not isinstance(rank, Integral):
        raise InputError(f"expected a rank's number, got {quoted(rank)}", key="rank")
    if not 0 <= int(rank) < ranks:
        raise InputError(f"there is no rank {rank}; the cluster's ranks are 0 to {ranks - 1}", key="rank")


def group_names(directory: Directory) -> list[str]:
    return ["world", *(directory.parallel.kinds if directory.parallel else ()), *directory.named.names]


def _describe(scenario: Scenario, rank: int, kind: str | None) -> Row:
    cluster, parallel = scenario.cluster, scenario.parallel
    directory = Directory(cluster, parallel, scenario.groups)
    check_rank(rank, cluster.ranks)
    traced = scenario.replay.groups(scenario.setting()) if scenario.replay else {}
    names = list(dict.fromkeys([*group_names(directory), *traced]))
    if kind is not None and kind not in (*names, *directory.kinds):
        raise InputError(unknown("group", kind, names), key="kind")
    return {
        "ranks": cluster.ranks,
        "levels": {level.name: level.size for level in cluster.levels},
        "parallel": {"layout": parallel.layout} | parallel.written() if parallel else None,
        "rank": rank,
        "kinds": [
            _describe_kind(directory, name, rank, traced.get(name))
            for name in (names if kind is None else [kind])
        ],
    }


def _describe_kind(directory: Directory, name: str, rank: int, traced: Ints | None) -> Row:
    groups = directory.ranks(name) if traced is None else traced
    placement = directory.placement(name) if traced is None else directory.place(traced)
    levels, shape = directory.cluster.levels, placement.shape(directory.cluster)
    rows, columns = np.nonzero(groups == rank)
    return {
        "kind": name,
        "count": len(groups),
        "size": placement.group_ranks,
        "spans": [levels[level].name for level in placement.levels],
        "shape": None if shape.uneven else {axis.name: axis.size for axis in shape.axes},
        "group_index": int(rows[0]) if len(rows) else None,
        "group_rank": int(columns[0]) if len(rows) else None,
        "groups": groups,
    }

"""One point's detail tables: its steps, levels, links, operations and ranks."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from sim.base.types import Row
from sim.collectives.schedule import Exchange, Local
from sim.engine.clocks import latest
from sim.engine.contention.branches import Observation
from sim.engine.graph import Compute, Operation
from sim.engine.resources import alike_ranks
from sim.engine.simulate import Timeline
from sim.engine.usage import Meter, Usage, capacity_bytes_per_us, kind_bytes_per_us
from sim.groups.cohort import Cohort
from sim.studies.details.rerun import Rerun

SLOWEST_RANKS = 32

_WHOSE = {"operation": str, "stream": str, "first_rank": int}
COLUMNS: dict[str, dict[str, type]] = {
    "levels": {"level": str, "steps": int, "size_bytes": float}
    | dict.fromkeys(["active_us", "busy_us", "busy_share", "link_use"], float)
    | {"bottleneck": bool},
    "links": {"level": str, "link_kind": str}
    | dict.fromkeys(["size_bytes", "link_use", "busy_us", "busiest_use"], float)
    | {"busiest_rank": int, "bottleneck": bool},
    "steps": {"step": int, **_WHOSE, "kind": str, "label": str, "level": str}
    | dict.fromkeys(["start_us", "end_us", "latency_us", "busy_us", "shared_us"], float)
    | {"size_bytes": float, "link_use": float, "bottleneck": bool, "link_kind": str},
    "operations": {**_WHOSE, "ranks": int, "steps": int}
    | dict.fromkeys(["start_us", "end_us", "compute_us", "shared_us", "size_bytes"], float)
    | {"bottleneck_level": str},
    "ranks": {"rank": int, "position": str, "late_us": float, "slow_links_us": float, "slow_level": str}
    | {"compute_us": float, "end_us": float, "slow_compute_us": float},
}

Sink = Callable[[str, Row], None]
"""A function that takes a table's name and one of its rows."""

_ROUNDING = 1e-11


def record_details(rerun: Rerun, sink: Sink) -> None:
    """Simulate the point. Steps reach the sink as they end, then the other tables, the workload's last."""
    recorder = _Recorder(rerun, sink)
    timeline = rerun.observe(recorder.observe)
    tables = {
        "levels": recorder.levels(timeline.time_us),
        "links": recorder.links(timeline.time_us),
        "operations": recorder.operations(timeline),
        "ranks": recorder.ranks(),
    }
    for name, rows in (*tables.items(), *rerun.lowered.tables(timeline).items()):
        for row in rows:
            sink(name, row)


@dataclass(slots=True)
class _LevelTally:
    size_bytes: float = 0.0
    steps: int = 0
    times_us: "dict[Cohort, array[float]]" = field(default_factory=lambda: defaultdict(lambda: array("d")))
    """Three times for each step: when it began, when data began to flow, and when it ended."""


@dataclass(slots=True)
class _OperationTally:
    whose: Row
    cohort: Cohort
    compute_us: float = 0.0
    """On a healthy rank."""
    shared_us: float = 0.0
    size_bytes: float = 0.0
    active_us: dict[str, float] = field(default_factory=lambda: defaultdict(float))


class _Recorder:
    def __init__(self, rerun: Rerun, sink: Sink) -> None:
        self._rerun, self._sink, self._meter = rerun, sink, Meter(rerun.network)
        levels = rerun.network.cluster.levels
        self._names = [level.name for level in levels]
        self._capacities = [capacity_bytes_per_us(rerun.network, level) for level in range(len(levels))]
        self._levels = [_LevelTally() for _ in levels]
        self._operations = {
            each: _OperationTally(self._whose(each), each.cohort) for each in rerun.lowered.operations
        }
        self._steps = 0

    def _whose(self, operation: Operation) -> Row:
        first_rank = int(self._rerun.ranks_of(operation.cohort.places[0]))
        return {"operation": operation.name, "stream": operation.stream, "first_rank": first_rank}

    def observe(self, seen: Observation) -> None:
        leaf, tally = seen.leaf, self._operations[seen.operation]
        row = tally.whose | {"step": self._steps, "kind": kind_of(leaf), "label": label_of(seen)}
        row["start_us"], row["end_us"] = latest(seen.start), latest(seen.end)
        self._steps += 1
        if isinstance(leaf, Exchange) and seen.step_timer:
            self._exchange(self._meter.measure(seen.step_timer, leaf), row, tally)
            return
        if isinstance(leaf, Compute) and leaf.kind == "compute":
            tally.compute_us += leaf.duration_us
        else:
            row["shared_us"] = seen.waited_us
            tally.shared_us += seen.waited_us
        self._sink("steps", row)

    def _exchange(self, usage: Usage, row: Row, tally: _OperationTally) -> None:
        end_us = row["end_us"]
        elapsed_us = end_us - row["start_us"]
        shared_us = elapsed_us - usage.alone_us if elapsed_us - usage.alone_us > _ROUNDING * end_us else 0.0
        longest_wire_us = max(flow.wire_us for flow in usage.flows)
        stretch = 1 + shared_us / longest_wire_us if longest_wire_us else 1.0
        slowest = max(usage.flows, key=lambda flow: flow.latency_us + flow.wire_us)
        tally.shared_us += shared_us
        for flow in usage.flows:
            name, level, busy_us = self._names[flow.level], self._levels[flow.level], flow.wire_us * stretch
            level.size_bytes += flow.size_bytes
            level.steps += 1
            level.times_us[tally.cohort].extend(
                (end_us - busy_us - flow.latency_us, end_us - busy_us, end_us)
            )
            tally.size_bytes += flow.size_bytes
            tally.active_us[name] += flow.latency_us + busy_us
            figures = {
                "level": name,
                "latency_us": flow.latency_us,
                "busy_us": busy_us,
                "shared_us": busy_us - flow.wire_us,
                "size_bytes": flow.size_bytes,
                "link_use": self._use(flow.level, flow.size_bytes, max(elapsed_us, usage.alone_us)),
                "bottleneck": flow is slowest,
                "link_kind": flow.kind.name,
            }
            self._sink("steps", row | figures)

    def _use(self, level: int, size_bytes: float, time_us: float) -> float:
        return _use(size_bytes, self._capacities[level] * time_us)

    def levels(self, time_us: float) -> Iterator[Row]:
        """A row for each level, with the times of its busiest rank, so that pipeline stages do not add up."""
        rows: list[Row] = []
        cohorts_by_ranks = defaultdict(list)
        cohorts = dict.fromkeys(operation.cohort for operation in self._operations)
        for cohort, sets in alike_ranks(cohorts, self._rerun.network.fabric.places).items():
            for ranks in sets:
                cohorts_by_ranks[ranks].append(cohort)
        for index, tally in enumerate(self._levels):
            active_us = busy_us = 0.0
            for own in {
                tuple(c for c in each if c in tally.times_us) for each in cohorts_by_ranks.values()
            } - {()}:
                begins_us, flows_us, ends_us = (
                    np.concatenate([tally.times_us[c] for c in own]).reshape(-1, 3).T
                )
                active_us = max(active_us, min(_covered_us(begins_us, ends_us), time_us))
                busy_us = max(busy_us, min(_covered_us(flows_us, ends_us), time_us))
            rows.append(
                {
                    "level": self._names[index],
                    "steps": tally.steps,
                    "size_bytes": tally.size_bytes,
                    "active_us": active_us,
                    "busy_us": busy_us,
                    "busy_share": busy_us / time_us if time_us else 0.0,
                    "link_use": self._use(index, tally.size_bytes, time_us),
                }
            )
        slowest = max(rows, key=lambda row: row["active_us"])
        return (row | {"bottleneck": row is slowest and row["active_us"] > 0} for row in rows)

    def links(self, time_us: float) -> Iterator[Row]:
        """A row for each kind of link. The one whose busiest link is busy longest is the bottleneck."""
        network, loads = self._rerun.network, self._meter.link_loads()
        loads = {kind: load for kind, load in loads.items() if load.size_bytes}
        longest_us = max((load.busy_us for load in loads.values()), default=0.0)
        binds = [
            k for k in network.fabric.kinds if k in loads and loads[k].busy_us >= longest_us * (1 - _ROUNDING)
        ]
        for kind in network.fabric.kinds:
            row: Row = {
                "level": self._names[kind.level],
                "link_kind": kind.name,
                "bottleneck": kind in binds[:1],
            }
            if (load := loads.get(kind)) is None:
                yield row | dict.fromkeys(["size_bytes", "link_use", "busy_us", "busiest_use"], 0.0)
                continue
            busy_us = min(load.busy_us, time_us)
            yield row | {
                "size_bytes": load.size_bytes,
                "link_use": _use(load.size_bytes, kind_bytes_per_us(network, kind) * time_us),
                "busy_us": busy_us,
                "busiest_use": busy_us / time_us,
                "busiest_rank": min(int(self._rerun.ranks_of(load.place)), network.cluster.ranks - 1),
            }

    def operations(self, timeline: Timeline) -> Iterator[Row]:
        cohorts = {operation.cohort for operation in self._operations}
        slowdowns = {cohort: latest(self._rerun.network.compute_slowdown_of(cohort)) for cohort in cohorts}
        for operation, tally in self._operations.items():
            yield tally.whose | {
                "ranks": operation.cohort.size,
                "steps": self._rerun.steps_of[operation],
                "start_us": latest(timeline.starts[operation]),
                "end_us": latest(timeline.ends[operation]),
                "compute_us": tally.compute_us * slowdowns[operation.cohort],
                "shared_us": tally.shared_us,
                "size_bytes": tally.size_bytes,
                "bottleneck_level": max(tally.active_us, key=tally.active_us.__getitem__, default=None),
            }

    def ranks(self) -> Iterator[Row]:
        """Rows of the slowest ranks. The causes of delay lead, since ranks that wait end just as late."""
        network, ends_us = self._rerun.network, self._rerun.ends_us
        zeros, excess_us = np.zeros(network.fabric.places), self._meter.excess_us()
        late_us = zeros if network.delays_us is None else np.where(np.isnan(ends_us), 0, network.delays_us)
        slow_us, compute_us = sum(excess_us.values(), zeros), zeros.copy()
        by_cohort: dict[Cohort, float] = defaultdict(float)
        for tally in self._operations.values():
            by_cohort[tally.cohort] += tally.compute_us
        for cohort, cohort_us in by_cohort.items():
            compute_us[cohort.places] += cohort_us
        extra_us = (
            zeros if network.compute_slowdowns is None else compute_us * (network.compute_slowdowns - 1)
        )
        compute_us += extra_us
        places = np.flatnonzero(~np.isnan(ends_us) | (slow_us > 0))
        order = np.lexsort((-compute_us[places], -ends_us[places], -(late_us + slow_us + extra_us)[places]))
        slowest = places[order[:SLOWEST_RANKS]]
        for place, rank in zip(slowest.tolist(), self._rerun.ranks_of(slowest).tolist(), strict=True):
            worst = max(((by_place[place], level) for level, by_place in excess_us.items()), default=(0, 0))
            yield {
                "rank": rank,
                "position": self._rerun.position_of(place),
                "late_us": float(late_us[place]),
                "slow_links_us": float(slow_us[place]),
                "slow_level": self._names[worst[1]] if worst[0] else None,
                "compute_us": float(compute_us[place]),
                "end_us": None if np.isnan(ends_us[place]) else float(ends_us[place]),
                "slow_compute_us": float(extra_us[place]),
            }


def _use(size_bytes: float, capacity_bytes: float) -> float:
    """The share of the capacity. Rounding alone does not take it above 1."""
    use = size_bytes / capacity_bytes if size_bytes else 0.0
    return 1.0 if 1 < use < 1 + 1e-9 else use


def kind_of(leaf: Exchange | Local | Compute) -> str:
    if isinstance(leaf, Local):
        return "reduce" if leaf.reduces else "copy"
    return "exchange" if isinstance(leaf, Exchange) else leaf.kind


def label_of(seen: Observation) -> str:
    return seen.leaf.label or (seen.collective.label if seen.collective else "") or kind_of(seen.leaf)


def _covered_us(begins_us: np.ndarray, ends_us: np.ndarray) -> float:
    """The length, in µs, of the intervals' union."""
    order = begins_us.argsort()
    begins_us, reached_us = begins_us[order], np.maximum.accumulate(ends_us[order])
    return float((reached_us - np.maximum(begins_us, np.append(0.0, reached_us)[:-1])).sum())

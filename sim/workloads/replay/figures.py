"""What a replay's timeline says: the step, where its time goes, and each collective's part in it."""

from collections import Counter, defaultdict
from math import inf

import numpy as np

from sim.base.types import Floats, Row
from sim.engine.clocks import latest
from sim.engine.simulate import Timeline
from sim.traces.trace import COMMUNICATION, COMPUTE, COPY, RankTrace, TracedCollective
from sim.workloads.replay.lowering import Lane, ReplayGraph


def step_us(trace: RankTrace, starts_us: Floats, ends_us: Floats, host_us: list[float]) -> float:
    """The mean step, given the tasks' times, and when the host began the first step and ended the last."""
    steps, count = trace.tasks.steps, trace.step_count
    if trace.after is not None:
        return float(ends_us.max())
    if host_us:
        return (
            float(ends_us[steps < count].max(initial=host_us[1]) - ends_us[steps < 0].max(initial=host_us[0]))
            / count
        )
    chosen = (steps >= 0) & (steps < count) & (trace.tasks.kinds != COPY)
    firsts_us, lasts_us = np.full(count, inf), np.full(count, -inf)
    np.minimum.at(firsts_us, steps[chosen], starts_us[chosen])
    np.maximum.at(lasts_us, steps[chosen], ends_us[chosen])
    return float(np.maximum(lasts_us - firsts_us, 0).mean())


def measured_step_us(trace: RankTrace) -> float:
    host_us = [trace.host_steps[at][at] for at in (0, -1)] if trace.host_steps else []
    return step_us(trace, trace.tasks.starts_us, trace.tasks.ends_us, host_us)


def covered_us(starts_us: Floats, ends_us: Floats) -> float:
    """The length, in µs, of the intervals' union."""
    order = starts_us.argsort()
    reached_us = np.maximum.accumulate(ends_us[order])
    return float(
        np.maximum(reached_us - np.maximum(starts_us[order], np.append(-inf, reached_us)[:-1]), 0).sum()
    )


class RankTimes:
    """When each task of a replica ran. A collective's time starts when the rank is ready for it."""

    def __init__(self, graph: ReplayGraph, lane: Lane, timeline: Timeline) -> None:
        self.lane, self.trace, program = lane, graph.trace.ranks[lane.replica.source], lane.program
        ends = [latest(timeline.ends[operation]) + tail_us for operation, tail_us in lane.ends]
        ready = [
            max([ends[other] + lag_us for other, lag_us in node.after], default=0.0) for node in program.nodes
        ]
        hosts, nodes = [ends[node.host] for node in program.nodes], program.node_of
        durations_us, offsets_us, releases_us = program.pacing(lane.replica.slowdown)
        self.starts_us = offsets_us + np.maximum(np.array(ready)[nodes], np.array(hosts)[nodes] + releases_us)
        self.is_comm = program.in_steps & (program.tasks.kinds == COMMUNICATION)
        self.is_compute = program.in_steps & (program.tasks.kinds == COMPUTE)
        ends_us = np.array(ends)[nodes]
        # A full task queue, which only the engine knows of, may have held a node back.
        lasts = np.array([max(node.first + node.length - 1, 0) for node in program.nodes])[nodes]
        held_us = np.maximum(ends_us - (self.starts_us + durations_us)[lasts], 0)
        self.starts_us += np.where(program.tasks.kinds == COMMUNICATION, 0, held_us)
        self.ends_us = np.where(program.tasks.kinds == COMMUNICATION, ends_us, self.starts_us + durations_us)
        host_us = [ends[node] + lag_us for node, lag_us in program.step_bounds]
        self.step_us = step_us(self.trace, self.starts_us, self.ends_us, host_us)

    def columns(self) -> Row:
        program, steps, busy = self.lane.program, self.trace.step_count, self.is_comm | self.is_compute
        compute_us = covered_us(self.starts_us[self.is_compute], self.ends_us[self.is_compute])
        busy_us = covered_us(self.starts_us[busy], self.ends_us[busy])
        starts_us, ends_us = self.starts_us[program.in_steps], self.ends_us[program.in_steps]
        with_gaps_us = covered_us(starts_us - program.gaps_us[program.in_steps], ends_us)
        return {
            "time_us": self.step_us,
            "compute_us": compute_us / steps,
            "exposed_comm_us": max(busy_us - compute_us, 0.0) / steps,
            "unexplained_us": max(with_gaps_us - covered_us(starts_us, ends_us), 0.0) / steps,
            "collectives": round(int(self.is_comm.sum()) / steps),
        }

    def exposed_us(self) -> Floats:
        """Each collective's time beside no compute. Those that overlap share such time evenly."""
        edges_us = np.unique(np.concatenate([self.starts_us, self.ends_us]))
        firsts, lasts = edges_us.searchsorted(self.starts_us), edges_us.searchsorted(self.ends_us)
        computing, communicating = (
            np.cumsum(
                np.bincount(firsts[c], minlength=len(edges_us))
                - np.bincount(lasts[c], minlength=len(edges_us))
            )
            for c in (self.is_compute, self.is_comm)
        )
        shares_us = np.where(computing[:-1] > 0, 0, np.diff(edges_us) / np.maximum(communicating[:-1], 1))
        so_far_us = np.append(0.0, np.cumsum(shares_us))
        exposed_us: Floats = so_far_us[lasts] - so_far_us[firsts]
        return exposed_us


def columns_of(graph: ReplayGraph, timeline: Timeline) -> Row:
    trace = graph.trace
    measured_us = None if trace.is_graph else max(map(measured_step_us, trace.ranks.values()))
    return _slowest_first(graph, timeline)[0].columns() | {"measured_us": measured_us}


def _slowest_first(graph: ReplayGraph, timeline: Timeline) -> list[RankTimes]:
    times = [RankTimes(graph, lane, timeline) for lane in graph.lanes]
    # Of ranks that end together, the slowest is the one that waits least.
    return sorted(
        times, key=lambda t: (-round(t.step_us, 3), round((t.ends_us - t.starts_us)[t.is_comm].sum(), 3))
    )


def tables_of(graph: ReplayGraph, timeline: Timeline) -> dict[str, list[Row]]:
    """A collective's exposed time is that on the slowest of its ranks."""
    rows: dict[TracedCollective, Row] = {}
    arrivals_us: dict[TracedCollective, dict[int, float]] = defaultdict(dict)
    for times in _slowest_first(graph, timeline):
        exposed_us, numbers, rank = times.exposed_us(), times.trace.step_numbers, times.lane.replica.rank
        for node, each in times.lane.collectives.items():
            task, operation = times.lane.program.nodes[node].first, graph.collectives[each]
            arrivals_us[each][rank] = float(times.starts_us[task])
            start_us = latest(timeline.starts[operation])
            if each not in rows:
                ranks = graph.ranks.place(each)[0].group_ranks
                size_bytes = each.call.size_bytes
                rows[each] = {
                    "step": numbers[times.trace.tasks.steps[task]] if numbers else 0,
                    "name": times.trace.tasks.names[task],
                    "op": each.call.op,
                    "group": each.call.group,
                    "group_ranks": ranks,
                    "size_bytes": size_bytes and size_bytes * (ranks if each.call.is_share else 1),
                    "start_us": start_us,
                    "transfer_us": latest(timeline.ends[operation]) - start_us,
                    "measured_transfer_us": each.transfer_us,
                    "rank": rank,
                    "exposed_us": float(exposed_us[task]),
                }
    by_group: dict[tuple[object, ...], list[Row]] = defaultdict(list)
    for each, row in rows.items():
        last_rank = max(arrivals_us[each], key=arrivals_us[each].__getitem__)
        wait_us = arrivals_us[each][last_rank] - min(arrivals_us[each].values())
        row |= {"wait_us": wait_us, "last_rank": last_rank if wait_us > 1e-6 else None}
        by_group[each.call.group, each.call.members].append(row)
    steps = graph.trace.ranks[graph.lanes[0].replica.source].step_count
    groups = sorted(
        (_group_row(each, steps) for each in by_group.values()), key=lambda row: -row["exposed_us"]
    )
    return {"collectives": sorted(rows.values(), key=lambda row: row["start_us"]), "groups": groups}


def _group_row(rows: list[Row], steps: int) -> Row:
    caused_us = Counter[int | None]()
    for row in rows:
        caused_us[row["last_rank"]] += row["wait_us"]
    return {
        **{key: rows[0][key] for key in ("group", "group_ranks", "rank")},
        "collectives": len(rows) / steps,
        **{
            key: sum(row[key] or 0 for row in rows) / steps
            for key in ("size_bytes", "transfer_us", "wait_us", "exposed_us")
        },
        "last_rank": caused_us.most_common(1)[0][0],
    }

"""The order in which the tasks of a graph without a clock, such as Chakra's, take their streams."""

from collections import defaultdict
from collections.abc import Mapping
from heapq import heapify, heappop, heappush
from math import inf

import numpy as np

from sim.base.errors import InputError, quoted
from sim.traces.trace import HOST, Trace, TracedCollective
from sim.workloads.replay.program import ORIGIN, Node, RankProgram

Part = tuple[int, int]
"""A rank and one of its tasks."""


def only_receives(trace: Trace, collective: TracedCollective, rank: int) -> bool:
    """In a graph a send does not wait for its receive, which may well depend on a send of its own."""
    call = trace.ranks[rank].tasks.calls[collective.tasks[rank]]
    return trace.is_graph and call.receives and len(collective.tasks) > 1


def programs_of(trace: Trace, times_us: Mapping[TracedCollective, float]) -> dict[int, RankProgram]:
    """A stream runs one task at a time, in the order of becoming ready, given the collectives' times."""
    parts = [(rank, task) for rank, own in trace.ranks.items() for task in range(len(own.tasks))]
    bases = {rank: unit for unit, (rank, task) in enumerate(parts) if not task}
    durations_us = np.concatenate([own.tasks.durations_us for own in trace.ranks.values()]).tolist()
    # A unit is a task, or the tasks of all the ranks that must be ready before a collective starts.
    units, members = np.arange(len(parts)), {unit: [part] for unit, part in enumerate(parts)}
    before: dict[int, list[int]] = defaultdict(list)
    for collective, time_us in times_us.items():
        own = {rank: bases[rank] + task for rank, task in collective.tasks.items()}
        head, *rest = [unit for rank, unit in own.items() if not only_receives(trace, collective, rank)]
        durations_us[head] = time_us
        for unit in own.values():
            if unit in rest:
                units[unit] = head
                members[head] += members.pop(unit)
            elif unit != head:
                before[unit], durations_us[unit] = [head], 0.0
    followers: dict[int, list[int]] = defaultdict(list)
    for unit, joined in members.items():
        for rank, task in joined:
            before[unit] += units[bases[rank] + (trace.ranks[rank].after or [])[task]].tolist()
        for other in before[unit]:
            followers[other].append(unit)
    waiting = {unit: len(before[unit]) for unit in members}
    heap, ready_us = [(0.0, unit) for unit in members if not waiting[unit]], [0.0] * len(parts)
    heapify(heap)
    free_us: dict[tuple[int, str], float] = defaultdict(float)
    order: list[Part] = []
    while heap:
        start_us, unit = heappop(heap)
        streams = [(rank, _stream(trace, rank, task)) for rank, task in members[unit]]
        end_us = max(start_us, *(free_us[stream] for stream in streams)) + durations_us[unit]
        free_us.update(dict.fromkeys(streams, end_us))
        order += members[unit]
        for other in followers[unit]:
            if end_us > ready_us[other]:
                ready_us[other] = end_us
            waiting[other] -= 1
            if not waiting[other]:
                heappush(heap, (ready_us[other], other))
    if len(order) < len(parts):
        rank, task = next(members[unit][0] for unit in members if waiting[unit])
        name, file = trace.ranks[rank].tasks.names[task], trace.ranks[rank].file
        raise InputError(
            f"deadlock: the node {quoted(name)} of rank {rank} waits for a cycle of nodes", file=file
        )
    positions = np.zeros(len(parts), np.int64)
    positions[[bases[rank] + task for rank, task in order]] = np.arange(len(parts))
    return {
        r: _program(trace, r, positions[bases[r] :][: len(own.tasks)].tolist())
        for r, own in trace.ranks.items()
    }


def _stream(trace: Trace, rank: int, task: int) -> str:
    tasks = trace.ranks[rank].tasks
    if (call := tasks.calls.get(task)) and call.peer is not None:
        return f"{'to' if call.sends else 'from'} rank {call.peer}"
    return "host" if tasks.kinds[task] == HOST else f"stream {tasks.stream_names[tasks.streams[task]]}"


def _program(trace: Trace, rank: int, positions: list[int]) -> RankProgram:
    own = trace.ranks[rank]
    tasks, count = own.tasks, len(own.tasks)
    streams = [_stream(trace, rank, task) for task in range(count)]
    nodes, last = [Node("start of the trace", "host", HOST, -inf, [])] * (count + 1), dict[str, int]()
    for task in sorted(range(count), key=positions.__getitem__):
        awaited = sorted((own.after or [])[task].tolist(), key=positions.__getitem__)
        latest = {streams[other]: other + 1 for other in awaited} | {
            streams[task]: last.get(streams[task], ORIGIN)
        }
        after, kind = [(node, 0.0) for node in latest.values()], int(tasks.kinds[task])
        nodes[task + 1] = Node(tasks.names[task], streams[task], kind, positions[task], after, task, 1)
        last[streams[task]] = task + 1
    return RankProgram(
        tasks, nodes, tasks.durations_us, np.zeros(count), np.full(count, -inf), np.ones(count, bool)
    )

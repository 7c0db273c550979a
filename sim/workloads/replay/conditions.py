"""What each task of a timed trace waited for: its stream, its launch, other streams, or the host."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from math import inf

import numpy as np

from sim.traces.trace import COMMUNICATION, HOST, NO_LAUNCH, HostSync, RankTrace, StreamWait
from sim.workloads.replay.program import ORIGIN, Node, RankProgram

_SLACK_US = 2.0
"""A task may be recorded as starting this long before the end of the one that it waited for."""
_LONG_IDLE_US = 1000.0
"""Tasks with more idle time between them are not joined, so that a timeline shows the pause."""


def program_of(trace: RankTrace) -> RankProgram:
    return _Inference(trace).program()


class _Inference:
    def __init__(self, trace: RankTrace) -> None:
        self.trace, tasks = trace, trace.tasks
        self.spans = dict(zip(tasks.stream_names, tasks.stream_spans(), strict=True))
        self.is_comm: list[bool] = (tasks.kinds == COMMUNICATION).tolist()
        ends_us = tasks.ends_us
        for span in self.spans.values():  # A stream runs one task at a time, whatever the rounding.
            np.minimum(ends_us[span][:-1], tasks.starts_us[span][1:], out=ends_us[span][:-1])
        self.durations_us = ends_us - tasks.starts_us
        self.starts: list[float] = tasks.starts_us.tolist()
        self.ends: list[float] = ends_us.tolist()
        self.launches: list[float] = tasks.launches_us.tolist()
        self.compute_launches = np.sort(tasks.launches_us[tasks.kinds != COMMUNICATION]).tolist()
        self.unnamed_waits = sorted(wait.at_us for wait in trace.waits if not wait.on_stream)
        self.exact_waits: dict[str | None, list[StreamWait]] = defaultdict(list)
        for wait in sorted((wait for wait in trace.waits if wait.on_stream), key=lambda wait: wait.at_us):
            self.exact_waits[wait.stream].append(wait)
        self.syncs: list[HostSync] = []
        for sync in sorted(trace.syncs, key=lambda sync: (sync.start_us, -sync.end_us)):
            if not self.syncs or sync.end_us > self.syncs[-1].end_us:  # One within another adds nothing.
                self.syncs.append(sync._replace(end_us=max(sync.end_us, sync.start_us + 1e-3)))

    def last_ended(self, stream: str, launched_by_us: float, before_us: float) -> int | None:
        """The stream's last task that was launched by the first time, and had ended by the second."""
        low, high = self.spans[stream].start, self.spans[stream].stop
        high = bisect_right(self.ends, before_us + _SLACK_US, low, high)
        high = bisect_left(
            self.starts, before_us, low, bisect_right(self.launches, launched_by_us, low, high)
        )
        return high - 1 if high > low else None

    def on_all_streams(self, launched_by_us: float, before_us: float) -> list[int]:
        found = (self.last_ended(stream, launched_by_us, before_us) for stream in self.spans)
        return [task for task in found if task is not None]

    def has_pending_wait(self, at_us: float) -> bool:
        """Whether the host has asked for a wait that no compute task has carried out yet."""
        waits, launches = bisect_right(self.unnamed_waits, at_us), bisect_left(self.compute_launches, at_us)
        return waits > 0 and (
            not launches or self.unnamed_waits[waits - 1] > self.compute_launches[launches - 1]
        )

    def recorded(self, wait: StreamWait, before_us: float) -> Iterator[int]:
        """The tasks before the event of an exact wait, also those that its stream was itself waiting for."""
        pending = [wait]
        for each in pending:
            stream = str(each.on_stream)
            task = self.last_ended(stream, each.recorded_us, before_us) if stream in self.spans else None
            since_us, waits = -inf if task is None else self.launches[task], self.exact_waits.get(stream, [])
            low = bisect_right(waits, since_us, key=lambda one: one.at_us)
            high = bisect_left(waits, min(each.recorded_us, each.at_us), key=lambda one: one.at_us)
            pending += [one for one in waits[low:high] if one not in pending]
            yield from () if task is None else (task,)

    def across_streams(self) -> dict[int, list[int]]:
        """For each task, those of other streams that it waits for."""
        found: dict[int, list[int]] = defaultdict(list)
        starts, launches, is_comm = self.starts, self.launches, self.is_comm
        latest_waits: dict[int, float] = {}
        for wait in self.trace.waits:
            for span in filter(None, [self.spans.get(wait.stream)] if wait.stream else self.spans.values()):
                if (task := bisect_left(launches, wait.at_us, span.start, span.stop)) == span.stop:
                    continue
                if wait.on_stream:
                    found[task] += self.recorded(wait, starts[task])
                elif not is_comm[task]:
                    latest_waits[task] = max(latest_waits.get(task, -inf), wait.at_us)
        for task, at_us in latest_waits.items():
            found[task] += self.on_all_streams(at_us, starts[task])
        for task in self.trace.tasks.calls:
            if task not in found and launches[task] > NO_LAUNCH:
                others, every = (
                    self.on_all_streams(launches[task], starts[task]),
                    self.has_pending_wait(launches[task]),
                )
                found[task] = [other for other in others if every or not is_comm[other]]
        for task, idle_since_us in self.without_own_launch():
            others = self.on_all_streams(launches[task], starts[task])
            if is_comm[task]:
                idle_since_us = max(
                    (self.ends[other] for other in others if not is_comm[other]), default=-inf
                )
            found[task] += [other for other in others if self.ends[other] >= idle_since_us]
        return found

    def without_own_launch(self) -> Iterator[tuple[int, float]]:
        """Tasks whose waits the host did not record, as in a CUDA graph, with the end of the task before."""
        launches_us, tasks = self.trace.tasks.launches_us, self.trace.tasks
        shared = np.unique(
            np.concatenate([np.unique(launches_us[s]) for s in self.spans.values()]), return_counts=True
        )
        chosen = (launches_us == NO_LAUNCH) | np.isin(launches_us, shared[0][shared[1] > 1])
        for task in np.flatnonzero(chosen).tolist():
            is_first = not task or tasks.streams[task - 1] != tasks.streams[task]
            yield task, -inf if is_first else self.ends[task - 1]

    def blocking(self, sync: HostSync) -> list[int]:
        """The tasks that a host call waits for."""
        ended = self.on_all_streams(sync.start_us, sync.end_us)
        if sync.stream not in self.spans or self.has_pending_wait(sync.start_us):
            return ended
        own = self.spans[str(sync.stream)]
        return [task for task in ended if own.start <= task < own.stop or self.ends[task] >= sync.start_us]

    def program(self) -> RankProgram:
        trace, tasks, starts, ends = self.trace, self.trace.tasks, self.starts, self.ends
        launched = tasks.launches_us > NO_LAUNCH
        start_us = min(
            [min(starts), tasks.launches_us[launched].min(initial=inf)]
            + [times[0] for times in (*trace.host_steps[:1], *self.syncs[:1])]
        )
        # The host's nodes come first: the origin, then each call that blocks.
        resumed = [float(start_us), *(sync.end_us for sync in self.syncs)]
        hosts = np.maximum(np.searchsorted(resumed, tasks.launches_us, "right") - 1, ORIGIN)

        def on_host(time_us: float) -> tuple[int, float]:
            return (node := max(bisect_right(resumed, time_us) - 1, ORIGIN)), time_us - resumed[node]

        across, blocking = self._not_implied(self.across_streams()), list(map(self.blocking, self.syncs))
        is_first = np.diff(tasks.streams, prepend=-1) != 0
        ready_us = np.maximum(np.where(is_first, -inf, np.roll(ends, 1)), tasks.launches_us)
        for task, others in across.items():
            ready_us[task] = max(ready_us[task], *(ends[other] for other in others))
        is_loose = ready_us == -inf
        gaps_us = np.where(is_loose, 0.0, np.maximum(tasks.starts_us - ready_us, 0.0))

        is_comm = tasks.kinds == COMMUNICATION
        begins = is_first | is_comm | np.roll(is_comm, 1) | (hosts != np.roll(hosts, 1))
        begins |= tasks.starts_us - np.roll(ends, 1) > _LONG_IDLE_US
        begins[list(across)] = True
        awaited = [task + 1 for others in (*across.values(), *blocking) for task in others]
        begins[[task for task in awaited if task < len(tasks)]] = True
        node_of = (np.cumsum(begins) - 1 + len(resumed)).tolist()

        nodes = [Node("start of the trace", "host", HOST, -inf, [])]
        for index, (sync, others) in enumerate(zip(self.syncs, blocking, strict=True)):
            host, called_us = on_host(sync.start_us)
            lag_us = max(sync.end_us - max(sync.start_us, resumed[index], *(ends[t] for t in others)), 0.0)
            after = [(node_of[task], min(lag_us, sync.end_us - ends[task])) for task in others]
            after += [(host, called_us + lag_us), (index, lag_us)]
            nodes.append(Node(sync.name, "host", HOST, sync.end_us - 1e-4, after))
        firsts, gaps = np.flatnonzero(begins).tolist(), gaps_us.tolist()
        for first, stop in zip(firsts, [*firsts[1:], len(tasks)], strict=True):
            others = across.get(first, []) + ([] if is_first[first] else [first - 1])
            after = [(node_of[task], min(gaps[first], starts[first] - ends[task])) for task in others]
            name = tasks.names[first]
            if stop - first > 1:
                longest = tasks.names[first + self.durations_us[first:stop].argmax()]
                name = f"{longest[:200]} and {stop - first - 1} more"
            after = after or [(ORIGIN, starts[first] - start_us if is_loose[first] else 0.0)]
            stream, kind = f"stream {tasks.stream_names[tasks.streams[first]]}", int(tasks.kinds[first])
            nodes.append(
                Node(name, stream, kind, starts[first], after, first, stop - first, int(hosts[first]))
            )
        launches_us = tasks.launches_us - np.array(resumed)[hosts] + gaps_us
        in_steps = (tasks.steps >= 0) & (tasks.steps < trace.step_count)
        bounds = [on_host(trace.host_steps[at][at]) for at in (0, -1)] if trace.host_steps else []
        return RankProgram(
            tasks, nodes, self.durations_us, gaps_us, launches_us, in_steps, float(start_us), bounds
        )

    def _not_implied(self, across: dict[int, list[int]]) -> dict[int, list[int]]:
        """Without the waits that an earlier task of the same stream has already made."""
        streams, kept = self.trace.tasks.streams.tolist(), defaultdict(list)
        reached: dict[tuple[int, int], int] = {}
        for task in sorted(across):
            for other in sorted(across[task], reverse=True):
                pair = streams[task], streams[other]
                if pair[0] != pair[1] and other > reached.get(pair, -1):
                    reached[pair] = other
                    kept[task].append(other)
        return dict(kept)

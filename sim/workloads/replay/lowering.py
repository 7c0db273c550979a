"""From a trace's ranks and collectives to the operation graph."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from math import inf
from typing import NamedTuple
from weakref import WeakKeyDictionary

from sim.base.errors import InputError, within
from sim.base.integers import round_up
from sim.base.operations import ALL_OPS
from sim.collectives.algorithm import Algorithm
from sim.collectives.build import why_not
from sim.collectives.request import make_request
from sim.collectives.schedule import Request
from sim.engine.graph import Collective, Compute, Operation, Work
from sim.engine.simulate import cost_on
from sim.groups.placement import Placement
from sim.traces.names import TRANSFER
from sim.traces.trace import COMMUNICATION, HOST, Trace, TracedCollective
from sim.workloads.replay.conditions import program_of
from sim.workloads.replay.ordering import only_receives, programs_of
from sim.workloads.replay.program import ORIGIN, RankProgram
from sim.workloads.replay.ranks import Ranks, Replica
from sim.workloads.workload import Setting

Choices = Mapping[tuple[Request, Placement], Algorithm]
"""For some collectives, an algorithm in place of the scenario's."""

_PROGRAMS: WeakKeyDictionary[Trace, dict[int, RankProgram]] = WeakKeyDictionary()


class Lane(NamedTuple):
    """A replica's nodes in the graph."""

    replica: Replica
    program: RankProgram
    ends: list[tuple[Operation, float]]
    """Each node ends this many µs after this operation."""
    collectives: dict[int, TracedCollective]
    """By node."""


class ReplayGraph:
    """`transfer_scale` is `None` if the collectives are simulated."""

    def __init__(
        self, trace: Trace, setting: Setting, transfer_scale: float | None, choices: Choices
    ) -> None:
        self.trace, self.setting, self.is_simulated = trace, setting, transfer_scale is None
        self._scale, self._choices = 1.0 if transfer_scale is None else transfer_scale, choices
        self.ranks = Ranks(trace, setting, self.is_simulated)
        self.unsized: list[TracedCollective] = []
        """Those that should be simulated, but keep their measured time."""
        self._requests: dict[tuple[object, ...], Request] = {}
        self._refusals: dict[tuple[Request, Placement], str | None] = {}
        self._by_default = Setting(setting.network, setting.groups, None)
        self.collectives = {each: self._operation(each) for each in trace.collectives}
        if setting.algorithm and self._refusals and all(self._refusals.values()):
            reason = next(iter(self._refusals.values()))
            raise InputError(
                f"{setting.algorithm.name} can run no collective of the trace: {reason}", key="algorithm"
            )
        programs = self._programs()
        base_us = min(own.origin_us for own in trace.ranks.values())
        self._origins_us = {rank: own.origin_us - base_us for rank, own in trace.ranks.items()}
        self._first_us = min(self._origins_us[rank] + each.start_us for rank, each in programs.items())
        self._parts: dict[int, dict[int, TracedCollective]] = defaultdict(dict)
        self._last_starts_us: dict[TracedCollective, float] = {}
        for each in trace.collectives:
            self._last_starts_us[each] = max(
                self._origins_us[rank] + float(trace.ranks[rank].tasks.starts_us[task])
                for rank, task in each.tasks.items()
            )
            for rank, task in each.tasks.items():
                self._parts[rank][int(programs[rank].node_of[task])] = each
        self._orders: dict[Operation, float] = {}
        self.lanes = [self._lane(replica, programs[replica.source]) for replica in self.ranks.replicas]
        self.operations = sorted(self._orders, key=self._orders.__getitem__)

    def _programs(self) -> dict[int, RankProgram]:
        trace = self.trace
        if not trace.is_graph:
            if trace not in _PROGRAMS:
                _PROGRAMS[trace] = {rank: program_of(own) for rank, own in trace.ranks.items()}
            return _PROGRAMS[trace]
        alone_us = {
            work: cost_on(self.setting.network, work.placement)(work.schedule)
            if isinstance(work, Collective)
            else getattr(work, "duration_us", 0.0)
            for work in dict.fromkeys(operation.program for operation in self.collectives.values())
        }
        return programs_of(trace, {each: alone_us[op.program] for each, op in self.collectives.items()})

    def _operation(self, collective: TracedCollective) -> Operation:
        call, (placement, cohort) = collective.call, self.ranks.place(collective)
        work: Work = Compute(collective.transfer_us * self._scale, call.op, "transfer")
        if self.is_simulated and (call.members is None or placement.group_ranks > 1):
            if request := self._request(collective, placement.group_ranks):
                work = self._setting_for(request, placement).collective(request, placement)
                if algorithm := self._choices.get((request, placement)):
                    work = self.setting.collective(request, placement, algorithm)
            elif self.trace.is_graph and not collective.transfer_us:
                message = f"a {call.op} has no measured time, and lacks a size or is not simulated"
                raise InputError(message, key="replay.trace")
            else:
                self.unsized.append(collective)
        stream = f"collectives of {call.group}"
        if call.op == TRANSFER or call.members is None:
            ranks = call.members or tuple(collective.tasks)
            is_downward = self.trace.is_graph and collective.pairs == ((1, 0),)
            stream = (
                f"transfers of {call.group}, ranks {', '.join(map(str, ranks[:: -1 if is_downward else 1]))}"
            )
        return Operation(f"{call.op} in {call.group}", cohort, work, stream, [], [])

    def _setting_for(self, request: Request, placement: Placement) -> Setting:
        """A job has many operations, and few algorithms run them all. The others get the default."""
        algorithm = self.setting.algorithm
        if (key := (request, placement)) not in self._refusals:
            shape = placement.shape(self.setting.cluster)
            self._refusals[key] = why_not(algorithm, request, shape) if algorithm else None
        return self._by_default if self._refusals[key] else self.setting

    @property
    def default_ops(self) -> list[str]:
        """The operations that the scenario's algorithm could not run."""
        return sorted({request.op for (request, _), refusal in self._refusals.items() if refusal})

    def _request(self, collective: TracedCollective, ranks: int) -> Request | None:
        call = collective.call
        size_bytes = 0 if call.op == "barrier" else call.size_bytes
        if size_bytes is None or call.op not in ALL_OPS or call.op.endswith("_v") or call.members is None:
            return None
        if call.op == TRANSFER and not collective.pairs:
            return None
        rows = collective.peer_bytes if len(collective.peer_bytes or ()) == ranks else None
        figures = call.op, size_bytes * (ranks if call.is_share else 1), call.element_bytes, ranks
        if (key := (*figures, collective.pairs, rows)) not in self._requests:
            with within("replay.trace"):
                request = make_request(*figures, pairs=collective.pairs, peer_bytes=rows)
            if call.op == "all_to_all" and not rows:  # A job does not pad its blocks as a benchmark does.
                request = replace(request, size_bytes=round_up(figures[1], call.element_bytes * ranks))
            self._requests[key] = request
        return self._requests[key]

    def _lane(self, replica: Replica, program: RankProgram) -> Lane:
        trace, rank, orders = self.trace, replica.source, self._orders
        origin_us, collectives = self._origins_us[rank], self._parts[rank]
        durations_us, offsets_us, releases_us = (each.tolist() for each in program.pacing(replica.slowdown))
        measured_ends_us = program.tasks.ends_us.tolist()
        ends: list[tuple[Operation, float]] = []
        followers: list[list[Operation]] = []
        for index, node in enumerate(program.nodes):
            last, each = node.first + node.length - 1, collectives.get(index)
            order, after, waiting = origin_us + node.order, [], []
            duration_us = offsets_us[last] + durations_us[last] if node.length else 0.0
            if each and only_receives(trace, each, rank):
                after, duration_us = [self.collectives[each]], 0.0
            elif each:
                shared = self.collectives[each]
                orders[shared], waiting = max(orders.get(shared, -inf), order), [shared]
                if rank not in each.early_ranks:
                    # Ranks end a few µs apart. That is part of the measured transfer, so it is scaled too.
                    tail_us = (
                        origin_us + measured_ends_us[last] - self._last_starts_us[each] - each.transfer_us
                    )
                    is_measured = isinstance(shared.program, Compute) and not trace.is_graph
                    ends.append((shared, tail_us * self._scale if is_measured else 0.0))
                    followers.append(waiting)
                    continue
                duration_us *= self._scale
            if node.kind == HOST:
                work = Compute(duration_us, node.name, "host")
            elif node.kind == COMMUNICATION:
                work = Compute(duration_us, node.name, "transfer")
            else:  # The engine applies the slowdown to the whole, whose gaps have none.
                work = Compute(duration_us / replica.slowdown, node.name)
            operation = Operation(node.name, replica.cohort, work, node.stream, after, [0.0] * len(after))
            orders[operation] = order
            ends.append(
                (operation, origin_us + program.start_us - self._first_us if index == ORIGIN else 0.0)
            )
            followers.append([operation, *waiting])
        for node, operations in zip(program.nodes, followers, strict=True):
            edges = node.after
            if node.length and (release_us := releases_us[node.first + node.length - 1]) > -inf:
                edges = [*edges, (node.host, release_us)]
            for operation in operations:
                assert isinstance(operation.after, list) and isinstance(operation.lags_us, list)
                for other, lag_us in edges:
                    awaited, tail_us = ends[other]
                    operation.after.append(awaited)
                    operation.lags_us.append(tail_us + lag_us)
        return Lane(replica, program, ends, collectives)

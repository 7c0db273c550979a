"""The engine's entry: a SimPy process for each stream of each cohort."""

from collections import defaultdict
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from math import inf
from typing import Any

from simpy import Environment, Event, Timeout

from sim.base.errors import OverBudgetError
from sim.collectives.schedule import Cost, Schedule
from sim.engine.clocks import ROUNDING, Clock, Handover, later, latest
from sim.engine.contention.branches import Observer
from sim.engine.executor import Executor, time_fork
from sim.engine.graph import Collective, Operation, Program, issue_order, waits_of
from sim.engine.network import Network
from sim.engine.resources import Devices, ResourceDemand, Stall, alike_ranks, demand_of, stalls_of
from sim.engine.uncontended import UncontendedTimer
from sim.groups.cohort import Cohort
from sim.groups.placement import Placement


@dataclass(frozen=True, slots=True)
class Timeline:
    """When each operation started and ended on the ranks of its cohort."""

    starts: dict[Operation, Clock]
    ends: dict[Operation, Clock]
    peak: ResourceDemand
    """The most that any rank held at once."""
    time_us: float
    """When the last rank finished."""


def simulate(operations: Sequence[Operation], network: Network, observer: Observer | None = None) -> Timeline:
    """Time the operations. With an `observer`, nothing is skipped and it sees every step.

    Raises `OverBudgetError` if one can never fit the device, and `InputError` on a deadlock.
    """
    if len(operations) == 1 and not observer and (timeline := _alone(operations[0], network)):
        return timeline
    return _Run(operations, network, observer).finish()


def _alone(operation: Operation, network: Network) -> Timeline | None:
    """The timeline of an only operation, which needs no events. None if it waits, or exceeds a limit."""
    demand, device = demand_of(operation.program, {}), network.device
    for need, limit in zip(demand, (device.streams, device.events, device.notifies), strict=False):
        if limit is not None and need > limit:
            return None
    if operation.after:
        return None
    start = network.start_of(operation.cohort)
    end = UncontendedTimer(network, operation.cohort, time_fork).end_if_uncontended(operation.program, start)
    return Timeline({operation: start}, {operation: end}, demand, latest(end))


def cost_on(network: Network, placement: Placement) -> Cost:
    """A function that times a schedule by itself, in all the placement's groups at once."""

    def cost_us(schedule: Schedule) -> float:
        operation = Operation(schedule.algorithm, placement.cohort, Collective(schedule, placement))
        try:
            return simulate([operation], network).time_us
        except OverBudgetError:
            return inf

    return cost_us


class _Run:
    def __init__(self, operations: Sequence[Operation], network: Network, observer: Observer | None) -> None:
        self.env, self.network = Environment(), network
        known: dict[Program, ResourceDemand] = {}
        self.demands = {operation: demand_of(operation.program, known) for operation in operations}
        self.streams: dict[tuple[Cohort, str], list[Operation]] = defaultdict(list)
        for operation in operations:
            self.streams[operation.cohort, operation.stream].append(operation)
        self.timers = {cohort: UncontendedTimer(network, cohort, time_fork) for cohort, _ in self.streams}
        self.alike = alike = alike_ranks(self.timers, network.fabric.places)
        self.waits = waits_of(operations, alike)
        self.devices = Devices(self.env, network, self.streams.values(), self.demands, alike)
        self.executor = Executor(self.env, network, observer, operations, len(self.streams))
        self.starts: dict[Operation, Clock] = {}
        self.ends: dict[Operation, Clock] = {}
        self.finished: dict[Operation, Event] = {}
        self.handovers: dict[Cohort, dict[int, Handover]] = defaultdict(dict)
        depth = network.device.queue_depth
        self.stalls = (
            stalls_of(self.waits, self.demands, alike, depth) if depth and len(self.streams) > 1 else {}
        )
        self.started: dict[Operation, Event] = {}

    def finish(self) -> Timeline:
        for stream in self.streams.values():
            self.env.process(self._stream(stream))
        self.env.run()
        if len(self.ends) < len(self.waits):
            issue_order(self.waits)  # Names the cycle.
            raise RuntimeError("the simulation stopped with operations unfinished")
        time_us = max((latest(self.ends[stream[-1]]) for stream in self.streams.values()), default=0.0)
        return Timeline(self.starts, self.ends, self.devices.peak, time_us)

    def _stream(self, operations: list[Operation]) -> Generator[Event, Any, None]:
        env, devices, ends, finished = self.env, self.devices, self.ends, self.finished
        cohort = operations[0].cohort
        timer, alike, clock = self.timers[cohort], self.alike[cohort], self.network.start_of(cohort)
        handovers = self.handovers[cohort]
        for operation in operations:
            lags_us = iter(operation.lags_us)
            for other in self.waits[operation]:
                if other not in ends:
                    yield finished.get(other) or finished.setdefault(other, env.event())
                end = ends[other] + lag_us if (lag_us := next(lags_us, 0.0)) else ends[other]
                if other.cohort is cohort or cohort.clocks == 1 == other.cohort.clocks:
                    clock = later(clock, end)
                else:
                    if id(other.cohort) not in handovers:
                        handovers[id(other.cohort)] = Handover(other.cohort, cohort)
                    clock = later(clock, handovers[id(other.cohort)](end))
            for stall in self.stalls.get(operation, ()):
                clock = later(clock, (yield from self._unblocked(stall)))
            demand = self.demands[operation]
            if delay_us := self._until(clock):
                yield Timeout(env, delay_us)
            if devices.can_run_out:
                asked_us = env.now
                yield from devices.wait_for(alike, demand)
                if env.now > asked_us:
                    clock = later(clock, float(env.now))
            self.starts[operation] = clock
            if operation in self.started:
                self.started.pop(operation).succeed()
            held = devices.begin(alike, demand)
            clock = yield from self.executor.play(operation, timer, clock)
            if delay_us := self._until(clock):
                yield Timeout(env, delay_us)
            devices.end(alike, demand, held)
            ends[operation] = clock
            if operation in finished:
                finished.pop(operation).succeed()

    def _until(self, clock: Clock) -> float:
        """How far SimPy's clock is behind the slowest rank, beyond rounding."""
        time_us = clock if isinstance(clock, float) else latest(clock)
        delay_us = time_us - self.env.now
        return delay_us if delay_us > ROUNDING * time_us else 0.0

    def _unblocked(self, stall: Stall) -> Generator[Event, Any, float]:
        """When the queue has room. Tasks are taken to drain evenly, at the pace of the operation alone."""
        operation = stall.operation
        if operation not in self.starts:
            yield self.started.get(operation) or self.started.setdefault(operation, self.env.event())
        start = self.starts[operation]
        end = self.timers[operation.cohort].end_if_uncontended(operation.program, start)
        return latest(start) + stall.share * (latest(end) - latest(start))

"""The engine's entry: a SimPy process for each stream of each cohort."""

from collections import defaultdict
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any

from simpy import Environment, Event

from sim.engine.clocks import Clock, Handover, later, latest
from sim.engine.devices import Devices, alike_ranks
from sim.engine.graph import Operation
from sim.engine.needs import NeedCounter, Needs
from sim.engine.network import Network
from sim.engine.order import Stall, issue_order, stalls_of, waits_of
from sim.engine.player import Observer, Player
from sim.engine.programs import Programs
from sim.groups.cohort import Cohort


@dataclass(frozen=True, slots=True)
class Timeline:
    """When each operation started and ended on the ranks of its cohort."""

    starts: dict[Operation, Clock]
    ends: dict[Operation, Clock]
    peak: Needs
    """The most that any rank held at once."""
    time_us: float
    """When the last rank finished."""


def simulate(operations: Sequence[Operation], network: Network, observer: Observer | None = None) -> Timeline:
    """Time the operations. With an `observer`, nothing is skipped and it sees every step.

    Raises `OverBudgetError` if one can never fit the device, and `InputError` on a deadlock.
    """
    return _Run(operations, network, observer).finish()


class _Run:
    def __init__(self, operations: Sequence[Operation], network: Network, observer: Observer | None) -> None:
        self.env, self.network = Environment(), network
        count = NeedCounter()
        self.needs = {operation: count(operation.program) for operation in operations}
        self.streams: dict[tuple[Cohort, str], list[Operation]] = defaultdict(list)
        for operation in operations:
            self.streams[operation.cohort, operation.stream].append(operation)
        self.programs = {cohort: Programs(network, cohort) for cohort, _ in self.streams}
        alike = alike_ranks(self.programs, network.wiring.places)
        self.waits = waits_of(operations, alike)
        self.devices = Devices(self.env, network, self.streams.values(), self.needs, alike)
        self.player = Player(self.env, network, observer)
        self.starts: dict[Operation, Clock] = {}
        self.ends: dict[Operation, Clock] = {}
        self.finished: dict[Operation, Event] = {}
        self.handovers: dict[tuple[Cohort, Cohort], Handover] = {}
        depth = network.device.queue_depth
        self.stalls = (
            stalls_of(self.waits, self.needs, alike, depth) if depth and len(self.streams) > 1 else {}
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
        env, devices, ends, cohort = self.env, self.devices, self.ends, operations[0].cohort
        programs, clock = self.programs[cohort], self.network.start_of(cohort)
        for operation in operations:
            for other in self.waits[operation]:
                if other not in ends:
                    yield self.finished.get(other) or self.finished.setdefault(other, env.event())
                clock = later(clock, ends[other] if other.cohort is cohort else self._handed(other, cohort))
            for stall in self.stalls.get(operation, ()):
                clock = later(clock, (yield from self._unblocked(stall)))
            needs = self.needs[operation]
            if (ready_us := latest(clock)) > env.now:
                yield env.timeout(ready_us - env.now)
            if devices.can_run_out:
                asked_us = env.now
                yield from devices.wait_for(cohort, needs)
                if env.now > asked_us:
                    clock = later(clock, float(env.now))
            self.starts[operation] = clock
            if operation in self.started:
                self.started.pop(operation).succeed()
            devices.begin(cohort, needs)
            clock = yield from self.player.play(operation, programs, clock)
            if (end_us := latest(clock)) > env.now + 1e-13 * end_us:
                yield env.timeout(end_us - env.now)
            devices.end(cohort, needs)
            ends[operation] = clock
            if operation in self.finished:
                self.finished.pop(operation).succeed()

    def _handed(self, operation: Operation, cohort: Cohort) -> Clock:
        key = (operation.cohort, cohort)
        handover = self.handovers.get(key) or self.handovers.setdefault(key, Handover(*key))
        return handover(self.ends[operation])

    def _unblocked(self, stall: Stall) -> Generator[Event, Any, float]:
        """When the queue has room. Tasks are taken to drain evenly, at the pace of the operation alone."""
        operation = stall.operation
        if operation not in self.starts:
            yield self.started.get(operation) or self.started.setdefault(operation, self.env.event())
        start = self.starts[operation]
        end = self.programs[operation.cohort].alone(operation.program, start)
        return latest(start) + stall.share * (latest(end) - latest(start))

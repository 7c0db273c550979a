"""Times a cohort's programs while nothing else wants their links."""

from math import frexp

import numpy as np

from sim.base.cache import Cache
from sim.base.errors import refuse_past_limit
from sim.base.types import Ints
from sim.collectives.schedule import Exchange, fold
from sim.engine.clocks import Clock, later, latest, simplest
from sim.engine.graph import Collective, Compute, Program
from sim.engine.network import Network
from sim.engine.step_timer import StepTimer
from sim.engine.tree_timer import TreeTimer
from sim.groups.cohort import Cohort
from sim.groups.placement import Placement

MAX_RANK_STEPS = 4_000_000_000

_SKEW_QUANTUM = 2.0**-42


class UncontendedTimer(TreeTimer[Collective]):
    """Its clocks have an entry per slot of the cohort."""

    def __init__(self, network: Network, cohort: Cohort) -> None:
        self.network, self.cohort = network, cohort
        self.notify_us = network.device.notify_us
        self._step_timers: dict[tuple[Placement, str], StepTimer] = {}
        self._slots: dict[Placement, Ints] = {}
        self._checked: set[Collective] = set()
        self._from_zero: dict[Program, Clock] = {}
        self._from_skew: Cache[tuple[Program, float, bytes], Clock] = Cache()

    def end_if_uncontended(self, node: Program, clock: Clock) -> Clock:
        """A program takes the same time whenever it meets the same skew, so each pair is timed once."""
        if isinstance(node, Compute):
            return clock + node.duration_us
        if isinstance(clock, float):
            if (elapsed := self._from_zero.get(node)) is None:
                elapsed = self._from_zero[node] = super().end_if_uncontended(node, 0.0)
            return clock + elapsed
        last_us = latest(clock)
        quantum_us = _SKEW_QUANTUM * 2.0 ** frexp(last_us)[1]  # Coarser than the clocks' rounding noise.
        key = (node, quantum_us, ((last_us - clock) / quantum_us + 0.5).astype(np.int64).tobytes())
        if (elapsed := self._from_skew.get(key)) is None:
            elapsed = self._from_skew.keep(
                key, super().end_if_uncontended(node, clock) - last_us, 2 * clock.nbytes
            )
        return last_us + elapsed

    def leaf(self, leaf: Collective, clock: Clock) -> Clock:
        end = self.step_timer(leaf).end_if_uncontended(leaf.schedule.tree, self.enter(leaf, clock))
        return self.leave(leaf, clock, end)

    def step_timer(self, collective: Collective) -> StepTimer:
        key = (collective.placement, collective.schedule.request.op)
        return self._step_timers.get(key) or self._step_timers.setdefault(key, StepTimer(self.network, *key))

    def enter(self, collective: Collective, clock: Clock) -> Clock:
        """The placement's clocks once the collective is launched."""
        placement = collective.placement
        if not isinstance(clock, float):
            clock = simplest(clock[self._slots_of(placement)])
        if collective not in self._checked and (not isinstance(clock, float) or self._differ(placement)):
            _check_rank_steps(collective)
            self._checked.add(collective)
        return clock + self.network.device.launch_us_of(collective.schedule.request.op)

    def leave(self, collective: Collective, before: Clock, end: Clock) -> Clock:
        """The cohort's clocks, given the placement's at the end and the cohort's own before."""
        placement, device, op = collective.placement, self.network.device, collective.schedule.request.op
        if floor_us := device.floor_us_of(op):
            end = later(end, self.enter(collective, before) + (floor_us - device.launch_us_of(op)))
        if isinstance(end, float) and placement.size == self.cohort.size:
            return end
        clock = np.full(self.cohort.clocks, before)
        clock[self._slots_of(placement)] = end
        return simplest(clock)

    def _differ(self, placement: Placement) -> bool:
        """Whether its ranks fall out of step even if they start together."""
        return not placement.tables or self.network.fabric.is_faulty(placement.levels)

    def _slots_of(self, placement: Placement) -> Ints:
        if placement not in self._slots:
            self._slots[placement] = self.cohort.slots_of(placement.places)
        return self._slots[placement]


def _check_rank_steps(collective: Collective) -> None:
    loops = collective.schedule.loops
    steps = max((fold(loop.body, lambda step: int(isinstance(step, Exchange))) for loop in loops), default=0)
    what = "rank-steps on ranks that differ (through faults or an uneven group)"
    remedy = "use an algorithm with fewer steps, such as nhr"
    refuse_past_limit(steps * collective.placement.size, MAX_RANK_STEPS, what, remedy, key="algorithm")

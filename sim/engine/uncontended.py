"""Times a cohort's programs while nothing else wants their links."""

from math import frexp

import numpy as np

from sim.base.cache import Cache
from sim.base.errors import refuse_past_limit
from sim.base.types import Ints
from sim.cluster.protocol import Protocol, floor_us, launch_us
from sim.collectives.patterns import Shift
from sim.collectives.schedule import Exchange, Step, fold
from sim.engine.clocks import Clock, later, latest, simplest
from sim.engine.graph import Collective, Compute, Program, Work
from sim.engine.link_loads import busiest_link_us
from sim.engine.network import Network
from sim.engine.step_timer import StepTimer
from sim.engine.tree_timer import ForkTimer, TreeTimer
from sim.groups.cohort import Cohort
from sim.groups.placement import Placement

MAX_RANK_STEPS = 4_000_000_000
MAX_ROUTES = 70_000_000

_SKEW_QUANTUM = 2.0**-42


class UncontendedTimer(TreeTimer[Collective]):
    """Its clocks have an entry per slot of the cohort."""

    def __init__(self, network: Network, cohort: Cohort, time_fork: ForkTimer) -> None:
        super().__init__(network, time_fork)
        self.cohort, self._compute_slowdown = cohort, network.compute_slowdown_of(cohort)
        self._step_timers: dict[tuple[Placement, str, Protocol | None], StepTimer] = {}
        self._slots: dict[Placement, Ints] = {}
        self._checked: set[Collective] = set()
        self._known: Cache[object, tuple[Clock, int]] = Cache()

    def end_if_uncontended(self, node: Program, clock: Clock) -> Clock:
        """A program takes the same time whenever it meets the same skew, so each pair is timed once."""
        if isinstance(node, Compute):
            return clock + node.duration_us * (self._compute_slowdown if node.kind == "compute" else 1.0)
        key: object = node
        if isinstance(clock, float):
            start: Clock = 0.0
            last_us = clock
        else:
            start, last_us = clock, latest(clock)
            quantum_us = _SKEW_QUANTUM * 2.0 ** frexp(last_us)[1]  # Coarser than the clocks' rounding noise.
            key = (node, quantum_us, ((last_us - clock) / quantum_us + 0.5).astype(np.int64).tobytes())
        if (known := self._known.get(key)) is None:
            before, self.used = self.used, 0
            elapsed = super().end_if_uncontended(node, start) - latest(start)
            known, self.used = (elapsed, self.used), before
            if isinstance(elapsed, float) and isinstance(clock, float):
                self._known[key] = known
            else:
                self._known.keep(key, known, 16 * self.cohort.clocks)
        self.used |= known[1]
        return last_us + known[0]

    def leaf(self, leaf: Collective, clock: Clock) -> Clock:
        if leaf.summary and isinstance(clock, float):
            self.used |= leaf.summary.kinds
            return self.leave(leaf, clock, self.enter(leaf, clock) + leaf.summary.steps_us)
        timer = self.step_timer(leaf)
        timer.used = 0
        end = timer.end_if_uncontended(leaf.schedule.tree, self.enter(leaf, clock))
        self.used |= timer.used
        return self.leave(leaf, clock, end)

    def leaf_kinds(self, leaf: Work) -> int:
        return 0 if isinstance(leaf, Compute) else self.step_timer(leaf).kinds(leaf.schedule.tree)

    def step_timer(self, collective: Collective) -> StepTimer:
        key = (collective.placement, collective.schedule.request.op, collective.schedule.protocol)
        return self._step_timers.get(key) or self._step_timers.setdefault(
            key, StepTimer(self.network, *key, self._time_fork)
        )

    def enter(self, collective: Collective, clock: Clock) -> Clock:
        """The placement's clocks once the collective is launched."""
        placement, schedule = collective.placement, collective.schedule
        if not isinstance(clock, float):
            clock = simplest(clock[self._slots_of(placement)])
        if collective not in self._checked and (not isinstance(clock, float) or self._differ(placement)):
            _check_rank_steps(collective)
            self._checked.add(collective)
        return clock + launch_us(schedule.protocol, self.network.device, schedule.request.op)

    def leave(self, collective: Collective, before: Clock, end: Clock, contended: bool = False) -> Clock:
        """The cohort's clocks, given the placement's at the end and the cohort's own before."""
        placement, device, op = collective.placement, self.network.device, collective.schedule.request.op
        protocol = collective.schedule.protocol
        if (timer := self.step_timer(collective)).steps_may_overlap:
            # Each step had the links to itself, but all the steps together must not beat a link's rate.
            start, tree = self.enter(collective, before), collective.schedule.tree
            alone_us = latest(timer.end_if_uncontended(tree, start) if contended else end) - float(
                np.min(start)
            )
            end = end + (busiest_link_us(timer, tree, alone_us) - alone_us)
        if least_us := floor_us(protocol, device, op):
            end = later(end, self.enter(collective, before) + (least_us - launch_us(protocol, device, op)))
        if placement.size == self.cohort.size and (isinstance(end, float) or self.cohort.clocks == 1):
            return latest(end)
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
    if not (placement := collective.placement).tables and steps * placement.size > MAX_ROUTES:
        tree = collective.schedule.tree
        distances = fold(tree, _distances, lambda parts: set().union(*parts), repeat=lambda body, _: body)
        what = "transfers to route one by one, in a group that is no grid of the cluster's levels,"
        remedy = f"fill every unit (such as whole racks), or {remedy}"
        refuse_past_limit(len(distances) * placement.size, MAX_ROUTES, what, remedy, key="algorithm")


def _distances(step: Step) -> set[int]:
    pattern = step.pattern if isinstance(step, Exchange) else None
    return set(pattern.distances if isinstance(pattern, Shift) else ())

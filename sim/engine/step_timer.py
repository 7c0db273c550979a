"""Times the steps of a schedule on one placement, while nothing else wants their links."""

from collections.abc import Callable
from functools import partial
from math import prod

import numpy as np

from sim.base.cache import Cache
from sim.base.types import Floats
from sim.base.units import MIB
from sim.collectives.patterns import AllPairs, Pairs, Pattern, Shift
from sim.collectives.schedule import Chain, Exchange, Local, Step
from sim.engine import step_clocks
from sim.engine.clocks import Clock
from sim.engine.fabric.grid import ROUTE_CACHE
from sim.engine.fabric.symmetry import Span, span_of
from sim.engine.fabric.traffic import Traffic, can_fold, chain_load, load_by_rank, traffic_of
from sim.engine.network import Network
from sim.engine.step_cost import Prices, StepCost, local_us
from sim.engine.tree_timer import TreeTimer
from sim.groups.placement import Placement

Advance = Callable[[Clock], Clock]


class StepTimer(TreeTimer[Step]):
    """It picks the quickest way to advance the clocks, which broadcast over the placement's grid."""

    def __init__(self, network: Network, placement: Placement, op: str) -> None:
        self.network, self.placement = network, placement
        device, levels = network.device, network.cluster.levels
        self.notify_us = device.notify_us
        members = [table.shape[1] for table in placement.tables or ()] or placement.sizes
        efficiencies = tuple(
            level.link_efficiency(op, members[i], prod(members[:i])) if i in placement.levels else None
            for i, level in enumerate(levels)
        )
        self.prices = Prices(
            device.task_us, device.notify_us, network.latencies_us, network.us_per_byte, efficiencies
        )
        key = (StepCost, network.fabric, placement, self.prices)
        # Costs do not depend on sizes, so the points of a sweep over sizes share them.
        self._even: dict[tuple[range, Pattern], StepCost | None]
        self._even = ROUTE_CACHE.get(key) or ROUTE_CACHE.keep(key, {}, 512 * placement.group_ranks)
        self._costs: Cache[Traffic, StepCost] = Cache(32 * MIB)
        self._prepared: Cache[Exchange | Chain, Advance] = Cache(8 * MIB)

    def leaf(self, leaf: Step | Chain, clock: Clock) -> Clock:
        if type(leaf) is Exchange and isinstance(clock, float) and (cost := self.even_cost(leaf)):
            setup_us, wire_us = cost.times_us(leaf.size_bytes, leaf.writes)
            return clock + setup_us + wire_us
        if isinstance(leaf, Local):
            return clock + local_us(leaf, self.network.device)
        if (advance := self._prepared.get(leaf)) is None:
            advance = self._prepare_chain(leaf) if isinstance(leaf, Chain) else self._prepare(leaf)
            self._prepared.keep(leaf, advance, 16 * self.placement.size)
        return advance(clock)

    def even_cost(self, step: Exchange) -> StepCost | None:
        """The step's cost, if it is the same for every rank."""
        try:
            cost = self._even[step.axes, step.pattern]
        except KeyError:
            span, cost = self.span(step), None
            if self.placement.tables and not span.faulty:
                traffic = traffic_of(span, step.pattern, folded=True)
                cost = StepCost(traffic.load, self.prices) if traffic.even else None
            self._even[step.axes, step.pattern] = cost
        return None if isinstance(step.size_bytes, np.ndarray) else cost

    def span(self, step: Exchange) -> Span:
        return span_of(self.network.fabric, self.placement, step.axes)

    def traffic(self, step: Exchange) -> Traffic:
        """The step's transfers, folded if they can be."""
        span = self.span(step)
        folded = not isinstance(step.size_bytes, np.ndarray) and can_fold(span, step.pattern)
        return traffic_of(span, step.pattern, folded)

    def cost(self, traffic: Traffic) -> StepCost:
        """The cost of each transfer; or at each rank, if the traffic was folded in spite of faults."""
        if (cost := self._costs.get(traffic)) is None:
            load = load_by_rank(traffic) if traffic.fold and traffic.span.faulty else traffic.load
            cost = self._costs.keep(traffic, StepCost(load, self.prices), 16 * self.placement.size)
        return cost

    def sizes_bytes(self, step: Exchange) -> float | Floats:
        """The size of each transfer, shaped to broadcast over the step's traffic."""
        if not isinstance(step.size_bytes, np.ndarray):
            return step.size_bytes
        return step.size_bytes.reshape(self.span(step).merged((1,) * len(self.placement.grid)))

    def _prepare(self, step: Exchange, traffic: Traffic | None = None) -> Advance:
        traffic = traffic or self.traffic(step)
        span, pattern = traffic.span, step.pattern
        setup_us, wire_us = self.cost(traffic).times_us(self.sizes_bytes(step), step.writes)
        if not (span.faulty and traffic.fold) or isinstance(pattern, Pairs):
            return self._by_transfer(traffic, step, setup_us + wire_us)
        if isinstance(pattern, AllPairs):
            return partial(step_clocks.after_all_pairs, span, setup_us + wire_us)
        lines = span.lines(setup_us + wire_us, span.grid[span.dims])
        durations_us: list[Clock] = [
            np.maximum(lines, step_clocks.from_ahead(lines, d, span.dims.start)) for d in pattern.distances
        ]
        return partial(step_clocks.after_shift, span, pattern.distances, durations_us, span.length)

    def _prepare_chain(self, chain: Chain) -> Advance:
        steps = [part for part in chain.parts if isinstance(part, Exchange)]
        span = self.span(steps[0])
        transfers = [step.pattern.transfers(span.length, span.length) for step in steps]
        sources, targets = map(np.array, zip(*transfers, strict=True))
        cost = StepCost(chain_load(span, sources, targets), self.prices)
        durations_us = np.add(*cost.times_us(float(steps[0].size_bytes), steps[0].writes))
        # Local work delays all ranks alike, so it can be done first.
        locals_us = sum(self.leaf(part, 0.0) for part in chain.parts if isinstance(part, Local))
        return lambda clock: step_clocks.after_chain(span, sources, targets, durations_us, clock + locals_us)

    def _by_transfer(self, traffic: Traffic, step: Exchange, duration_us: Clock) -> Advance:
        span, pattern, axis = traffic.span, step.pattern, traffic.span.dims.start

        def advance(clock: Clock) -> Clock:
            in_step = isinstance(clock, float) or set(clock.shape[span.dims]) == {1}
            if isinstance(duration_us, float):
                if in_step and traffic.even:
                    return clock + duration_us
                if isinstance(pattern, AllPairs):
                    return step_clocks.after_all_pairs(span, duration_us, clock)
            if isinstance(pattern, Shift):
                count = len(pattern.distances)
                alike = isinstance(duration_us, float) or count == 1
                durations_us: list[Clock] = (
                    [duration_us] * count if alike else [*np.split(duration_us, count, axis)]
                )
                return step_clocks.after_shift(span, pattern.distances, durations_us, traffic.senders, clock)
            if traffic.senders == span.length:
                lines, starts_us = step_clocks.starts_of(traffic, clock)
                return step_clocks.after_listed(traffic, lines, starts_us + duration_us)
            if in_step and traffic.senders == 1 and np.size(duration_us) == len(traffic.sources):
                return clock + float(np.max(duration_us))
            return self._prepare(step, traffic_of(span, pattern, folded=False))(clock)

        return advance

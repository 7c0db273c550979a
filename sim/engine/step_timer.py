"""Times the steps of a schedule on one placement, while nothing else wants their links."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from math import prod
from typing import Any

import numpy as np

from sim.base.cache import Cache
from sim.base.types import Floats
from sim.base.units import MIB
from sim.cluster.device import Device
from sim.cluster.protocol import Protocol, device_under, latencies_us, link_efficiency
from sim.collectives.patterns import AllPairs, Pattern, Shift, is_together
from sim.collectives.schedule import Chain, Exchange, Local, Step
from sim.engine import step_clocks
from sim.engine.clocks import Clock
from sim.engine.fabric.grid import ROUTE_CACHE
from sim.engine.fabric.symmetry import Span, span_of
from sim.engine.fabric.traffic import Traffic, can_fold, chain_load, even_load, load_by_rank, traffic_of
from sim.engine.network import Network
from sim.engine.step_cost import Prices, StepCost, local_us
from sim.engine.tree_timer import LOCAL_ENGINE, ForkTimer, TreeTimer
from sim.groups.placement import Placement

Advance = Callable[[Clock], Clock]
EvenCosts = dict[tuple[range, Pattern, int | None], StepCost | None]


def _costs_of(
    network: Network, placement: Placement, op: str, protocol: Protocol | None
) -> tuple[Device, Prices, EvenCosts]:
    """What a collective pays on the placement. None of it depends on sizes, so points share it."""
    device, levels = device_under(protocol, network.device), network.cluster.levels
    members = [table.shape[1] for table in placement.tables or ()] or placement.sizes
    efficiencies = tuple(
        link_efficiency(protocol, level, op, n) for level, n in zip(levels, members, strict=True)
    )
    latencies = latencies_us(protocol, levels) if protocol else network.latencies_us
    prices = Prices(
        device.task_us, device.piece_us, device.notify_us, latencies, network.us_per_byte, efficiencies
    )
    key = (StepCost, network.fabric, placement, prices)
    return device, prices, ROUTE_CACHE.get(key) or ROUTE_CACHE.keep(key, {}, 512 * placement.group_ranks)


class StepTimer(TreeTimer[Step]):
    """It picks the quickest way to advance the clocks, which broadcast over the placement's grid."""

    def __init__(
        self, network: Network, placement: Placement, op: str, protocol: Protocol | None, time_fork: ForkTimer
    ) -> None:
        super().__init__(network, time_fork)
        self.placement = placement
        self.device: Device
        self.prices: Prices
        self._even: EvenCosts
        key = (StepTimer, placement, op, protocol)
        self.device, self.prices, self._even = network.derived.get(key) or network.derived.keep(
            key, _costs_of(network, placement, op, protocol), 512 * placement.group_ranks
        )
        self.notify_us = self.device.notify_us
        self.steps_may_overlap = False
        """Whether `Traffic.may_overlap` has held for any step."""

    @cached_property
    def _costs(self) -> Cache[Traffic, StepCost]:
        return Cache(32 * MIB)

    @cached_property
    def _prepared(self) -> Cache[Exchange | Chain, tuple[Advance, int]]:
        return Cache(8 * MIB)

    def series(self, parts: Sequence[Any], clock: Clock) -> Clock:
        """Most steps are even ones whose cost is known, so they are timed here without further calls."""
        known = self._even.get
        for part in parts:
            if (kind := type(part)) is Exchange:
                is_plain = type(clock) is float and type(part.size_bytes) is not np.ndarray
                if is_plain and (cost := known((part.axes, part.pattern, part.via))):
                    self.used |= cost.kind_bits
                    setup_us, wire_us = cost.times_us(part.size_bytes, part)
                    clock = clock + setup_us + wire_us
                    continue
            is_step = kind is Exchange or kind is Local
            clock = self.leaf(part, clock) if is_step else self.end_if_uncontended(part, clock)
        return clock

    def leaf(self, leaf: Step | Chain, clock: Clock) -> Clock:
        if isinstance(leaf, Exchange):
            if isinstance(clock, float) and (cost := self.even_cost(leaf)):
                self.used |= cost.kind_bits
                setup_us, wire_us = cost.times_us(leaf.size_bytes, leaf)
                return clock + setup_us + wire_us
        elif isinstance(leaf, Local):
            if duration_us := local_us(leaf, self.device):
                self.used |= LOCAL_ENGINE
            return clock + duration_us
        if (prepared := self._prepared.get(leaf)) is None:
            if isinstance(leaf, Chain):
                prepared = self._prepare_chain(leaf)
            else:
                prepared = self._prepare(leaf, traffic := self.traffic(leaf)), traffic.kind_bits
            self._prepared.keep(leaf, prepared, 16 * self.placement.size)
        self.used |= prepared[1]
        return prepared[0](clock)

    def leaf_kinds(self, leaf: Step) -> int:
        if isinstance(leaf, Local):
            return LOCAL_ENGINE if local_us(leaf, self.device) else 0
        return (self.even_cost(leaf) or self.traffic(leaf)).kind_bits

    def even_cost(self, step: Exchange) -> StepCost | None:
        """The step's cost, if it is the same for every rank."""
        try:
            cost = self._even[step.axes, step.pattern, step.via]
        except KeyError:
            even = even_load(self.span(step), step.pattern)
            cost = self._even[step.axes, step.pattern, step.via] = even and StepCost(
                even[0], self.prices, even[1]
            )
        return None if isinstance(step.size_bytes, np.ndarray) else cost

    def span(self, step: Exchange) -> Span:
        return span_of(self.network.fabric, self.placement, step.axes, step.via)

    def traffic(self, step: Exchange) -> Traffic:
        """The step's transfers, folded if they can be."""
        span = self.span(step)
        folded = not isinstance(step.size_bytes, np.ndarray) and can_fold(span, step.pattern)
        return traffic_of(span, step.pattern, folded)

    def cost(self, step: Exchange, traffic: Traffic) -> StepCost:
        """The cost of each transfer; or at each rank, if the traffic was folded in spite of faults."""
        if isinstance(sizes_bytes := self.sizes_bytes(step), np.ndarray):
            return StepCost(traffic.load_of_sizes(sizes_bytes), self.prices)
        if (cost := self._costs.get(traffic)) is None:
            load = load_by_rank(traffic) if traffic.fold and traffic.span.faulty else traffic.load
            cost = self._costs.keep(traffic, StepCost(load, self.prices), 16 * self.placement.size)
        return cost

    def sizes_bytes(self, step: Exchange) -> float | Floats:
        """The size of each transfer, shaped to broadcast over the step's traffic."""
        if not isinstance(step.size_bytes, np.ndarray):
            return step.size_bytes
        return step.size_bytes.reshape(self.span(step).merged((1,) * len(self.placement.grid)))

    def _prepare(self, step: Exchange, traffic: Traffic) -> Advance:
        span, pattern = traffic.span, step.pattern
        self.steps_may_overlap |= traffic.may_overlap
        is_one_line = prod(traffic.shape) == len(traffic.sources)
        if is_one_line and is_together(pattern) and not isinstance(step.size_bytes, np.ndarray):
            times_us = StepCost(traffic.distinct_load, self.prices).times_us(step.size_bytes, step)
            return partial(step_clocks.after_together, span, float(np.max(np.add(*times_us))))
        setup_us, wire_us = self.cost(step, traffic).times_us(self.sizes_bytes(step), step)
        if not (span.faulty and traffic.fold):
            return self._by_transfer(traffic, step, setup_us + wire_us)
        if not isinstance(pattern, Shift):
            return partial(step_clocks.after_all_pairs, span, setup_us + wire_us)
        lines = span.lines(setup_us + wire_us, span.grid[span.dims])
        durations_us: list[Clock] = [
            np.maximum(lines, step_clocks.from_ahead(lines, d, span.dims.start)) for d in pattern.distances
        ]
        return partial(step_clocks.after_shift, span, pattern.distances, durations_us, span.length)

    def _prepare_chain(self, chain: Chain) -> tuple[Advance, int]:
        steps = [part for part in chain.parts if isinstance(part, Exchange)]
        span = self.span(steps[0])
        transfers = [step.pattern.transfers(span.length, span.length) for step in steps]
        sources, targets = map(np.array, zip(*transfers, strict=True))
        cost = StepCost(chain_load(span, sources, targets), self.prices)
        durations_us = np.add(*cost.times_us(float(steps[0].size_bytes), steps[0]))
        # Local work delays all ranks alike, so it can be done first.
        locals_us = sum(local_us(part, self.device) for part in chain.parts if isinstance(part, Local))
        advance = partial(step_clocks.after_chain, span, sources, targets, durations_us)
        kinds = sum(span.fabric.bits[kind] for kind in span.kinds) | (LOCAL_ENGINE if locals_us else 0)
        return lambda clock: advance(clock + locals_us), kinds

    def _by_transfer(self, traffic: Traffic, step: Exchange, duration_us: Clock) -> Advance:
        span, pattern, axis = traffic.span, step.pattern, traffic.span.dims.start
        if is_together(pattern):
            if not isinstance(duration_us, float):
                duration_us = span.clock(duration_us.max(axis, keepdims=True), (1,) * len(traffic.dims))
            return partial(step_clocks.after_together, span, duration_us)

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
            if in_step and traffic.senders == 1 and np.size(duration_us) == len(traffic.sources):
                return clock + float(np.max(duration_us))  # Every rank has one transfer of each kind.
            if traffic.fits(clock):
                lines, starts_us = step_clocks.starts_of(traffic, clock)
                return step_clocks.after_listed(traffic, lines, starts_us + duration_us)
            return self._prepare(step, traffic_of(span, pattern, folded=False))(clock)

        return advance

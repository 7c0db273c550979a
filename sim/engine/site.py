"""The cost of a schedule's steps on the links and devices of one placement."""

from collections.abc import Callable
from functools import partial
from math import prod

import numpy as np

from sim.base.cache import Cache
from sim.base.units import MIB
from sim.collectives.patterns import AllPairs, Pairs, Pattern, Shift
from sim.collectives.schedule import Chain, Exchange, Local, Step
from sim.engine import meeting
from sim.engine.chain import after_chain, chain_loads
from sim.engine.clocks import Clock, later
from sim.engine.network import Network
from sim.engine.traffic import Span, Traffic, folds, span_of, traffic_of
from sim.engine.walker import Walker
from sim.groups.placement import Placement

Advance = Callable[[Clock], Clock]

# They do not depend on sizes, so the points of a sweep over sizes share them.
_EVEN_COSTS: Cache[object, dict[tuple[range, Pattern], tuple[Traffic, float, float] | None]] = Cache()


class Site(Walker[Step]):
    """Clocks here broadcast over the placement's grid."""

    def __init__(self, network: Network, placement: Placement, op: str) -> None:
        self.network, self.placement = network, placement
        device = network.device
        self.notify_us, self._task_us = device.notify_us, device.task_us
        rates = (device.copy_bytes_per_s, device.reduce_bytes_per_s)
        self._local_us_per_byte = [1e6 / rate if rate else 0.0 for rate in rates]
        levels = network.cluster.levels
        members = [table.shape[1] for table in placement.tables or ()] or placement.sizes
        reaches = {i: levels[i].reach(op, members[i], prod(members[:i])) for i in placement.levels}
        self._curves = {level: reach for level, reach in reaches.items() if reach}
        key = (network.wiring, placement, self.notify_us, *network.latencies_us, *network.us_per_byte)
        self._even = _EVEN_COSTS.get(key) or _EVEN_COSTS.keep(key, {}, 256 * placement.group_ranks)
        self._prepared: Cache[Exchange | Chain, Advance] = Cache(8 * MIB)

    def leaf(self, leaf: Step | Chain, clock: Clock) -> Clock:
        if isinstance(leaf, Local):
            return clock + (
                leaf.tasks * self._task_us + leaf.size_bytes * self._local_us_per_byte[leaf.reduces]
            )
        if isinstance(clock, float) and isinstance(leaf, Exchange) and (even := self.even_us(leaf)):
            return clock + even[0] + even[1]
        if (advance := self._prepared.get(leaf)) is None:
            advance = self._prepare_chain(leaf) if isinstance(leaf, Chain) else self._prepare(leaf)
            self._prepared.keep(leaf, advance, 16 * self.placement.size)
        return advance(clock)

    def even_us(self, step: Exchange) -> tuple[float, float] | None:
        """The step's setup and wire times, if they are the same for every rank."""
        try:
            cost = self._even[step.axes, step.pattern]
        except KeyError:
            cost = self._even[step.axes, step.pattern] = self._even_cost(step)
        if cost is None or isinstance(step.size_bytes, np.ndarray):
            return None
        traffic, setup_us, us_per_byte = cost
        wire_us = float(self.wire_us(traffic, step)) if self._curves else step.size_bytes * us_per_byte
        return setup_us + step.writes * self._task_us, wire_us

    def span(self, step: Exchange) -> Span:
        return span_of(self.network.wiring, self.placement, step.axes)

    def traffic(self, step: Exchange) -> Traffic:
        """The step's transfers, folded if they can be."""
        span = self.span(step)
        folded = not isinstance(step.size_bytes, np.ndarray) and folds(span, step.pattern)
        return traffic_of(span, step.pattern, folded)

    def setup_us(self, traffic: Traffic, writes: int) -> Clock:
        """Each transfer's latency and device costs, during which it holds no link."""
        pattern = traffic.pattern
        streams = traffic.span.length - 1 if isinstance(pattern, AllPairs) else 1
        streams = len(pattern.distances) if isinstance(pattern, Shift) else streams
        setup_us: Clock = writes * self._task_us + 2 * (streams - 1) * self.notify_us
        for leg in traffic.legs:
            setup_us = setup_us + leg.crossed * self.network.latencies_us[leg.level]
        return setup_us

    def wire_us(self, traffic: Traffic, step: Exchange) -> Clock:
        """How long each transfer holds its links, if no other step wants them."""
        wire_us: Clock = 0.0
        for leg in traffic.legs:
            leg_us = leg.load * self.nominal_us(leg.level, step, traffic)
            both_floats = isinstance(wire_us, float) and isinstance(leg_us, float)
            wire_us = later(wire_us, leg_us) if both_floats else np.maximum(wire_us, leg_us)
        return wire_us

    def nominal_us(self, level: int, step: Exchange, traffic: Traffic) -> Clock:
        """How long each transfer would take with a healthy link of this level to itself."""
        if not isinstance(step.size_bytes, np.ndarray):
            return self._link_us(level, step.size_bytes)
        us_per_byte, curve = self.network.us_per_byte[level], self._curves.get(level)
        sizes, which = np.unique(step.size_bytes, return_inverse=True) if curve else (np.zeros(0), None)
        shares = np.array([curve.at(size) for size in sizes])[which] if curve else 1.0
        return (step.size_bytes * us_per_byte / shares).reshape(
            traffic.span.merged((1,) * len(traffic.span.grid))
        )

    def _link_us(self, level: int, size_bytes: float) -> float:
        curve = self._curves.get(level)
        return size_bytes * self.network.us_per_byte[level] / (curve.at(size_bytes) if curve else 1.0)

    def _even_cost(self, step: Exchange) -> tuple[Traffic, float, float] | None:
        """The folded traffic, its setup time, and its time per byte at full efficiency."""
        span = self.span(step)
        if span.faulty or self.placement.tables is None:
            return None
        traffic = traffic_of(span, step.pattern, folded=True)
        if not traffic.even:
            return None
        us_per_byte = max(float(leg.load) * self.network.us_per_byte[leg.level] for leg in traffic.legs)
        return traffic, float(self.setup_us(traffic, 0)), us_per_byte

    def _prepare(self, step: Exchange) -> Advance:
        """The cheapest of the equivalent ways to time the step."""
        span, pattern = self.span(step), step.pattern
        traffic = self.traffic(step)
        if not (span.faulty and traffic.fold) or isinstance(pattern, Pairs):
            return self._by_transfer(traffic, step)
        (leg,) = traffic.legs
        loads = np.maximum(leg.own_load * span.slowdown(leg.level), leg.uplink_load)
        ranks_us = self.setup_us(traffic, step.writes) + loads * self.nominal_us(leg.level, step, traffic)
        if isinstance(pattern, AllPairs):
            return partial(meeting.after_all_pairs, span, ranks_us)
        lines, axis = ranks_us.reshape(span.merged(span.grid)), span.dims.start
        durations_us: list[Clock] = [
            np.maximum(lines, meeting.from_ahead(lines, d, axis)) for d in pattern.distances
        ]
        return partial(meeting.after_shift, span, pattern.distances, durations_us, span.length)

    def _prepare_chain(self, chain: Chain) -> Advance:
        steps = [part for part in chain.parts if isinstance(part, Exchange)]
        span, size_bytes = self.span(steps[0]), float(steps[0].size_bytes)
        transfers = [step.pattern.transfers(span.length, span.length) for step in steps]
        sources, targets = map(np.array, zip(*transfers, strict=True))
        loads = chain_loads(span, sources, targets).items()
        latencies_us = sum(np.sign(load) * self.network.latencies_us[level] for level, load in loads)
        wires_us = np.max([load * self._link_us(level, size_bytes) for level, load in loads], axis=0)
        durations_us = steps[0].writes * self._task_us + latencies_us + wires_us
        # Local work delays all ranks alike, so it can be done first.
        local_us = sum(self.leaf(part, 0.0) for part in chain.parts if isinstance(part, Local))
        return lambda clock: after_chain(span, sources, targets, durations_us, clock + local_us)

    def _by_transfer(self, traffic: Traffic, step: Exchange) -> Advance:
        span, pattern, axis = traffic.span, step.pattern, traffic.span.dims.start
        duration_us = self.setup_us(traffic, step.writes) + self.wire_us(traffic, step)

        def advance(clock: Clock) -> Clock:
            in_step = isinstance(clock, float) or set(clock.shape[span.dims]) == {1}
            if isinstance(duration_us, float):
                if in_step and traffic.even:
                    return clock + duration_us
                if isinstance(pattern, AllPairs):
                    return meeting.after_all_pairs(span, duration_us, clock)
            if isinstance(pattern, Shift):
                count = len(pattern.distances)
                alike = isinstance(duration_us, float) or count == 1
                durations_us: list[Clock] = (
                    [duration_us] * count if alike else [*np.split(duration_us, count, axis)]
                )
                return meeting.after_shift(span, pattern.distances, durations_us, traffic.senders, clock)
            if traffic.senders == span.length:
                lines, starts_us = meeting.starts_of(traffic, clock)
                return meeting.after_listed(traffic, lines, starts_us + duration_us)
            if in_step and traffic.senders == 1 and np.size(duration_us) == len(traffic.sources):
                return clock + float(np.max(duration_us))
            return self._by_transfer(traffic_of(span, pattern, folded=False), step)(clock)

        return advance

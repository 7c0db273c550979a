"""What observed steps put on each level's links, and which ranks' slow links prolong them."""

from collections import defaultdict
from math import prod
from typing import Any, NamedTuple

import numpy as np

from sim.base.cache import Cache
from sim.base.types import Floats, Ints
from sim.collectives.patterns import Pairs, Pattern, Shift
from sim.collectives.schedule import Exchange
from sim.engine.clocks import Clock, latest
from sim.engine.fabric.links import LinkKind, crossings_per_link
from sim.engine.fabric.symmetry import Span
from sim.engine.fabric.traffic import Traffic, can_fold, traffic_of
from sim.engine.network import Network
from sim.engine.step_cost import StepCost
from sim.engine.step_timer import StepTimer


class Flow(NamedTuple):
    """A step's use of one level, if no other step wants its links."""

    level: int
    size_bytes: float
    """Of all groups together. A transfer that is relayed counts once for each link."""
    latency_us: float
    """What the level's slowest transfer spends before its first byte, device costs included."""
    wire_us: float
    """How long the level's most loaded link is held."""


class Usage(NamedTuple):
    flows: list[Flow]
    alone_us: float
    """The step's longest transfer."""
    nominal_us: dict[LinkKind, Clock]
    """For each kind of link with faults, how long a transfer would take on a healthy link of its own."""


class Meter:
    """Measures exchanges, and keeps count of the time that each rank's slow links add to them."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._usages: Cache[tuple[StepTimer, Exchange], Usage] = Cache()
        self._hops: Cache[Traffic, dict[int, Floats]] = Cache()
        self._worst: dict[tuple[Span, LinkKind], float] = {}
        self._pending_us: dict[tuple[Span, Pattern, LinkKind], float] = defaultdict(float)
        self._excess_us: dict[int, Floats] = defaultdict(lambda: np.zeros(network.fabric.places))

    def usage(self, timer: StepTimer, step: Exchange) -> Usage:
        if (usage := self._usages.get((timer, step))) is None:
            usage = self._usages.keep((timer, step), self._usage(timer, step), 8 * np.size(step.size_bytes))
        return usage

    def measure(self, timer: StepTimer, step: Exchange) -> Usage:
        """The step's usage. Call it each time that the step runs, for `excess_us`."""
        usage = self.usage(timer, step)
        for kind, nominal_us in usage.nominal_us.items():
            if isinstance(nominal_us, np.ndarray):
                self._blame(traffic_of(timer.span(step), step.pattern, folded=False), kind, nominal_us)
            else:  # Linear in the size, so the ranks need be visited only once for each pattern.
                self._pending_us[timer.span(step), step.pattern, kind] += nominal_us
        return usage

    def excess_us(self) -> dict[int, Floats]:
        """By level and place: how much longer its own links took, over all steps, than healthy ones would."""
        simple_us: dict[tuple[Span, LinkKind], Clock] = defaultdict(float)
        for (span, pattern, kind), nominal_us in self._pending_us.items():
            if can_fold(span, pattern):
                simple_us[span, kind] += nominal_us * traffic_of(span, pattern, folded=True).load.loads[kind]
            else:
                self._blame(traffic_of(span, pattern, folded=False), kind, nominal_us)
        for (span, kind), healthy_us in simple_us.items():
            self._excess_us[kind.level][span.placement.places] += healthy_us * (span.slowdown(kind) - 1)
        self._pending_us.clear()
        return self._excess_us

    def _usage(self, timer: StepTimer, step: Exchange) -> Usage:
        traffic, sizes_bytes = timer.traffic(step), timer.sizes_bytes(step)
        span, (crossed, loads, _) = traffic.span, traffic.load
        copies = span.placement.size // traffic.senders * len(traffic.sources) // prod(traffic.shape)
        if traffic.fold and span.faulty:
            loads = {kind: load * self._worst_slowdown(span, kind) for kind, load in loads.items()}
        flows, alone_us = [], 0.0
        for level, hops in self._hops_of(traffic).items():
            own = {kind: load for kind, load in loads.items() if level in kind.crossed_on}
            cost = StepCost(traffic.load._replace(loads=own), timer.prices)
            setup_us, wires_us = cost.times_us(sizes_bytes, step.writes)
            wire_us, whole_us = latest(wires_us), latest(crossed[level] * (setup_us + wires_us))
            flows.append(Flow(level, copies * float((hops * sizes_bytes).sum()), whole_us - wire_us, wire_us))
            alone_us = max(alone_us, whole_us)
        faulty = [kind for kind in loads if kind.slowdown is not None]
        return Usage(
            flows, alone_us, {kind: timer.prices.nominal_us(kind.level, sizes_bytes) for kind in faulty}
        )

    def _worst_slowdown(self, span: Span, kind: LinkKind) -> float:
        if (span, kind) not in self._worst:
            self._worst[span, kind] = latest(span.slowdown(kind))
        return self._worst[span, kind]

    def _hops_of(self, traffic: Traffic) -> dict[int, Floats]:
        """By level, the links that each transfer crosses. The two ports of a switch count as one."""
        if (hops := self._hops.get(traffic)) is None:
            hops, count = {}, prod(traffic.shape)
            for kind, found in traffic.routes().links.items():
                crossed = np.bincount(found[0].transfer, minlength=count).astype(np.float64)
                hops[kind.level] = crossed.reshape(traffic.shape)
            self._hops.keep(traffic, hops, 8 * count * len(hops))
        return hops

    def _blame(self, traffic: Traffic, kind: LinkKind, nominal_us: Clock) -> None:
        """Charge each slow link's extra time to its slower end: the rank it belongs to, or the target."""
        slowdown, step_us = np.asarray(kind.slowdown), np.zeros(self._network.fabric.places)
        targets = traffic.ends_in(traffic.lines)[1]
        transfers_us = np.broadcast_to(nominal_us, traffic.shape).ravel()
        for transfer, link, cost in traffic.routes().links.get(kind, ()):
            for ends in (link % self._network.fabric.places, targets[transfer]):
                extra = crossings_per_link(link) * (np.minimum(slowdown[ends], cost) - 1)
                np.maximum.at(step_us, ends, extra * transfers_us[transfer])
        self._excess_us[kind.level] += step_us


def capacity_bytes_per_us(network: Network, level: int) -> float:
    """What all the level's links together could carry at their nominal rate."""
    kinds = network.fabric.kinds_on((level,))
    return min(kind.capacity_links / network.us_per_byte[kind.level] for kind in kinds)


def sends_of(timer: StepTimer, step: Exchange, index: tuple[int, ...]) -> tuple[Ints, float]:
    """The places that the rank at this index of the placement's grid sends to, and its bytes in all."""
    span, pattern = timer.span(step), step.pattern
    dims = span.dims
    position = int(np.ravel_multi_index(index[dims], span.grid[dims]))
    if isinstance(pattern, Pairs):
        transfers = np.flatnonzero(pattern.sources == position)
        targets = pattern.targets[transfers]
    else:
        distances = np.array(pattern.distances) if isinstance(pattern, Shift) else np.arange(1, span.length)
        transfers = np.arange(len(distances)) * span.length + position
        targets = (position + distances) % span.length
    whole_line: Any = (*index[: dims.start], ..., *index[dims.stop :])
    size_bytes = step.size_bytes
    sent_bytes = (
        size_bytes[transfers].sum() if isinstance(size_bytes, np.ndarray) else size_bytes * len(targets)
    )
    return span.placement.places[whole_line].flat[targets], float(sent_bytes)

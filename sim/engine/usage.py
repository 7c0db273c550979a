"""What observed steps put on each level's links, and which ranks' slow links prolong them."""

from collections import Counter, defaultdict
from math import prod
from typing import Any, NamedTuple

import numpy as np

from sim.base.cache import Cache
from sim.base.types import Floats, Ints
from sim.cluster.tiers import port_level
from sim.collectives.patterns import InSwitch, Pairs, Pattern, Periodic, Shift
from sim.collectives.schedule import Exchange
from sim.engine.clocks import Clock, latest
from sim.engine.fabric.links import LinkKind
from sim.engine.fabric.symmetry import Span
from sim.engine.fabric.traffic import Traffic, can_fold, traffic_of
from sim.engine.link_loads import LinkLoad, link_loads, transfers_per_routed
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
    kind: LinkKind
    """The kind of that link."""


class Usage(NamedTuple):
    flows: list[Flow]
    alone_us: float
    """The step's longest transfer."""
    wires_us: dict[LinkKind, float]
    """How long the most loaded link of each kind is held."""
    nominal_us: dict[LinkKind, Clock]
    """For each kind of link with faults, how long a transfer would take on a healthy link of its own."""


class Meter:
    """Measures exchanges, and keeps count of the links' load and of the time that slow links add."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._usages: Cache[tuple[StepTimer, Exchange], Usage] = Cache()
        self._runs: Counter[tuple[StepTimer, Exchange]] = Counter()
        self._hops: Cache[Traffic, dict[int, Floats]] = Cache()
        self._worst: dict[tuple[Span, LinkKind], float] = {}
        self._pending_us: dict[tuple[Span, Pattern, LinkKind], float] = defaultdict(float)
        self._excess_us: dict[int, Floats] = defaultdict(lambda: np.zeros(network.fabric.places))

    def usage(self, timer: StepTimer, step: Exchange) -> Usage:
        if (usage := self._usages.get((timer, step))) is None:
            usage = self._usages.keep((timer, step), self._usage(timer, step), 8 * np.size(step.size_bytes))
        return usage

    def measure(self, timer: StepTimer, step: Exchange) -> Usage:
        """The step's usage. Call it each time that the step runs, for `link_loads` and `excess_us`."""
        self._runs[timer, step] += 1
        usage = self.usage(timer, step)
        for kind, nominal_us in usage.nominal_us.items():
            if isinstance(nominal_us, np.ndarray):
                self._blame(traffic_of(timer.span(step), step.pattern, folded=False), kind, nominal_us)
            else:  # Linear in the size, so the ranks need be visited only once for each pattern.
                self._pending_us[timer.span(step), step.pattern, kind] += nominal_us
        return usage

    def link_loads(self) -> dict[LinkKind, LinkLoad]:
        return link_loads(self._runs)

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
        span = traffic.span
        load = timer.cost(step, traffic).load if isinstance(sizes_bytes, np.ndarray) else traffic.load
        if traffic.fold and span.faulty:
            slowed = {kind: each * self._worst_slowdown(span, kind) for kind, each in load.loads.items()}
            load = load._replace(loads=slowed)
        cost = StepCost(load, timer.prices)
        setup_us = cost.times_us(sizes_bytes, step)[0]
        wires_us = {kind: cost.wire_us(kind, sizes_bytes) for kind in load.loads}
        flows = []
        for level, hops in self._hops_of(traffic).items():
            crosses = np.minimum(hops, 1)
            # A tier that blocks nothing has no links of its own, and is as busy as those that lead to it.
            own = [kind for kind in wires_us if kind.level == level] or [
                kind for kind in wires_us if level in kind.crossed_on
            ]
            held_us = {kind: crosses * wires_us[kind] for kind in own}
            kind = max(held_us, key=lambda kind: latest(held_us[kind]))
            wire_us = latest(held_us[kind])
            whole_us = max(latest(crosses * setup_us + each_us) for each_us in held_us.values())
            size_bytes = step.filled * transfers_per_routed(traffic) * float((hops * sizes_bytes).sum())
            flows.append(Flow(level, size_bytes, whole_us - wire_us, wire_us, kind))
        faulty = [kind for kind in load.loads if kind.slowdown is not None]
        return Usage(
            flows,
            max((flow.latency_us + flow.wire_us for flow in flows), default=0.0),
            {kind: latest(each_us) for kind, each_us in wires_us.items()},
            {kind: timer.prices.nominal_us(kind.level, sizes_bytes) for kind in faulty},
        )

    def _worst_slowdown(self, span: Span, kind: LinkKind) -> float:
        if (span, kind) not in self._worst:
            self._worst[span, kind] = latest(span.slowdown(kind))
        return self._worst[span, kind]

    def _hops_of(self, traffic: Traffic) -> dict[int, Floats]:
        """By level, the links that each transfer crosses. The two ports of a switch count as one.

        A transfer on a higher tier of a network also passes through every tier below it.
        """
        if (hops := self._hops.get(traffic)) is None:
            routes, count, levels = traffic.routes(), prod(traffic.shape), self._network.cluster.levels
            counts: dict[int, Floats] = defaultdict(lambda: np.zeros(count))
            for level, transfers in routes.levels.items():
                if self._network.fabric.topologies[level].relays:
                    transfers = next(found for k, found in routes.links.items() if k.level == level)[
                        0
                    ].transfer
                for passed in range(port_level(levels, level), level + 1):
                    counts[passed] += np.bincount(transfers, minlength=count)
            hops = {level: counts[level].reshape(traffic.shape) for level in sorted(counts)}
            self._hops.keep(traffic, hops, 8 * count * len(hops))
        return hops

    def _blame(self, traffic: Traffic, kind: LinkKind, nominal_us: Clock) -> None:
        """Charge each slow link's extra time to its slower end: the ranks it belongs to, or the target."""
        slowdown, places = np.asarray(kind.slowdown), self._network.fabric.places
        targets, step_us = traffic.ends_in(traffic.lines)[1], np.zeros(places)
        transfers_us = np.broadcast_to(nominal_us, traffic.shape).ravel()
        for transfer, link, cost in traffic.routes().links.get(kind, ()):
            which = np.unique(link, return_inverse=True)[1]
            held_us = np.bincount(which, cost * transfers_us[transfer])[which]
            owners = link % places
            if self._network.fabric.topologies[kind.level].switched:
                np.maximum.at(step_us, owners, held_us * (1 - 1 / slowdown[owners]))
                continue
            for ends in (owners, targets[transfer]):
                np.maximum.at(step_us, ends, held_us / cost * (np.minimum(slowdown[ends], cost) - 1))
        self._excess_us[kind.level] += step_us[kind.owners(np.arange(places))]


def capacity_bytes_per_us(network: Network, level: int) -> float:
    """What all the level's links together could carry at their nominal rate."""
    return min(kind_bytes_per_us(network, kind) for kind in network.fabric.kinds_on((level,)))


def kind_bytes_per_us(network: Network, kind: LinkKind) -> float:
    """What all the links of a kind together could carry at their nominal rate, in one direction."""
    return kind.capacity_links / network.us_per_byte[kind.level]


def sends_of(timer: StepTimer, step: Exchange, index: tuple[int, ...]) -> tuple[Ints, float]:
    """The places that the rank at this index of the placement's grid sends to, and its bytes in all.

    There is no such place if the rank sends to the switch itself.
    """
    span, pattern = timer.span(step), step.pattern
    dims = span.dims
    position = int(np.ravel_multi_index(index[dims], span.grid[dims]))
    if isinstance(pattern, InSwitch):
        return np.arange(0), float(pattern.sent * np.max(step.size_bytes))
    if isinstance(pattern, Pairs | Periodic):
        sources, targets = pattern.transfers(span.length, span.length)
        transfers = np.flatnonzero(sources == position)
        targets = targets[transfers]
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

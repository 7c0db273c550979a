"""What observed steps put on each level's links, and which ranks' slow links prolong them."""

from collections import defaultdict
from math import prod
from typing import Any, NamedTuple

import numpy as np

from sim.base.cache import Cache
from sim.cluster.level import Level
from sim.cluster.topologies import TOPOLOGIES, Floats, Ints
from sim.collectives.patterns import Pairs, Pattern, Shift
from sim.collectives.schedule import Exchange
from sim.engine.clocks import Clock, latest
from sim.engine.network import Network
from sim.engine.routes import crossings_per_link
from sim.engine.site import Site
from sim.engine.traffic import Span, Traffic, folds, traffic_of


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
    nominal_us: dict[int, Clock]
    """For each level with faults, how long a transfer would take on a healthy link of its own."""


class Meter:
    """Measures exchanges, and keeps count of the time that each rank's slow links add to them."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._usages: Cache[tuple[Site, Exchange], Usage] = Cache()
        self._hops: Cache[Traffic, dict[int, Floats]] = Cache()
        self._worst: dict[Span, float] = {}
        self._pending_us: dict[tuple[Span, Pattern, int], float] = defaultdict(float)
        self._excess_us: dict[int, Floats] = defaultdict(lambda: np.zeros(network.wiring.places))

    def usage(self, site: Site, step: Exchange) -> Usage:
        if (usage := self._usages.get((site, step))) is None:
            usage = self._usages.keep((site, step), self._usage(site, step), 8 * np.size(step.size_bytes))
        return usage

    def measure(self, site: Site, step: Exchange) -> Usage:
        """The step's usage. Call it each time that the step runs, for `excess_us`."""
        usage = self.usage(site, step)
        for level, nominal_us in usage.nominal_us.items():
            if isinstance(nominal_us, np.ndarray):
                self._blame(traffic_of(site.span(step), step.pattern, folded=False), level, nominal_us)
            else:  # Linear in the size, so the ranks need be visited only once for each pattern.
                self._pending_us[site.span(step), step.pattern, level] += nominal_us
        return usage

    def excess_us(self) -> dict[int, Floats]:
        """By level and place: how much longer its own links took, over all steps, than healthy ones would."""
        simple_us: dict[Span, float] = defaultdict(float)
        for (span, pattern, level), nominal_us in self._pending_us.items():
            if folds(span, pattern):
                simple_us[span] += nominal_us * traffic_of(span, pattern, folded=True).legs[0].own_load
            else:
                self._blame(traffic_of(span, pattern, folded=False), level, nominal_us)
        for span, healthy_us in simple_us.items():
            level = span.levels[-1]
            self._excess_us[level][span.placement.places] += healthy_us * (span.slowdown(level) - 1)
        self._pending_us.clear()
        return self._excess_us

    def _usage(self, site: Site, step: Exchange) -> Usage:
        span = site.span(step)
        traffic = site.traffic(step)
        copies = span.placement.size // traffic.senders * len(traffic.sources) // prod(traffic.shape)
        hops, setup_us = self._hops_of(traffic), site.setup_us(traffic, step.writes)
        sizes_bytes = np.reshape(step.size_bytes, span.merged((1,) * len(span.grid)))
        flows, nominals_us, alone_us = [], {}, 0.0
        for leg in traffic.legs:
            nominal_us, load = site.nominal_us(leg.level, step, traffic), leg.load
            if self._network.wiring.slowdowns[leg.level] is not None:
                nominals_us[leg.level] = nominal_us
                if traffic.fold:
                    load = max(leg.own_load * self._worst_slowdown(span), leg.uplink_load)
            wire_us = latest(load * nominal_us)
            whole_us = latest(leg.crossed * setup_us + load * nominal_us)
            size_bytes = copies * float((hops[leg.level] * sizes_bytes).sum())
            flows.append(Flow(leg.level, size_bytes, whole_us - wire_us, wire_us))
            alone_us = max(alone_us, whole_us)
        return Usage(flows, alone_us, nominals_us)

    def _worst_slowdown(self, span: Span) -> float:
        if span not in self._worst:
            self._worst[span] = float(span.slowdown(span.levels[-1]).max())
        return self._worst[span]

    def _hops_of(self, traffic: Traffic) -> dict[int, Floats]:
        """By level, the links that each transfer crosses. The two ports of a switch count as one."""
        if (hops := self._hops.get(traffic)) is None:
            hops, count = {}, prod(traffic.shape)
            for crossings in traffic.crossings():
                crossed = np.bincount(crossings.transfer, minlength=count).astype(np.float64)
                hops[crossings.level] = crossed.reshape(traffic.shape)
            self._hops.keep(traffic, hops, 8 * count * len(hops))
        return hops

    def _blame(self, traffic: Traffic, level: int, nominal_us: Clock) -> None:
        """Charge each slow link's extra time to its slower end: the rank it belongs to, or the target."""
        wiring = self._network.wiring
        slowdown, step_us = wiring.slowdowns[level], np.zeros(wiring.places)
        targets = traffic.ends_in(traffic.lines)[1]
        transfers_us = np.broadcast_to(nominal_us, traffic.shape).ravel()
        for on, transfer, link, load, is_uplink in traffic.crossings():
            if on == level and not is_uplink and slowdown is not None:
                counts = crossings_per_link(link)
                for ends in (link % wiring.places, targets[transfer]):
                    extra = np.minimum(slowdown[ends] * counts, load) - counts
                    np.maximum.at(step_us, ends, extra * transfers_us[transfer])
        self._excess_us[level] += step_us


def capacity_bytes_per_us(level: Level, places: int) -> float:
    """What all the level's links together could carry at their nominal rate."""
    links = places * TOPOLOGIES[level.topology].links_in(level.size, level.size)
    return links * level.bandwidth_bytes_per_s / level.oversubscription / 1e6


def sends_of(site: Site, step: Exchange, index: tuple[int, ...]) -> tuple[Ints, float]:
    """The places that the rank at this index of the placement's grid sends to, and its bytes in all."""
    span, pattern = site.span(step), step.pattern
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

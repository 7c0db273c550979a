"""What all the steps of a run put on each kind of link, and on the busiest link of the kind."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from math import prod
from typing import NamedTuple

import numpy as np

from sim.base.types import Floats, Ints
from sim.collectives.patterns import InSwitch, Pattern
from sim.collectives.schedule import Exchange, Node, fold
from sim.engine.clocks import Clock, latest
from sim.engine.fabric.links import Fold, LinkKind
from sim.engine.fabric.symmetry import Span
from sim.engine.fabric.traffic import Traffic, traffic_of
from sim.engine.step_timer import StepTimer
from sim.groups.placement import Placement

_MOST_LISTED_LINKS = 2_000_000
"""Where groups have more mesh links than this, only each rank's busiest are added to other groups'."""


class LinkLoad(NamedTuple):
    size_bytes: float
    """What all the links carry in one direction."""
    busy_us: float
    """How long the busiest link carries data, at its own rate: with its efficiency and its faults."""
    place: int
    """The first place that the busiest link serves."""


def link_loads(runs: Mapping[tuple[StepTimer, Exchange], int]) -> dict[LinkKind, LinkLoad]:
    """The load of each kind of link that is used, given how often each step ran."""
    tallies: dict[LinkKind, _Tally] = defaultdict(_Tally)
    # Loads are linear in the size and in the nominal time, so a pattern is routed once for all its sizes.
    sizes_bytes: dict[tuple[Span, Pattern], float] = defaultdict(float)
    nominal_us: dict[tuple[Span, Pattern], dict[int, Clock]] = defaultdict(lambda: defaultdict(float))
    for (timer, step), rounds in runs.items():
        count = rounds * step.filled
        span, size_bytes = timer.span(step), timer.sizes_bytes(step)
        own_us = {kind.level: count * timer.prices.nominal_us(kind.level, size_bytes) for kind in span.kinds}
        if isinstance(size_bytes, np.ndarray):
            _add(tallies, timer.traffic(step), count * size_bytes, own_us)
            continue
        sizes_bytes[span, step.pattern] += count * size_bytes
        for level, time_us in own_us.items():
            nominal_us[span, step.pattern][level] += time_us
    for key, size_bytes in sizes_bytes.items():
        _add(tallies, _traffic(*key), size_bytes, nominal_us[key])
    return {kind: LinkLoad(tally.size_bytes, *tally.busiest(kind)) for kind, tally in tallies.items()}


def busiest_link_us(timer: StepTimer, tree: Node, above_us: float) -> float:
    """How long the busiest link carries the data of a schedule's tree; or `above_us`, if that is more."""
    runs: Counter[tuple[StepTimer, Exchange]] = Counter()
    listed: list[tuple[Exchange, int]] = fold(
        tree,
        lambda step: [(step, 1)] if isinstance(step, Exchange) else [],
        lambda parts: [run for part in parts for run in part],
        repeat=lambda body, rounds: [(step, count * rounds) for step, count in body],
    )
    for step, count in listed:
        runs[timer, step] += count
    at_most_us: dict[LinkKind, float] = defaultdict(float)
    for (_, step), count in runs.items():
        cost = timer.even_cost(step) or timer.cost(step, timer.traffic(step))
        for kind in cost.load.loads:
            at_most_us[kind] += count * step.filled * latest(cost.wire_us(kind, timer.sizes_bytes(step)))
    if max(at_most_us.values(), default=0.0) <= above_us * (
        1 + 1e-9
    ):  # Far cheaper than a sum for each link.
        return above_us
    return max(above_us, *(load.busy_us for load in link_loads(runs).values()))


def transfers_per_routed(traffic: Traffic) -> float:
    """How many transfers of the step's size each routed one stands for, in the busier direction."""
    copies = traffic.span.placement.size * len(traffic.sources) / (traffic.senders * prod(traffic.shape))
    return copies * max(traffic.pattern) if isinstance(traffic.pattern, InSwitch) else copies


def _traffic(span: Span, pattern: Pattern) -> Traffic:
    if span.placement.tables is None:
        return traffic_of(span, pattern, folded=False)
    if span.fabric.topologies[span.levels[-1]].switched or span.equivalent(pattern) == pattern:
        return traffic_of(span, pattern, folded=True)
    return Traffic(span, pattern, folded=True)  # An equivalent pattern would take other links of a mesh.


def _add(
    tallies: "dict[LinkKind, _Tally]",
    traffic: Traffic,
    size_bytes: float | Floats,
    nominal_us: dict[int, Clock],
) -> None:
    def each(values: float | Floats) -> Floats:
        return np.broadcast_to(values, traffic.shape).ravel()

    sizes_bytes = each(size_bytes)
    for kind, found in traffic.routes().links.items():
        tallies[kind].size_bytes += transfers_per_routed(traffic) * float(
            sizes_bytes[found[0].transfer].sum()
        )
    for kind, transfer, link, load in traffic.crossing_loads(sizes_bytes if np.ndim(size_bytes) else None):
        links, which = np.unique(link, return_inverse=True)
        busy_us = np.zeros(len(links))
        np.maximum.at(busy_us, which, load * each(nominal_us[kind.level])[transfer])
        tallies[kind].times_of(traffic).add(links, busy_us)


class _LinkTimes:
    """A sum of times by link number."""

    def __init__(self) -> None:
        self._parts: list[tuple[Ints, Floats]] = []
        self._room = 0

    def add(self, links: Ints, times_us: Floats) -> None:
        self._parts.append((links, times_us))
        self._room -= len(links)
        if self._room < -_MOST_LISTED_LINKS:
            self._room = len(self.totals()[0])

    def totals(self) -> tuple[Ints, Floats]:
        """The links in ascending order, and the time of each."""
        links, times_us = map(np.concatenate, zip(*self._parts, strict=True))
        links, which = np.unique(links, return_inverse=True)
        self._parts = [(links, np.bincount(which, times_us).astype(np.float64))]
        return self._parts[0]


class _Tally:
    """The load of one kind of link. Folded steps are summed as they are, and unfolded once at the end."""

    def __init__(self) -> None:
        self.size_bytes = 0.0
        self._listed: dict[Span, _LinkTimes] = defaultdict(_LinkTimes)
        self._folded: dict[tuple[Span, tuple[int, ...]], tuple[Pattern, _LinkTimes]] = {}

    def times_of(self, traffic: Traffic) -> _LinkTimes:
        if traffic.fold is None:
            return self._listed[traffic.span]
        key = (traffic.span, tuple(traffic.fold.cycles))
        return self._folded.setdefault(key, (traffic.pattern, _LinkTimes()))[1]

    def busiest(self, kind: LinkKind) -> tuple[float, int]:
        """The time and the first place of the busiest link."""
        by_placement: dict[Placement, tuple[Span, Floats]] = {}
        for (span, _), (pattern, times) in self._folded.items():
            links, times_us = times.totals()
            wanted = _links_of(kind, span, *span.folded(pattern))
            at = links.searchsorted(wanted).clip(max=len(links) - 1)
            before_us = by_placement[span.placement][1] if span.placement in by_placement else 0.0
            by_placement[span.placement] = span, before_us + times_us[at] * (links[at] == wanted)
        every = _LinkTimes()
        for times in self._listed.values():
            every.add(*times.totals())
        for span, times_us in by_placement.values():
            is_alone = len(by_placement) == 1 and not self._listed and kind.slowdown is None
            every.add(*_unfolded(kind, span, times_us, is_alone))
        links, times_us = every.totals()
        fabric = next(iter([*self._listed, *(span for span, _ in self._folded)])).fabric
        tied = times_us >= times_us.max() * (1 - 1e-12)
        return float(times_us.max()), int((links[tied] % fabric.places).min())


def _unfolded(kind: LinkKind, span: Span, times_us: Floats, is_alone: bool) -> tuple[Ints, Floats]:
    """Real links and their times, from times shaped as `_links_of` gives them for the folded places.

    If nothing else loads or slows these links, the places that stand for the others are enough.
    """
    places, grid = span.placement.places, span.grid
    if is_alone:
        own_line = len(grid) - 1 - kind.level
        places = places[
            tuple(slice(None if at == own_line else n) for at, n in enumerate(times_us.shape[1:]))
        ]
    peaks_us = times_us.reshape(len(times_us), -1).max(axis=1)
    ports = (-peaks_us).argsort(kind="stable")[: 1 if is_alone else max(_MOST_LISTED_LINKS // places.size, 2)]
    links = _links_of(kind, span, places, None, ports)
    times_us = np.broadcast_to(times_us[ports], links.shape).ravel()
    links, first = np.unique(links, return_index=True)
    return links, times_us[first] * _slowdown_of(kind, span, links)


def _links_of(kind: LinkKind, span: Span, places: Ints, fold: Fold | None, ports: Ints | None = None) -> Ints:
    """The numbers of the links that these places of a sub-grid may use, along a new first dimension."""
    fabric, level = span.fabric, kind.level
    size, stride, members = fabric.sizes[level], fabric.strides[level], places.shape[-1 - level]
    owners, here = kind.owners(places, fold), places // stride % size
    if kind.between_pairs:
        size = fold.cycles.get(level, size) if fold else size
        distances = np.arange(1, members) if ports is None else ports + 1
        ahead = np.stack([np.roll(here, -distance, -1 - level) for distance in distances])
        return np.asarray(owners + (ahead - here) % size * fabric.places)
    offsets = np.arange(2) * fabric.places
    if fabric.topologies[level].relays and members < size:  # Transfers pass through ranks outside the group.
        owners, offsets = owners - here * stride, (offsets[:, None] + np.arange(size) * stride).ravel()
    return np.asarray(np.add.outer(offsets if ports is None else offsets[ports], owners))


def _slowdown_of(kind: LinkKind, span: Span, links: Ints) -> float | Floats:
    """How many times slower faults make these links. A link between two ranks has the worse end's rate."""
    if kind.slowdown is None:
        return 1.0
    fabric = span.fabric
    ports, owners = np.divmod(links, fabric.places)
    if fabric.topologies[kind.level].switched:
        return kind.slowdown[owners]
    size, stride = fabric.sizes[kind.level], fabric.strides[kind.level]
    here = owners // stride % size
    there = (here + (ports if kind.between_pairs else 1 - 2 * ports)) % size
    return np.asarray(np.maximum(kind.slowdown[owners], kind.slowdown[owners + (there - here) * stride]))

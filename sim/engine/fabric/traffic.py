"""What the transfers of a pattern put on the links, before sizes and nominal rates are known."""

from collections.abc import Iterator
from functools import cached_property
from math import prod
from operator import le
from typing import NamedTuple

import numpy as np

from sim.base.types import Floats, Ints
from sim.collectives.patterns import AllPairs, InSwitch, Pairs, Pattern, Periodic, Shift, is_together
from sim.engine.clocks import Clock
from sim.engine.fabric.grid import ROUTE_CACHE, Routes
from sim.engine.fabric.links import (
    MAX_CROSSINGS,
    Crossings,
    Fold,
    LinkKind,
    check_crossings,
    crossings_per_link,
)
from sim.engine.fabric.symmetry import Span


class StepLoad(NamedTuple):
    """The counts that a step's cost is made of. An array has an entry per transfer; a float holds for all."""

    crossed: dict[int, float | Floats]
    """By level: 1 for a transfer that pays its latency, else 0."""
    loads: dict[LinkKind, float | Floats]
    """By kind: how many times longer the transfer's busiest link takes than one at the nominal rate."""
    streams: int
    """How many streams a rank sends on."""


class Traffic:
    """The transfers of a pattern. Folded, only the first `senders` positions of one line are routed."""

    def __init__(self, span: Span, pattern: Pattern, folded: bool) -> None:
        self.span, self.pattern = span, pattern
        self.fold: Fold | None
        places, self.fold = span.folded(pattern) if folded else (span.placement.places, None)
        self.lines = places.reshape(span.merged(places.shape))
        self.senders = span.length // prod(self.fold.cycles.values()) if self.fold else span.length
        if isinstance(pattern, AllPairs):
            check_crossings(places.size // span.length * self.senders * (span.length - 1))
        self.sources, self.targets = pattern.transfers(span.length, self.senders)
        self.shape = span.merged(places.shape, len(self.sources))
        self._indices: tuple[tuple[int, ...], tuple[Ints, Ints]] | None = None
        cycled = {len(span.grid) - 1 - level for level in self.fold.cycles} if self.fold else set()
        self.dims = tuple(1 if dim in cycled else size for dim, size in enumerate(span.grid))[span.dims]
        """The dimensions of the line that the senders fill."""
        routes = self.routes()
        on_levels, on_kinds = _loads(routes, prod(self.shape), prod(self.shape))
        self.kind_bits = sum(span.fabric.bits[kind] for kind in routes.links)
        crossed = {level: self._compact(values) for level, values in on_levels.items()}
        loads = {kind: self._compact(values) for kind, values in on_kinds.items()}
        self.load = StepLoad(crossed, loads, pattern.streams(span.length))
        alike = all(isinstance(value, float) for value in (*crossed.values(), *loads.values()))
        self.even = alike and (not isinstance(pattern, Pairs | Periodic) or pattern.involves_all(span.length))
        """Whether every rank takes as long as every other."""
        end_together = is_together(pattern) and prod(self.shape) == len(self.sources)
        self.may_overlap = span.has_common_links and not (self.even or end_together)
        """Whether the next step of a rank that ends early can meet this step on a link."""

    def routes(self) -> Routes:
        """The routes of the transfers, which are numbered as the entries of an array of `self.shape`."""
        fabric = self.span.fabric
        routes = fabric.routes(self.span.levels, *self.ends_in(self.lines), self.fold, self.span.via)
        if isinstance(self.pattern, InSwitch):
            factors = np.array(self.pattern, dtype=np.float64)
            for found in routes.links.values():
                found[:] = [
                    each._replace(cost=each.cost * factors[each.link // fabric.places]) for each in found
                ]
        return routes

    def crossing_loads(self, sizes: Floats | None = None) -> Iterator[tuple[LinkKind, Ints, Ints, Floats]]:
        """The kind, transfer, link and load of every crossing. `sizes` has an entry for each transfer."""
        for kind, found in self.routes().links.items():
            for transfer, link, cost in found:
                sharers = crossings_per_link(link) if sizes is None else _sharers(link, sizes[transfer])
                yield kind, transfer, link, sharers * cost

    def load_of_sizes(self, sizes: Floats) -> StepLoad:
        """The load if the transfers differ in size. `sizes` broadcasts over `self.shape`."""
        if not any(is_shared for _, _, is_shared in self._crossings):
            return self.load
        loads = {kind: np.zeros(self.shape) for kind in self.load.loads}
        sizes = np.broadcast_to(sizes, self.shape).ravel()
        for kind, (transfer, link, cost), is_shared in self._crossings:
            sharers = _sharers(link, sizes[transfer]) if is_shared else sizes[transfer] > 0
            np.maximum.at(loads[kind].reshape(-1), transfer, sharers * cost)
        return self.load._replace(loads={**loads})

    @cached_property
    def distinct_load(self) -> StepLoad:
        """The load of one of each set of transfers that are alike, which is enough to find the slowest."""
        crossed, loads, streams = self.load
        rows = np.array(
            [np.broadcast_to(each, self.shape).ravel() for each in (*crossed.values(), *loads.values())]
        )
        rows = rows[:, np.lexsort(rows)]
        distinct = iter(rows[:, np.diff(rows, prepend=-1).any(axis=0)])
        return StepLoad(
            {at: next(distinct) for at in crossed}, {kind: next(distinct) for kind in loads}, streams
        )

    @property
    def _crossings(self) -> list[tuple[LinkKind, Crossings, bool]]:
        """The crossings of each kind, and whether any two of them are on one link."""
        found: list[tuple[LinkKind, Crossings, bool]] | None = ROUTE_CACHE.get((Crossings, self))
        if found is None:
            found = [
                (kind, each, bool(crossings_per_link(each.link).max() > 1))
                for kind, crossings in self.routes().links.items()
                for each in crossings
            ]
            ROUTE_CACHE.keep((Crossings, self), found, sum(24 * len(each.link) for _, each, _ in found))
        return found

    def fits(self, clock: Clock) -> bool:
        """Whether the ranks that each sender stands for are all at one time."""
        return isinstance(clock, float) or all(map(le, clock.shape[self.span.dims], self.dims))

    def ends_in(self, lines: Ints) -> tuple[Ints, Ints]:
        """What `lines` holds at each transfer's source and at its target."""
        axis = self.span.dims.start
        return lines.take(self.sources, axis).ravel(), lines.take(self.targets, axis, mode="wrap").ravel()

    def indices_in(self, shape: tuple[int, ...]) -> tuple[Ints, Ints]:
        """The flat index of each transfer's source and target, in an array of lines of this shape."""
        if self._indices is None or self._indices[0] != shape:
            self._indices = shape, self.ends_in(np.arange(prod(shape)).reshape(shape))
        return self._indices[1]

    def _compact(self, values: Floats) -> float | Floats:
        return float(values[0]) if (values == values[0]).all() else values.reshape(self.shape)


def _loads(routes: Routes, count: int, per_step: int) -> tuple[dict[int, Floats], dict[LinkKind, Floats]]:
    """`StepLoad.crossed` and `.loads` of `count` transfers. Each run of `per_step` of them is one step."""
    crossed = {
        level: np.bincount(on, minlength=count).astype(np.float64) for level, on in routes.levels.items()
    }
    loads = {kind: np.zeros(count) for kind in routes.links}
    for kind, found in routes.links.items():
        for transfer, link, cost in found:
            in_step = link if per_step == count else link * (count // per_step) + transfer // per_step
            np.maximum.at(loads[kind], transfer, crossings_per_link(in_step) * cost)
    return crossed, loads


def _sharers(links: Ints, sizes: Floats) -> Floats:
    """For each crossing: the bytes that its link carries until it is through, over its own bytes.

    The transfers on a link advance equally, and each leaves the link to the others when it ends.
    """
    order = sizes.argsort()
    narrow = links.astype(np.min_scalar_type(links.max(initial=0)))  # 16 bits are sorted in linear time.
    order = order[narrow[order].argsort(kind="stable")]
    links, sizes = links[order], sizes[order]
    edges = np.flatnonzero(np.diff(links, prepend=links[:1] - 1, append=links[-1:] + 1))
    first, beyond = (np.repeat(ends, np.diff(edges)) for ends in (edges[:-1], edges[1:]))
    before = np.cumsum(sizes) - sizes
    shorter = np.divide(before - before[first], sizes, out=np.zeros(len(sizes)), where=sizes > 0)
    sharers = np.empty(len(sizes))
    sharers[order] = (shorter + beyond - np.arange(len(sizes))) * (sizes > 0)
    return sharers


def traffic_of(span: Span, pattern: Pattern, folded: bool, exact: bool = False) -> Traffic:
    """The pattern's traffic. Folded traffic is that of healthy links, and only sub-grids can be folded.

    Unless it is `exact`, it may be that of another pattern with the same load, but on other links.
    """
    key = (Traffic, span, span.equivalent(pattern) if folded and not exact else pattern, folded)
    traffic: Traffic | None = ROUTE_CACHE.get(key)
    if traffic is None:
        traffic = Traffic(*key[1:])
        arrays = 1 + len(traffic.load.crossed) + len(traffic.load.loads)
        ROUTE_CACHE.keep(key, traffic, 16 * len(traffic.sources) + 8 * arrays * prod(traffic.shape))
    return traffic


def even_load(span: Span, pattern: Pattern) -> tuple[StepLoad, int] | None:
    """The load and the mask of link kinds, if the step is the same for every rank."""
    if span.faulty or not span.placement.tables:
        return None
    hops = span.ring_hops(pattern)  # The n distances round a ring need not each be routed.
    traffic = traffic_of(span, Shift((1,)) if hops else pattern, folded=True)
    crossed, loads, streams = traffic.load
    if hops > 1:
        loads = {kind: hops * load for kind, load in loads.items()}
    return (StepLoad(crossed, loads, streams), traffic.kind_bits) if traffic.even else None


def can_fold(span: Span, pattern: Pattern) -> bool:
    """Whether a few transfers stand for all.

    Under faults they still do if each crosses one level directly: it has the worse of its ends' slowdowns.
    """
    if span.placement.tables is None or not span.faulty:
        return span.placement.tables is not None
    if not isinstance(pattern, Shift | AllPairs) or span.fabric.topologies[span.levels[-1]].relays:
        return False
    if isinstance(pattern, AllPairs) and len(span.levels) > 1:
        return False
    traffic = traffic_of(span, pattern, folded=True)
    return traffic.even and tuple(traffic.load.crossed) == span.levels[-1:]


def load_by_rank(traffic: Traffic) -> StepLoad:
    """The load at each rank's own end, shaped like the grid, of traffic folded in spite of faults."""
    loads = {kind: load * traffic.span.slowdown(kind) for kind, load in traffic.load.loads.items()}
    return traffic.load._replace(loads=loads)


def chain_load(span: Span, sources: Ints, targets: Ints) -> StepLoad:
    """The load of many small steps, routed together. `sources` and `targets` have a row for each step.

    Its arrays add a dimension for the lines.
    """
    places = span.by_position(span.placement.places.reshape(span.merged(span.grid)))
    shape, per_step = (*sources.shape, places.shape[1]), sources.shape[1] * places.shape[1]
    crossed = {level: np.zeros(shape) for level in span.levels}
    loads = {kind: np.zeros(shape) for kind in span.kinds}
    at_once = max(MAX_CROSSINGS // (per_step * span.length), 1)
    for first in range(0, len(sources), at_once):
        steps = slice(first, first + at_once)
        starts, finishes = places[sources[steps]].ravel(), places[targets[steps]].ravel()
        on_levels, on_kinds = _loads(span.fabric.routes(span.levels, starts, finishes), len(starts), per_step)
        for level, values in on_levels.items():
            crossed[level][steps] = values.reshape(-1, *shape[1:])
        for kind, values in on_kinds.items():
            loads[kind][steps] = values.reshape(-1, *shape[1:])
    return StepLoad({**crossed}, {**loads}, 1)

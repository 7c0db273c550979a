"""The fabric of a grid of levels: the route of a transfer, and which groups can meet on a link."""

from collections.abc import Iterator
from math import prod
from typing import Any, NamedTuple

import numpy as np

from sim.base.cache import Cache
from sim.base.types import Floats, Ints
from sim.base.units import MIB
from sim.cluster.cluster import Cluster
from sim.cluster.faults import Faults
from sim.cluster.topologies import TOPOLOGIES
from sim.engine.fabric.links import CardLayout, Crossings, Fold, LinkKind, link_kinds, wiring_of
from sim.groups.placement import Placement

ROUTE_CACHE: Cache[Any, Any] = Cache(512 * MIB)
"""All that the engine keeps between points. A key starts with the type of what it holds."""


class Routes(NamedTuple):
    """The routes of a list of transfers."""

    levels: dict[int, Ints]
    """The transfers that pay each level's latency."""
    links: dict[LinkKind, list[Crossings]]


class Fabric:
    """Answers which links a transfer crosses. Nothing outside this package knows how links are laid out.

    It holds no nominal rate, so points that differ only in rates, latencies or sizes share one `Fabric`.
    """

    def __init__(self, cluster: Cluster, faults: Faults | None) -> None:
        self.sizes, self.strides, self.places = cluster.sizes, cluster.strides, prod(cluster.sizes)
        self.topologies = [TOPOLOGIES[level.topology] for level in cluster.levels]
        slowdowns: list[Floats | None] = faults.slowdowns(cluster) if faults else [None] * len(self.sizes)
        self.kinds = list(link_kinds(cluster, slowdowns))
        self.bits = {kind: 2 << index for index, kind in enumerate(self.kinds)}
        """For sets of kinds as bit masks. Bit 0 is left for the local engine."""
        self._has_faults = any(kind.slowdown is not None for kind in self.kinds)
        self._cards = [CardLayout.of(cluster, level) for level in range(len(self.sizes))]
        self._kinds_on: dict[tuple[int, ...], list[LinkKind]] = {}

    def kinds_on(self, levels: tuple[int, ...]) -> list[LinkKind]:
        """The kinds of link that transfers may cross, if their ends differ on these levels only."""
        if levels not in self._kinds_on:
            self._kinds_on[levels] = [kind for kind in self.kinds if set(kind.crossed_on) & set(levels)]
        return self._kinds_on[levels]

    def is_faulty(self, levels: tuple[int, ...]) -> bool:
        """Whether faults slow any link of `kinds_on`."""
        return self._has_faults and any(kind.slowdown is not None for kind in self.kinds_on(levels))

    def routes(
        self,
        levels: tuple[int, ...],
        sources: Ints,
        targets: Ints,
        fold: Fold | None = None,
        via: int | None = None,
    ) -> Routes:
        """Route transfers between places that differ on these levels only, or all by the switch `via`."""
        if via is None:
            hops = {level: hop for level, *hop in self._hops(levels, sources, targets) if len(hop[0])}
        else:
            levels, hops = (via,), {via: [np.arange(len(sources)), sources, targets]}
        links = {}
        for kind in self.kinds_on(levels):
            if own := [hops[level] for level in kind.crossed_on if level in hops]:
                transfers, starts, finishes = (
                    map(np.concatenate, zip(*own, strict=True)) if own[1:] else own[0]
                )
                found = kind.crossings(starts, finishes, fold)
                links[kind] = [each._replace(transfer=transfers[each.transfer]) for each in found]
        return Routes({level: hops[level][0] for level in sorted(hops)}, links)

    def _hops(
        self, levels: tuple[int, ...], sources: Ints, targets: Ints
    ) -> Iterator[tuple[int, Ints, Ints, Ints]]:
        """For each level: the transfers that cross it, and the places where they enter and leave it.

        A transfer takes the outermost level on which its ends differ. If that is a switch it needs no other,
        unless it must change rail. Otherwise it first takes each inner level on which its ends differ.
        """
        in_turn = np.zeros(len(sources), dtype=np.bool_)
        for level in reversed(levels):
            stride, cards = self.strides[level], self._cards[level]
            crossing = np.flatnonzero(sources // stride != targets // stride)
            starts, finishes = sources[crossing], targets[crossing]
            if not self.topologies[level].switched:
                in_turn[crossing] = True
            relayed = in_turn[crossing]
            if cards.rails:
                relayed = relayed | (cards.first_on_card(starts) != cards.first_on_card(finishes))
            starts = starts + relayed * (finishes % cards.ranks - starts % cards.ranks)
            yield level, crossing, starts, finishes
            targets = targets.copy()
            targets[crossing] = starts

    def rail_levels(self, level: int) -> int:
        """How many of the innermost levels decide the rail of a transfer on this level; 0 without rails."""
        return self._cards[level].level * self._cards[level].rails

    def extent(self, placement: Placement) -> range:
        """The places outside this range share no link with the groups."""
        if placement.size == self.places:
            return range(self.places)
        unit, places = prod(self.sizes[: max(placement.levels, default=0) + 1]), placement.cohort.places
        return range(int(places[0]) // unit * unit, (int(places[-1]) // unit + 1) * unit)

    def units(self, placement: Placement) -> set[tuple[LinkKind, int]] | None:
        """The units whose links the groups may use, by kind; `None` if routes pass through other ranks."""
        if self._detours(placement):
            return None
        places, kinds = placement.cohort.places, self.kinds_on(placement.levels)
        return {(kind, unit) for kind in kinds for unit in (places // kind.unit).tolist()}

    def may_share(self, first: Placement, second: Placement) -> bool:
        """Whether transfers within the groups of the two could cross one link. It errs towards yes."""
        theirs = self.kinds_on(second.levels)
        for kind in self.kinds_on(first.levels):
            if kind not in theirs:
                continue
            if first is second:
                return True
            detours = self._detours(first) or self._detours(second)
            unit = prod(self.sizes[: kind.crossed_on[-1] + 1]) if detours else kind.unit
            if not len(first.cohort.coarsened(unit).common(second.cohort.coarsened(unit))):
                continue
            if not (kind.between_pairs and first.tables and second.tables):
                return True
            if _have_a_common_pair(first.tables[kind.level], second.tables[kind.level]):
                return True
        return False

    def _detours(self, placement: Placement) -> bool:
        """Whether a route that goes level by level may pass through ranks outside the groups."""
        return placement.tables is None and self.relays(placement.levels)

    def relays(self, levels: tuple[int, ...]) -> bool:
        """Whether a transfer between places that differ on these levels may cross several of them in turn."""
        return any(not self.topologies[at].switched or self.rail_levels(at) > levels[0] for at in levels[1:])


def _have_a_common_pair(ours: Ints, theirs: Ints) -> bool:
    """Whether two members of a level are in one row of both tables. Those of tp and dp in a mesh are not."""
    _, here, there = np.intersect1d(ours, theirs, return_indices=True)
    rows = here // ours.shape[1] * len(theirs) + there // theirs.shape[1]
    return len(np.unique(rows)) < len(rows)


def fabric_of(cluster: Cluster, faults: Faults | None) -> Fabric:
    key = (Fabric, *wiring_of(cluster), cluster.absent, faults)
    fabric: Fabric | None = ROUTE_CACHE.get(key)
    if fabric is None:
        fabric = Fabric(cluster, faults)
        ROUTE_CACHE.keep(key, fabric, 8 * fabric.places * len(fabric.sizes) if faults else 0)
    return fabric

"""The kinds of link that a level can have. A new kind is one class, and one entry in `link_kinds`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from itertools import takewhile
from math import prod
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from sim.base.errors import refuse_past_limit
from sim.base.types import Floats, Ints
from sim.cluster.cluster import Cluster
from sim.cluster.tiers import port_level, same_port_figures
from sim.cluster.topologies import TOPOLOGIES

_FEW_CROSSINGS = 32
MAX_CROSSINGS = 20_000_000

_WIRING_KEYS = attrgetter("name", "size", "topology", "oversubscription", "shares_port", "nics", "rails")


class Fold(NamedTuple):
    """How the routed transfers stand for all of a step's, by the symmetry of a cluster without faults."""

    cycles: Mapping[int, int]
    """The levels on which only coordinate 0 sends, with the number of members that do as it does."""
    copies: tuple[int, ...]
    """For each level, how many coordinates each routed coordinate stands for."""


class Crossings(NamedTuple):
    """Links of one kind that transfers cross, with an entry for each crossing."""

    transfer: Ints
    link: Ints
    """A number that is unique within the kind, unless the step was folded."""
    cost: float | Floats
    """The link's time per byte, over that of the level's nominal rate."""


class LinkKind(ABC):
    """Links that are all alike, such as the ports of one switch level or its uplinks."""

    name: str
    unit: int
    """How many consecutive places have links of this kind in common."""
    capacity_links: float
    """What all the links together carry in one direction, in multiples of the level's bandwidth."""
    slowdown: Floats | None = None
    """How many times slower each place's links are, if faults slow any."""
    between_pairs = False
    """Whether each link carries only the transfers between its own two ranks."""
    unfolded_levels = 0
    """How many of the innermost levels have members that differ in which of these links they use."""

    def __init__(self, cluster: Cluster, level: int) -> None:
        self.level = level
        """The level whose bandwidth and efficiency the links have."""
        levels = cluster.levels
        tiers = takewhile(lambda above: levels[above].shares_port, range(level + 1, len(levels)))
        self.crossed_on = [level, *tiers]
        """The levels whose transfers cross these links."""
        self._sizes, self._strides, self._places = cluster.sizes, cluster.strides, prod(cluster.sizes)

    @abstractmethod
    def crossings(self, starts: Ints, finishes: Ints, fold: Fold | None) -> Iterator[Crossings]:
        """The links that transfers between these places cross. Each link appears in one result only."""

    def owners(self, places: Ints, fold: Fold | None = None) -> Ints:
        """For each place, the first that uses the same links. A link's number is owner + port · places."""
        return self._folded(places, fold)

    def _folded(self, places: Ints, fold: Fold | None) -> Ints:
        """The routed place that stands for each of these."""
        for level in fold.cycles if fold else ():
            places = places - places // self._strides[level] % self._sizes[level] * self._strides[level]
        return places


class RankLinks(LinkKind):
    """The links that each rank has on a level: those of a mesh or a ring, or its port on a switch."""

    def __init__(self, cluster: Cluster, level: int, slowdown: Floats | None) -> None:
        super().__init__(cluster, level)
        size, stride = self._sizes[level], self._strides[level]
        self._topology = topology = TOPOLOGIES[cluster.levels[level].topology]
        self.name, self.slowdown = "port" if topology.switched else "link", slowdown
        self.unit = stride * size if topology.relays else 1
        self.capacity_links = self._places * (1 if topology.switched else topology.links_in(size, size))
        self.between_pairs = not (topology.switched or topology.relays)

    def crossings(self, starts: Ints, finishes: Ints, fold: Fold | None) -> Iterator[Crossings]:
        stride, size = self._strides[self.level], self._sizes[self.level]
        here, there = starts // stride % size, finishes // stride % size
        size = fold.cycles.get(self.level, size) if fold else size
        check_crossings(self._topology.hop_count(here, there, size))
        transfers, slowdown = np.arange(len(starts)), None if fold else self.slowdown
        for hops in self._topology.hops(here, there, size):
            line = ((finishes - there * stride) if hops.arrives else (starts - here * stride))[hops.transfer]
            owner = line + hops.at * stride
            link = self._folded(owner, fold) + hops.port * self._places
            cost = 1.0 if slowdown is None else np.maximum(slowdown[owner], slowdown[line + hops.to * stride])
            yield Crossings(transfers[hops.transfer], link, cost)


class CardLayout(NamedTuple):
    """How the ranks of each unit inside a network's first tier are spread over its network cards."""

    level: int
    ranks: int
    nics: int
    rails: bool

    @classmethod
    def of(cls, cluster: Cluster, level: int) -> "CardLayout":
        first = port_level(cluster.levels, level)
        ranks, spec = cluster.strides[first], cluster.levels[first]
        return cls(first, ranks, spec.nics or ranks, spec.rails)

    def first_on_card(self, places: Ints) -> Ints:
        """The index, within its unit, of the first rank on each place's card."""
        return -(-(places % self.ranks * self.nics // self.ranks) * self.ranks // self.nics)


class _SharedLinks(LinkKind):
    """Links into a switch that several ranks share, one in each direction."""

    _by_card: CardLayout | None = None
    _cost = 1.0
    _inner_levels: int

    def owners(self, places: Ints, fold: Fold | None = None) -> Ints:
        firsts = self._folded(places, fold) // self.unit * self.unit
        return firsts + self._by_card.first_on_card(places) if self._by_card else firsts

    def crossings(self, starts: Ints, finishes: Ints, fold: Fold | None) -> Iterator[Crossings]:
        cost = self._cost * (prod(fold.copies[: self._inner_levels]) if fold else 1)
        for direction, ends in enumerate((starts, finishes)):
            slowed = cost if fold or self.slowdown is None else cost * self.slowdown[ends]
            yield Crossings(np.arange(len(ends)), self.owners(ends, fold) + direction * self._places, slowed)


class Cards(_SharedLinks):
    """Network cards, where a unit has fewer than it has ranks. A fault of one rank slows its whole card."""

    name = "card"

    def __init__(self, cluster: Cluster, level: int, slowdown: Floats | None) -> None:
        super().__init__(cluster, level)
        self._by_card = cards = CardLayout.of(cluster, level)
        self.unit, self.unfolded_levels, self._inner_levels = cards.ranks, cards.level, cards.level
        self.capacity_links = self._places // cards.ranks * cards.nics
        if slowdown is not None:
            owners, worst = self.owners(np.arange(self._places)), np.ones(self._places)
            np.maximum.at(worst, owners, slowdown)
            self.slowdown = worst[owners]


class Uplinks(_SharedLinks):
    """What leaves each unit inside an oversubscribed switch: its ports' total rate over the oversubscription.

    Just above a tier of rails, each rail is a switch of its own and has its own uplink.
    """

    name = "uplink"

    def __init__(self, cluster: Cluster, level: int) -> None:
        super().__init__(cluster, level)
        cards, oversubscription = CardLayout.of(cluster, level), cluster.levels[level].oversubscription
        self.unit, self._inner_levels = self._strides[level], level
        self.capacity_links = self._places // cards.ranks * cards.nics / oversubscription
        ports = self.unit // cards.ranks
        if cards.rails and level == cards.level + 1:
            self._by_card, self.unfolded_levels = cards, cards.level
        else:
            ports *= cards.nics
        self._cost = oversubscription / ports


def link_kinds(cluster: Cluster, slowdowns: list[Floats | None]) -> Iterator[LinkKind]:
    """Every kind of link in the cluster. It may depend only on what `wiring_of` lists."""
    for index, level in enumerate(cluster.levels):
        if _has_own_rate(cluster, index) or slowdowns[index] is not None:
            cards = CardLayout.of(cluster, index)
            yield (Cards if cards.nics < cards.ranks else RankLinks)(cluster, index, slowdowns[index])
        if level.oversubscription > 1:
            yield Uplinks(cluster, index)


def wiring_of(cluster: Cluster) -> list[tuple[object, ...]]:
    """The keys of each level that decide its links. Clusters that agree in them share their routes."""
    return [
        (_WIRING_KEYS(level), level.shares_port and _has_own_rate(cluster, index))
        for index, level in enumerate(cluster.levels)
    ]


def _has_own_rate(cluster: Cluster, index: int) -> bool:
    """A tier with figures of its own limits each port to them too, beside the limit of the port itself."""
    level = cluster.levels[index]
    return bool(level.scaling) or not (
        level.shares_port and same_port_figures(level, cluster.levels[index - 1])
    )


def check_crossings(count: int) -> None:
    remedy = "use an algorithm that suits the level or has fewer peers at once"
    refuse_past_limit(count, MAX_CROSSINGS, "link crossings in one step", remedy, key="algorithm")


def crossings_per_link(links: Ints) -> Floats:
    """For each crossing, how many crossings its link has."""
    if len(links) <= _FEW_CROSSINGS:
        counts: Floats = (links[:, None] == links).sum(axis=1, dtype=np.float64)
        return counts
    links = links - links.min()
    if links.max() > 16 * len(links):  # Too sparse to count in place.
        links = np.unique(links, return_inverse=True)[1]
    return np.bincount(links)[links].astype(np.float64)

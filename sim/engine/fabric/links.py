"""The kinds of link that a level can have. A new kind is one class, and one entry in `link_kinds`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from math import prod
from typing import NamedTuple

import numpy as np

from sim.base.errors import refuse_past_limit
from sim.base.types import Floats, Ints
from sim.cluster.cluster import Cluster
from sim.cluster.topologies import TOPOLOGIES

MAX_CROSSINGS = 20_000_000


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

    def __init__(self, cluster: Cluster, level: int) -> None:
        self.level = level
        """The level whose bandwidth and efficiency the links have."""
        self.crossed_on = [level]
        """The levels whose transfers cross these links."""
        self._sizes, self._strides, self._places = cluster.sizes, cluster.strides, prod(cluster.sizes)

    @abstractmethod
    def crossings(self, starts: Ints, finishes: Ints, fold: Fold | None) -> Iterator[Crossings]:
        """The links that transfers between these places cross. Each link appears in one result only."""

    def owners(self, links: Ints) -> Ints:
        """The place that each link belongs to."""
        return links % self._places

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
        self.capacity_links = self._places * topology.links_in(size, size)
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


class Uplinks(LinkKind):
    """What the ranks of each unit inside an oversubscribed switch share, in each direction."""

    name = "uplink"

    def __init__(self, cluster: Cluster, level: int) -> None:
        super().__init__(cluster, level)
        self.unit, oversubscription = self._strides[level], cluster.levels[level].oversubscription
        self.capacity_links = self._places * (self._sizes[level] > 1) / oversubscription
        self._cost = oversubscription / self.unit

    def crossings(self, starts: Ints, finishes: Ints, fold: Fold | None) -> Iterator[Crossings]:
        cost = self._cost * (prod(fold.copies[: self.level]) if fold else 1)
        for direction, ends in enumerate((starts, finishes)):
            link = self._folded(ends, fold) // self.unit * self.unit + direction * self._places
            yield Crossings(np.arange(len(ends)), link, cost)


def link_kinds(cluster: Cluster, slowdowns: list[Floats | None]) -> Iterator[LinkKind]:
    """Every kind of link in the cluster. It may depend only on what `wiring_of` lists."""
    for index, level in enumerate(cluster.levels):
        yield RankLinks(cluster, index, slowdowns[index])
        if level.oversubscription > 1:
            yield Uplinks(cluster, index)


def wiring_of(cluster: Cluster) -> list[tuple[object, ...]]:
    """The keys of each level that decide its links. Clusters that agree in them share their routes."""
    return [(level.name, level.size, level.topology, level.oversubscription) for level in cluster.levels]


def check_crossings(count: int) -> None:
    remedy = "use an algorithm that suits the level or has fewer peers at once"
    refuse_past_limit(count, MAX_CROSSINGS, "link crossings in one step", remedy, key="algorithm")


def crossings_per_link(links: Ints) -> Floats:
    """For each crossing, how many crossings its link has."""
    links = links - links.min()
    if links.max() > 16 * len(links):  # Too sparse to count in place.
        links = np.unique(links, return_inverse=True)[1]
    return np.bincount(links)[links].astype(np.float64)

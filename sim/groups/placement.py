"""Where groups that work at the same time lie on the cluster."""

from functools import cached_property, lru_cache
from math import prod
from typing import Self

import numpy as np

from sim.base.types import Ints
from sim.cluster.cluster import Cluster
from sim.cluster.topologies import TOPOLOGIES
from sim.groups.cohort import Cohort
from sim.groups.shape import Axis, Shape


class Placement:
    """Disjoint groups of one size, as an array of grid places whose last axes are the group's own.

    Sub-grids have a table per level: each row is a set of coordinates, and a group takes one row of each.
    Their `grid` is the row counts and then the row lengths, outermost level first. Other groups have no
    tables, and their `grid` is (groups, ranks).
    """

    def __init__(self, sizes: tuple[int, ...], tables: tuple[Ints, ...] | None, places: Ints | None) -> None:
        self.sizes = sizes
        self.tables = tables
        if tables is not None:
            self.grid: tuple[int, ...] = tuple(t.shape[side] for side in (0, 1) for t in reversed(tables))
            self.levels = tuple(level for level, table in enumerate(tables) if table.shape[1] > 1)
        elif places is not None:
            self.places, self.grid = places, places.shape
            self.levels = tuple(level for level, c in enumerate(_coordinates(places, sizes)) if _varies(c))
        self.group_ranks = prod(self.grid[len(self.grid) // 2 :])
        self.size = prod(self.grid)

    @classmethod
    @lru_cache(maxsize=1024)
    def whole(cls, sizes: tuple[int, ...]) -> Self:
        """One group of every place."""
        return cls(sizes, tuple(np.arange(size)[None] for size in sizes), None)

    @classmethod
    def of(cls, sizes: tuple[int, ...], places: Ints) -> Self:
        """Groups given as a row of places each, in the order of their group ranks."""
        tables = tuple(_table(c) for c in _coordinates(places, sizes))
        candidate = cls(sizes, tables, None)
        fits = (candidate.group_ranks, candidate.size) == (places.shape[1], places.size)
        by_first_place = places[places[:, 0].argsort()]
        if fits and np.array_equal(candidate.places.reshape(places.shape), by_first_place):
            return candidate
        return cls(sizes, None, places)

    @cached_property
    def places(self) -> Ints:
        """The place of every rank, shaped like `grid`."""
        return places_in(self.sizes, self.tables or ())

    @cached_property
    def cohort(self) -> Cohort:
        return Cohort(self.size if self.size == prod(self.sizes) else np.sort(self.places, axis=None))

    def levels_along(self, axes: range) -> tuple[int, ...]:
        """The levels on which members of a line along these axes of the shape can differ."""
        return tuple(level for level in self.levels if self.tables is None or level in axes)

    def shape(self, cluster: Cluster) -> Shape:
        """One group's own grid, with the cluster's nominal rates."""
        if self.tables is not None:
            return Shape(tuple(self._axis(cluster, level, t.shape[1]) for level, t in enumerate(self.tables)))
        spanned = [self._axis(cluster, level, self.sizes[level]) for level in self.levels or (0,)]
        inbound_bytes_per_s = sum(axis.inbound_bytes_per_s for axis in spanned)
        outer = spanned[-1]
        line = Axis(outer.name, self.group_ranks, outer.topology, inbound_bytes_per_s, 1, outer.latency_us)
        return Shape((line,), uneven=True)

    def _axis(self, cluster: Cluster, index: int, members: int) -> Axis:
        level = cluster.levels[index]
        links_in = TOPOLOGIES[level.topology].links_in(members, level.size)
        link_bytes_per_s = level.bandwidth_bytes_per_s
        if level.oversubscription > 1 and self.tables is not None:
            # Ranks that take no part leave their share of the uplink to those that do.
            in_use = prod(table.size for table in self.tables[:index]) / prod(self.sizes[:index])
            link_bytes_per_s /= max(level.oversubscription * in_use, 1.0)
        return Axis(level.name, members, level.topology, link_bytes_per_s, links_in, level.latency_us)


def places_in(sizes: tuple[int, ...], tables: tuple[Ints, ...]) -> Ints:
    """The places that one table of coordinates per level spans, shaped as a placement's grid."""
    places = np.zeros((1,) * 2 * len(tables), dtype=np.int64)
    for level, table in enumerate(tables):
        dims = [1] * places.ndim
        dims[len(tables) - 1 - level], dims[-1 - level] = table.shape
        places = places + (table * prod(sizes[:level])).reshape(dims)
    return places


def _coordinates(places: Ints, sizes: tuple[int, ...]) -> list[Ints]:
    return [places // prod(sizes[:level]) % size for level, size in enumerate(sizes)]


def _varies(coordinates: Ints) -> bool:
    return bool((coordinates != coordinates[:, :1]).any())


def _table(coordinates: Ints) -> Ints:
    """The sets of coordinates that the groups would use on a level, if they are sub-grids."""
    columns = np.unique(coordinates[0], return_index=True)[1]
    rows = np.unique(coordinates[:, 0], return_index=True)[1]
    return coordinates[np.ix_(rows, columns)]

"""Where groups that work at the same time lie on the cluster."""

from collections import Counter
from dataclasses import replace
from functools import cached_property, lru_cache
from math import prod
from typing import Self

import numpy as np

from sim.base.types import Ints
from sim.cluster.cluster import Cluster
from sim.cluster.tiers import port_level
from sim.groups.cohort import Cohort
from sim.groups.domains import domains_of
from sim.groups.rates import CardUse, Spread, card_use, grid_shape, uneven_shape
from sim.groups.shape import Shape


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
        self._card_uses: dict[tuple[int, int], CardUse] = {}
        self._cards: dict[tuple[int, int | None], bytes] = {}
        self._spreads: dict[int, Spread] = {}
        self._last_shape: tuple[Cluster, Shape] | None = None

    @classmethod
    @lru_cache(maxsize=1024)
    def whole(cls, sizes: tuple[int, ...]) -> Self:
        """One group of every place."""
        return cls(sizes, tuple(np.arange(size)[None] for size in sizes), None)

    @classmethod
    def of(cls, sizes: tuple[int, ...], places: Ints) -> Self:
        """Groups given as a row of places each, in the order of their group ranks."""
        coordinates = _coordinates(places, sizes)
        if (
            len(places) == 1
            and places.size <= 64
            and prod(len(set(c[0].tolist())) for c in coordinates) != places.size
        ):
            return cls(sizes, None, places)  # A quick answer, since there may be thousands of small groups.
        tables = tuple(map(_table, coordinates))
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
        """One group's own grid, with what it gets of the cluster's nominal rates."""
        last = self._last_shape
        if last is None or last[0] is not cluster:
            last = self._last_shape = cluster, self._shape(cluster)
        return last[1]

    def _shape(self, cluster: Cluster) -> Shape:
        if self.tables is None:
            shape = uneven_shape(cluster, self.levels, self.group_ranks, self._spread)
            first = port_level(cluster.levels, max(self.levels, default=0))
            cards = self._rank_cards(first, cluster.levels[first].nics)
            levels = self.whole(self.sizes).shape(cluster).axes
            return replace(
                shape, cards=cards, domains=domains_of(cluster), levels=levels, places=self._first_places
            )
        return grid_shape(cluster, self.tables, self._card_use)

    @cached_property
    def _first_places(self) -> bytes:
        return self.places[:1].astype(np.int64).tobytes()

    def _card_use(self, level: int, nics: int) -> CardUse:
        """How sub-grids use the `nics` cards of a unit inside this level."""
        if (level, nics) not in self._card_uses:
            places = places_in(self.sizes[:level], (self.tables or ())[:level])
            by_group = places.reshape(prod(places.shape[:level]), -1)
            self._card_uses[level, nics] = card_use(by_group * nics // prod(self.sizes[:level]))
        return self._card_uses[level, nics]

    def _rank_cards(self, level: int, nics: int | None) -> bytes:
        """The unit inside this level, and the card in it, of each of the first group's ranks."""
        if (level, nics) not in self._cards:
            ranks = prod(self.sizes[:level])
            nodes, within = np.divmod(self.places[0].astype(np.int64), ranks)
            self._cards[level, nics] = nodes.tobytes() + (within * (nics or ranks) // ranks).tobytes()
        return self._cards[level, nics]

    def _spread(self, level: int) -> Spread:
        """How the group that reaches the most units inside this level is spread over them."""
        if level not in self._spreads:
            units = np.sort(self.places // prod(self.sizes[:level]))
            widest = units[np.count_nonzero(np.diff(units), axis=1).argmax()]
            self._spreads[level] = Counter(np.unique(widest, return_counts=True)[1].tolist())
        return self._spreads[level]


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

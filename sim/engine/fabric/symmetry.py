"""The lines in which a step runs, and the few places whose transfers stand for all of them."""

from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sim.base.types import Floats, Ints
from sim.collectives.patterns import AllPairs, Pairs, Pattern, Periodic, Shift
from sim.engine.clocks import Clock, simplest
from sim.engine.fabric.grid import ROUTE_CACHE, Fabric
from sim.engine.fabric.links import Fold, LinkKind
from sim.groups.placement import Placement, places_in


class Span:
    """The lines of a placement along some axes of its shape, as dimensions of its grid."""

    def __init__(self, fabric: Fabric, placement: Placement, axes: range, via: int | None) -> None:
        self.fabric, self.placement = fabric, placement
        grid = self.grid = placement.grid
        self.dims = slice(len(grid) - axes.stop, len(grid) - axes.start)
        self.length = prod(grid[self.dims])
        self.levels = placement.levels_along(axes)
        self.via, taken = via, self.levels if via is None else (via,)
        self.kinds, self.faulty = fabric.kinds_on(taken), fabric.is_faulty(taken)
        self.has_common_links = fabric.relays(self.levels) or any(kind.unit > 1 for kind in self.kinds)
        """Whether a link can carry transfers that have no rank in common."""
        self._slowdowns: dict[LinkKind, Floats] = {}
        self._folded: dict[tuple[int, ...], tuple[Ints, Fold]] = {}
        self._unfolded_levels = max((kind.unfolded_levels for kind in self.kinds), default=0)

    def merged(self, shape: tuple[int, ...], length: int = -1) -> tuple[int, ...]:
        """The shape with one dimension in place of the line's."""
        return (*shape[: self.dims.start], length, *shape[self.dims.stop :])

    def lines(self, clock: Clock, dims: tuple[int, ...]) -> Floats:
        """The clock with one dimension for the line, which is written out over `dims`."""
        if isinstance(clock, float):
            clock = np.full((1,) * len(self.grid), clock)
        shape = clock.shape
        if shape[self.dims] != dims:
            clock = np.broadcast_to(clock, (*shape[: self.dims.start], *dims, *shape[self.dims.stop :]))
        return clock.reshape(self.merged(shape))

    def clock(self, lines: Floats, dims: tuple[int, ...]) -> Clock:
        """The inverse of `lines`."""
        shape, axis = lines.shape, self.dims.start
        return simplest(lines.reshape(*shape[:axis], *dims, *shape[axis + 1 :]))

    def by_position(self, lines: NDArray[Any]) -> NDArray[Any]:
        """The lines with a row for each position, and a column for each line."""
        return np.moveaxis(lines, self.dims.start, 0).reshape(self.length, -1)

    def slowdown(self, kind: LinkKind) -> float | Floats:
        """How many times slower each rank's own links of this kind are, shaped like the grid."""
        if kind.slowdown is None:
            return 1.0
        if kind not in self._slowdowns:
            self._slowdowns[kind] = kind.slowdown[self.placement.places]
        return self._slowdowns[kind]

    def folded(self, pattern: Pattern) -> tuple[Ints, Fold]:
        """The fewest places that stand for all in this pattern."""
        cycles = self._cycles(pattern)
        if (key := tuple(cycles)) not in self._folded:
            self._folded[key] = self._fold(cycles)
        return self._folded[key]

    def equivalent(self, pattern: Pattern) -> Pattern:
        """One pattern for all that load healthy links alike, so that n distances are not routed n times."""
        tables, topology = self.placement.tables, self.fabric.topologies[self.levels[-1]]
        if tables is None or topology.relays or not isinstance(pattern, Shift) or len(pattern.distances) > 1:
            return pattern
        unit = self.length // tables[self.levels[-1]].shape[1]
        distance = pattern.distances[0] % self.length
        if not unit <= distance <= self.length - unit:
            return pattern
        # Through a switch, only a change of rail depends on the distance.
        on_rails = prod(
            tables[at].shape[1] for at in self.levels if at < self.fabric.rail_levels(self.levels[-1])
        )
        return Shift((unit + distance % (on_rails if topology.switched else unit),))

    def ring_hops(self, pattern: Pattern) -> int:
        """For a shift round a whole ring, how many transfers cross each link that it uses. Otherwise 0."""
        level = self.levels[0]
        is_whole_ring = self.fabric.topologies[level].relays and self.length == self.fabric.sizes[level]
        if len(self.levels) > 1 or not is_whole_ring or type(pattern) is not Shift or pattern.distances[1:]:
            return 0
        return min(pattern.distances[0] % self.length, -pattern.distances[0] % self.length)

    def _cycles(self, pattern: Pattern) -> dict[int, int]:
        """The levels along which the pattern looks the same from every member, and their member counts."""
        tables = self.placement.tables
        if tables is None or isinstance(pattern, Pairs):
            return {}
        cycles = {}
        for level in reversed(self.levels):
            members = tables[level].shape[1]
            if self.fabric.topologies[level].relays and members < self.fabric.sizes[level]:
                break
            if level < self._unfolded_levels:
                break
            if isinstance(pattern, Periodic) and self.length // members % pattern.period:
                break
            cycles[level] = members
            if not isinstance(pattern, AllPairs):  # A carry breaks the symmetry of the inner levels.
                break
        return cycles

    def _fold(self, cycles: dict[int, int]) -> tuple[Ints, Fold]:
        tables, copies = [], []
        for level, table in enumerate(self.placement.tables or ()):
            if level in cycles:
                kept = np.arange(cycles[level])[None]
            elif level < self._unfolded_levels:
                kept = table
            elif level not in self.levels:
                kept = table[:1, :1]
            else:  # Groups on one level share its links only where transfers pass through other members.
                kept = table if self.fabric.topologies[level].relays else table[:1]
            tables.append(kept)
            copies.append(table.size if level in cycles else table.size // kept.size)
        return places_in(self.fabric.sizes, tuple(tables)), Fold(cycles, tuple(copies))


def span_of(fabric: Fabric, placement: Placement, axes: range, via: int | None = None) -> Span:
    key = (Span, fabric, placement, axes, via)
    span: Span | None = ROUTE_CACHE.get(key)
    if span is None:
        span = Span(*key[1:])
        ROUTE_CACHE.keep(key, span, 32 * (fabric.places if span.faulty else span.length))
    return span

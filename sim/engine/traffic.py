"""What a pattern costs on a placement, per byte and before nominal rates. Symmetry keeps it small."""

from math import prod
from typing import NamedTuple

import numpy as np

from sim.base.cache import Cache
from sim.base.units import MIB
from sim.cluster.topologies import Floats, Ints
from sim.collectives.patterns import AllPairs, Pairs, Pattern, Shift
from sim.engine.clocks import Clock, simplest
from sim.engine.network import Wiring
from sim.engine.routes import Crossings, Fold, refuse_past_limit, route
from sim.groups.placement import Placement, places_in


class Leg(NamedTuple):
    """A step's use of one level. An array has an entry per transfer; a float holds for them all."""

    level: int
    crossed: float | Floats
    load: float | Floats
    """Of the transfer's most loaded link on this level, as in `Crossings`."""
    own_load: float
    uplink_load: float
    """The greatest loads on ranks' own links, which faults slow, and on uplinks, which they do not."""


class Span:
    """The lines of a placement along some axes of its shape, as dimensions of its grid."""

    def __init__(self, wiring: Wiring, placement: Placement, axes: range) -> None:
        self.wiring, self.placement = wiring, placement
        grid = self.grid = placement.grid
        self.dims = slice(len(grid) - axes.stop, len(grid) - axes.start)
        self.length = prod(grid[self.dims])
        self.levels = placement.levels_along(axes)
        self._slowdowns: dict[int, Floats] = {}
        self._folded: dict[type, tuple[Ints, Fold]] = {}
        self.faulty = any(wiring.slowdowns[level] is not None for level in self.levels)

    def merged(self, shape: tuple[int, ...], length: int = -1) -> tuple[int, ...]:
        """The shape with one dimension in place of the line's."""
        return (*shape[: self.dims.start], length, *shape[self.dims.stop :])

    def lines(self, clock: Clock, dims: tuple[int, ...]) -> Floats:
        """The clock with one dimension for the line, which is spelt out over `dims`."""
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

    def slowdown(self, level: int) -> Floats:
        """Each rank's own slowdown on a level, shaped like the grid."""
        if level not in self._slowdowns:
            known, places = self.wiring.slowdowns[level], self.placement.places
            self._slowdowns[level] = np.ones(places.shape) if known is None else known[places]
        return self._slowdowns[level]

    def folded(self, pattern: Pattern) -> tuple[Ints, Fold]:
        """The fewest places that stand for all in this pattern."""
        if type(pattern) not in self._folded:
            self._folded[type(pattern)] = _folded_places(self, pattern)
        return self._folded[type(pattern)]

    def cycles(self, pattern: Pattern) -> dict[int, int]:
        """The levels along which the pattern looks the same from every member, and their member counts."""
        tables = self.placement.tables
        if tables is None or isinstance(pattern, Pairs):
            return {}
        cycles = {}
        for level in reversed(self.levels):
            members = tables[level].shape[1]
            if self.wiring.topologies[level].relays and members < self.wiring.sizes[level]:
                break
            cycles[level] = members
            if isinstance(pattern, Shift):  # A carry breaks the symmetry of the inner levels.
                break
        return cycles

    def equivalent(self, pattern: Pattern) -> Pattern:
        """One pattern for all that load healthy links alike, so that n distances are not routed n times."""
        tables, topology = self.placement.tables, self.wiring.topologies[self.levels[-1]]
        if tables is None or topology.relays or not isinstance(pattern, Shift) or len(pattern.distances) > 1:
            return pattern
        unit = self.length // tables[self.levels[-1]].shape[1]
        distance = pattern.distances[0] % self.length
        if not unit <= distance <= self.length - unit:
            return pattern
        return Shift((unit if topology.switched else unit + distance % unit,))


class Traffic:
    """The transfers of a pattern. Folded, only the first `senders` positions of one line are routed."""

    def __init__(self, span: Span, pattern: Pattern, folded: bool) -> None:
        self.span, self.pattern = span, pattern
        self.fold: Fold | None
        places, self.fold = span.folded(pattern) if folded else (span.placement.places, None)
        self.lines = places.reshape(span.merged(places.shape))
        self.senders = span.length // prod(self.fold.cycles.values()) if self.fold else span.length
        if isinstance(pattern, AllPairs):
            refuse_past_limit(places.size // span.length * self.senders * (span.length - 1))
        self.sources, self.targets = pattern.transfers(span.length, self.senders)
        self.shape = span.merged(places.shape, len(self.sources))
        self.legs = self._legs()
        self._indices: tuple[tuple[int, ...], tuple[Ints, Ints]] | None = None
        alike = all(isinstance(value, float) for leg in self.legs for value in (leg.crossed, leg.load))
        self.even = alike and (not isinstance(pattern, Pairs) or pattern.involves_all(span.length))
        """Whether every rank takes as long as every other."""

    def crossings(self) -> list[Crossings]:
        """Transfers are numbered as the entries of an array of `self.shape`."""
        sources, targets = self.ends_in(self.lines)
        return list(route(self.span.wiring, self.span.levels, sources, targets, self.fold))

    def ends_in(self, lines: Ints) -> tuple[Ints, Ints]:
        """What `lines` holds at each transfer's source and at its target."""
        axis = self.span.dims.start
        return lines.take(self.sources, axis).ravel(), lines.take(self.targets, axis).ravel()

    def indices_in(self, shape: tuple[int, ...]) -> tuple[Ints, Ints]:
        """The flat index of each transfer's source and target, in an array of lines of this shape."""
        if self._indices is None or self._indices[0] != shape:
            self._indices = shape, self.ends_in(np.arange(prod(shape)).reshape(shape))
        return self._indices[1]

    def _legs(self) -> list[Leg]:
        loads: dict[int, Floats] = {}
        peaks: dict[int, list[float]] = {}
        for level, transfer, _, load, is_uplink in self.crossings():
            np.maximum.at(loads.setdefault(level, np.zeros(prod(self.shape))), transfer, load)
            peak = peaks.setdefault(level, [0.0, 0.0])
            peak[is_uplink] = max(peak[is_uplink], float(load.max()))
        return [
            Leg(level, self._compact(np.sign(load)), self._compact(load), *peaks[level])
            for level, load in loads.items()
        ]

    def _compact(self, values: Floats) -> float | Floats:
        return float(values[0]) if (values == values[0]).all() else values.reshape(self.shape)


def _folded_places(span: Span, pattern: Pattern) -> tuple[Ints, Fold]:
    tables, cycles = [], span.cycles(pattern)
    for level, table in enumerate(span.placement.tables or ()):
        if level in cycles:
            tables.append(np.arange(cycles[level])[None])
        elif level not in span.levels:
            tables.append(table[:1, :1])
        else:  # Groups on one level share its links only where transfers pass through other members.
            tables.append(table if span.wiring.topologies[level].relays else table[:1])
    copies = tuple(
        whole.size if level in cycles else whole.size // kept.size
        for level, (whole, kept) in enumerate(zip(span.placement.tables or (), tables, strict=True))
    )
    return places_in(span.wiring.sizes, tuple(tables)), Fold(cycles, copies)


_SPANS: Cache[tuple[Wiring, Placement, range], Span] = Cache(128 * MIB)
_TRAFFIC: Cache[tuple[Span, Pattern, bool], Traffic] = Cache(256 * MIB)


def span_of(wiring: Wiring, placement: Placement, axes: range) -> Span:
    key = (wiring, placement, axes)
    if (span := _SPANS.get(key)) is None:
        span = Span(wiring, placement, axes)
        _SPANS.keep(key, span, 32 * (wiring.places if span.faulty else span.length))
    return span


def traffic_of(span: Span, pattern: Pattern, folded: bool) -> Traffic:
    """Folded traffic is that of healthy links. Only sub-grids can be folded."""
    key = (span, span.equivalent(pattern) if folded else pattern, folded)
    if (traffic := _TRAFFIC.get(key)) is None:
        traffic = Traffic(*key)
        _TRAFFIC.keep(
            key, traffic, 16 * (len(traffic.sources) + prod(traffic.shape) * (1 + len(traffic.legs)))
        )
    return traffic


def folds(span: Span, pattern: Pattern) -> bool:
    """Whether a few transfers stand for all.

    Under faults they still do if each crosses one level directly: it has the worse of its ends' slowdowns.
    """
    if span.placement.tables is None or not span.faulty:
        return span.placement.tables is not None
    if isinstance(pattern, Pairs) or span.wiring.topologies[span.levels[-1]].relays:
        return False
    if len(span.levels) == 1 or isinstance(pattern, AllPairs):
        return len(span.levels) == 1
    traffic = traffic_of(span, pattern, folded=True)
    return traffic.even and [leg.level for leg in traffic.legs] == span.levels[-1:]

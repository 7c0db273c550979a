"""Who may be using which links, so that work with no rival can pass in a single event."""

from array import array
from collections import defaultdict
from collections.abc import Iterator
from functools import reduce
from operator import or_

import numpy as np
from simpy import Process

from sim.cluster.topologies import Ints
from sim.engine.network import Wiring
from sim.groups.placement import Placement

_FEW_RANKS = 64


class Footprint:
    """The placements that some work uses. Sets of footprints are bit masks."""

    __slots__ = ("bit", "claims", "compared", "placements", "rivals", "units")

    def __init__(self, index: int, placements: frozenset[Placement], units: set[tuple[int, int]]) -> None:
        """`units` lists those whose links it may use, by level and number, unless they are too many."""
        self.bit, self.placements, self.units = 1 << index, placements, units
        self.compared = self.rivals = 0
        self.claims: list[Claim] = []


class Claim:
    __slots__ = ("footprint", "owner", "sleeper")

    def __init__(self, footprint: Footprint, owner: object, sleeper: Process | None) -> None:
        self.footprint, self.owner, self.sleeper = footprint, owner, sleeper


class Claims:
    """A false alarm costs speed only: `Links` decides what is really shared."""

    def __init__(self, wiring: Wiring) -> None:
        self._wiring = wiring
        self._by_placements: dict[frozenset[Placement], Footprint] = {}
        self._footprints: list[Footprint] = []
        self._firsts, self._lasts = array("q"), array("q")
        self._users: dict[tuple[int, int], int] = defaultdict(int)
        self._claimed = self._unlisted = 0

    def footprint(self, placements: frozenset[Placement]) -> Footprint:
        if placements not in self._by_placements:
            new = Footprint(len(self._footprints), placements, self._units_of(placements))
            self._by_placements[placements] = new
            self._footprints.append(new)
            self._unlisted |= 0 if new.units else new.bit
            for unit in new.units:
                self._users[unit] |= new.bit
            self._firsts.append(min(placement.reach.start for placement in placements))
            self._lasts.append(max(placement.reach.stop for placement in placements) - 1)
        return self._by_placements[placements]

    def rivals(self, footprint: Footprint, owner: object) -> list[Claim]:
        """Others' claims that may share a link with the footprint."""
        if self._claimed & ~footprint.compared:
            self._compare(footprint)
        if not (near := self._claimed & footprint.rivals):
            return []
        return [claim for other in self._among(near) for claim in other.claims if claim.owner is not owner]

    def add(self, footprint: Footprint, owner: object, sleeper: Process | None = None) -> Claim:
        """`sleeper` is interrupted when a rival appears."""
        claim = Claim(footprint, owner, sleeper)
        footprint.claims.append(claim)
        self._claimed |= footprint.bit
        return claim

    def drop(self, claim: Claim) -> None:
        claim.footprint.claims.remove(claim)
        if not claim.footprint.claims:
            self._claimed ^= claim.footprint.bit

    def _compare(self, footprint: Footprint) -> None:
        new = self._claimed & ~footprint.compared
        for other in self._among(new & self._near(footprint)):
            if any(
                self._may_share(ours, theirs) for ours in footprint.placements for theirs in other.placements
            ):
                footprint.rivals |= other.bit
                other.rivals |= footprint.bit
            other.compared |= footprint.bit
        footprint.compared |= new

    def _near(self, footprint: Footprint) -> int:
        """All footprints that could be its rivals, found without visiting each."""
        index = footprint.bit.bit_length() - 1
        near = (np.array(self._firsts) <= self._lasts[index]) & (np.array(self._lasts) >= self._firsts[index])
        users = reduce(or_, map(self._users.__getitem__, footprint.units), self._unlisted)
        return int.from_bytes(np.packbits(near, bitorder="little"), "little") & (
            users if footprint.units else -1
        )

    def _among(self, mask: int) -> Iterator[Footprint]:
        while mask:
            footprint = self._footprints[mask.bit_length() - 1]
            mask ^= footprint.bit
            yield footprint

    def _units_of(self, placements: frozenset[Placement]) -> set[tuple[int, int]]:
        if sum(each.size for each in placements) > _FEW_RANKS or any(map(self._detours, placements)):
            return set()
        return {
            (level, unit)
            for each in placements
            for level in each.levels
            for unit in (each.cohort.places // self._unit(level)).tolist()
        }

    def _unit(self, level: int, detours: bool = False) -> int:
        """How many consecutive places have links of this level in common."""
        wiring = self._wiring
        if detours or wiring.topologies[level].relays:
            return wiring.strides[level] * wiring.sizes[level]
        return wiring.strides[level] if wiring.oversubscriptions[level] > 1 else 1

    def _detours(self, placement: Placement) -> bool:
        """Whether a route that goes level by level may pass through ranks outside the groups."""
        topologies = self._wiring.topologies
        return placement.tables is None and not all(topologies[at].switched for at in placement.levels[1:])

    def _may_share(self, first: Placement, second: Placement) -> bool:
        for level in set(first.levels) & set(second.levels):
            if first is second:
                return True
            unit = self._unit(level, self._detours(first) or self._detours(second))
            if not len(first.cohort.coarsened(unit).common(second.cohort.coarsened(unit))):
                continue
            by_pairs = (
                unit == 1 and first.tables and second.tables and not self._wiring.topologies[level].switched
            )
            if not by_pairs or _have_a_common_pair(first, second, level):
                return True
        return False


def _have_a_common_pair(first: Placement, second: Placement, level: int) -> bool:
    """Whether two members of the level are in one group of both. Those of tp and dp in a mesh are not."""
    ours: Ints = (first.tables or ())[level]
    theirs: Ints = (second.tables or ())[level]
    _, here, there = np.intersect1d(ours, theirs, return_indices=True)
    rows = here // ours.shape[1] * len(theirs) + there // theirs.shape[1]
    return len(np.unique(rows)) < len(rows)

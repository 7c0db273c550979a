"""Who may be using which links, so that work with no competitor can pass in a single event."""

from array import array
from collections import defaultdict
from collections.abc import Iterator
from functools import reduce
from operator import or_

import numpy as np
from simpy import Process

from sim.engine.fabric.grid import Fabric
from sim.engine.fabric.links import LinkKind
from sim.groups.placement import Placement

_FEW_RANKS = 64


class Footprint:
    """The placements that some work uses. Sets of footprints are bit masks."""

    __slots__ = ("bit", "claims", "compared", "competitors", "placements", "units")

    def __init__(
        self, index: int, placements: frozenset[Placement], units: set[tuple[LinkKind, int]]
    ) -> None:
        """`units` lists those whose links it may use, by kind and number, unless they are too many."""
        self.bit, self.placements, self.units = 1 << index, placements, units
        self.compared = self.competitors = 0
        self.claims: list[Claim] = []


class Claim:
    __slots__ = ("footprint", "owner", "sleeper")

    def __init__(self, footprint: Footprint, owner: object, sleeper: Process | None) -> None:
        self.footprint, self.owner, self.sleeper = footprint, owner, sleeper


class ConflictIndex:
    """A false alarm costs speed only: `FairShare` decides what is really shared."""

    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric
        self._by_placements: dict[frozenset[Placement], Footprint] = {}
        self._footprints: list[Footprint] = []
        self._firsts, self._lasts = array("q"), array("q")
        self._users: dict[tuple[LinkKind, int], int] = defaultdict(int)
        self._claimed = self._unlisted = 0

    def footprint(self, placements: frozenset[Placement]) -> Footprint:
        if placements not in self._by_placements:
            new = Footprint(len(self._footprints), placements, self._units_of(placements))
            self._by_placements[placements] = new
            self._footprints.append(new)
            self._unlisted |= 0 if new.units else new.bit
            for unit in new.units:
                self._users[unit] |= new.bit
            extents = [self._fabric.extent(placement) for placement in placements]
            self._firsts.append(min(extent.start for extent in extents))
            self._lasts.append(max(extent.stop for extent in extents) - 1)
        return self._by_placements[placements]

    def competitors(self, footprint: Footprint, owner: object) -> list[Claim]:
        """Others' claims that may share a link with the footprint."""
        if self._claimed & ~footprint.compared:
            self._compare(footprint)
        if not (near := self._claimed & footprint.competitors):
            return []
        return [claim for other in self._among(near) for claim in other.claims if claim.owner is not owner]

    def add(self, footprint: Footprint, owner: object, sleeper: Process | None = None) -> Claim:
        """`sleeper` is interrupted when a competitor appears."""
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
                self._fabric.may_share(ours, theirs)
                for ours in footprint.placements
                for theirs in other.placements
            ):
                footprint.competitors |= other.bit
                other.competitors |= footprint.bit
            other.compared |= footprint.bit
        footprint.compared |= new

    def _near(self, footprint: Footprint) -> int:
        """All footprints that could be its competitors, found without visiting each."""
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

    def _units_of(self, placements: frozenset[Placement]) -> set[tuple[LinkKind, int]]:
        if sum(each.size for each in placements) > _FEW_RANKS:
            return set()
        units = [self._fabric.units(each) for each in placements]
        return set() if None in units else set().union(*filter(None, units))

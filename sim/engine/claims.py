"""Who may be using which links, so that work with no rival can pass in a single event."""

from array import array
from collections.abc import Iterator

import numpy as np
from simpy import Process

from sim.cluster.topologies import Ints
from sim.engine.network import Wiring
from sim.groups.placement import Placement


class Footprint:
    """The placements that some work uses. Sets of footprints are bit masks."""

    __slots__ = ("bit", "claims", "compared", "placements", "rivals")

    def __init__(self, index: int, placements: frozenset[Placement]) -> None:
        self.bit, self.placements = 1 << index, placements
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
        self._claimed = 0

    def footprint(self, placements: frozenset[Placement]) -> Footprint:
        if placements not in self._by_placements:
            self._by_placements[placements] = Footprint(len(self._footprints), placements)
            self._footprints.append(self._by_placements[placements])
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
        index = footprint.bit.bit_length() - 1
        near = (np.array(self._firsts) <= self._lasts[index]) & (np.array(self._lasts) >= self._firsts[index])
        new = self._claimed & ~footprint.compared
        for other in self._among(new & int.from_bytes(np.packbits(near, bitorder="little"), "little")):
            if any(
                self._may_share(ours, theirs) for ours in footprint.placements for theirs in other.placements
            ):
                footprint.rivals |= other.bit
                other.rivals |= footprint.bit
            other.compared |= footprint.bit
        footprint.compared |= new

    def _among(self, mask: int) -> Iterator[Footprint]:
        while mask:
            footprint = self._footprints[mask.bit_length() - 1]
            mask ^= footprint.bit
            yield footprint

    def _may_share(self, first: Placement, second: Placement) -> bool:
        wiring = self._wiring
        for level in set(first.levels) & set(second.levels):
            topology, stride = wiring.topologies[level], wiring.strides[level]
            if first is second:
                return True
            if topology.relays or first.tables is None or second.tables is None:
                unit = stride * wiring.sizes[level]  # Routes may pass through ranks outside the groups.
            elif wiring.oversubscriptions[level] > 1:
                unit = stride
            else:
                unit = 1
            if not len(first.cohort.coarsened(unit).common(second.cohort.coarsened(unit))):
                continue
            if unit > 1 or topology.switched or _have_a_common_pair(first, second, level):
                return True
        return False


def _have_a_common_pair(first: Placement, second: Placement, level: int) -> bool:
    """Whether two members of the level are in one group of both. Those of tp and dp in a mesh are not."""
    ours: Ints = (first.tables or ())[level]
    theirs: Ints = (second.tables or ())[level]
    _, here, there = np.intersect1d(ours, theirs, return_indices=True)
    rows = here // ours.shape[1] * len(theirs) + there // theirs.shape[1]
    return len(np.unique(rows)) < len(rows)

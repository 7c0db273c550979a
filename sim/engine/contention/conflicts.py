"""Who may be using which links, so that work with no competitor can pass in a single event."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import reduce
from operator import or_
from typing import cast

import numpy as np

from sim.engine.fabric.links import LinkKind
from sim.engine.graph import Collective, Program, parts_of
from sim.engine.network import Network
from sim.groups.cohort import Cohort
from sim.groups.placement import Placement

_FEW_RANKS = 64

OneWay = tuple[Cohort, Cohort]
"""The senders and the receivers, where work is one send through switches in each pair of ranks."""


class Footprint:
    """The placements that some work uses. Sets of footprints are bit masks."""

    __slots__ = ("bit", "claims", "compared", "competitors", "one_way", "placements", "sleepers", "units")

    def __init__(
        self, index: int, placements: frozenset[Placement], units: set[tuple[LinkKind | None, int]]
    ) -> None:
        """`units` lists those whose links it may use, by kind and number, unless they are too many."""
        self.bit, self.placements, self.units = 1 << index, placements, units
        self.compared = self.competitors = 0
        self.one_way: OneWay | None = None
        self.claims: dict[Claim, None] = {}
        self.sleepers: dict[Claim, None] = {}


class Claim:
    """Running work that may use the links of a footprint."""

    __slots__ = ("footprint", "owner", "wake")

    def __init__(self, footprint: Footprint, owner: object, wake: Callable[[], None] | None) -> None:
        self.footprint, self.owner, self.wake = footprint, owner, wake


class ConflictIndex:
    """Finds work that may want the same links, or the same ranks' local engines.

    A false alarm costs speed only: `FairShare` decides what is really shared.
    """

    def __init__(self, network: Network) -> None:
        self._fabric, self._share_engines = network.fabric, network.has_local_costs
        self._by_program: dict[Program, Footprint | None] = {}
        self._by_placements: dict[tuple[frozenset[Placement], OneWay | None], Footprint] = {}
        self._footprints: list[Footprint] = []
        self._firsts, self._lasts = array("q"), array("q")
        self._users: dict[tuple[LinkKind | None, int], int] = defaultdict(int)
        self._claimed = self._unlisted = self._sleepers = 0

    def footprint_of(self, program: Program) -> Footprint | None:
        """`None` if the program has no collective."""
        if program not in self._by_program:
            parts = filter(None, map(self.footprint_of, parts_of(program)))
            own = [program.placement] if isinstance(program, Collective) else []
            placements = frozenset(own).union(*(part.placements for part in parts))
            self._by_program[program] = (
                self.footprint(placements, self._one_way(program)) if placements else None
            )
        return self._by_program[program]

    def _one_way(self, program: Program) -> OneWay | None:
        if not isinstance(program, Collective) or self._share_engines:
            return None
        placement, pairs, fabric = program.placement, program.schedule.request.pairs, self._fabric
        is_direct = all(fabric.topologies[at].switched for at in placement.levels) and not fabric.relays(
            placement.levels
        )
        if placement.group_ranks != 2 or not pairs or pairs[1:] or not is_direct:
            return None
        senders, receivers = (Cohort(np.sort(placement.places.reshape(-1, 2)[:, end])) for end in pairs[0])
        return senders, receivers

    def footprint(self, placements: frozenset[Placement], one_way: OneWay | None = None) -> Footprint:
        if (key := (placements, one_way)) not in self._by_placements:
            new = Footprint(len(self._footprints), placements, self._units_of(placements))
            self._by_placements[key], new.one_way = new, one_way
            self._footprints.append(new)
            self._unlisted |= 0 if new.units else new.bit
            for unit in new.units:
                self._users[unit] |= new.bit
            extents = [self._fabric.extent(placement) for placement in placements]
            self._firsts.append(min(extent.start for extent in extents))
            self._lasts.append(max(extent.stop for extent in extents) - 1)
        return self._by_placements[key]

    def has_competitor(self, footprint: Footprint, owner: object) -> bool:
        """Whether another owner's claim may share a link with the footprint."""
        if self._claimed & ~footprint.compared:
            self._compare(footprint)
        near = self._claimed & footprint.competitors
        while near:
            other = self._footprints[near.bit_length() - 1]
            for claim in other.claims:
                if claim.owner is not owner:
                    return True
            near ^= other.bit
        return False

    def wake_competitors(self, footprint: Footprint, owner: object) -> None:
        """Drop the claims of the competitors that took themselves to be alone, and tell them."""
        if self._sleepers and self.has_competitor(footprint, owner):
            near = self._among(self._claimed & footprint.competitors)
            for claim in [claim for other in near for claim in other.sleepers if claim.owner is not owner]:
                self.drop(claim)
                cast(Callable[[], None], claim.wake)()

    def add(self, footprint: Footprint, owner: object, wake: Callable[[], None] | None = None) -> Claim:
        """`wake` is called when a competitor appears."""
        claim = Claim(footprint, owner, wake)
        if wake:
            footprint.sleepers[claim] = None
            self._sleepers += 1
        footprint.claims[claim] = None
        self._claimed |= footprint.bit
        return claim

    def drop(self, claim: Claim) -> None:
        del claim.footprint.claims[claim]
        if claim.wake:
            del claim.footprint.sleepers[claim]
            self._sleepers -= 1
        if not claim.footprint.claims:
            self._claimed ^= claim.footprint.bit

    def _compare(self, footprint: Footprint) -> None:
        new = self._claimed & ~footprint.compared
        for other in self._among(new & self._near(footprint)):
            if not self._pass_each_other(footprint, other) and any(
                self._may_meet(ours, theirs) for ours in footprint.placements for theirs in other.placements
            ):
                footprint.competitors |= other.bit
                other.competitors |= footprint.bit
            other.compared |= footprint.bit
        footprint.compared |= new

    def _pass_each_other(self, first: Footprint, second: Footprint) -> bool:
        """Whether two sends leave by different links and arrive by different ones, as in a pipeline."""
        if not (first.one_way and second.one_way):
            return False
        units = {kind.unit for each in first.placements for kind in self._fabric.kinds_on(each.levels)}
        return not any(
            len(ours.coarsened(unit).common(theirs.coarsened(unit)))
            for unit in units
            for ours, theirs in zip(first.one_way, second.one_way, strict=True)
        )

    def _may_meet(self, first: Placement, second: Placement) -> bool:
        if self._share_engines and (first is second or len(first.cohort.common(second.cohort))):
            return True
        return self._fabric.may_share(first, second)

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

    def _units_of(self, placements: frozenset[Placement]) -> set[tuple[LinkKind | None, int]]:
        if sum(each.size for each in placements) > _FEW_RANKS:
            return set()
        units = [self._fabric.units(each) for each in placements]
        ranks = [each.cohort.places.tolist() for each in placements if self._share_engines]
        engines = [{(None, place) for place in places} for places in ranks]
        return set() if None in units else set().union(*filter(None, units), *engines)

"""Who may be using which links, so that work with no rival can pass in a single event."""

import numpy as np
from simpy import Process

from sim.cluster.topologies import Ints
from sim.engine.network import Wiring
from sim.groups.placement import Placement


class Claim:
    __slots__ = ("owner", "placements", "sleeper")

    def __init__(self, owner: object, placements: int, sleeper: Process | None) -> None:
        self.owner, self.placements, self.sleeper = owner, placements, sleeper


class Claims:
    """Sets of placements are bit masks. A false alarm costs speed only: `Links` decides what is shared."""

    def __init__(self, wiring: Wiring) -> None:
        self._wiring = wiring
        self._bits: dict[Placement, int] = {}
        self._rivals: dict[int, int] = {}
        self._apart: dict[int, int] = {}
        self._placements: list[Placement] = []
        self._claims: dict[Claim, None] = {}  # Ordered, so that rivals wake in the same order on every run.

    def bit(self, placement: Placement) -> int:
        if placement not in self._bits:
            self._bits[placement] = 1 << len(self._placements)
            self._placements.append(placement)
        return self._bits[placement]

    def rivals(self, owner: object, mask: int) -> list[Claim]:
        """Others' claims that may share a link with these placements."""
        apart = self._apart.get(mask, 0)
        return [
            claim
            for claim in self._claims
            if claim.placements & ~apart and claim.owner is not owner and self._clash(mask, claim.placements)
        ]

    def add(self, owner: object, mask: int, sleeper: Process | None = None) -> Claim:
        """`sleeper` is interrupted when a rival appears."""
        claim = Claim(owner, mask, sleeper)
        self._claims[claim] = None
        return claim

    def drop(self, claim: Claim) -> None:
        del self._claims[claim]

    def _clash(self, mask: int, other: int) -> bool:
        rivals, apart = self._rivals.get(mask, 0), self._apart.get(mask, 0)
        for index in _indices(other & ~(rivals | apart)):
            theirs = self._placements[index]
            if any(self._may_share(self._placements[ours], theirs) for ours in _indices(mask)):
                self._rivals[mask] = rivals = rivals | 1 << index
            else:
                self._apart[mask] = apart = apart | 1 << index
        return bool(other & rivals)

    def _may_share(self, first: Placement, second: Placement) -> bool:
        wiring = self._wiring
        for level in set(first.levels) & set(second.levels):
            topology, stride = wiring.topologies[level], wiring.strides[level]
            if topology.relays or first.tables is None or second.tables is None:
                unit = stride * wiring.sizes[level]  # Routes may pass through ranks outside the groups.
            elif wiring.oversubscriptions[level] > 1:
                unit = stride
            elif not topology.switched and _no_common_pair(first.tables[level], second.tables[level]):
                continue
            else:
                unit = 1
            if len(first.cohort.coarsened(unit).common(second.cohort.coarsened(unit))):
                return True
        return False


def _no_common_pair(first: Ints, second: Ints) -> bool:
    """Whether no two coordinates lie in one row of both tables, as for tp and dp groups in one mesh."""
    _, here, there = np.intersect1d(first, second, return_indices=True)
    rows = here // first.shape[1] * len(second) + there // second.shape[1]
    return len(np.unique(rows)) == len(rows)


def _indices(mask: int) -> list[int]:
    indices = []
    while mask:
        indices.append(mask.bit_length() - 1)
        mask ^= 1 << indices[-1]
    return indices

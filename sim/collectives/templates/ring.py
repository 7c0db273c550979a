"""Templates in which a member sends only to its neighbours: the ring and the double ring."""

from functools import partial

import numpy as np

from sim.base.errors import refuse_past_limit
from sim.collectives.patterns import Pairs, Pattern, Shift
from sim.collectives.payload import PayloadRoutes
from sim.collectives.templates.rounds import Mode, Round, Rounds, backwards, listed, one_by_one, shifted
from sim.collectives.templates.template import Template

_MAX_LISTED_TRANSFERS = 1 << 22


class Ring(Template):
    """In each of n − 1 steps, every member sends to the next."""

    name = "ring"

    def all_gather_rounds(self, n: int) -> Rounds:
        return [shifted(n, 1, repeats=n - 1)]

    def reduce_scatter_rounds(self, n: int) -> Rounds:
        """These rounds send to the next member too, so that all the ring's traffic goes one way round."""
        return backwards([shifted(n, -1, repeats=n - 1)])

    def gather_rounds(self, n: int) -> Rounds:
        """Every block set moves on by one member in each step, until it is at the root."""
        what, remedy = f"transfers to scatter or gather round a ring of {n:,}", "choose nhr for that level"
        refuse_past_limit(n * (n - 1) // 2, _MAX_LISTED_TRANSFERS, what, remedy, key="algorithm")
        members = np.arange(n)
        return [
            listed(members[1 : n - k], members[: n - k - 1], members[k + 1 :], 1, n, Mode.HAND_OVER)
            for k in range(n - 1)
        ]

    def broadcast_rounds(self, n: int) -> Rounds:
        """The whole vector goes from member to member."""
        source = np.arange(n - 1)
        return [one_by_one(source, source + 1, 0 * source, n, n, Mode.COPY)]

    def peers(self, n: int) -> int:
        return min(n - 1, 2)


class DoubleRing(Ring):
    """Two rings at once, in opposite directions, each with half of every piece."""

    name = "double_ring"

    def all_gather_rounds(self, n: int) -> Rounds:
        return _both_ways(super().all_gather_rounds(n), n)

    def reduce_scatter_rounds(self, n: int) -> Rounds:
        return backwards(self.all_gather_rounds(n))

    def gather_rounds(self, n: int) -> Rounds:
        return _both_ways(super().gather_rounds(n), n)

    def broadcast_rounds(self, n: int) -> Rounds:
        return _both_ways(super().broadcast_rounds(n), n)

    def streams(self, n: int) -> int:
        return min(n - 1, 2)


def _both_ways(rounds: Rounds, n: int) -> Rounds:
    if n == 2:  # Both directions are the same link.
        return rounds
    return [
        one._replace(
            pattern=_mirrored(one.pattern, n),
            block_sets=one.block_sets / 2,
            routes=partial(_halves, one, n),
            sources=2,
            fractional=True,
        )
        for one in rounds
    ]


def _mirrored(pattern: Pattern, n: int) -> Pattern:
    if not isinstance(pattern, Pairs):
        return Shift((1, -1))
    sources, targets = (np.concatenate((ends, -ends % n)) for ends in (pattern.sources, pattern.targets))
    return Pairs(sources, targets)


def _halves(one: Round, n: int, step: int) -> PayloadRoutes:
    source, target, block_sets = (np.concatenate((ahead, -ahead % n)) for ahead in one.routes(step)[:3])
    half = np.repeat([0, 1], len(source) // 2)
    return PayloadRoutes(source, target, block_sets, (half, half + 1, 2))

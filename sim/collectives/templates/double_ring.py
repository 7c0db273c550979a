"""Double ring: two rings at once, in opposite directions, each with half of every piece."""

from functools import partial

import numpy as np

from sim.collectives.load import Cargo
from sim.collectives.patterns import Pairs, Pattern, Shift
from sim.collectives.templates.ring import Ring
from sim.collectives.templates.rounds import Round, Rounds, backwards


class DoubleRing(Ring):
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
            lists=one.lists / 2,
            cargo=partial(_halves, one, n),
            sources=2,
            fractional=True,
        )
        for one in rounds
    ]


def _mirrored(pattern: Pattern, n: int) -> Pattern:
    if not isinstance(pattern, Pairs):
        return Shift((1, -1))
    return Pairs(*(np.concatenate((ends, -ends % n)) for ends in (pattern.sources, pattern.targets)))


def _halves(one: Round, n: int, step: int) -> Cargo:
    source, target, lists = (np.concatenate((ahead, -ahead % n)) for ahead in one.cargo(step)[:3])
    half = np.repeat([0, 1], len(source) // 2)
    return Cargo(source, target, lists, (half, half + 1, 2))

"""Pairwise: n − 1 steps, each straight to another peer."""

import numpy as np

from sim.collectives.templates.rounds import Mode, Rounds, check_steps, one_by_one, shifted
from sim.collectives.templates.template import Template


class Pairwise(Template):
    name = "pairwise"

    def all_gather_rounds(self, n: int) -> Rounds:
        check_steps(n - 1, f"pairwise on {n:,} ranks")
        return [shifted(n, distance) for distance in range(1, n)]

    def gather_rounds(self, n: int) -> Rounds:
        source = np.arange(1, n)
        return [one_by_one(source, 0 * source, source, 1, n, Mode.HAND_OVER)]

    def peers(self, n: int) -> int:
        return n - 1

"""Templates in which every member sends straight to every other: mesh and pairwise."""

import numpy as np

from sim.collectives.patterns import AllPairs
from sim.collectives.payload import PayloadRoutes
from sim.collectives.templates.rounds import Mode, Round, Rounds, check_steps, listed, one_by_one, shifted
from sim.collectives.templates.template import Template


class Mesh(Template):
    """One step, with all peers at once."""

    name = "mesh"
    needs_scratch = True

    def all_gather_rounds(self, n: int) -> Rounds:
        def routes(_: int) -> PayloadRoutes:
            source, target = AllPairs().transfers(n, n)
            return PayloadRoutes(source, target, source)

        return [Round(AllPairs(), 1, routes, sources=n - 1)]

    def gather_rounds(self, n: int) -> Rounds:
        source = np.arange(1, n)
        return [listed(source, 0 * source, source, 1, n, Mode.HAND_OVER)]

    def peers(self, n: int) -> int:
        return n - 1

    def streams(self, n: int) -> int:
        return n - 1


class Pairwise(Template):
    """A step for each of the n − 1 peers."""

    name = "pairwise"

    def all_gather_rounds(self, n: int) -> Rounds:
        check_steps(n - 1, f"pairwise on {n:,} ranks")
        return [shifted(n, distance) for distance in range(1, n)]

    def gather_rounds(self, n: int) -> Rounds:
        source = np.arange(1, n)
        return [one_by_one(source, 0 * source, source, 1, n, Mode.HAND_OVER)]

    def peers(self, n: int) -> int:
        return n - 1

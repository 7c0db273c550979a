"""NB, the non-uniform Bruck algorithm: as many steps as NHR, all in one direction."""

from sim.collectives.templates.nhr import Nhr, halving_distances
from sim.collectives.templates.rounds import Rounds, backwards, shifted
from sim.collectives.templates.template import doubling


class Nb(Nhr):
    name = "nb"

    def all_gather_rounds(self, n: int) -> Rounds:
        return [shifted(n, distance, min(distance, n - distance), -1) for distance in doubling(n)]

    def reduce_scatter_rounds(self, n: int) -> Rounds:
        return backwards(halving_distances(n, -1))

"""Templates that take about log₂ n steps on a line of any length n: NHR, NB and the binomial tree."""

import numpy as np

from sim.collectives.templates.rounds import Mode, Rounds, backwards, listed, shifted
from sim.collectives.templates.template import Template, doubling, rounds_of


class Nhr(Template):
    """The non-uniform hierarchical ring: ⌈log₂ n⌉ steps, the largest of them between neighbours."""

    name = "nhr"

    def all_gather_rounds(self, n: int) -> Rounds:
        return _halving_distances(n, 1)

    def peers(self, n: int) -> int:
        return len({way * distance % n for distance in doubling(n) for way in (1, -1)})


def _halving_distances(n: int, way: int) -> Rounds:
    """NHR's all-gather, forwards (1) or backwards (−1) round the line."""
    return [shifted(n, way * d, (n - 1 + d) // (2 * d), -2 * way * d) for d in reversed(doubling(n))]


class Nb(Nhr):
    """The non-uniform Bruck algorithm: as many steps as NHR, all in one direction."""

    name = "nb"

    def all_gather_rounds(self, n: int) -> Rounds:
        return [shifted(n, distance, min(distance, n - distance), -1) for distance in doubling(n)]

    def reduce_scatter_rounds(self, n: int) -> Rounds:
        return backwards(_halving_distances(n, -1))


class Tree(Template):
    """The data goes up and down a binomial tree, in ⌈log₂ n⌉ steps each way."""

    name = "tree"

    def broadcast_rounds(self, n: int) -> Rounds:
        targets = {distance: np.arange(distance, n, 2 * distance) for distance in reversed(doubling(n))}
        return [listed(target - d, target, 0 * target, n, n, Mode.COPY) for d, target in targets.items()]

    def all_gather_rounds(self, n: int) -> Rounds:
        """Block sets go up the tree, and each member is then sent those from outside its own branch."""
        rounds = [one._replace(mode=Mode.COPY) for one in rounds_of(self, "gather", n)]
        for distance in reversed(doubling(n)):
            target = np.arange(distance, n, 2 * distance)
            held = np.minimum(distance, n - target)
            rounds.append(listed(target - distance, target, target + held, n - held, n, Mode.COPY))
        return rounds

    def all_reduce_rounds(self, n: int) -> Rounds:
        return [*rounds_of(self, "reduce", n), *rounds_of(self, "broadcast", n)]

    def peers(self, n: int) -> int:
        return len(doubling(n))

"""Tree: the data goes up and down a binomial tree, in ⌈log₂ n⌉ steps each way."""

import numpy as np

from sim.collectives.templates.rounds import Mode, Rounds, listed
from sim.collectives.templates.template import Template, doubling, rounds_of


class Tree(Template):
    name = "tree"

    def broadcast_rounds(self, n: int) -> Rounds:
        targets = {distance: np.arange(distance, n, 2 * distance) for distance in reversed(doubling(n))}
        return [listed(target - d, target, 0 * target, n, n, Mode.COPY) for d, target in targets.items()]

    def all_gather_rounds(self, n: int) -> Rounds:
        """Lists go up the tree, and each member is then sent those from outside its own branch."""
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

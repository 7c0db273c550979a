"""NHR, the non-uniform hierarchical ring: ⌈log₂ n⌉ steps for any n, the largest between neighbours."""

from sim.collectives.templates.rounds import Rounds, shifted
from sim.collectives.templates.template import Template, doubling


class Nhr(Template):
    name = "nhr"

    def all_gather_rounds(self, n: int) -> Rounds:
        return halving_distances(n, 1)

    def peers(self, n: int) -> int:
        return len({way * distance % n for distance in doubling(n) for way in (1, -1)})


def halving_distances(n: int, way: int) -> Rounds:
    """NHR's all-gather, forwards (1) or backwards (−1) round the line."""
    return [shifted(n, way * d, (n - 1 + d) // (2 * d), -2 * way * d) for d in reversed(doubling(n))]

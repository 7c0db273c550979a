"""Ring: n − 1 steps, each to the next member."""

import numpy as np

from sim.base.errors import InputError
from sim.collectives.templates.rounds import (
    MAX_LISTED_TRANSFERS,
    Mode,
    Rounds,
    backwards,
    listed,
    one_by_one,
    shifted,
)
from sim.collectives.templates.template import Template


class Ring(Template):
    name = "ring"

    def all_gather_rounds(self, n: int) -> Rounds:
        return [shifted(n, 1, repeats=n - 1)]

    def reduce_scatter_rounds(self, n: int) -> Rounds:
        """To the next member too, so that all the ring's traffic goes one way round."""
        return backwards([shifted(n, -1, repeats=n - 1)])

    def gather_rounds(self, n: int) -> Rounds:
        """Every list moves on by one member in each step, until it is at the root."""
        if n * (n - 1) // 2 > MAX_LISTED_TRANSFERS:
            raise InputError(
                f"a scatter or gather round a ring of {n:,} is past the limit of {MAX_LISTED_TRANSFERS:,} "
                "transfers; choose nhr for that level",
                key="algorithm",
            )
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

"""Mesh: one step, with all peers at once."""

import numpy as np

from sim.collectives.load import Cargo
from sim.collectives.patterns import AllPairs
from sim.collectives.templates.rounds import Mode, Round, Rounds, listed
from sim.collectives.templates.template import Template


class Mesh(Template):
    name = "mesh"
    needs_scratch = True

    def all_gather_rounds(self, n: int) -> Rounds:
        def cargo(_: int) -> Cargo:
            source, target = AllPairs().transfers(n, n)
            return Cargo(source, target, source)

        return [Round(AllPairs(), 1, cargo, sources=n - 1)]

    def gather_rounds(self, n: int) -> Rounds:
        source = np.arange(1, n)
        return [listed(source, 0 * source, source, 1, n, Mode.HAND_OVER)]

    def peers(self, n: int) -> int:
        return n - 1

    def streams(self, n: int) -> int:
        return n - 1

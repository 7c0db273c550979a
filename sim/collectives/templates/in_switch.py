"""The switch adds what the members send, and copies what one of them sends to all."""

import numpy as np

from sim.collectives.patterns import InSwitch
from sim.collectives.templates.direct import Mesh
from sim.collectives.templates.rounds import Round, Rounds, runs
from sim.collectives.templates.template import rounds_of
from sim.groups.shape import Shape


class SwitchReduce(Mesh):
    """One step. A member's own block set passes through the switch like any other."""

    name = "in_switch"
    needs_scratch = False

    def why_not(self, shape: Shape, axes: range) -> str | None:
        spanned = [index for index in axes if shape.axes[index].size > 1]
        if not spanned:
            return None
        outer = shape.axes[spanned[-1]]
        if not outer.switch_reduce:
            return (
                f"in_switch needs a switch that adds, and level {outer.name} has no `switch_reduce: true`; "
                "set it, or choose another template for that level"
            )
        if len(spanned) > 1 and any(axis.rails for axis in shape.axes[spanned[0] + 1 : spanned[-1] + 1]):
            return "in_switch cannot add across rails, which meet in no switch; use hierarchical"
        return None

    def all_gather_rounds(self, n: int) -> Rounds:
        (direct,) = super().all_gather_rounds(n)
        return [direct._replace(pattern=InSwitch(1, n))]

    def all_reduce_rounds(self, n: int) -> Rounds:
        """The sums go back while later terms still come in, so the two halves overlap."""
        (sums,) = rounds_of(self, "reduce_scatter", n)
        return [sums._replace(pattern=InSwitch(n + 1, n + 1), copies_back=True)]

    def broadcast_rounds(self, n: int) -> Rounds:
        target = np.arange(1, n)
        return [Round(InSwitch(n, n), 1, lambda _: runs(0 * target, target, 0 * target, n, n))]

    def peers(self, n: int) -> int:
        return 1

    def streams(self, n: int) -> int:
        return min(n - 1, 1)

"""How many ranks or nodes a token's experts lie on, if the router favours none."""

from functools import lru_cache
from math import comb

import numpy as np

from sim.base.types import Ints
from sim.workloads.training.model import Model

_DRAWN_SCORES = 2**19


def units_reached(model: Model, units: int) -> float:
    """The mean number of units that hold any of a token's experts. The units share the experts in order."""
    experts, chosen = model.num_experts, model.num_experts_per_tok
    groups, allowed = model.routing_groups
    if allowed >= groups:
        return units * (1 - comb(experts - experts // units, chosen) / comb(experts, chosen))
    held_by = _drawn_experts(experts, chosen, groups, allowed) * units // experts
    return 1 + float((np.diff(held_by) > 0).sum(axis=1).mean())


@lru_cache(maxsize=8)
def _drawn_experts(experts: int, chosen: int, groups: int, allowed: int) -> Ints:
    """The sorted experts of some tokens under group-limited routing, which has no closed form.

    A group's score is the sum of its best few, and a token takes its experts from the best groups.
    """
    tokens = max(_DRAWN_SCORES // experts, 1)
    # NumPy keeps this generator's numbers the same in every release.
    scores = np.random.RandomState(0).random_sample((tokens, groups, experts // groups))
    totals = np.sort(scores)[..., -max(chosen // allowed, 1) :].sum(axis=2)
    scores[totals < np.sort(totals)[:, [-allowed]]] = -1
    return np.sort(scores.reshape(tokens, experts).argpartition(-chosen)[:, -chosen:])

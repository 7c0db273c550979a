"""The shares of the paths that load the busiest resource least."""

import numpy as np

from sim.base.types import Floats

_TOLERANCE = 1e-9


def balanced_shares(loads: Floats, worth: Floats) -> Floats:
    """`loads` has a row for each resource and a column for each path. `worth`, about 1, breaks ties.

    It is the simplex method on "carry the most in a unit of time". Bland's rule fixes every pivot, so equally
    good answers are always decided alike.
    """
    resources, paths = loads.shape
    table = np.zeros((resources + 1, paths + resources + 1))
    table[:-1, :paths], table[:-1, paths:-1] = loads / loads.max(axis=0).min(), np.eye(resources)
    table[:-1, -1], table[-1, :paths] = 1.0, worth
    basis = list(range(paths, paths + resources))
    while (gains := np.flatnonzero(table[-1, :-1] > _TOLERANCE)).size:
        column = int(gains[0])
        entries, room = table[:-1, column].tolist(), table[:-1, -1].tolist()
        limits = [(room[at] / entry, basis[at], at) for at, entry in enumerate(entries) if entry > _TOLERANCE]
        if not limits:
            break
        row = min(limits)[2]
        pivot = table[row] / entries[row]
        table -= table[:, column, None] * pivot
        table[row], basis[row] = pivot, column
    carried = np.zeros(paths + resources)
    carried[basis] = table[:-1, -1].clip(0)
    shares: Floats = carried[:paths] / carried[:paths].sum()
    return shares

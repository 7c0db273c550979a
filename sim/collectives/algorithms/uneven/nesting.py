"""How the ranks of an uneven group lie in the units of the cluster's levels."""

from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from sim.base.types import Ints
from sim.groups.shape import Shape


class Nesting(NamedTuple):
    """The inner levels whose units are all alike form a grid. A copy of that grid is a member."""

    ranks: Ints
    """A row for each member, in the cluster's order from the root on. A column is a lane."""
    inner: tuple[tuple[int, int], ...]
    """For each line of the grid, innermost first: its outermost level, and its length."""
    groups: dict[int, tuple[int, ...]]
    """For each level at which the members can be cut into groups: the members in each unit inside it."""
    spanned: tuple[int, ...]
    even_levels: int
    """How many of the cluster's levels lie inside a member."""


@lru_cache(maxsize=32)
def nesting_of(shape: Shape, merge: int = 1, root: int = 0) -> Nesting:
    """The nesting, with the `merge` innermost levels as one line. The root comes first on every level."""
    sizes = [level.size for level in shape.levels]
    strides = [prod(sizes[:index]) for index in range(len(sizes) + 1)]
    places = np.frombuffer(shape.places, dtype=np.int64)
    turned = np.zeros_like(places)
    for stride, size in zip(strides, sizes, strict=False):
        turned += (places // stride - places[root] // stride) % size * stride
    order = np.argsort(turned)
    # The ranks in each unit inside each level, and last in the whole group.
    counts = [_run_lengths(turned[order] // stride) for stride in strides]
    spanned = tuple(index for index in range(len(sizes)) if len(counts[index]) > len(counts[index + 1]))
    outermost = max(spanned, default=0)
    first = min(merge - 1, outermost)
    inner, lanes, even_levels = [], 1, 0
    while first < outermost and (counts[first + 1] == counts[first + 1][0]).all():
        if (unit_ranks := int(counts[first + 1][0])) > lanes:
            inner.append((first, unit_ranks // lanes))
        lanes, first, even_levels = unit_ranks, first + 1, first + 1
    groups = {cut: tuple((counts[cut] // lanes).tolist()) for cut in spanned if cut > first}
    groups = groups or {outermost: (1,) * (len(order) // lanes)}
    return Nesting(order.reshape(-1, lanes), tuple(inner), groups, spanned, even_levels)


def _run_lengths(values: Ints) -> Ints:
    return np.diff(np.flatnonzero(np.diff(values, prepend=-1, append=-1)))

"""Fitting nodes and their ranks onto the levels of a grid."""

from collections.abc import Sequence
from math import prod

import numpy as np

from sim.base.errors import InputError, refuse_past_limit
from sim.base.types import Ints
from sim.cluster.level import Level

MAX_RANKS = 1_000_000


def refuse_too_many_ranks(ranks: int, key: str) -> None:
    refuse_past_limit(ranks, MAX_RANKS, "ranks", key=key)


def resize(
    inner: Sequence[Level], outer: Sequence[Level], nodes: int | None, ranks_per_node: int | None
) -> tuple[list[int], tuple[int, ...]]:
    """The sizes and absent places with which the levels within and between nodes hold that many of each."""
    node_count = nodes or prod(level.size for level in outer)
    width = ranks_per_node or prod(level.size for level in inner)
    if node_count > 1 and not outer:
        raise InputError(f"no level joins nodes, so there cannot be {nodes}; add one to levels", key="nodes")
    refuse_too_many_ranks(node_count * width, "nodes")
    inner_sizes = node_sizes(inner, ranks_per_node)
    sizes = inner_sizes + _sizes_for(outer, nodes)
    if prod(sizes) == node_count * width:
        return sizes, ()
    return sizes, absent_places(widened(np.arange(node_count * width), width, prod(inner_sizes)), sizes)


def node_sizes(inner: Sequence[Level], ranks: int | None) -> list[int]:
    """The sizes of a node's levels. An odd count leaves directly linked pairs apart, and so stays a grid."""
    first, *others = inner
    is_pair = first.topology == "mesh" and (first.capacity or first.size) == 2
    if ranks and ranks % 2 and is_pair and others and others[0].topology == "switch":
        return [1, *_sizes_for(others, ranks)]
    return _sizes_for(inner, ranks)


def _sizes_for(levels: Sequence[Level], count: int | None) -> list[int]:
    if not count or not levels:
        return [level.size for level in levels]
    return spread(count, [level.capacity or level.size for level in levels])


def spread(count: int, capacities: Sequence[int]) -> list[int]:
    """Sizes of nested levels that hold `count` members in as few units as they can, evenly filled.

    The last level takes whatever the others leave, whatever its capacity.
    """
    sizes = []
    for capacity in capacities[:-1]:
        units = -(-count // capacity)
        sizes.append(-(-count // units))
        count = units
    return [*sizes, count]


def absent_places(present: Ints, sizes: Sequence[int]) -> tuple[int, ...]:
    """The places of the grid that are not among `present`."""
    return tuple(np.delete(np.arange(prod(sizes)), present).tolist())


def widened(places: Ints, width: int, new_width: int) -> Ints:
    """Where the places are once each node of `width` places has grown to `new_width`."""
    return places % width + places // width * new_width

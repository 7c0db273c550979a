"""The result of reading a rank table of any version: units of ranks, nested in one another."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sim.base.errors import quoted, refuse_past_limit
from sim.base.types import Ints
from sim.cluster.grid import MAX_RANKS, absent_places
from sim.cluster.rank_table.entries import Entry


class Tier(NamedTuple):
    """A level as far as a rank table describes it."""

    name: str
    size: int
    topology: str | None
    """The topology's name, or `None` where the table does not say."""


@dataclass(frozen=True, slots=True)
class RankTable:
    """The grid that encloses a table's ranks, innermost tier first."""

    within_node: tuple[Tier, ...]
    between_nodes: tuple[Tier, ...]
    absent: tuple[int, ...]


class Units(NamedTuple):
    """One way of grouping the ranks."""

    kind: str
    of_rank: Sequence[str]


def nest(ranks: Sequence[Entry], groupings: Sequence[Units]) -> tuple[list[int], Ints]:
    """The sizes of the enclosing grid, one more than there are groupings, and each rank's place in it."""
    coordinates = np.zeros((len(groupings) + 1, len(ranks)), dtype=np.int64)
    starts_inner = np.ones(len(ranks), dtype=np.bool_)
    for tier, units in enumerate([*groupings, Units("cluster", [""] * len(ranks))]):
        starts = _unit_starts(ranks, units)
        if len(split := np.flatnonzero(starts & ~starts_inner)):
            rank, inner = split[0], groupings[tier - 1]
            raise ranks[rank].error(
                f"{inner.kind} {quoted(inner.of_rank[rank])} is split between {units.kind} "
                f"{quoted(units.of_rank[rank - 1])} and {quoted(units.of_rank[rank])}; put it in one"
            )
        inner_unit = np.cumsum(starts_inner) - 1
        coordinates[tier] = inner_unit - np.maximum.accumulate(np.where(starts, inner_unit, 0))
        starts_inner = starts
    sizes = (coordinates.max(axis=1) + 1).tolist()
    refuse_past_limit(prod(sizes), MAX_RANKS, "places in the enclosing grid", file=ranks[0].file)
    return sizes, np.cumprod([1, *sizes[:-1]]) @ coordinates


def rank_table(within_node: Sequence[Tier], between_nodes: Sequence[Tier], places: Ints) -> RankTable:
    sizes = [tier.size for tier in (*within_node, *between_nodes)]
    return RankTable(tuple(within_node), tuple(between_nodes), absent_places(places, sizes))


def _unit_starts(ranks: Sequence[Entry], units: Units) -> NDArray[np.bool_]:
    starts = np.zeros(len(ranks), dtype=np.bool_)
    seen = set()
    for rank, unit in enumerate(units.of_rank):
        if rank == 0 or unit != units.of_rank[rank - 1]:
            if unit in seen:
                raise ranks[rank].error(
                    f"rank {rank} is in {units.kind} {quoted(unit)}, whose ranks interleave with those of "
                    f"{quoted(units.of_rank[rank - 1])}; number the ranks of each {units.kind} consecutively",
                    "rank_id",
                )
            starts[rank] = True
            seen.add(unit)
    return starts

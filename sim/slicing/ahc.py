"""How HCCL's AHC and AHC_BROKE divide a vector among groups of different sizes.

Members are numbered group after group. A team has one member of each group, and all of them own its bytes.
"""

from collections.abc import Sequence
from itertools import pairwise
from math import lcm
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field

from sim.base.errors import refuse_past_limit
from sim.base.integers import round_up
from sim.base.spec import Count, Index, Spec, one_of
from sim.base.types import Ints
from sim.base.units import KIB, MAX_SIZE_BYTES

VARIANTS = ("ahc", "ahc_broke")
MAX_TEAM_PLACES = 1 << 22
_LEAST_BYTES, _ALIGNMENT_BYTES = 128 * KIB, 128


class Teams(NamedTuple):
    """Team t has the share of the data from cut t to cut t + 1. A cut is a numerator over a denominator."""

    members: Ints
    """A row for each team, and a column for each group."""
    numerators: Ints
    denominators: Ints
    order: Ints
    """The teams in the order in which their members serve them."""


class AhcPlan(NamedTuple):
    """The division of one all-reduce."""

    split_sizes: list[int]
    """The sizes of the groups, after the large ones have been cut."""
    owned_bytes: list[int]
    """What each member holds after its group's reduce-scatter."""
    teams: list[list[int]]
    team_bytes: list[int]
    team_order: list[list[int]]
    """For each member, its teams in the order in which it serves them."""


class _Inputs(Spec):
    variant: Annotated[str, one_of("variant", VARIANTS)] = "ahc"
    group_sizes: tuple[Count, ...] = Field(min_length=1)
    count: Index
    element_bytes: Count = 2


def plan_ahc(**inputs: Any) -> AhcPlan:
    """Divide an all-reduce of `count` elements of `element_bytes` among groups of `group_sizes` members.

    `variant` is `ahc` or `ahc_broke`. It is applied as given, even where HCCL would take the other.
    """
    given = _Inputs.parse(inputs)
    refuse_past_limit(sum(given.group_sizes), MAX_TEAM_PLACES, "members", key="group_sizes")
    refuse_past_limit(given.count * given.element_bytes, MAX_SIZE_BYTES, "bytes", key="count")
    sizes = split_groups(given.group_sizes)
    teams, cuts = vector_teams(given.variant, sizes, given.count, given.element_bytes)
    members, team_bytes = teams.members.tolist(), [high - low for low, high in pairwise(cuts)]
    served: list[list[int]] = [[] for _ in range(sum(sizes))]
    for team in teams.order.tolist():
        for member in members[team]:
            served[member].append(team)
    owned_bytes = [sum(team_bytes[team] for team in own) for own in served]
    return AhcPlan(list(sizes), owned_bytes, members, team_bytes, served)


def split_groups(sizes: Sequence[int]) -> tuple[int, ...]:
    """Each group cut into groups of the smallest size. Its last one also takes the remainder."""
    least = min(sizes)
    return tuple(part for size in sizes for part in (*[least] * (size // least - 1), least + size % least))


def vector_teams(
    variant: str, sizes: Sequence[int], count: int, element_bytes: int, least_per_member: bool = False
) -> tuple[Teams, list[int]]:
    """The teams of an all-reduce, and the byte offsets at which their ranges meet.

    HCCL gives every slice at least 128 KiB. With `least_per_member`, a member's slices have that much in all.
    """
    if variant == "ahc":
        teams, cells, slices = even_teams(sizes), lcm(*sizes), len(sizes)
    else:
        teams, cells, slices = teams_by_place(sizes, min(sizes)), min(sizes), 1
    slice_bytes = -(-count // (cells * slices)) * element_bytes
    least_bytes = -(-_LEAST_BYTES * min(sizes) // (cells * slices)) if least_per_member else _LEAST_BYTES
    cell_bytes = slices * round_up(max(slice_bytes, least_bytes), _ALIGNMENT_BYTES)
    cuts = zip(teams.numerators.tolist(), teams.denominators.tolist(), strict=True)
    return teams, [min(cells * part // whole * cell_bytes, count * element_bytes) for part, whole in cuts]


def even_teams(sizes: Sequence[int]) -> Teams:
    """Every group shares the data evenly among its members. A new team starts wherever an owner changes."""
    distinct = sorted(set(sizes))
    numerators = np.concatenate([np.arange(size + 1) for size in distinct])
    denominators = np.repeat(distinct, np.add(distinct, 1))
    kept = np.unique(numerators / denominators, return_index=True)[1]
    numerators, denominators = numerators[kept], denominators[kept]
    _check_places(len(kept) - 1, sizes)
    starts, wholes = numerators[:-1], denominators[:-1]
    members = starts[:, None] * np.array(sizes) // wholes[:, None] + first_members(sizes)
    into_smallest = starts * distinct[0] % wholes / wholes
    return Teams(members, numerators, denominators, np.argsort(into_smallest, kind="stable"))


def teams_by_place(sizes: Sequence[int], teams: int) -> Teams:
    """Team i has member i of every group, counted round the group if it is smaller."""
    _check_places(teams, sizes)
    places = np.arange(teams)
    members = places[:, None] % np.array(sizes) + first_members(sizes)
    return Teams(members, np.arange(teams + 1), np.full(teams + 1, teams), places)


def first_members(sizes: Sequence[int]) -> Ints:
    firsts: Ints = np.cumsum([0, *sizes[:-1]])
    return firsts


def _check_places(teams: int, sizes: Sequence[int]) -> None:
    refuse_past_limit(teams * len(sizes), MAX_TEAM_PLACES, "places in the teams that join uneven groups")

"""Which team works on which bytes of a lane. A lane's bytes are its members' blocks, end to end."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sim.base.types import Ints
from sim.slicing.ahc import Teams, even_teams, first_members, teams_by_place, vector_teams


class Division(NamedTuple):
    """The arrays have a row for each team, and a column for each group: what that member ends up with."""

    members: Ints
    start_bytes: Ints
    size_bytes: Ints
    turns: Ints
    """When each team works. Teams with the same turn work at once."""


def divide(name: str, op: str, sizes: Sequence[int], block_bytes: int, element_bytes: int) -> Division:
    """The division that the named algorithm makes among groups of these sizes."""
    elements, members, firsts = block_bytes // element_bytes, np.array(sizes), first_members(sizes)
    if name != "hierarchical" and op == "all_reduce":
        teams, cuts_bytes = vector_teams(
            name, sizes, sum(sizes) * elements, element_bytes, least_per_member=True
        )
        cuts = np.array(cuts_bytes)[:, None] // element_bytes
        within = cuts[:-1] + np.diff(cuts, axis=0) * np.arange(len(sizes) + 1) // len(sizes)
        starts, lengths = within[:, :-1], np.diff(within)
    elif name == "ahc_broke":  # Team i has the block of member i of every group that has such a member.
        teams = teams_by_place(sizes, max(sizes))
        starts, lengths = teams.members * elements, (teams.order[:, None] < members) * elements
    else:  # A team has the same share of every group's run of blocks.
        teams = even_teams(sizes)
        within = teams.numerators[:, None] * members * elements // teams.denominators[:, None]
        starts, lengths = firsts * elements + within[:-1], np.diff(within, axis=0)
    turns = np.zeros(len(starts), dtype=np.int64) if name == "hierarchical" else _turns(teams, sum(sizes))
    return Division(teams.members, starts * element_bytes, lengths * element_bytes, turns)


def _turns(teams: Teams, members: int) -> Ints:
    """Each team's turn, if a member serves one team at a time."""
    free, turns = np.zeros(members, dtype=np.int64), np.zeros(len(teams.order), dtype=np.int64)
    for team in teams.order.tolist():
        turns[team] = free[teams.members[team]].max()
        free[teams.members[team]] = turns[team] + 1
    return turns

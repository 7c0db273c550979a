"""The lines of an uneven group's three stages: the even inner levels, the groups, and the teams."""

from functools import cache, partial
from math import prod

import numpy as np

from sim.base.types import Ints
from sim.collectives.algorithms.uneven.division import Division
from sim.collectives.algorithms.uneven.listed_lines import Lines, Pieces, ranges
from sim.collectives.algorithms.uneven.nesting import Nesting
from sim.slicing.ahc import first_members


class Stages:
    """The lines of one loop, which takes `block_bytes` of every block."""

    def __init__(
        self, nesting: Nesting, sizes: tuple[int, ...], division: Division, block_bytes: int
    ) -> None:
        self._ranks, self._lengths = nesting.ranks, [n for _, n in nesting.inner]
        self._sizes, self._division, self._block_bytes = np.array(sizes), division, block_bytes
        self._firsts = first_members(sizes)

    def inner(self, index: int, only_root: bool) -> list[Lines]:
        """The lines of an even level. A block set is the lanes that agree with its owner up to that level."""
        n, stride = self._lengths[index], prod(self._lengths[:index])
        units = self._ranks.reshape(-1, n, stride)[: 1 if only_root else None]
        blocks = self._ranks.size // (n * stride)

        def pieces() -> Pieces:
            block = np.tile(self._ranks.reshape(-1, n, stride).T.ravel(), len(units))
            block_set = np.arange(len(block)) // blocks
            return Pieces(block_set, block, 0 * block, np.full(len(block), self._block_bytes))

        set_bytes = np.full((1, n), blocks * self._block_bytes)
        return [Lines(units.swapaxes(1, 2).reshape(-1, n), set_bytes, cache(pieces), blocks)]

    def groups(self, only_root: bool) -> list[Lines]:
        """The lines of each size of group. A member's block set is all the bytes of its teams."""
        sizes, found = self._sizes[: 1 if only_root else None], []
        team_bytes = self._division.size_bytes.sum(axis=1)
        for n in np.unique(sizes[sizes > 1]).tolist():
            groups = np.flatnonzero(sizes == n)
            members = self._firsts[groups, None] + np.arange(n)
            # Groups of one size give a team the same place.
            place = self._division.members[:, groups[0]] - self._firsts[groups[0]]
            set_bytes = np.bincount(place, team_bytes, n).astype(np.int64)[None]
            pieces = cache(partial(self._group_pieces, place, n, len(groups)))
            found.append(Lines(self._in_lanes(members), set_bytes, pieces, len(self._ranks) // n + 1))
        return found

    def teams(self, turn: int) -> list[Lines]:
        """The lines of the teams that work in this turn."""
        members, start_bytes, size_bytes = (
            table[self._division.turns == turn] for table in self._division[:3]
        )

        def pieces() -> Pieces:
            row, place = np.indices(members.shape)
            return self._pieces(row, place, members.shape[1], start_bytes, size_bytes)

        return [Lines(self._in_lanes(members), size_bytes, cache(pieces), 1)]

    def _in_lanes(self, members: Ints) -> Ints:
        """The ranks of each row of members, as a line in each lane."""
        return self._ranks[members].swapaxes(1, 2).reshape(-1, members.shape[1])

    def _group_pieces(self, place: Ints, n: int, groups: int) -> Pieces:
        row, place, start_bytes, size_bytes = np.broadcast_arrays(
            np.arange(groups)[:, None, None], place[:, None], *self._division[1:3]
        )
        return self._pieces(row, place, n, start_bytes, size_bytes)

    def _pieces(self, row: Ints, place: Ints, n: int, start_bytes: Ints, size_bytes: Ints) -> Pieces:
        """Ranges of a lane, each for a place in a row of n members: cut into blocks, and in every lane."""
        row, place, start_bytes, size_bytes = (
            a[size_bytes > 0] for a in (row, place, start_bytes, size_bytes)
        )
        block_bytes, lanes, end_bytes = self._block_bytes, self._ranks.shape[1], start_bytes + size_bytes
        first = start_bytes // block_bytes
        which, member = ranges(first, -(-end_bytes // block_bytes) - first)
        low, high = (
            np.clip(at[which] - member * block_bytes, 0, block_bytes) for at in (start_bytes, end_bytes)
        )
        block_set = ((row[which, None] * lanes + np.arange(lanes)) * n + place[which, None]).ravel()
        columns = block_set, self._ranks[member].ravel(), low.repeat(lanes), (high - low).repeat(lanes)
        order = np.argsort(block_set)
        return Pieces(*(column[order] for column in columns))

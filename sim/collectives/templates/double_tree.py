"""Two binary trees, each with half of the vector. The inner members of one are leaves of the other."""

from functools import lru_cache

import numpy as np

from sim.base.operations import ROOTED_OPS
from sim.base.types import Ints
from sim.collectives.patterns import Pairs
from sim.collectives.templates.chunked import Edges, Forest, pipelined
from sim.collectives.templates.logarithmic import Tree
from sim.collectives.templates.rounds import Rounds
from sim.collectives.templates.template import LineJob


class DoubleTree(Tree):
    """Chunks go up and down both trees at once. Operations on shares use the binomial tree."""

    name = "double_tree"
    chunked_ops = (*ROOTED_OPS, "all_reduce")

    def rounds_for(self, job: LineJob) -> Rounds:
        if job.op not in self.chunked_ops:
            return super().rounds_for(job)
        return pipelined(two_trees(job.n, job.root if job.is_rooted else None), job)

    def peers(self, n: int) -> int:
        return min(n - 1, 4)


@lru_cache(maxsize=16)
def two_trees(n: int, root: int | None) -> Forest:
    """The trees of n members. With no root given each has its own, and otherwise that root feeds both."""
    parents, hops_before = _binary_tree(n)
    # Odd members are the leaves, so the second tree renames the members in a way that changes their parity.
    member = np.arange(n)
    if root is None:
        first, second = member, (member + 1) % n if n % 2 else n - 1 - member
    else:
        second = -member if n % 2 else np.where(member, member % (n - 1) + 1, 0)
        first, second = (member + root) % n, (second + root) % n
    source, target = (np.concatenate((first[ends], second[ends])) for ends in (parents, member[1:]))
    edges = Edges(source, target, np.repeat([0, 1], n - 1), np.tile(hops_before, 2))
    depth, fan_out = int(hops_before.max()) + 1, int(np.bincount(source).max())
    return Forest(Pairs(source, target, together=True), 2, depth, lambda: edges, fan_out)


def _binary_tree(n: int) -> tuple[Ints, Ints]:
    """The parent of each member but 0, and that parent's depth. The members lie in order, left to right."""
    member = np.arange(n)
    bit = member & -member
    nearest = (member - bit) | (2 * bit)
    parents: Ints = np.where(nearest < n, nearest, member - bit)
    depths, above = np.zeros(n - 1, dtype=np.int64), parents[1:]
    while above.any():
        depths, above = depths + (above > 0), parents[above]
    return parents[1:], depths

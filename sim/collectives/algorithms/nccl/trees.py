"""The two trees between nodes, as rounds that carry a stream of chunks."""

from functools import lru_cache, partial

import numpy as np

from sim.collectives.patterns import Pairs
from sim.collectives.payload import PayloadRoutes
from sim.collectives.templates.chunked import Edges, Forest
from sim.collectives.templates.double_tree import two_trees
from sim.collectives.templates.node_rings import Channels
from sim.collectives.templates.rounds import Round, backwards, runs


@lru_cache(maxsize=256)
def up_and_down(nodes: int, chunks: int) -> tuple[Round, Round]:
    """The sums' way up both trees, and the copies' way down."""
    forest = two_trees(nodes, None)
    steps, cuts = chunks + forest.depth - 1, 2 * chunks
    down = Round(
        forest.pattern,
        nodes / cuts,
        partial(_down, forest, nodes, chunks),
        repeats=steps,
        sources=forest.fan_out,
        cuts=cuts,
        filled=chunks / steps,
    )
    (up,) = backwards([down._replace(routes=partial(_down, forest, nodes, chunks, last_first=True))])
    return up, down


def _down(forest: Forest, nodes: int, chunks: int, step: int, last_first: bool = False) -> PayloadRoutes:
    source, target, tree, hops_before = forest.edges()
    chunk = step - hops_before
    busy = np.flatnonzero((chunk >= 0) & (chunk < chunks))
    chunk = chunks - 1 - chunk if last_first else chunk
    cut = np.repeat(2 * chunk[busy] + tree[busy], nodes)
    return runs(source[busy], target[busy], 0 * busy, nodes, nodes)._replace(
        stretch=(cut, cut + 1, 2 * chunks)
    )


@lru_cache(maxsize=16)
def uneven_trees(rings: Channels) -> Forest:
    """For each channel, two trees between the ranks at which it enters nodes, and a chain in each node."""
    counts = np.repeat([run.ranks for run in rings.runs], [run.nodes for run in rings.runs])
    firsts, orders = np.cumsum(counts) - counts, rings.orders()
    node = np.repeat(np.arange(len(counts)), counts)
    along = np.arange(rings.n) - firsts[node]
    chained = np.flatnonzero(along)
    between = two_trees(len(counts), None).edges()
    parts = []
    for tree in (0, 1):
        parent, child, _, hops_before = (column[between.channel == tree] for column in between)
        depths = np.zeros(len(counts), dtype=np.int64)
        depths[child] = hops_before + 1
        source, target = np.append(firsts[parent], chained - 1), np.append(firsts[child], chained)
        hops = np.append(hops_before, (depths[node] + along - 1)[chained])
        for channel, order in enumerate(orders):
            parts.append((order[source], order[target], np.full(len(hops), 2 * channel + tree), hops))
    edges = Edges(*map(np.concatenate, zip(*parts, strict=True)))
    pattern, depth = Pairs(edges.source, edges.target, together=True), int(edges.hops_before.max()) + 1
    return Forest(pattern, len(parts), depth, lambda: edges, int(np.bincount(edges.source).max()))

"""Rings that stream their rooted operations in chunks: `chain`, and `multi_ring` on a channel per card."""

from collections.abc import Sequence
from functools import lru_cache, partial
from math import prod
from typing import NamedTuple

import numpy as np

from sim.base.operations import ROOTED_OPS
from sim.base.types import Ints
from sim.collectives.patterns import Pairs, Pattern, Periodic
from sim.collectives.payload import PayloadRoutes
from sim.collectives.templates.chunked import Edges, Forest, pipelined
from sim.collectives.templates.ring import Ring
from sim.collectives.templates.rounds import Mode, Round, Rounds
from sim.collectives.templates.template import LineJob

MAX_CHANNELS = 128
_MAX_LISTED_EDGES = 4096


class Channels(NamedTuple):
    """Rings through the nodes of a line in order. Each enters a node at a rank of its own, and goes round."""

    n: int
    node_ranks: int = 1
    entries: tuple[int, ...] = (0,)
    """For each channel, the position within a node at which it enters."""

    def orders(self, nodes: int) -> Ints:
        """A row for each channel, with the positions that it visits in the first `nodes` nodes."""
        ranks, entries = self.node_ranks, np.array(self.entries)
        visit = np.arange(nodes * ranks)
        orders: Ints = visit // ranks * ranks + (entries[:, None] + visit) % ranks
        return orders

    def whole_orders(self) -> Ints:
        return self.orders(self.n // self.node_ranks)


@lru_cache(maxsize=64)
def ring_pattern(channels: Channels) -> Periodic:
    """Every position sends to the next of each channel."""
    ranks, orders = channels.node_ranks, channels.orders(2)
    sources, targets = (tuple(orders[:, at : at + ranks].ravel().tolist()) for at in (0, 1))
    return Periodic(sources, targets, ranks, together=True)


def ring_round(channels: Channels, adds: bool) -> Round:
    """The n − 1 steps of an all-gather, or of a reduce-scatter, with an equal share on each channel."""
    n, cards = channels.n, len(channels.entries)

    def routes(step: int) -> PayloadRoutes:
        orders, channel = channels.whole_orders(), np.repeat(np.arange(cards), n)
        target, block_sets = (np.roll(orders, back, 1).ravel() for back in (-1, step + adds))
        return PayloadRoutes(orders.ravel(), target, block_sets, (channel, channel + 1, cards))

    mode = Mode.ADD if adds else Mode.COPY
    return Round(ring_pattern(channels), 1 / cards, routes, mode, n - 1, cards, True, cuts=cards)


@lru_cache(maxsize=64)
def chains(channels: Channels, root: int) -> Forest:
    """Each channel's ring, from the root on. Long ones are timed as closed rings, which the engine folds."""
    n, cards = channels.n, len(channels.entries)
    edges = partial(_chain_edges, channels, root)
    pattern: Pattern = ring_pattern(channels)
    if n * cards <= _MAX_LISTED_EDGES:
        pattern = Pairs(*edges()[:2], together=True)
    return Forest(pattern, cards, n - 1, edges, cards)


@lru_cache(maxsize=4)
def _chain_edges(channels: Channels, root: int) -> Edges:
    n, orders = channels.n, channels.whole_orders()
    channel, start = np.nonzero(orders == root)
    visits = orders[channel[:, None], (start[:, None] + np.arange(n)) % n]
    hops_before = np.tile(np.arange(n - 1), len(channel))
    return Edges(visits[:, :-1].ravel(), visits[:, 1:].ravel(), np.repeat(channel, n - 1), hops_before)


class ChunkedChain(Ring):
    """Chunks follow one another from member to member. An all-reduce is a reduce and a broadcast."""

    name = "chain"
    chunked_ops: tuple[str, ...] = (*ROOTED_OPS, "all_reduce")

    def rounds_for(self, job: LineJob) -> Rounds:
        if job.op not in self.chunked_ops:
            return super().rounds_for(job)
        return pipelined(chains(Channels(job.n), job.root), job)


class MultiRing(Ring):
    """A ring for each network card of a node, so that a ring through many nodes uses all the cards."""

    name = "multi_ring"
    chunked_ops = ROOTED_OPS

    def rounds_for(self, job: LineJob) -> Rounds:
        channels = channels_of(job)
        if job.op in self.chunked_ops:
            return pipelined(chains(channels, job.root), job, 1 / len(channels.entries))
        if len(channels.entries) == 1:
            return super().rounds_for(job)
        halves = {"all_gather": [False], "reduce_scatter": [True], "all_reduce": [True, False]}[job.op]
        return [ring_round(channels, adds) for adds in halves]

    def peers(self, n: int) -> int:
        return min(n - 1, 4)


def channels_of(job: LineJob) -> Channels:
    """A node is what lies inside the first tier of the line's outermost network."""
    axes = job.shape.axes
    first = max(index for index in job.axes if axes[index].size > 1)
    while axes[first].shares_port:
        first -= 1
    ranks = prod(axis.size for axis in axes[job.axes.start : first])
    cards = axes[first].cards if ranks > 1 else ()
    return Channels(job.n, ranks, _entries(cards or range(ranks)))


@lru_cache(maxsize=64)
def _entries(cards: Sequence[int]) -> tuple[int, ...]:
    """A rank on each card, given each rank's card. A channel leaves by the rank before its entry."""
    _, firsts, counts = np.unique(cards, return_index=True, return_counts=True)
    # Where all cards have two ranks, a channel enters and leaves by one card, and so never changes rail.
    entries = firsts + (counts.min() > 1 and len(firsts) > 1)
    return tuple(entries[:: -(-len(entries) // MAX_CHANNELS)].tolist())

"""Rings that stream their rooted operations in chunks: `chain`, and `multi_ring` on a channel per card."""

from functools import lru_cache, partial

import numpy as np

from sim.base.operations import ROOTED_OPS
from sim.collectives.patterns import Pairs, Pattern, Periodic
from sim.collectives.payload import PayloadRoutes
from sim.collectives.templates.chunked import Edges, Forest, pipelined
from sim.collectives.templates.node_rings import Channels
from sim.collectives.templates.ring import Ring
from sim.collectives.templates.rounds import Mode, Round, Rounds
from sim.collectives.templates.template import LineJob

_MAX_LISTED_EDGES = 4096


@lru_cache(maxsize=64)
def ring_pattern(channels: Channels) -> Pattern:
    """Every position sends to the next of each channel."""
    if len(channels.runs) > 1:
        orders = channels.orders()
        return Pairs(orders.ravel(), np.roll(orders, -1, 1).ravel(), together=True)
    (alike,) = channels.runs
    ranks, orders = alike.ranks, Channels((alike._replace(nodes=2),)).orders()
    sources, targets = (tuple(orders[:, at : at + ranks].ravel().tolist()) for at in (0, 1))
    return Periodic(sources, targets, ranks, together=True)


def ring_round(channels: Channels, adds: bool) -> Round:
    """The n − 1 steps of an all-gather, or of a reduce-scatter, with an equal share on each channel."""
    n, cards = channels.n, channels.width

    def routes(step: int) -> PayloadRoutes:
        orders, channel = channels.orders(), np.repeat(np.arange(cards), n)
        target, block_sets = (np.roll(orders, back, 1).ravel() for back in (-1, step + adds))
        return PayloadRoutes(orders.ravel(), target, block_sets, (channel, channel + 1, cards))

    mode = Mode.ADD if adds else Mode.COPY
    return Round(ring_pattern(channels), 1 / cards, routes, mode, n - 1, cards, True, cuts=cards)


@lru_cache(maxsize=64)
def chains(channels: Channels, root: int) -> Forest:
    """Each channel's ring, from the root on. Long ones are timed as closed rings, which the engine folds."""
    n, cards = channels.n, channels.width
    edges = partial(_chain_edges, channels, root)
    is_listed = n * cards <= _MAX_LISTED_EDGES
    pattern = Pairs(*edges()[:2], together=True) if is_listed else ring_pattern(channels)
    return Forest(pattern, cards, n - 1, edges, cards)


@lru_cache(maxsize=4)
def _chain_edges(channels: Channels, root: int) -> Edges:
    n, orders = channels.n, channels.orders()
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
        return pipelined(chains(Channels.single(job.n), job.root), job)


class MultiRing(Ring):
    """A ring for each network card of a node, so that a ring through many nodes uses all the cards."""

    name = "multi_ring"
    chunked_ops = ROOTED_OPS

    def rounds_for(self, job: LineJob) -> Rounds:
        channels = Channels.of(job)
        if job.op in self.chunked_ops:
            return pipelined(chains(channels, job.root), job, 1 / channels.width)
        if channels.width == 1 or job.is_rooted:
            return super().rounds_for(job)
        halves = {"all_gather": [False], "reduce_scatter": [True], "all_reduce": [True, False]}[job.op]
        return [ring_round(channels, adds) for adds in halves]

    def peers(self, n: int) -> int:
        return min(n - 1, 4)

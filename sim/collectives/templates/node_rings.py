"""The order in which each channel of a ring visits the ranks, so that the channels use all the cards."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import groupby, pairwise
from math import prod
from typing import NamedTuple

import numpy as np

from sim.base.types import Ints
from sim.collectives.templates.template import LineJob

MAX_CHANNELS = 128


class Nodes(NamedTuple):
    """Consecutive nodes that are alike."""

    nodes: int
    ranks: int
    """Of each node."""
    entries: tuple[int, ...]
    """The positions within a node at which channels enter, one on each card."""
    zigzag: bool = False
    """Whether a channel goes 0, 1, −1, 2, −2 and so on from its entry, which spreads channels over a mesh."""


class Channels(NamedTuple):
    """Rings through the nodes of a line in order. Each enters a node at a rank of its own, and goes round."""

    runs: tuple[Nodes, ...]

    @classmethod
    def single(cls, n: int) -> "Channels":
        return cls((Nodes(n, 1, (0,)),))

    @classmethod
    def of(cls, job: LineJob) -> "Channels":
        """A node is what lies inside the first tier of the line's outermost network."""
        if job.shape.cards:
            return _uneven(job.shape.cards)
        axes = job.shape.axes
        first = max(index for index in job.axes if axes[index].size > 1)
        while axes[first].shares_port:
            first -= 1
        ranks = prod(axis.size for axis in axes[job.axes.start : first])
        return cls.of_nodes(job.n // ranks, ranks, axes[first].cards)

    @classmethod
    def of_nodes(cls, nodes: int, ranks: int, cards: Sequence[int]) -> "Channels":
        """Equal nodes, given the card of each of their ranks, or no cards if none is shared."""
        return cls((Nodes(nodes, ranks, _entries(cards if cards and ranks > 1 else range(ranks))),))

    @classmethod
    def of_cards(cls, rank_cards: bytes) -> "Channels":
        """Any nodes, given as `Shape.cards`."""
        return _uneven(rank_cards)

    @property
    def n(self) -> int:
        return sum(run.nodes * run.ranks for run in self.runs)

    @property
    def width(self) -> int:
        """The number of channels. A node with fewer cards than that deals the channels out in turn."""
        return max(len(run.entries) for run in self.runs)

    def orders(self) -> Ints:
        """A row for each channel, with the positions in the order that it visits them."""
        parts, start, width = [], 0, self.width
        for nodes, ranks, entries, zigzag in self.runs:
            visit = np.arange(nodes * ranks)
            turn = visit % ranks
            ahead = np.where(turn % 2, (turn + 1) // 2, -turn // 2) if zigzag else turn
            parts.append(start + visit - turn + (np.resize(entries, (width, 1)) + ahead) % ranks)
            start += nodes * ranks
        return np.concatenate(parts, axis=1)


@lru_cache(maxsize=16)
def _uneven(rank_cards: bytes) -> Channels:
    nodes, cards = np.frombuffer(rank_cards, dtype=np.int64).reshape(2, -1)
    starts = [0, *(np.flatnonzero(np.diff(nodes)) + 1).tolist(), len(nodes)]
    listed = cards.tolist()
    by_node: Iterable[tuple[int, ...]] = (tuple(listed[first:after]) for first, after in pairwise(starts))
    return Channels(tuple(Nodes(len([*run]), len(own), _entries(own)) for own, run in groupby(by_node)))


@lru_cache(maxsize=256)
def _entries(cards: Sequence[int]) -> tuple[int, ...]:
    """A rank on each card, given each rank's card. A channel leaves by the rank before its entry."""
    _, firsts, counts = np.unique(cards, return_index=True, return_counts=True)
    # Where all cards have two ranks, a channel enters and leaves by one card, and so never changes rail.
    entries = firsts + (counts.min() > 1 and len(firsts) > 1)
    return tuple(entries[:: -(-len(entries) // MAX_CHANNELS)].tolist())

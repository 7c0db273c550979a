"""The base of all templates: a subclass gives its rounds, and the base turns them into schedule steps."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial
from math import ceil, prod
from typing import NamedTuple, cast

import numpy as np
from numpy import ndarray

from sim.base.operations import ROOTED_OPS
from sim.collectives.patterns import AllPairs, InSwitch, Pairs
from sim.collectives.payload import Payload, moves_of
from sim.collectives.schedule import Chain, Exchange, Local, Moves, Node, Repeat, Replay, Serial
from sim.collectives.templates.rounds import Mode, Round, Rounds, backwards, listed, rooted_at
from sim.groups.shape import Axis, Shape

_ROOTED = (*ROOTED_OPS, "scatter", "gather")
_ADD, _ADD_COPY, _HAND_OVER = Mode.ADD, Mode.ADD_COPY, Mode.HAND_OVER  # Looking one up is slow.

OUTWARDS_AND_INWARDS = {
    "all_gather": (None, "all_gather"),
    "reduce_scatter": ("reduce_scatter", None),
    "all_reduce": ("reduce_scatter", "all_gather"),
    "broadcast": ("scatter", "all_gather"),
    "scatter": ("scatter", None),
    "reduce": ("reduce_scatter", "gather"),
}
"""What the inner lines do before and after the outermost one has performed the operation itself."""


class LineJob(NamedTuple):
    """What a template is asked to do on a line, for those whose rounds depend on more than its length."""

    op: str
    shape: Shape
    axes: range
    n: int
    root: int
    """The root's position, counted on through the units outside the line."""
    vector_bytes: int
    """The bytes of all the line's block sets."""
    block_elements: int
    chunks: int | None
    """The user's number of chunks, if any."""
    task_us: float
    coarser: int = 1
    """How many times larger the default chunks are than those which suit links at their full rate."""

    @property
    def spanned_axes(self) -> list[Axis]:
        return [axis for axis in self.shape.axes[self.axes.start : self.axes.stop] if axis.size > 1]

    @property
    def is_rooted(self) -> bool:
        return self.op in _ROOTED


class Template(ABC):
    """An algorithm for one line of n > 1 ranks. Rooted operations are written for root 0.

    Only the all-gather is required: the reducing operations are the copying ones run backwards.
    """

    name: str
    needs_scratch = False
    """Whether several peers send the same bytes at once, so that they cannot be added in the link."""
    adds_in_link = False
    """Whether its writes always add as they land."""
    batches = True
    """Whether it can send the pieces of a transfer behind one task."""
    in_turn = False
    """Whether a member serves the peers of a step one after another."""
    detours = False
    """Whether it sends a part of its bytes through the switch above the mesh."""
    chunked_ops: tuple[str, ...] = ()
    """The operations that it pipelines in chunks."""

    def why_not(self, shape: Shape, axes: range) -> str | None:
        """Why it cannot run on the line along these axes, with a remedy; None if it can."""
        return None

    @property
    def rounds_fit_any_size(self) -> bool:
        """Whether sizes play no part in its rounds. One that chooses by them has its own `rounds_for`."""
        return type(self).rounds_for is Template.rounds_for

    def rounds_for(self, job: LineJob) -> Rounds:
        """The rounds of a job. Those of a rooted operation are for a line that spans the outer axes too."""
        if not job.is_rooted:
            return rounds_of(self, job.op, job.n)
        return rooted_rounds(self, job.op, job.n, job.root, prod(job.shape.sizes[job.axes.stop :]))

    @abstractmethod
    def all_gather_rounds(self, n: int) -> Rounds: ...

    @abstractmethod
    def peers(self, n: int) -> int:
        """The number of others that a member exchanges with; the greatest, if members differ."""

    def streams(self, n: int) -> int:
        """The number of streams that a member uses, without the caller's."""
        return min(n - 1, 1)

    def notifies(self, n: int) -> int:
        """A member's notifies: two to fork and join each stream, and two for the channel to each peer."""
        return 2 * (self.streams(n) + self.peers(n))

    def reduce_scatter_rounds(self, n: int) -> Rounds:
        return backwards(rounds_of(self, "all_gather", n))

    def all_reduce_rounds(self, n: int) -> Rounds:
        return [*rounds_of(self, "reduce_scatter", n), *rounds_of(self, "all_gather", n)]

    def gather_rounds(self, n: int) -> Rounds:
        """The block sets go up a binomial tree."""
        rounds = []
        for distance in doubling(n):
            source = np.arange(distance, n, 2 * distance)
            block_sets = np.minimum(distance, n - source)
            rounds.append(listed(source, source - distance, source, block_sets, n, Mode.HAND_OVER))
        return rounds

    def scatter_rounds(self, n: int) -> Rounds:
        return backwards(rounds_of(self, "gather", n))

    def broadcast_rounds(self, n: int) -> Rounds:
        return [*rounds_of(self, "scatter", n), *rounds_of(self, "all_gather", n)]

    def reduce_rounds(self, n: int) -> Rounds:
        return backwards(rounds_of(self, "broadcast", n))

    def steps(self, rounds: Rounds, axes: range, payload: Payload, label: str, in_link: bool = False) -> Node:
        """The rounds with their sizes, in every line along `axes`.

        With `in_link`, writes add as they land where they can.
        """
        set_bytes, pieces, _, packed, fractional, batch = payload
        reduces_afterwards = self.needs_scratch or not (in_link or self.adds_in_link)
        nodes: list[Node] = []
        for one in rounds:
            pattern, block_sets, _, mode, repeats, sources, cut, in_turn, cuts, filled, copies_back = one
            most = float(block_sets.max()) if isinstance(block_sets, ndarray) else block_sets
            ranges = pieces * (ceil(most) if cuts == 1 else round(most * cuts))
            writes = apart = ceil(batch * most) if batch else 1 if packed else ranges
            if batch and self.batches:
                writes = 1
            keeps = mode is _ADD_COPY
            adds = keeps or mode is _ADD
            moves = partial(_moves, one, payload, axes, None if repeats > 1 else 0)
            size_bytes, inexact = block_sets * set_bytes, fractional or cut
            exchange = Exchange(
                axes, pattern, size_bytes, writes, adds, moves, label, mode is _HAND_OVER, inexact, ranges
            )
            if filled != 1 or copies_back or keeps or batch:
                exchange.filled, exchange.copies_back = filled, copies_back
                exchange.keeps, exchange.batched = keeps, apart - writes
            if self.in_turn and isinstance(pattern, AllPairs):
                exchange.turns = sources
            sums: tuple[Node, ...] = ()
            if adds and reduces_afterwards and pieces and type(pattern) is not InSwitch:
                sums = (Local(sources * most * set_bytes, sources * (1 if keeps else apart), True, label),)
            if in_turn:
                nodes.append(
                    Chain([part for turn in _turns(exchange, one, payload) for part in (turn, *sums)])
                )
            elif repeats == 1:
                nodes.append(exchange)
                nodes += sums
            else:
                nodes.append(Repeat(Serial([exchange, *sums]) if sums else exchange, repeats))
        return nodes[0] if len(nodes) == 1 else Serial(nodes)


@lru_cache(maxsize=256)
def rounds_of(template: Template, op: str, n: int) -> Rounds:
    """A template's rounds for an operation, `scatter` and `gather` included."""
    rounds: Rounds = getattr(template, f"{op}_rounds")(n) if n > 1 else ()
    return rounds


@lru_cache(maxsize=64)
def rooted_rounds(template: Template, op: str, n: int, root: int, units: int) -> Rounds:
    """The rounds of a rooted operation, in the root's unit of a line of `units` times n members."""
    return rooted_at(rounds_of(template, op, n), n, root, units)


def doubling(n: int) -> list[int]:
    """The distances 1, 2, 4, ... below n."""
    return [1 << k for k in range((n - 1).bit_length())]


def _turns(whole: Exchange, one: Round, payload: Payload) -> Iterator[Exchange]:
    """The steps of a round that is taken in turn."""
    every = cast(Pairs, one.pattern)
    sources, targets = (ends.reshape(-1, one.repeats).T for ends in (every.sources, every.targets))
    for turn, pairs in enumerate(map(Pairs, sources, targets)):
        yield replace(whole, pattern=pairs, moves=partial(_moves, one, payload, whole.axes, turn))


def _moves(one: Round, payload: Payload, axes: range, step: int | None, replay: Replay) -> Moves:
    """The byte ranges of one step of a round. With no `step`, the `Repeat` around the exchange gives it."""
    return moves_of(one.routes(replay.round if step is None else step), payload, axes, replay)


class Line(NamedTuple):
    """Consecutive axes taken as one line of n ranks, and the template that runs there."""

    template: Template
    axes: range
    n: int
    name: str

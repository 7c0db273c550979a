"""The steps of a template on one line, counted in block sets, before any size is known."""

from collections.abc import Callable, Sequence
from enum import Enum
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from sim.base.errors import refuse_past_limit
from sim.base.types import Floats, Ints
from sim.collectives.patterns import InSwitch, Pairs, Pattern, Periodic, Shift
from sim.collectives.payload import PayloadRoutes

MAX_STEPS = 100_000
"""The most steps in one schedule, counting the rounds of a repeat once."""


class Mode(Enum):
    COPY = "copy"
    ADD = "add"
    ADD_COPY = "add a copy"
    HAND_OVER = "hand over"


class Round(NamedTuple):
    """One step, or `repeats` steps that cost the same."""

    pattern: Pattern
    block_sets: float | Floats
    """How many block sets a transfer carries: one number, or one per transfer."""
    routes: Callable[[int], PayloadRoutes]
    """Which block sets travel where, in each of the `repeats` steps."""
    mode: Mode = Mode.COPY
    repeats: int = 1
    sources: int = 1
    """How many transfers reach one member."""
    fractional: bool = False
    """Whether block sets are cut."""
    in_turn: bool = False
    """Whether the steps share out the pattern's transfers: step k has every `repeats`-th from the k-th."""
    cuts: int = 1
    """Into how many equal parts a block set is cut, if a transfer carries one part of each of its sets."""
    filled: float = 1.0
    """The share of the steps in which a transfer carries data: below 1 where a pipeline fills and drains."""
    copies_back: bool = False
    """Whether each sum then returns, within the step, to all who added to it."""


Rounds = Sequence[Round]


def check_steps(steps: int, what: str) -> None:
    """Refuse a schedule that is too long, before it is built."""
    remedy = "choose an algorithm with fewer steps, such as nhr"
    refuse_past_limit(steps, MAX_STEPS, f"different steps for {what}", remedy, key="algorithm")


def runs(
    source: Ints, target: Ints, first: Ints, block_sets: Ints | int, n: int, stride: int = 1
) -> PayloadRoutes:
    """Each transfer carries the block sets `first`, `first + stride`, and so on, modulo n."""
    counts = np.broadcast_to(block_sets, source.shape)
    transfer = np.repeat(np.arange(len(source)), counts)
    index = np.arange(len(transfer)) - (np.cumsum(counts) - counts)[transfer]
    return PayloadRoutes(source[transfer], target[transfer], (first[transfer] + stride * index) % n)


def shifted(n: int, distance: int, block_sets: int = 1, stride: int = 1, repeats: int = 1) -> Round:
    """A round in which every p sends its own block set, and those `stride` apart, to p + distance."""
    return Round(
        Shift((distance,)), block_sets, partial(_shifted, n, distance, block_sets, stride), Mode.COPY, repeats
    )


def _shifted(n: int, distance: int, block_sets: int, stride: int, step: int) -> PayloadRoutes:
    source = np.arange(n)
    return runs(source, (source + distance) % n, source - step * distance, block_sets, n, stride)


def listed(source: Ints, target: Ints, first: Ints, block_sets: Ints | int, n: int, mode: Mode) -> Round:
    """The given transfers, each with a run of block sets."""
    sizes = block_sets if isinstance(block_sets, int) else per_transfer(block_sets)
    return Round(Pairs(source, target), sizes, lambda _: runs(source, target, first, block_sets, n), mode)


def one_by_one(source: Ints, target: Ints, first: Ints, block_sets: int, n: int, mode: Mode) -> Round:
    """A round like that of `listed`, in which each transfer is a step of its own."""

    def routes(step: int) -> PayloadRoutes:
        return runs(source[[step]], target[[step]], first[[step]], block_sets, n)

    check_steps(len(source), f"visiting {n:,} ranks one by one")
    return Round(Pairs(source, target), block_sets, routes, mode, len(source), in_turn=True)


def per_transfer(block_sets: Ints) -> float | Floats:
    """One number if all transfers are alike, which is cheaper to time."""
    return float(block_sets[0]) if (block_sets == block_sets[0]).all() else block_sets.astype(np.float64)


def backwards(rounds: Rounds) -> Rounds:
    """The rounds run in reverse: an all-gather becomes a reduce-scatter, and a gather a scatter."""
    return [
        Round(
            _opposite(one),
            one.block_sets,
            partial(_returning, one),
            Mode.ADD if one.mode is Mode.COPY else one.mode,
            *one[4:],
        )
        for one in reversed(rounds)
    ]


def _opposite(one: Round) -> Pattern:
    pattern, order = one.pattern, -1 if one.in_turn else 1
    if isinstance(pattern, Shift):
        return Shift(tuple([-distance for distance in pattern.distances]))
    if isinstance(pattern, Pairs | Periodic):
        return _opposite_listed(pattern, order)
    return InSwitch(pattern.received, pattern.sent) if isinstance(pattern, InSwitch) else pattern


@lru_cache(maxsize=16)
def _opposite_listed(pattern: Pairs | Periodic, order: int) -> Pattern:
    if isinstance(pattern, Pairs):
        return Pairs(pattern.targets[::order], pattern.sources[::order], pattern.together)
    periods, sources = np.divmod(pattern.targets, pattern.period)
    targets = pattern.sources - periods * pattern.period
    return pattern._replace(sources=tuple(sources.tolist()), targets=tuple(targets.tolist()))


def _returning(one: Round, step: int) -> PayloadRoutes:
    routes = one.routes(one.repeats - 1 - step)
    return routes._replace(source=routes.target, target=routes.source)


def rooted_at(rounds: Rounds, n: int, root: int, units: int) -> Rounds:
    """Rounds written for root 0 of n members, moved to the root's unit in a line of `units` such units.

    A block set then stands for the block sets at its place in every unit.
    """

    def place(positions: Ints) -> Ints:
        return (positions + root) % n + root // n * n

    def each_unit(entries: Ints) -> Ints:
        return np.repeat(entries, units)

    def routes(one: Round, step: int) -> PayloadRoutes:
        source, target, block_sets, stretch = one.routes(step)
        block_sets = ((block_sets[:, None] + root) % n + n * np.arange(units)).ravel()
        stretch = stretch and (each_unit(stretch[0]), each_unit(stretch[1]), stretch[2])
        return PayloadRoutes(each_unit(place(source)), each_unit(place(target)), block_sets, stretch)

    def pattern(old: Pattern) -> Pattern:
        return Pairs(place(old.sources), place(old.targets)) if root and isinstance(old, Pairs) else old

    if not root and units == 1:
        return rounds
    return [Round(pattern(one.pattern), one.block_sets, partial(routes, one), *one[3:]) for one in rounds]

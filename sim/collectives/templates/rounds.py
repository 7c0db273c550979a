"""The steps of a template on one line, counted in lists, before any size is known."""

from collections.abc import Callable, Sequence
from enum import Enum
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sim.base.errors import InputError
from sim.base.types import Ints
from sim.collectives.load import Cargo
from sim.collectives.patterns import Pairs, Pattern, Shift

MAX_STEPS = 100_000
"""Of one schedule, counting the rounds of a repeat once."""
MAX_LISTED_TRANSFERS = 1 << 22


class Mode(Enum):
    COPY = "copy"
    ADD = "add"
    HAND_OVER = "hand over"


class Round(NamedTuple):
    """One step, or `repeats` steps that cost the same."""

    pattern: Pattern
    lists: float | NDArray[np.float64]
    """In each transfer: one number, or one per transfer."""
    cargo: Callable[[int], Cargo]
    """What travels in each of the `repeats` steps."""
    mode: Mode = Mode.COPY
    repeats: int = 1
    sources: int = 1
    """How many transfers reach one member."""
    fractional: bool = False
    """Whether lists are cut."""
    in_turn: bool = False
    """Whether the steps share out the pattern's transfers: step k has every `repeats`-th from the k-th."""


Rounds = Sequence[Round]


def check_steps(steps: int, what: str) -> None:
    """Refuse a schedule that is too long, before it is built."""
    if steps > MAX_STEPS:
        raise InputError(
            f"{what} takes {steps:,} different steps, past the limit of {MAX_STEPS:,}; "
            "choose an algorithm with fewer steps, such as nhr",
            key="algorithm",
        )


def runs(source: Ints, target: Ints, first: Ints, lists: Ints | int, n: int, stride: int = 1) -> Cargo:
    """Each transfer carries the lists `first`, `first + stride`, and so on, modulo n."""
    counts = np.broadcast_to(lists, source.shape)
    transfer = np.repeat(np.arange(len(source)), counts)
    index = np.arange(len(transfer)) - (np.cumsum(counts) - counts)[transfer]
    return Cargo(source[transfer], target[transfer], (first[transfer] + stride * index) % n)


def shifted(n: int, distance: int, lists: int = 1, stride: int = 1, repeats: int = 1) -> Round:
    """Every p sends its own list, and those `stride` apart from it, to p + distance, which passes them on."""
    return Round(Shift((distance,)), lists, partial(_shifted, n, distance, lists, stride), Mode.COPY, repeats)


def _shifted(n: int, distance: int, lists: int, stride: int, step: int) -> Cargo:
    source = np.arange(n)
    return runs(source, (source + distance) % n, source - step * distance, lists, n, stride)


def listed(source: Ints, target: Ints, first: Ints, lists: Ints | int, n: int, mode: Mode) -> Round:
    """The given transfers, each with a run of lists."""
    sizes = lists if isinstance(lists, int) else per_transfer(lists)
    return Round(Pairs(source, target), sizes, lambda _: runs(source, target, first, lists, n), mode)


def one_by_one(source: Ints, target: Ints, first: Ints, lists: int, n: int, mode: Mode) -> Round:
    """As `listed`, but each transfer is a step of its own."""

    def cargo(step: int) -> Cargo:
        return runs(source[[step]], target[[step]], first[[step]], lists, n)

    check_steps(len(source), f"visiting {n:,} ranks one by one")
    return Round(Pairs(source, target), lists, cargo, mode, len(source), in_turn=True)


def per_transfer(lists: Ints) -> float | NDArray[np.float64]:
    """One number if all transfers are alike, which is cheaper to time."""
    return float(lists[0]) if (lists == lists[0]).all() else lists.astype(np.float64)


def backwards(rounds: Rounds) -> Rounds:
    """The rounds run in reverse: an all-gather becomes a reduce-scatter, and a gather a scatter."""
    return [
        Round(
            _opposite(one),
            one.lists,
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
    return (
        Pairs(pattern.targets[::order], pattern.sources[::order]) if isinstance(pattern, Pairs) else pattern
    )


def _returning(one: Round, step: int) -> Cargo:
    cargo = one.cargo(one.repeats - 1 - step)
    return cargo._replace(source=cargo.target, target=cargo.source)


def rooted_at(rounds: Rounds, n: int, root: int, units: int) -> Rounds:
    """Rounds written for root 0 of n members, moved to the root's unit in a line of `units` such units.

    A list then stands for the lists at its place in every unit.
    """

    def place(positions: Ints) -> Ints:
        return (positions + root) % n + root // n * n

    def each_unit(entries: Ints) -> Ints:
        return np.repeat(entries, units)

    def cargo(one: Round, step: int) -> Cargo:
        source, target, lists, stretch = one.cargo(step)
        lists = ((lists[:, None] + root) % n + n * np.arange(units)).ravel()
        stretch = stretch and (each_unit(stretch[0]), each_unit(stretch[1]), stretch[2])
        return Cargo(each_unit(place(source)), each_unit(place(target)), lists, stretch)

    def pattern(old: Pattern) -> Pattern:
        return Pairs(place(old.sources), place(old.targets)) if root and isinstance(old, Pairs) else old

    if not root and units == 1:
        return rounds
    return [Round(pattern(one.pattern), one.lists, partial(cargo, one), *one[3:]) for one in rounds]

"""What the members of a line exchange: the block sets that a level's template moves."""

from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from sim.base.types import Ints
from sim.collectives.schedule import Moves, Replay


class Part(NamedTuple):
    """The same byte range of every block in one class.

    A rank's block set j holds blocks whose owners have position j on the line. `differs` has a bit for each
    axis outside the line: clear, the owner's coordinate is the rank's own; set, it is any other.
    """

    differs: int
    offset_bytes: int
    size_bytes: int


class Payload(NamedTuple):
    """One block set. In all-gather member j sends set j to the others; in reduce-scatter they send to j."""

    size_bytes: float
    """The size of the set, with every block as large as the largest."""
    pieces: int
    """The number of non-empty pieces in the set."""
    parts: Callable[[int], Sequence[Part]]
    """The parts in a block of the given true size: always as many, of the same classes, in one order."""
    packed: bool = False
    """Whether the buffer is laid out so that all the block sets of a transfer travel as one write."""
    fractional: bool = False
    """Whether `size_bytes` counts the mean block, where blocks differ by their rounding to elements."""
    batch: float = 0
    """If a packed transfer is a batch of separate pieces, how many each block set adds to it."""


def parts_of(others: Sequence[int], low_bytes: int, high_bytes: int, true_bytes: int) -> list[Part]:
    """A stretch of the blocks whose owners have any coordinate on the axes `others`."""
    classes = [0]
    for axis in others:
        classes += [differs | 1 << axis for differs in classes]
    low_bytes, high_bytes = min(low_bytes, true_bytes), min(high_bytes, true_bytes)
    return [Part(differs, low_bytes, high_bytes - low_bytes) for differs in classes]


class PayloadRoutes(NamedTuple):
    """Which block sets travel between which positions of a line, an entry per block set and transfer."""

    source: Ints
    target: Ints
    block_sets: Ints
    stretch: tuple[Ints, Ints, int] | None = None
    """(from, to, out of): the fraction of every piece that travels, if not all of it."""


def moves_of(routes: PayloadRoutes, payload: Payload, axes: range, replay: Replay) -> Moves:
    """The byte ranges that travel on the routes, in every line of the group along `axes`."""
    stride = prod(replay.sizes[: axes.start])
    true_bytes, size_class = np.unique(replay.block_bytes, return_inverse=True)
    found = [Moves(*np.empty((5, 0), dtype=np.int64))]
    for variants in zip(*(payload.parts(int(size)) for size in true_bytes), strict=True):
        differs, offsets, sizes = np.array(variants, dtype=np.int64).T
        if not sizes.any():
            continue
        lines, owners = _owner_lines(replay.sizes, axes, int(differs[0]))
        block = owners + stride * routes.block_sets[:, None]
        offset_bytes, size_bytes = offsets[size_class][block], sizes[size_class][block]
        if routes.stretch:
            low, high, whole = routes.stretch
            offset_bytes, size_bytes = stretched(
                offset_bytes, size_bytes, (low[:, None], high[:, None], whole), replay.element_bytes
            )
        source, target = lines + stride * routes.source[:, None], lines + stride * routes.target[:, None]
        found.append(Moves(*(a.ravel() for a in (source, target, block, offset_bytes, size_bytes))))
    return Moves(*map(np.concatenate, zip(*found, strict=True)))


def stretched(
    offset_bytes: Ints, size_bytes: Ints, stretch: tuple[Ints, Ints, int], element_bytes: int
) -> tuple[Ints, Ints]:
    """The offset and size of a fraction of each piece, cut at whole elements. See `PayloadRoutes.stretch`."""
    *ends, whole = stretch
    each, spare = np.divmod(-(-size_bytes // element_bytes), whole)
    low, high = (np.minimum((each * end + spare * end // whole) * element_bytes, size_bytes) for end in ends)
    return offset_bytes + low, high - low


def _owner_lines(sizes: tuple[int, ...], axes: range, differs: int) -> tuple[Ints, Ints]:
    """Every line paired with every line whose blocks are in the class, each by its first rank."""
    lines = owners = np.zeros(1, dtype=np.int64)
    for axis, size in enumerate(sizes):
        if axis not in axes:
            own = other = np.arange(size)
            if differs >> axis & 1:
                own, other = np.nonzero(own[:, None] != other)
            stride = prod(sizes[:axis])
            lines, owners = (
                (lines + stride * own[:, None]).ravel(),
                (owners + stride * other[:, None]).ravel(),
            )
    return lines, owners

"""The two-axis split: how a slow axis of m ranks and a fast one of n share out a block.

Each expression keeps the order of HCCL's (`omnipipe_data_slice_calc.cc`), since regrouping one can move a
piece by a whole alignment unit. For the same reason reals are added one at a time, never with `sum`.
"""

import math
from collections.abc import Callable
from functools import lru_cache, reduce
from itertools import accumulate
from operator import add
from typing import NamedTuple

from sim.base.errors import InputError, quoted
from sim.slicing.plan import align

STEP_LIMIT = 64
_NEAR_TIE = 1e-9
_RATIO_LIMIT = 1e100  # Keeps every product finite; long before it the fast axis takes no time.


class Axes(NamedTuple):
    """A pair of axes, and what does not depend on the block's size."""

    m: int
    n: int
    slow_bandwidth: float
    fast_bandwidth: float
    ratio: float
    steps: int
    """The number of steps of an all-gather. A reduce-scatter takes one more."""
    stretch: float
    """The factor by which the slow parts grow so as to fit the step cap."""


class Cut(NamedTuple):
    """The byte range that one axis moves in one step."""

    offset_bytes: int
    size_bytes: int
    relays: bool
    """Whether it is a piece of each diagonal block, not of the peers' own."""


Split = tuple[list[Cut], list[Cut]]
"""The steps of the slow axis, and those of the fast one."""

Parts = Callable[[Axes, int, int], tuple[list[int], list[int]]]
"""Sizes the slow and fast pieces of every step, given the axes, the block's size and the alignment."""


def check_step_cap(max_steps: int, key: str) -> None:
    if not 2 <= max_steps <= STEP_LIMIT:
        raise InputError(f"the step cap must be from 2 to {STEP_LIMIT}, got {max_steps}", key=key)


@lru_cache(maxsize=4096)
def pair_axes(m: int, n: int, slow_bandwidth: float, fast_bandwidth: float, max_steps: int) -> Axes:
    """Count the steps in which balanced parts cover a block, and stretch them if that is past the cap."""
    check_step_cap(max_steps, "max_steps")
    for bandwidth in slow_bandwidth, fast_bandwidth:
        if not 0 < bandwidth < math.inf:
            raise InputError(f"a bandwidth must be positive and finite, got {quoted(bandwidth)}")
    r = min(fast_bandwidth / slow_bandwidth, _RATIO_LIMIT)
    if m == 1 or n == 1:
        return Axes(m, n, slow_bandwidth, fast_bandwidth, r, 1, 1.0)
    if abs(r - (m - 1)) <= _NEAR_TIE:  # Both logarithms below would be rounding noise.
        r = float(m - 1)
    q = (m - 1) / r
    if r >= m:
        wanted = max_steps + 1
    elif q == 1:
        wanted = int(r + 1)
    else:
        wanted = math.ceil(math.log(m - r) / math.log(q)) + 1
    if wanted <= max_steps:
        return Axes(m, n, slow_bandwidth, fast_bandwidth, r, wanted, 1.0)
    series = reduce(add, (math.pow(q, power) for power in range(max_steps - 1)))
    return Axes(m, n, slow_bandwidth, fast_bandwidth, r, max_steps, r / series)


def unit_volumes(axes: Axes) -> tuple[list[float], list[float]]:
    """What the slow and the fast axis carry per peer in each step of gathering a block of size 1."""
    m, n, _, _, r, k, stretch = axes
    if k == 1:
        return ([1.0], [0.0]) if n == 1 else ([0.0], [1.0])
    slow, fast = [stretch * (m * n) / (m * n * r)], [1.0]
    for _ in range(k - 3):
        fast.append(slow[-1] * (m - 1))
        slow.append(fast[-1] / r)
    if k >= 3:
        slow.append(1 - reduce(add, slow))
        fast.append(r * slow[-1])
    rest = (n - 1) * (m - 1) - (reduce(add, fast) - 1) * (n - 1)
    slow.append(rest / ((m - 1) + (n - 1) * r))
    fast.append((rest - slow[-1] * (m - 1)) / (n - 1))
    return slow, fast


@lru_cache(maxsize=4096)
def equivalent_bandwidth(axes: Axes) -> float:
    """The per-peer bandwidth of one level of m·n ranks that gathers as fast as the pair."""
    if axes.steps == 1:
        return axes.slow_bandwidth if axes.n == 1 else axes.fast_bandwidth
    return axes.slow_bandwidth / reduce(add, unit_volumes(axes)[0])


def gather_parts(axes: Axes, block_bytes: int, alignment_bytes: int) -> tuple[list[int], list[int]]:
    """HCCL's all-gather: both axes end each step together."""
    m, n, _, _, r, k, stretch = axes
    unsent = block_bytes
    slow = [unsent if k == 2 else min(align(stretch * block_bytes / r, alignment_bytes), unsent)]
    fast = [block_bytes]
    unsent -= slow[0]
    for _ in range(k - 3):
        fast.append(slow[-1])
        slow.append(min(align(slow[-1] * (m - 1) / r, alignment_bytes), unsent))
        unsent -= slow[-1]
    if k >= 3:
        fast.append(align(min(r * unsent / (m - 1), slow[-1]), alignment_bytes))
        slow.append(unsent)
    rest = block_bytes - sum(fast[1:])
    slow.append(align(rest * (m - 1) / ((m - 1) + (n - 1) * r), alignment_bytes))
    fast.append(rest - slow[-1])
    return slow, fast


def scatter_parts(
    axes: Axes, block_bytes: int, alignment_bytes: int, clamp: bool = True
) -> tuple[list[int], list[int]]:
    """HCCL's reduce-scatter. With `clamp`, as in HCCL, the slow axis may hold back ready bytes."""
    m, n, _, _, r, k, _ = axes
    slow = [min(align(_first_scatter_part(axes, block_bytes), alignment_bytes), block_bytes)]
    unrelayed = block_bytes - slow[0]
    fast = [unrelayed if k == 2 else min(align(slow[0] * r * (n - 1) / (m - 1), alignment_bytes), unrelayed)]
    unrelayed -= fast[0]
    ready = slow[0] + fast[0]
    for _ in range(k - 3):
        slow.append(ready)
        ready = min(align(ready * r / (m - 1), alignment_bytes), unrelayed)
        fast.append(ready)
        unrelayed -= ready
    if k >= 3:
        balanced = int(unrelayed * (m - 1) / r)
        taken = ready if balanced > ready else min(balanced, fast[-1]) if clamp else balanced
        slow.append(align(taken, alignment_bytes))
        fast.append(unrelayed)
    rest = block_bytes - sum(slow[1:])
    swapped = rest if r > 10 else align(min(block_bytes / (1 + r), rest), alignment_bytes)
    return [*slow, swapped, rest - swapped], [*fast, block_bytes - swapped, swapped]


def _first_scatter_part(axes: Axes, block_bytes: int) -> float:
    m, n, _, _, r, k, stretch = axes
    shares = ((n - 1) * r + m) - 1
    if stretch <= 1:
        return max((m - r) * block_bytes / shares, 0)
    if (k + 1) * math.log(max(m, r)) > 600:  # HCCL's powers would overflow.
        return block_bytes * stretch * math.pow((m - 1) / r, k - 1) / shares
    return block_bytes * stretch * math.pow(m - 1, k - 1) / (shares * math.pow(r, k - 1))


def even_gather_parts(axes: Axes, block_bytes: int, alignment_bytes: int) -> tuple[list[int], list[int]]:
    """Even parts, in bytes, for as many steps as HCCL's all-gather takes."""
    *parts, last = _even(block_bytes, axes.steps - 1, alignment_bytes)
    half, other_half = _even(last, 2, alignment_bytes)
    return [*parts, last, half], [block_bytes, *parts, other_half]


def even_scatter_parts(axes: Axes, block_bytes: int, alignment_bytes: int) -> tuple[list[int], list[int]]:
    """Even parts, in bytes, for as many steps as HCCL's reduce-scatter takes."""
    parts = _even(block_bytes, axes.steps - 1, alignment_bytes)
    slow_first, fast_first = _even(parts[0], 2, alignment_bytes)
    swapped, rest = _even(parts[-1], 2, alignment_bytes)
    return [slow_first, *parts[:-1], swapped, rest], [fast_first, *parts[1:], block_bytes - swapped, swapped]


def _even(size_bytes: int, count: int, alignment_bytes: int) -> list[int]:
    starts = [align(size_bytes * index // count, alignment_bytes) for index in range(count)]
    return [end - start for start, end in zip(starts, [*starts[1:], size_bytes], strict=True)]


def split(op: str, axes: Axes, block_bytes: int, alignment_bytes: int, parts: Parts | None = None) -> Split:
    """Place the pieces of every step in the block. Their sizes are HCCL's unless `parts` is given."""
    if axes.steps == 1:
        whole, nothing = [Cut(0, block_bytes, False)], [Cut(0, 0, False)]
        return (whole, nothing) if axes.n == 1 else (nothing, whole)
    if op == "all_gather":
        slow, fast = (parts or gather_parts)(axes, block_bytes, alignment_bytes)
        *relayed, slow_last, fast_last = _tile([*fast[1:-1], slow[-1], fast[-1]], relays=True)
        return [*_tile(slow[:-1]), slow_last], [Cut(0, fast[0], False), *relayed, fast_last]
    slow, fast = (parts or scatter_parts)(axes, block_bytes, alignment_bytes)
    slow_first, *relayed = _tile([slow[0], *fast[:-2]], relays=True)
    if op == "scatter":  # Nothing is added, so one step can do the work of a reduce-scatter's last two.
        return [slow_first, *_tile([*slow[1:-2], sum(slow[-2:])])], [*relayed, Cut(0, block_bytes, False)]
    # The slow axis takes its last two pieces in reverse, so that the axes never add into the same bytes.
    *direct, last, last_but_one = _tile([*slow[1:-2], slow[-1], slow[-2]])
    return [slow_first, *direct, last_but_one, last], [*relayed, *_tile(fast[-2:])]


def _tile(sizes: list[int], relays: bool = False) -> list[Cut]:
    return [Cut(end - size, size, relays) for end, size in zip(accumulate(sizes), sizes, strict=True)]

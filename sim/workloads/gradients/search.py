"""The split into a few segments that ends a step soonest.

Buckets go one after another, so a bucket ends at max(the previous end, its last gradient's time) + its cost.
An earlier end never harms what follows, so this is a dynamic program over (segments, gradients covered).
"""

import heapq
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sim.base.types import Floats, Ints

SizeCost = Callable[[int], float]
"""Simulated microseconds for a bucket of so many bytes, or infinity if it cannot run."""

SIMULATE_ALL_UP_TO = 600
"""With no more distinct sizes than this, none is estimated."""

_FIRST_SAMPLES, _BISECTIONS = 24, 200
_STRAIGHT_US = 1e-3
_NEVER_US = 1e30  # Finite, so that a line can be drawn to it.


class CostCurve:
    """A bucket's time in µs at each of `sizes_bytes`, which ascend: simulated, or else interpolated."""

    def __init__(self, sizes_bytes: Ints, cost: SizeCost) -> None:
        self._sizes_bytes = sizes_bytes
        self._cost = cost
        self._simulated_us: dict[int, float] = {}
        if len(sizes_bytes) <= SIMULATE_ALL_UP_TO:
            self.simulate(range(len(sizes_bytes)))
        else:
            self._sample()

    @property
    def is_complete(self) -> bool:
        return len(self._simulated_us) == len(self._sizes_bytes)

    def simulate(self, positions: Iterable[int]) -> bool:
        """Replace the estimates at these positions by simulated costs. False if there was none to replace."""
        new = [position for position in dict.fromkeys(positions) if position not in self._simulated_us]
        for position in new:
            self._simulated_us[position] = min(self._cost(int(self._sizes_bytes[position])), _NEVER_US)
        return bool(new)

    def costs_us(self) -> Floats:
        known = sorted(self._simulated_us)
        return np.interp(self._sizes_bytes, self._sizes_bytes[known], [self._simulated_us[k] for k in known])

    def _sample(self) -> None:
        """Cover the range on a linear and a logarithmic scale, then bisect wherever the cost bends most."""
        sizes = self._sizes_bytes
        low, high = max(sizes[0], 1), sizes[-1]
        spread = np.r_[np.linspace(0, high, _FIRST_SAMPLES), np.geomspace(low, high, _FIRST_SAMPLES)]
        knots = sorted({len(sizes) - 1, *sizes.searchsorted(spread.astype(np.int64).clip(max=high)).tolist()})
        self.simulate(knots)
        spans = [(-np.inf, left, right) for left, right in pairwise(knots)]
        for _ in range(_BISECTIONS):
            if not spans:
                break
            _, left, right = heapq.heappop(spans)
            if right - left < 2:
                continue
            middle = min(int(sizes.searchsorted((sizes[left] + sizes[right] + 1) // 2)), right - 1)
            ends_us = [self._simulated_us[left], self._simulated_us[right]]
            self.simulate([middle])
            miss_us = abs(
                self._simulated_us[middle] - np.interp(sizes[middle], sizes[[left, right]], ends_us)
            )
            if miss_us > _STRAIGHT_US:
                heapq.heappush(spans, (-miss_us, left, middle))
                heapq.heappush(spans, (-miss_us, middle, right))


MAX_CUTS = 1200
"""How many gradients may end a segment. A longer profile is thinned to so many."""

_MAX_ROUNDS = 25
TIE = 1e-12
"""Times within this share of each other differ by rounding alone, and the split with fewer segments wins."""


class Found(NamedTuple):
    ends: list[int]
    optimal: bool
    """Whether it is proven that no split is faster."""


def fastest_split(
    sizes_bytes: Sequence[int],
    ready_us: Sequence[float],
    max_segments: int,
    reduce_cost: SizeCost,
    gather_cost: SizeCost | None = None,
) -> Found:
    """The best split under these costs. `ready_us` never falls. All-gathers, if any, follow the last bucket.

    Where there are too many sizes to simulate, the best split under the estimated costs is simulated, which
    corrects the estimates, until a split wins on simulated costs alone.
    """
    totals, ready = np.cumsum(sizes_bytes), np.array(ready_us, dtype=np.float64)
    cuts = _cuts(totals, ready)
    bounds = np.r_[0, totals[cuts]]
    # The segment [last, first] runs from just after cut `first` - 1 up to cut `last`.
    exists = np.tri(len(cuts), dtype=bool)
    distinct, positions = np.unique((bounds[1:, None] - bounds[:-1])[exists], return_inverse=True)
    position_of = np.full(exists.shape, len(distinct))
    position_of[exists] = positions
    curves = [CostCurve(distinct, cost) for cost in (reduce_cost, gather_cost) if cost]
    for _ in range(_MAX_ROUNDS):
        tables = [np.append(curve.costs_us(), np.inf)[position_of] for curve in curves]
        segments = _best_segments(ready[cuts], max_segments, *tables)
        used = [int(position_of[segment]) for segment in segments]
        if not sum(curve.simulate(used) for curve in curves):
            break
    optimal = gather_cost is None and curves[0].is_complete and len(cuts) == len(totals)
    return Found([int(cuts[last]) for last, _ in segments], optimal)


def _cuts(totals: Ints, ready_us: Floats) -> Ints:
    """Every gradient if they are few; else some spread by bytes, some by time, and those at the end."""
    count, third = len(totals), MAX_CUTS // 3
    if count <= MAX_CUTS:
        return np.arange(count)
    spread = [
        along.searchsorted(np.linspace(along[0], along[-1], third), "right") for along in (totals, ready_us)
    ]
    return np.unique(np.r_[spread[0] - 1, spread[1] - 1, count - third : count])


def _best_segments(
    ready_us: Floats, max_segments: int, reduce_us: Floats, gather_us: Floats | None = None
) -> list[tuple[int, int]]:
    """The (last, first) of each segment of the best split.

    With all-gathers, a state keeps the path with the least end plus all-gather time so far. That is exact if
    an all-gather's cost is a straight line in its size, since all paths to a state then owe the same.
    """
    count = len(ready_us)
    rows = np.arange(count)
    # By how many cuts are covered: when the buckets so far end, and the all-gather time that they owe.
    ends_us, owed_us = np.r_[0.0, np.full(count, np.inf)], np.zeros(count + 1)
    best_us = np.full(count, np.inf)
    firsts_by_segment: list[Ints] = []
    segment_count = 1
    for _ in range(min(max_segments, count)):
        totals_us = np.maximum(ends_us[:-1], ready_us[:, None])
        totals_us += reduce_us
        if gather_us is not None:
            totals_us += gather_us + owed_us[:-1]
        firsts = totals_us.argmin(axis=1)
        reached_us = totals_us[rows, firsts]
        gains = reached_us < best_us * (1 - TIE)
        if not gains.any():
            break
        firsts_by_segment.append(firsts)
        segment_count = len(firsts_by_segment) if gains[-1] else segment_count
        best_us = np.minimum(best_us, reached_us)
        ends_us[1:] = np.maximum(ends_us[firsts], ready_us) + reduce_us[rows, firsts]
        ends_us[0] = np.inf
        if gather_us is not None:
            owed_us[1:] = owed_us[firsts] + gather_us[rows, firsts]
    segments, last = [], count - 1
    for firsts in reversed(firsts_by_segment[:segment_count]):
        segments.append((last, int(firsts[last])))
        last = int(firsts[last]) - 1
    return segments[::-1]

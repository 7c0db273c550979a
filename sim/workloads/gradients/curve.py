"""A bucket's time by its size: simulated at a few sizes, and straight lines between them."""

import heapq
from collections.abc import Callable, Iterable
from itertools import pairwise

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
    """The cost of each of `sizes_bytes`, which ascend. Sizes are referred to by their position."""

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

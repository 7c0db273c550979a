"""Ranks' clocks. Each rank has its own, but ranks that do not differ share an entry."""

from collections.abc import Callable

import numpy as np

from sim.base.types import Floats
from sim.groups.cohort import Cohort

Clock = float | Floats
"""Microseconds: a float if all ranks agree, else an array that broadcasts over them. Never changed."""

ROUNDING = 1e-13
"""Times closer than this share of their size are the same time."""


def latest(clock: Clock) -> float:
    return clock if isinstance(clock, float) else float(clock.max())


def later(first: Clock, second: Clock) -> Clock:
    if isinstance(first, float) and isinstance(second, float):
        return first if first > second else second
    return simplest(np.maximum(first, second))


def maximum(first: Clock, second: Clock) -> Clock:
    """As `later`, but an array stays an array."""
    if isinstance(first, float) and isinstance(second, float):
        return first if first > second else second
    return np.maximum(first, second)


def simplest(clock: Floats) -> Clock:
    """A float if the ranks are back in step."""
    first = clock.item(0)
    return float(first) if first == clock.item(-1) and (clock == first).all() else clock


def same(first: Clock, second: Clock, scale_us: float) -> bool:
    """Whether they differ only by the rounding of times as large as `scale_us`."""
    return bool(np.abs(first - second).max() <= ROUNDING * scale_us)


def repeat(advance: Callable[[Clock], Clock], clock: Clock, count: int) -> Clock:
    """`count` rounds of `advance`, which may only add and take maxima. A steady state is timed once."""
    done, next_check = 0, 1
    while done < count:
        before, clock = clock, advance(clock)
        done += 1
        if isinstance(clock, float) and isinstance(before, float):
            return clock + (clock - before) * (count - done)
        if done == next_check:
            next_check += 1 + done // 2
            if count - done > 2 and (end := _leap(advance, before, clock, count - done)) is not None:
                return end
    return clock


def _leap(advance: Callable[[Clock], Clock], before: Clock, clock: Clock, rounds: int) -> Clock | None:
    # Sums and maxima are convex, so a gain that holds at three points of a line holds all along it.
    gain = clock - before
    if not same(advance(clock) - clock, gain, latest(clock)):
        return None
    last = clock + gain * (rounds - 1)
    end = advance(last)
    return end if same(end - last, gain, latest(end)) else None


class Handover:
    """Carries clocks from one cohort to another."""

    def __init__(self, source: Cohort, target: Cohort) -> None:
        common = source.common(target)
        self._from, self._to = source.slots_of(common), target.slots_of(common)
        self._clocks = target.clocks
        self.disjoint = not len(common)
        self._covers = bool(np.bincount(self._to, minlength=target.clocks).all())
        self._as_it_is = self._covers and source.clocks == target.clocks and (self._from == self._to).all()

    def __call__(self, clock: Clock) -> Clock:
        """When each rank of the target may go on: shared ranks at their own time, the others at once."""
        if self.disjoint:
            return latest(clock)
        if self._as_it_is or (self._covers and isinstance(clock, float)):
            return clock
        handed = np.zeros(self._clocks)
        np.maximum.at(handed, self._to, clock if isinstance(clock, float) else clock[self._from])
        return simplest(handed)

"""`split: tuned`: the search, fed with simulated costs and checked against whole simulated steps."""

from collections.abc import Iterable
from functools import partial
from itertools import accumulate, combinations
from math import comb, inf, isclose

import numpy as np

from sim.base.errors import OverBudgetError
from sim.engine.clocks import latest
from sim.engine.graph import Operation
from sim.engine.simulate import simulate
from sim.workloads.gradients.frameworks import buckets_at, ddp_buckets
from sim.workloads.gradients.hccl import split_gradients
from sim.workloads.gradients.search import TIE, Found, fastest_split
from sim.workloads.gradients.step import GradientStep

MAX_WHOLE_STEPS = 1024
"""If a bucket's time alone does not settle the matter, up to so many splits are all simulated."""

_ROUNDING = 1e-10


class _BucketTimer:
    """Times buckets one at a time, and notes whether the ranks always started and ended them together."""

    def __init__(self, step: GradientStep) -> None:
        self._step = step
        self.in_step = isinstance(step.compute_slowdown, float)

    def cost_us(self, op: str, size_bytes: int) -> float:
        step = self._step
        try:
            operation = Operation(op, step.placement.cohort, step.collective(op, size_bytes))
            timeline = simulate([operation], step.setting.network)
        except OverBudgetError:
            return inf
        start, end = timeline.starts[operation], timeline.ends[operation]
        if not isinstance(start, float) or not isinstance(end, float):
            self.in_step &= bool(max(np.ptp(start), np.ptp(end)) <= _ROUNDING * timeline.time_us)
        return timeline.time_us - (start if isinstance(start, float) else float(start.max()))


def tuned_split(step: GradientStep, max_segments: int) -> Found:
    """The fastest split found. It is never slower than HCCL's default or DDP's, where those are allowed."""
    sizes_bytes, timer = step.profile.sizes_bytes, _BucketTimer(step)
    reduce_cost = partial(timer.cost_us, step.op)
    gather_cost = partial(timer.cost_us, "all_gather") if step.sharded else None
    slowdown = latest(step.compute_slowdown)  # A bucket waits for the slowest rank's gradients.
    ready_us = [time_us * slowdown for time_us in step.ready_us]
    found = fastest_split(sizes_bytes, ready_us, max_segments, reduce_cost, gather_cost)
    if found.optimal and timer.in_step:
        # The search ignores waits for a device's resources. They only add time, so if the winner has none,
        # it still wins.
        buckets, end_us = buckets_at(sizes_bytes, found.ends), 0.0
        for end, size_bytes in zip(*buckets, strict=True):
            end_us = max(end_us, ready_us[end]) + reduce_cost(size_bytes)
        if isclose(step.time_us(buckets), step.compute_us - ready_us[-1] + end_us, rel_tol=_ROUNDING):
            return found
    last = len(sizes_bytes) - 1
    cut_counts = range(min(max_segments, last + 1))
    if all(splits <= MAX_WHOLE_STEPS for splits in accumulate(comb(last, count) for count in cut_counts)):
        every = ([*cuts, last] for count in cut_counts for cuts in combinations(range(last), count))
        return Found(_fastest(step, every), optimal=True)
    candidates = [found.ends, [last], split_gradients(sizes_bytes), ddp_buckets(sizes_bytes).ends]
    allowed = sorted((ends for ends in candidates if len(ends) <= max_segments), key=len)
    return Found(_fastest(step, allowed), optimal=False)


def _fastest(step: GradientStep, splits: Iterable[list[int]]) -> list[int]:
    """The split that ends the step soonest; of equally fast ones, the first."""
    best_us, best = inf, list[int]()
    for ends in splits:
        time_us = step.time_us(buckets_at(step.profile.sizes_bytes, ends))
        if not best or time_us < best_us * (1 - TIE):
            best_us, best = time_us, ends
    return best

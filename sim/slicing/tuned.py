"""The `tuned` policy: a few promising plans are timed, and the fastest is kept."""

from collections.abc import Callable
from functools import cache, partial
from math import inf, prod

from sim.slicing import nested
from sim.slicing.flat import balance, in_turn
from sim.slicing.plan import Job, Plan, Policy, without_empties
from sim.slicing.split import scatter_parts

MAX_LEVELS = 10
_STEP_COUNTS = (2, 3, 4, 5, 6, 8, 12, 16, 24, 32, 48)
_BYTES_PER_US = 1e3  # At 1 GB/s.


def choose(job: Job, alone: int | None, time_us: Callable[[Policy], float]) -> Policy:
    """The fastest policy found for jobs like this one. The level `alone`, if any, overlaps no other.

    The choice depends only on the arguments: what is cached between calls is a pure function's results.
    """
    if len(job.sizes) == 1:
        return in_turn((0,))
    time_us = cache(time_us)
    ladder = _ladder(job, alone)
    # The estimate leaves out the device's costs, and they favour fewer steps.
    while len(ladder) > 1 and time_us(ladder[-2]) <= time_us(ladder[-1]):
        ladder.pop()
    # Each level adds its inbound rate's share to all that follows, so the slowest goes first.
    order = sorted(range(len(job.sizes)), key=lambda level: job.bandwidths[level] * (job.sizes[level] - 1))
    candidates: list[Policy] = [*baselines(job), in_turn(tuple(order)), *ladder[-1:]]
    if job.op == "reduce_scatter" and len(job.sizes) <= nested.MAX_LEVELS and _unclamped(job) != _nested(job):
        candidates.append(_unclamped)
    return min(candidates, key=time_us)


def baselines(job: Job) -> list[Policy]:
    """The plans of `hierarchical` and of `hccl`, less its empty exchanges. `tuned` must not lose to them."""
    hierarchical = in_turn(tuple(reversed(range(len(job.sizes)))))
    return [hierarchical, _nested] if 1 < len(job.sizes) <= nested.MAX_LEVELS else [hierarchical]


def _nested(job: Job) -> Plan:
    return without_empties(nested.hccl(job))


def _unclamped(job: Job) -> Plan:
    return without_empties(nested.hccl(job, partial(scatter_parts, clamp=False)))


def _ladder(job: Job, alone: int | None) -> list[Policy]:
    """Flat plans of more and more steps, for as long as a step saves more than its latency."""
    levels, scale_us = len(job.sizes), job.block_bytes / _BYTES_PER_US
    most = max(job.max_steps or _STEP_COUNTS[-1], levels)
    floor_us = _least_wire_time(job) * scale_us
    ladder: list[Policy] = []
    best_us = inf
    for steps in sorted(count for count in {levels, most, *_STEP_COUNTS} if levels <= count <= most):
        latency_us = steps * max(job.latencies_us)
        if floor_us * (1 + 1e-6) + latency_us >= best_us:
            break
        found = balance(job.op, job.sizes, job.bandwidths, steps, alone)
        if found is None or found.wire_time * scale_us + latency_us >= best_us * (1 - 1e-6):
            break
        best_us = found.wire_time * scale_us + latency_us
        ladder.append(found.policy)
    return ladder


def _least_wire_time(job: Job) -> float:
    """What no number of steps can beat, at the bandwidths believed: the bound for a block of size 1."""
    cuts = [(1, 0.0)]
    for size, bandwidth in zip(job.sizes, job.bandwidths, strict=True):
        cuts = [
            cut
            for ranks, rate in cuts
            for cut in ((ranks * size, rate), (ranks, rate + bandwidth * (size - 1)))
        ]
    return max((prod(job.sizes) / ranks - 1) / rate for ranks, rate in cuts if rate)

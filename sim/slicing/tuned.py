"""The `tuned` policy: a few promising plans are timed, and the fastest is kept."""

from collections.abc import Callable
from functools import cache, partial
from math import inf, prod

from sim.slicing import nested
from sim.slicing.bound import least_time_per_byte
from sim.slicing.flat import balance, in_turn
from sim.slicing.plan import Job, Plan, Policy, without_empties
from sim.slicing.split import STEP_LIMIT, scatter_parts

MAX_LEVELS = 10
_STEP_COUNTS = {
    2: (2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 20, 24, 32, 48),
    3: (3, 4, 5, 6, 8, 10, 12, 16, 24),
    4: (4, 6, 8, 12, 24),
    5: (5, 7, 12, 22),
    6: (6, 8),
    7: (7,),
}
"""The step counts to try, by the number of levels. Each row's linear programs take about as long in all."""
_MANY_STEPS = 16
_OTHER_CAPS = (2, 3, 4, 8)
_CLOSE_ENOUGH = 1.0005
_FAR_OFF, _FARTHER_OFF = 8, 3
"""A step count is skipped while 8 times its latency is still to gain, and a second costly one at 24."""
_BYTES_PER_US = 1e3  # At 1 GB/s.


def choose(job: Job, alone: int | None, time_us: Callable[[Policy], float]) -> Policy:
    """The fastest policy found for jobs like this one. The level `alone`, if any, overlaps no other.

    The choice depends only on the arguments: what is cached between calls is a pure function's results.
    """
    if len(job.sizes) == 1:
        return in_turn((0,))
    time_us = cache(time_us)
    by_steps = _flat_policies(job, alone)
    # The estimate leaves out the device's costs, and they favour fewer steps.
    while len(by_steps) > 1 and time_us(by_steps[-2]) <= time_us(by_steps[-1]):
        by_steps.pop()
    levels = range(len(job.sizes))
    # In turn, each level multiplies what the later ones carry, so the one that takes in least goes first.
    order = sorted(levels, key=lambda level: job.bandwidths[level] * (job.sizes[level] - 1))
    candidates: list[Policy] = [in_turn(tuple(order)), in_turn(tuple(reversed(levels))), *by_steps[-1:]]
    if len(levels) <= nested.MAX_LEVELS:
        # Nested plans can still win where the outer level has the longest latency: it takes fewer steps.
        variants: list[Policy] = [pruned_hccl, partial(pruned_hccl, clamp=False)]
        if not job.max_steps and len(set(job.latencies_us)) > 1:
            variants += [partial(pruned_hccl, clamp=False, max_steps=cap) for cap in _OTHER_CAPS]
        plans: list[Plan] = []
        for variant in variants:
            if (plan := variant(job)) not in plans:
                plans.append(plan)
                candidates.append(variant)
    return min(candidates, key=time_us)


def pruned_hccl(job: Job, clamp: bool = True, max_steps: int | None = None) -> Plan:
    """HCCL's plan without its empty exchanges, and so never slower than it."""
    parts = partial(scatter_parts, clamp=clamp) if job.op == "reduce_scatter" else None
    return without_empties(nested.hccl(job._replace(max_steps=max_steps or job.max_steps), parts))


def _flat_policies(job: Job, alone: int | None) -> list[Policy]:
    """Flat plans of more and more steps, for as long as a step saves more than its latency."""
    levels, scale_us = len(job.sizes), job.block_bytes / _BYTES_PER_US
    most = max(job.max_steps or STEP_LIMIT, levels)
    counts = sorted({min(count, most) for count in _STEP_COUNTS.get(levels, ())})
    inbound = [rate * (size - 1) for size, rate in zip(job.sizes, job.bandwidths, strict=True)]
    lower_bound_us = least_time_per_byte(job.sizes, inbound) * prod(job.sizes) * scale_us * _CLOSE_ENOUGH
    is_costly = levels > 3
    by_steps: list[Policy] = []
    best_us, far_off = inf, inf
    for steps in counts:
        latency_us = steps * max(job.latencies_us)
        if lower_bound_us + latency_us >= best_us:
            break
        if steps < counts[-1] and best_us - lower_bound_us > far_off * latency_us:
            far_off *= _FARTHER_OFF if is_costly else inf
            continue
        # The largest programs serve both halves of an all-reduce: any reduce-scatter can be run backwards.
        op = "reduce_scatter" if is_costly and steps > _MANY_STEPS else job.op
        found = balance(op, job.sizes, job.bandwidths, steps, alone)
        if found is None or found.wire_time * scale_us + latency_us >= best_us:
            break
        best_us, far_off = found.wire_time * scale_us + latency_us, _FAR_OFF if steps > levels else inf
        by_steps.append(found.policy)
    return by_steps

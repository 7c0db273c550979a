"""`omnipipe`: every level at work at once, each relaying what the others have brought."""

from functools import cache, partial
from math import inf

from sim.base.errors import OverBudgetError
from sim.cluster.device import Device
from sim.collectives.algorithm import Algorithm
from sim.collectives.omnipipe_levels import HALVES, Levels, levels_of
from sim.collectives.omnipipe_run import Run
from sim.collectives.schedule import Cost, Request, Schedule
from sim.groups.shape import Shape
from sim.slicing import nested, tuned
from sim.slicing.plan import Policy
from sim.slicing.plugins import find_policy

_HALVES_OF = {"all_reduce": HALVES, "reduce_scatter": HALVES[:1], "all_gather": HALVES[1:]}
_NESTED: dict[str, Policy] = {"hccl": nested.hccl, "equal": nested.equal}


def why_not(algorithm: Algorithm, request: Request, shape: Shape) -> str | None:
    if request.op not in _HALVES_OF:
        return f"it is for {', '.join(_HALVES_OF)}; use hierarchical"
    if shape.uneven:
        return "the group is not a grid of the cluster's levels; use flat"
    levels = sum(size > 1 for size in shape.sizes)
    if levels > tuned.MAX_LEVELS:
        return f"the group spans {levels} levels, past the limit of {tuned.MAX_LEVELS}; use hierarchical"
    if levels > nested.MAX_LEVELS and algorithm.slicing.lower() in _NESTED:
        return (
            f"the group spans {levels} levels, and {algorithm.slicing} slicing serves {nested.MAX_LEVELS}; "
            "use `slicing: tuned`, or hierarchical"
        )
    return None


def build(algorithm: Algorithm, request: Request, shape: Shape, device: Device, cost: Cost) -> Schedule:
    slicing = find_policy(algorithm.slicing)
    levels = levels_of(algorithm, shape, request.element_bytes)
    if not levels.sizes or not request.size_bytes:
        return Schedule(request, shape, "omnipipe", (), 1, 0)
    run = Run(request, shape, device, levels, lean=slicing == "tuned")
    halves = _HALVES_OF[request.op]
    if slicing == "tuned":
        return _tuned(run, levels, halves, cost)
    policy: Policy = _NESTED[slicing] if isinstance(slicing, str) else slicing
    return run.schedule(dict.fromkeys(halves, policy))


def _tuned(run: Run, levels: Levels, halves: tuple[str, ...], cost: Cost) -> Schedule:
    """Choose each half's policy in turn, by the time of the schedule so far."""

    @cache
    def time_us(*policies: Policy) -> float:
        try:
            return cost(run.schedule(dict(zip(halves, policies, strict=False))))
        except OverBudgetError:
            return inf

    chosen: tuple[Policy, ...] = ()
    for op in halves:
        job = levels.jobs[op]._replace(block_bytes=run.most_loop_bytes)
        chosen += (tuned.choose(job, levels.alone, partial(time_us, *chosen)),)
    if len(halves) > 1:  # With skewed ranks, or a level's own all-reduce, the halves' times do not add up.
        pairs = [chosen, *((policy, policy) for policy in tuned.baselines(job))]
        chosen = min(pairs, key=lambda pair: time_us(*pair))
    return run.schedule(dict(zip(halves, chosen, strict=True)))

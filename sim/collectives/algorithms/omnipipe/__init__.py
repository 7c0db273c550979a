"""`omnipipe`: every level at work at once, each relaying what the others have brought."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from math import inf, prod

from sim.base.errors import InputError, OverBudgetError
from sim.base.operations import SHARDED_OPS
from sim.cluster.device import Device
from sim.cluster.engines import engine_protocol
from sim.collectives.algorithm import Algorithm
from sim.collectives.algorithms import hierarchical
from sim.collectives.algorithms.omnipipe.builder import ScheduleBuilder
from sim.collectives.algorithms.omnipipe.levels import HALVES, Levels, levels_of
from sim.collectives.build import build_schedule
from sim.collectives.schedule import Cost, Request, Schedule
from sim.collectives.templates import default_template, level_templates
from sim.groups.shape import Shape
from sim.slicing import nested, tuned
from sim.slicing.plan import Job, LevelsInTurn, Policy
from sim.slicing.plugins import find_policy

_HALVES_OF = {
    "all_reduce": HALVES,
    "reduce_scatter": HALVES[:1],
    "all_gather": HALVES[1:],
    "scatter": ("scatter",),
    "broadcast": ("scatter", "all_gather"),
    "reduce": ("reduce_scatter", "gather"),
}
_MAX_REPLAYED_RANKS = 16
_ROUNDING = 1e-12
_NESTED: dict[str, Policy] = {"hccl": nested.hccl, "equal": nested.equal}


def why_not(algorithm: Algorithm, request: Request, shape: Shape) -> str | None:
    levels = len(shape.spanned_axes)
    if levels > tuned.MAX_LEVELS:
        return f"the group spans {levels} levels, past the limit of {tuned.MAX_LEVELS}; use hierarchical"
    if (
        levels - _joins_dies(algorithm, request, shape) > nested.MAX_LEVELS
        and find_policy(algorithm.slicing) in _NESTED
        and not _needs_tuning(algorithm, shape)
    ):
        return (
            f"the group spans {levels} levels, and {algorithm.slicing} slicing serves {nested.MAX_LEVELS}; "
            "use `slicing: tuned`, or hierarchical"
        )
    for index, template in enumerate(level_templates(algorithm.levels, shape) if algorithm.levels else ()):
        if shape.axes[index].size > 1 and template.chunked_ops:
            return f"it cuts the data itself, so {template.name} adds nothing; use hierarchical or flat"
        if shape.axes[index].size > 1 and (reason := template.why_not(shape, range(index, index + 1))):
            return reason
    return None


def _joins_dies(algorithm: Algorithm, request: Request, shape: Shape) -> bool:
    """Whether the policy sees an A3's chips and server as one level. Keys by level keep them apart."""
    return (
        shape.axes[0].name == "chip"
        and len(shape.axes) > 2
        and min(shape.sizes[:2]) > 1
        and request.op in SHARDED_OPS
        and algorithm.slicing != "tuned"
        and algorithm.levels is None
        and isinstance(algorithm.planning_bandwidth, str)
    )


def _needs_tuning(algorithm: Algorithm, shape: Shape) -> bool:
    """Whether no slicing is named, and only tiers take the group past the levels that HCCL's serves."""
    is_too_deep = len(shape.networks) <= nested.MAX_LEVELS < len(shape.spanned_axes)
    return is_too_deep and "slicing" not in algorithm.model_fields_set


def build(algorithm: Algorithm, request: Request, shape: Shape, device: Device, cost: Cost) -> Schedule:
    if _needs_tuning(algorithm, shape):
        schedule = build(algorithm.model_copy(update={"slicing": "tuned"}), request, shape, device, cost)
        return (
            replace(schedule, algorithm="omnipipe (tuned)") if schedule.algorithm == "omnipipe" else schedule
        )
    slicing = find_policy(algorithm.slicing)
    if _joins_dies(algorithm, request, shape):
        spans = [range(2), *(range(index, index + 1) for index in range(2, len(shape.axes)))]
        names = ("double_ring", *(default_template(axis) for axis in shape.axes[2:]))
        joined = algorithm.model_copy(update={"levels": names})
        return build_on_levels(joined, request, shape, spans, device, cost)
    levels = levels_of(algorithm, shape, request.element_bytes)
    if not levels.sizes or not request.size_bytes:
        return Schedule(request, shape, "omnipipe", (), 1, 0)
    builder = ScheduleBuilder(request, shape, device, levels, algorithm, cost)
    if slicing != "tuned":
        return _by_policy(builder, algorithm, request, shape, device, cost)
    policies, time_us = _tuned(builder, levels, _HALVES_OF[request.op], device, cost)
    return _packed(time_us, algorithm, request, shape, device, cost) or builder.schedule(policies)


def _by_policy(
    builder: ScheduleBuilder, algorithm: Algorithm, request: Request, shape: Shape, device: Device, cost: Cost
) -> Schedule:
    """The schedule of any policy but `tuned`."""
    slicing, halves = find_policy(algorithm.slicing), _HALVES_OF[request.op]
    if isinstance(slicing, str):
        return builder.schedule(dict.fromkeys(halves, _NESTED[slicing]))
    schedule = builder.schedule(dict.fromkeys(halves, slicing))
    plans = [plan for loop in schedule.plans for op, plan in loop.items() if op != "scatter"]
    is_in_turn = bool(plans) and all(isinstance(plan, LevelsInTurn) for plan in plans)
    packed = _packed(cost(schedule), algorithm, request, shape, device, cost) if is_in_turn else None
    return packed or _replayed(schedule, device)


def _packed(
    time_us: float, algorithm: Algorithm, request: Request, shape: Shape, device: Device, cost: Cost
) -> Schedule | None:
    """The levels in turn, laid out so that each transfer is one write, if that beats the given time."""
    with suppress(OverBudgetError):
        packed = hierarchical.build(algorithm, request, shape, device, cost)
        packed.protocol = engine_protocol(algorithm.engine, device)
        if cost(packed) < time_us * (1 - _ROUNDING):
            return replace(packed, algorithm="omnipipe (levels in turn)")
    return None


def sees_levels(algorithm: Algorithm, request: Request, shape: Shape, spans: Sequence[range]) -> bool:
    """Whether `build` gives the schedule that `build_on_levels` gives for these spans."""
    is_one_each = list(spans) == [range(axis, axis + 1) for axis in range(len(shape.axes))]
    return is_one_each and not why_not(algorithm, request, shape) and not _needs_tuning(algorithm, shape)


def build_on_levels(
    algorithm: Algorithm, request: Request, shape: Shape, spans: Sequence[range], device: Device, cost: Cost
) -> Schedule:
    """Any policy but `tuned`, with each span of axes as a level. `algorithm.levels` has their templates."""
    spanned = [tuple(axis for axis in span if shape.sizes[axis] > 1) for span in spans]
    if request.op not in SHARDED_OPS:
        by_level = zip(spanned, algorithm.templates, strict=True)
        names = tuple((shape.axes[axis].name, name) for axes, name in by_level for axis in axes)
        return build_schedule(algorithm.model_copy(update={"levels": names}), request, shape, device, cost)
    if shape.ranks == 1 or not request.size_bytes:
        return Schedule(request, shape, "omnipipe", (), 1, 0)
    merged = tuple(
        replace(
            shape.axes[(axes or span)[-1]], size=prod(shape.sizes[axis] for axis in axes), shares_port=False
        )
        for axes, span in zip(spanned, spans, strict=True)
    )
    levels = levels_of(algorithm, replace(shape, axes=merged), request.element_bytes)
    builder = ScheduleBuilder(
        request, shape, device, levels._replace(tiers=tuple(filter(None, spanned))), algorithm, cost
    )
    return _by_policy(builder, algorithm.model_copy(update={"levels": None}), request, shape, device, cost)


def _replayed(schedule: Schedule, device: Device) -> Schedule:
    """A plug-in's plans are proved on classes for every group. Where it is cheap, they are replayed too."""
    from sim.collectives.verifier import verify_schedule

    if schedule.shape.ranks <= _MAX_REPLAYED_RANKS:
        verify_schedule(schedule, device.buffer_bytes)
    return schedule


def _tuned(
    builder: ScheduleBuilder, levels: Levels, halves: tuple[str, ...], device: Device, cost: Cost
) -> tuple[dict[str, Policy], float]:
    """Choose each half's policy in turn, by the time of the schedule so far. Also return that time, in µs."""

    @cache
    def time_us(*policies: Policy) -> float:
        try:
            return cost(builder.schedule(dict(zip(halves, policies, strict=False))))
        except (OverBudgetError, InputError):  # If no candidate can be built, the last try says why.
            return inf

    chosen: tuple[Policy, ...] = ()
    for op in halves:
        job = levels.jobs[op]._replace(block_bytes=builder.most_loop_bytes)
        if op == "reduce_scatter" and device.reduce_bytes_per_s:
            job = job._replace(bandwidths=_with_reduces(job, levels, device.reduce_bytes_per_s / 1e9))
        chosen += (tuned.choose(job, levels.alone, partial(time_us, *chosen)),)
    if len(halves) > 1 and len(levels.sizes) <= nested.MAX_LEVELS:
        # When ranks are skewed, the best halves need not make the best whole.
        chosen = min(chosen, (tuned.pruned_hccl,) * 2, key=lambda pair: time_us(*pair))
    return dict(zip(halves, chosen, strict=True)), time_us(*chosen)


def _with_reduces(job: Job, levels: Levels, reduce_gb_per_s: float) -> tuple[float, ...]:
    """The rates per peer, in GB/s, counting the time that a mesh's links idle while it reduces."""
    return tuple(
        1 / (1 / rate + (size - 1) / reduce_gb_per_s) if template.needs_scratch else rate
        for size, rate, template in zip(job.sizes, job.bandwidths, levels.templates, strict=True)
    )

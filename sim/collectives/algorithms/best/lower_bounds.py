"""Quick lower bounds on a candidate's time, in µs, so that what cannot win is never simulated."""

from functools import lru_cache, partial
from math import prod

from sim.base.operations import SHARDED_OPS
from sim.cluster.device import Device
from sim.collectives.algorithms.loops import is_staged
from sim.collectives.bounds import bound_us, peak_bytes_per_s
from sim.collectives.patterns import AllPairs, Pairs, Shift
from sim.collectives.request import largest_block_bytes
from sim.collectives.schedule import Local, Request, Schedule, Step, fold
from sim.groups.shape import Shape


def lower_bound_us(schedule: Schedule) -> float:
    """The sum of the first rank's own steps. In a symmetric one it crosses the line's outermost level."""
    shape = schedule.shape
    if shape.uneven or schedule.protocol:  # A protocol may have shorter latencies than the links.
        return 0.0
    crossings = _crossings(shape)

    def step_us(step: Step) -> float:
        if isinstance(step, Local) or step.via:
            return 0.0
        size_bytes, pattern = step.size_bytes, step.pattern
        size_bytes = size_bytes if isinstance(size_bytes, int | float) else float(size_bytes.min())
        crossed = [axis for axis in step.axes if axis in crossings]
        if isinstance(pattern, Pairs) and (pattern.together or _has_first_rank(pattern)):
            return min([crossings[axis][0] + size_bytes * crossings[axis][1] for axis in crossed])
        if not isinstance(pattern, Shift | AllPairs):
            return 0.0
        latency_us, us_per_byte = crossings[crossed[-1]]
        if isinstance(pattern, AllPairs):  # Every rank takes in from all the ranks of the other units.
            axis, unit_ranks = shape.axes[crossed[-1]], prod(shape.sizes[step.axes.start : crossed[-1]])
            us_per_byte = 1e6 * unit_ranks * (axis.size - 1) / axis.inbound_bytes_per_s
        return step.turns * latency_us + size_bytes * us_per_byte

    return float(fold(schedule.tree, step_us, fork=partial(max, default=0.0)))


def _has_first_rank(pattern: Pairs) -> bool:
    return not (pattern.sources.all() and pattern.targets.all())


def omnipipe_lower_bound_us(request: Request, shape: Shape, device: Device) -> float:
    """Whatever the plan and templates, the copies go block by block and overlap no transfer."""
    wire_us = bound_us(request, shape)
    copies_beside = request.op == "all_gather" and shape.machine.startswith("ubx")
    if request.op not in SHARDED_OPS or copies_beside or not is_staged(device):
        return wire_us
    blocks = shape.ranks + (shape.ranks if request.op == "all_reduce" else 1)
    copy_us = 1e6 * largest_block_bytes(request, shape.ranks) / (device.copy_bytes_per_s or float("inf"))
    return wire_us + blocks * (device.task_us + copy_us)


def ring_lower_bound_us(request: Request, shape: Shape) -> float:
    """In a ring over the whole group, a block passes every rank, and each hop pays a latency."""
    if request.op not in SHARDED_OPS or shape.uneven or not request.size_bytes:
        return 0.0
    return (shape.ranks - 1) * min((latency_us for latency_us, _ in _crossings(shape).values()), default=0.0)


def chain_lower_bound_us(request: Request, shape: Shape) -> float:
    """In a chain broadcast, at best every hop is over the quickest level."""
    hops_us = [latency_us + request.size_bytes * cost for latency_us, cost in _crossings(shape).values()]
    if shape.uneven:  # Its latency is the outermost level's, which not every hop crosses.
        hops_us = [request.size_bytes * cost for _, cost in _crossings(shape).values()]
    return (shape.ranks - 1) * min(hops_us, default=0.0)


@lru_cache(maxsize=64)
def _crossings(shape: Shape) -> dict[int, tuple[float, float]]:
    """The least latency and time per byte, both in µs, of a transfer on each axis larger than 1."""
    return {
        index: (axis.latency_us, 1e6 / peak_bytes_per_s(shape, index, 1))
        for index, axis in enumerate(shape.axes)
        if axis.size > 1
    }

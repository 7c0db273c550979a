"""The least time that any algorithm needs on the nominal links: the bytes that cross a cut, over its rate."""

from functools import lru_cache
from math import prod

import numpy as np

from sim.base.operations import ROOTED_OPS
from sim.cluster.topologies import TOPOLOGIES
from sim.collectives.request import block_ends, true_block_bytes
from sim.collectives.schedule import Request
from sim.groups.shape import Axis, Shape
from sim.slicing.bound import least_time_per_byte


def bound_us(request: Request, shape: Shape) -> float:
    """A lower bound, in µs, on any schedule of the request. Latency and the device's costs are left out."""
    if request.pairs or request.peer_bytes:
        return _listed_bound_us(request, shape)
    return request.size_bytes * _us_per_byte(request.op, shape)


@lru_cache(maxsize=1024)
def _us_per_byte(op: str, shape: Shape) -> float:
    axes = shape.spanned_axes
    if not axes:
        return 0.0
    if op in (*ROOTED_OPS, "send_recv"):
        return 1e6 / min(rate for _, rate in _units(shape))
    if op == "all_to_all":
        return 1e6 * _all_to_all_s_per_byte(axes)
    one_way = least_time_per_byte([axis.size for axis in axes], [axis.inbound_bytes_per_s for axis in axes])
    return 1e6 * one_way * (2 if op == "all_reduce" else 1)


def _all_to_all_s_per_byte(axes: list[Axis]) -> float:
    ranks = prod(axis.size for axis in axes)
    times = []
    for index, axis in enumerate(axes):
        # What comes from another unit crosses this level or one outside it.
        unit = prod(inner.size for inner in axes[:index])
        times.append((1 - unit / ranks) / sum(outer.inbound_bytes_per_s for outer in axes[index:]))
        # What comes from another place on this level crosses it, or goes round it through a switch.
        ways = [axis, *(outer for outer in axes[index + 1 :] if TOPOLOGIES[outer.topology].switched)]
        times.append((1 - 1 / axis.size) / sum(way.inbound_bytes_per_s for way in ways))
    return max(times)


def _units(shape: Shape) -> list[tuple[int, float]]:
    """The ranks of each unit of inner levels, from one rank up, and the greatest B/s into or out of it."""
    below = [prod(shape.sizes[:index]) for index in range(len(shape.axes))]
    levels = [(unit, axis) for unit, axis in zip(below, shape.axes, strict=True) if axis.size > 1]
    return [
        (unit, sum(peak_bytes_per_s(axis, unit, sharing) for sharing, axis in levels[index:]))
        for index, (unit, _) in enumerate(levels)
    ]


def peak_bytes_per_s(axis: Axis, ranks: int, sharing: int) -> float:
    """The greatest rate, in B/s, into `ranks` on a level whose units have `sharing` ranks, the rest idle."""
    return axis.inbound_bytes_per_s * (sharing if TOPOLOGIES[axis.topology].switched else ranks)


def _listed_bound_us(request: Request, shape: Shape) -> float:
    sizes = true_block_bytes(request, shape.ranks)
    source, target = block_ends(request, shape.ranks)
    times = [0.0]
    for unit, rate in _units(shape):
        crossing = sizes * (source // unit != target // unit)
        times += [np.bincount(end // unit, crossing).max() / rate for end in (source, target)]
    return 1e6 * float(max(times))

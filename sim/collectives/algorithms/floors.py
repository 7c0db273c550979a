"""Quick lower limits on one candidate's time, so that `best` need not simulate what cannot win."""

from functools import lru_cache
from math import prod

from sim.collectives.bounds import peak_bytes_per_s
from sim.collectives.patterns import Pairs
from sim.collectives.schedule import Exchange, Fork, Node, Repeat, Request, Schedule, Serial
from sim.groups.shape import Shape


def floor_us(schedule: Schedule) -> float:
    """The first rank's own steps. In a symmetric one, it crosses the outermost level of the line."""
    if schedule.shape.uneven:
        return 0.0
    crossings = _crossings(schedule.shape)

    def within(node: Node) -> float:
        if isinstance(node, Exchange) and not isinstance(node.pattern, Pairs):
            latency_us, us_per_byte = crossings[max(axis for axis in node.axes if axis in crossings)]
            size_bytes = node.size_bytes if isinstance(node.size_bytes, int | float) else 0
            return latency_us + size_bytes * us_per_byte
        if isinstance(node, Repeat):
            return node.count * within(node.body)
        if isinstance(node, Serial):
            return sum(map(within, node.parts))
        return max(map(within, node.parts), default=0.0) if isinstance(node, Fork) else 0.0

    return sum(loop.count * within(loop.body) for loop in schedule.loops)


def chain_floor_us(request: Request, shape: Shape) -> float:
    """Of passing the whole vector from rank to rank, each time over the quickest level."""
    hops_us = [latency_us + request.size_bytes * cost for latency_us, cost in _crossings(shape).values()]
    if shape.uneven:  # Its latency is the outermost level's, which not every hop crosses.
        hops_us = [request.size_bytes * cost for _, cost in _crossings(shape).values()]
    return (shape.ranks - 1) * min(hops_us, default=0.0)


@lru_cache(maxsize=64)
def _crossings(shape: Shape) -> dict[int, tuple[float, float]]:
    """The least latency, and time per byte, of a transfer on each axis larger than 1."""
    return {
        index: (axis.latency_us, 1e6 / peak_bytes_per_s(axis, 1, prod(shape.sizes[:index])))
        for index, axis in enumerate(shape.axes)
        if axis.size > 1
    }

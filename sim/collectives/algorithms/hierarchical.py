"""`hierarchical`: the levels in turn, reduce-scatter outwards and all-gather inwards."""

from sim.base.operations import SHARDED_OPS
from sim.cluster.device import Device
from sim.collectives.algorithm import Algorithm
from sim.collectives.algorithms.levelled import levelled
from sim.collectives.algorithms.line import Line
from sim.collectives.algorithms.personal import why_not_sent
from sim.collectives.schedule import Cost, Request, Schedule
from sim.collectives.templates import level_templates
from sim.groups.shape import Shape


def why_not(algorithm: Algorithm, request: Request, shape: Shape) -> str | None:
    if algorithm.chunks > 1 and request.op not in SHARDED_OPS:
        return f"`chunks` is for {', '.join(SHARDED_OPS)}; remove it"
    if request.peer_bytes and sum(size > 1 for size in shape.sizes) > 1:
        return "sizes per peer go straight from rank to rank; use flat"
    return why_not_sent(algorithm, request)


def build(algorithm: Algorithm, request: Request, shape: Shape, device: Device, cost: Cost) -> Schedule:
    templates = level_templates(algorithm, shape, request)
    lines = [
        Line(templates[index], range(index, index + 1), axis.size, axis.name)
        for index, axis in enumerate(shape.axes)
        if axis.size > 1
    ]
    return levelled("hierarchical", request, shape, device, lines, algorithm.chunks)

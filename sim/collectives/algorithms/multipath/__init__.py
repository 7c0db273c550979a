"""`multipath`: parts of the data cross the levels in different orders, as a pipeline of chunks."""

from sim.cluster.device import Device
from sim.collectives.algorithm import Algorithm
from sim.collectives.algorithms.multipath.pipeline import schedule_of
from sim.collectives.algorithms.multipath.planner import Design, designs
from sim.collectives.request import largest_block_bytes
from sim.collectives.schedule import Cost, Request, Schedule
from sim.groups.shape import Shape


def build(algorithm: Algorithm, request: Request, shape: Shape, device: Device, cost: Cost) -> Schedule:
    block_bytes = largest_block_bytes(request, shape.ranks)
    if shape.ranks == 1 or not block_bytes:
        return Schedule(request, shape, "multipath", (), 1, 0)

    def timed(design: Design) -> tuple[float, Design, Schedule]:
        schedule = schedule_of(design, request, shape, device)
        return cost(schedule), design, schedule

    found = designs(request.op, shape, device, block_bytes, request.element_bytes)
    best = min(map(timed, found), key=lambda one: one[0])
    # Larger chunks are faster than the estimate says where a link's efficiency falls with a transfer's size.
    while best[1].chunks > 1 and (trial := timed(best[1]._replace(chunks=best[1].chunks // 2)))[0] < best[0]:
        best = trial
    if request.op == "all_reduce" and best[1].chunks > 1:
        best = min(best, timed(best[1]._replace(duplex=True)), key=lambda one: one[0])
    return best[2]

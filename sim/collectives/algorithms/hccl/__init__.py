"""`hccl`: what the library itself would choose, given the device and any HCCL_ALGO setting."""

from functools import partial

from sim.cluster.device import Device
from sim.collectives.algorithm import Algorithm
from sim.collectives.algorithms.hccl import a2_a3, ascend950
from sim.collectives.algorithms.hccl.a2_a3 import choose
from sim.collectives.algorithms.hccl.settings import followed
from sim.collectives.build import on_equal_blocks
from sim.collectives.schedule import Cost, Request, Schedule
from sim.groups.shape import Shape

__all__ = ["build", "choose"]


def build(algorithm: Algorithm, request: Request, shape: Shape, device: Device, cost: Cost) -> Schedule:
    if device.base == "950":
        return ascend950.build(algorithm, request, shape, device, cost)
    algorithm, message = followed(algorithm, request, shape, device)
    build = partial(on_equal_blocks, a2_a3.build) if request.rank_bytes else a2_a3.build
    schedule: Schedule = build(algorithm, request, shape, device, cost)
    schedule.message = "; ".join(filter(None, (message, schedule.message)))
    return schedule

"""`best`: the fastest of the algorithms, and of a search over their settings, by simulated time."""

from sim.cluster.device import Device
from sim.collectives.algorithm import Algorithm
from sim.collectives.algorithms.best.search import MARGIN, Choice, choose
from sim.collectives.schedule import Cost, Request, Schedule
from sim.groups.shape import Shape

__all__ = ["MARGIN", "Choice", "build", "choose"]


def build(algorithm: Algorithm, request: Request, shape: Shape, device: Device, cost: Cost) -> Schedule:
    return choose(request, shape, device, cost).schedule

"""From an algorithm's name to its schedule. A new algorithm is a module, and an entry here and in `KEYS`."""

from collections.abc import Hashable
from functools import cache, lru_cache
from importlib import import_module
from typing import Protocol, cast

from sim.base.errors import InputError
from sim.cluster.device import Device
from sim.collectives.algorithm import Algorithm
from sim.collectives.schedule import Cost, Request, Schedule
from sim.groups.shape import Shape


class Builder(Protocol):
    """What an algorithm's module provides."""

    def why_not(self, algorithm: Algorithm, request: Request, shape: Shape) -> str | None:
        """Why it cannot perform the request, with a remedy; None if it can."""

    def build(
        self, algorithm: Algorithm, request: Request, shape: Shape, device: Device, cost: Cost
    ) -> Schedule: ...


# By name, so that `hccl` and `best` can build the others, and a run loads only what it uses.
ALGORITHMS = {
    "omnipipe": "sim.collectives.omnipipe",
    "hierarchical": "sim.collectives.algorithms.hierarchical",
    "pipeline": "sim.collectives.algorithms.pipeline",
    "flat": "sim.collectives.algorithms.flat",
    "hccl": "sim.collectives.algorithms.hccl",
    "best": "sim.collectives.algorithms.best",
}


def build_schedule(
    algorithm: Algorithm | None, request: Request, shape: Shape, device: Device, cost: Cost
) -> Schedule:
    """The algorithm's schedule. With none given: OmniPipe where it can run, else hierarchical, else flat."""
    if algorithm is None:
        chain = map(named, ("omnipipe", "hierarchical", "flat"))
        algorithm = next(one for one in chain if not why_not(one, request, shape))
    elif reason := why_not(algorithm, request, shape):
        raise InputError(f"{algorithm.name} cannot run this {request.op}: {reason}", key="algorithm")
    return _builder(algorithm.name).build(algorithm, request, shape, device, cost)


def why_not(algorithm: Algorithm, request: Request, shape: Shape) -> str | None:
    """Why the algorithm cannot perform the request on the shape; None if it can."""
    return _builder(algorithm.name).why_not(algorithm, request, shape)


@lru_cache(maxsize=4096)
def named(name: str, **settings: Hashable) -> Algorithm:
    """The algorithm with its defaults, but for these settings."""
    return Algorithm.parse({"name": name, **settings})


@cache
def _builder(name: str) -> Builder:
    return cast(Builder, import_module(ALGORITHMS[name]))

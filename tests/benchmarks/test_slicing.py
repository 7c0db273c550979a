"""Building OmniPipe's schedules: HCCL's at any rank count, and the search of `tuned`."""

from itertools import count

import pytest

import sim
from sim.cluster.cluster import Cluster
from sim.collectives.algorithm import Algorithm
from sim.collectives.build import build_schedule
from sim.collectives.request import make_request
from sim.engine.cost import cost_on
from sim.engine.network import Network
from sim.groups.placement import Placement
from sim.slicing.flat import balance
from tests.algorithm_cases import cluster, level


def switched(*sizes):
    x, y, z = sizes
    return [level(x, "mesh", 50, 1), level(y, "switch", 191, 2), level(z, "switch", 25, 5)]


def meshes(sizes, rates):
    return [level(size, "mesh", rate, 10) for size, rate in zip(sizes, rates, strict=True)]


def builder(levels, slicing, size_bytes, device="ideal"):
    """Builds an all-reduce of another size at each call."""
    machine = Cluster.parse(cluster(*levels, device=device))
    placement = Placement.whole(machine.sizes)
    shape, cost = placement.shape(machine), cost_on(Network(machine), placement)
    algorithm, sizes = Algorithm.parse({"name": "omnipipe", "slicing": slicing}), count(size_bytes, 1 << 20)

    def build():
        request = make_request("all_reduce", next(sizes), 2, machine.ranks)
        return build_schedule(algorithm, request, shape, machine.device, cost)

    build()  # Imports SciPy, if it is needed.
    return build


TUNED_SHAPES = {
    "4x4x8 switched": (switched(4, 4, 8), 4 << 30),
    "16x4x8 meshes, longest search": (meshes([16, 4, 8], [200, 20, 12.5]), 512 << 28),
    "five levels": (meshes([3, 5, 5, 5, 8], [12.5, 100, 400, 50, 20]), 3000 << 28),
}


def test_plan_omnipipe(benchmark):
    assert benchmark(sim.plan_omnipipe, "reduce_scatter", [8, 8, 16], [50, 7, 3], 1 << 24).outer_steps > 1


@pytest.mark.parametrize(
    ("sizes", "device"), [((4, 4, 8), "ideal"), ((4, 4, 8), "950"), ((8, 125, 1000), "ideal")], ids=str
)
def test_hccl_schedule(benchmark, sizes, device):
    assert benchmark(builder(switched(*sizes), "hccl", 4 << 30, device)).loops


@pytest.mark.parametrize("name", TUNED_SHAPES)
def test_tuned_new_shape(benchmark, name):
    levels, size_bytes = TUNED_SHAPES[name]
    assert benchmark.pedantic(builder(levels, "tuned", size_bytes), setup=balance.cache_clear, rounds=5).loops


@pytest.mark.parametrize("name", TUNED_SHAPES)
def test_tuned_further_size(benchmark, name):
    levels, size_bytes = TUNED_SHAPES[name]
    assert benchmark.pedantic(builder(levels, "tuned", size_bytes), rounds=20).loops

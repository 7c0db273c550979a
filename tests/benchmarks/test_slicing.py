"""Building OmniPipe's schedules: HCCL's at any rank count, and what `tuned` costs and gains."""

import random
from bisect import bisect_left
from itertools import count, product
from math import inf, prod
from statistics import geometric_mean

import pytest

import sim
from sim.base.units import format_size
from sim.cluster.cluster import Cluster
from sim.collectives.algorithm import Algorithm
from sim.collectives.build import build_schedule
from sim.collectives.request import make_request
from sim.engine.network import Network
from sim.engine.simulate import cost_on
from sim.groups.placement import Placement
from sim.slicing.flat import balance
from tests.algorithm_cases import built, cluster, level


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
    "four levels": (meshes([8, 3, 4, 4], [400, 100, 50, 20]), 384 << 28),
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


@pytest.mark.parametrize(("topology", "device"), [("mesh", "ideal"), ("switch", "950")])
def test_tuned_against_the_others(topology, device, capsys):
    """Prints the comparison of docs/omnipipe.md. Being simulated time, it is the same anywhere."""
    draw = random.Random(1)
    shapes = [
        (draw.choices([2, 3, 4, 5, 6, 8, 16], k=3), draw.choices([12.5, 20, 25, 50, 100, 200], k=3))
        for _ in range(100)
    ]
    lines = [f"{topology}, {device}: speed-up on slicing hccl, hierarchical, hccl; over the bound, at worst"]
    for op, block_bytes in product(
        ["all_gather", "reduce_scatter", "all_reduce"], [1 << 16, 1 << 22, 1 << 28]
    ):
        ratios = []
        for sizes, rates in shapes:
            levels = [
                level(size, topology, rate, 10, shares_port=False)
                for size, rate in zip(sizes, rates, strict=True)
            ]
            tuned, *others = (
                built(cluster(*levels, device=device), algorithm, op, prod(sizes) * block_bytes)
                for algorithm in (
                    {"name": "omnipipe", "slicing": "tuned"},
                    "omnipipe",
                    "hierarchical",
                    "hccl",
                )
            )
            tuned_us, others_us = tuned.time_us, [other.time_us for other in others]
            assert tuned_us <= min(others_us[:2]) * (1 + 1e-11) < inf
            ratios.append([*(other_us / tuned_us for other_us in others_us), tuned_us / tuned.bound_us])
        figures = [*map(geometric_mean, zip(*ratios, strict=True)), max(row[3] for row in ratios)]
        lines.append(f"{op:15}{format_size(block_bytes):>8}" + "".join(f"{f:9.3f}" for f in figures))
    with capsys.disabled():
        print("", *lines, sep="\n")


def latency_floor_us(sizes, rates, block_bytes, latency_us):
    """No all-gather on these meshes is faster, if a level takes one step at a time.

    Take one level, and let all the others deliver without pause at their total rate c. A step of that level
    that starts at s can bring a rank's total from each peer to at most a block plus c·(s − latency), since
    its line holds no more. Steps are then laid out backwards from the end, each as long as it can be.
    """

    def is_possible(size, rate, others, end_us):
        wanted = ((prod(sizes) - 1) * block_bytes - others * (end_us - latency_us)) / (size - 1)
        while wanted > 0:
            start_us = latency_us + (wanted - block_bytes) / others if wanted > block_bytes else 0
            if end_us <= start_us + latency_us:
                return False
            wanted, end_us = wanted - rate * (end_us - start_us - latency_us), start_us
        return True

    inbound = [1e3 * rate * (size - 1) for size, rate in zip(sizes, rates, strict=True)]
    levels = [(size, own / (size - 1), sum(inbound) - own) for size, own in zip(sizes, inbound, strict=True)]
    return bisect_left(range(10**9), True, key=lambda us: all(is_possible(*one, us) for one in levels)) - 1


def test_tuned_against_the_latency_floor(capsys):
    """Prints the hardest shapes of docs/omnipipe.md."""
    lines = ["all-gather of 256 MiB blocks on meshes, over the bound: any plan at least; tuned"]
    for sizes, rates in [
        ([2, 16], [100, 200]),
        ([2, 3], [200, 400]),
        ([16, 8], [400, 50]),
        ([4, 2, 4], [400, 200, 50]),
        ([8, 3, 4, 4], [400, 100, 50, 20]),
        ([4, 3, 3, 2, 3], [400, 25, 25, 100, 100]),
    ]:
        algorithm = {"name": "omnipipe", "slicing": "tuned"}
        tuned = built(cluster(*meshes(sizes, rates)), algorithm, "all_gather", prod(sizes) << 28)
        floor_us = latency_floor_us(sizes, rates, 1 << 28, 10)
        assert floor_us <= tuned.time_us
        lines.append(
            f"{sizes} at {rates}: {floor_us / tuned.bound_us:.3f} {tuned.time_us / tuned.bound_us:.3f}"
        )
    with capsys.disabled():
        print("", *lines, sep="\n")

"""The speed of planning: 0.2 s for a new shape, 20 ms for a further size, and 0.5 s for `best`."""

from itertools import count

import pytest

from tests.algorithm_cases import built, cluster, level

GIB = 2**30


def machine(gb_per_s, device="950"):
    """16,384 ranks. Another rate makes another shape."""
    levels = level(8, "mesh", gb_per_s, 2), level(16, "switch", 200, 4), level(128, "switch", 50, 8)
    return cluster(*levels, device=device)


@pytest.mark.benchmark(group="multipath")
def test_a_new_shape(benchmark):
    rates = count(40)
    benchmark.pedantic(lambda: built(machine(next(rates)), "multipath", "all_reduce", GIB), rounds=5)


@pytest.mark.benchmark(group="multipath")
def test_a_further_size(benchmark):
    sizes = count(GIB, 2**27)
    benchmark.pedantic(
        lambda: built(machine(56), "multipath", "all_reduce", next(sizes)), rounds=10, warmup_rounds=1
    )


@pytest.mark.benchmark(group="best on a new shape of 16,384 ranks")
@pytest.mark.parametrize("device", ["ideal", "950"])
def test_best_on_a_new_shape(benchmark, device):
    rates = count(60)
    benchmark.pedantic(lambda: built(machine(next(rates), device), "best", "all_reduce", GIB), rounds=3)


@pytest.mark.benchmark(group="best on 32,768 ranks with tiers")
@pytest.mark.parametrize("device", ["ideal", "950"])
def test_best_with_tiers(benchmark, device):
    tiers = level(32, "switch", 50, 5), level(16, "switch", 50, 8, shares_port=True, oversubscription=2)
    section = cluster(
        level(8, "switch", 450, 2), *tiers, level(8, "switch", 50, 10, shares_port=True), device=device
    )
    sizes = count(GIB, 2**27)
    benchmark.pedantic(lambda: built(section, "best", "all_reduce", next(sizes)), rounds=3)

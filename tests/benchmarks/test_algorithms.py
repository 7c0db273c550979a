"""The cost of building, timing, choosing and verifying schedules."""

from itertools import count

import pytest

import sim
from sim.collectives.verifier import verify_schedule
from tests.algorithm_cases import PLAIN_TEMPLATES, built, cluster, flat, level, scenario

GIB = 2**30
ALGORITHMS = {
    **{name: name for name in ("omnipipe", "hierarchical", "pipeline", "hccl", "best")},
    "chunks": {"name": "hierarchical", "chunks": 16},
    **{f"hierarchical-{name}": {"name": "hierarchical", "levels": name} for name in PLAIN_TEMPLATES},
    **{f"flat-{name}": flat(name) for name in PLAIN_TEMPLATES},
}


def three_levels(*sizes, device="ideal"):
    inner, middle, outer = sizes
    return cluster(
        level(inner, "mesh", 50, 1),
        level(middle, "switch", 100, 2),
        level(outer, "switch", 25, 5),
        device=device,
    )


def one_point(benchmark, section, algorithm, op="all_reduce"):
    """Each round has another size, so that no plan is reused."""
    sizes = count(GIB, 2**25)
    rows = benchmark.pedantic(
        lambda: sim.run(scenario(section, algorithm, op, next(sizes)), jobs=1), rounds=3
    )
    assert rows.status[0] == "ok"


@pytest.mark.benchmark(group="all-reduce on 16,384 ranks")
@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_algorithm(benchmark, name):
    one_point(benchmark, three_levels(8, 16, 128), ALGORITHMS[name])


@pytest.mark.benchmark(group="other operations on 16,384 ranks")
@pytest.mark.parametrize("name", ["hierarchical", "flat", "best"])
@pytest.mark.parametrize("op", ["all_to_all", "broadcast", "reduce", "send_recv"])
def test_every_operation(benchmark, name, op):
    one_point(benchmark, three_levels(8, 16, 128), name, op)


@pytest.mark.benchmark(group="rank by rank on 16,384 ranks")
@pytest.mark.parametrize("template", ["ring", "double_ring", "pairwise"])
@pytest.mark.parametrize("op", ["broadcast", "reduce"])
def test_chains(benchmark, template, op):
    one_point(benchmark, three_levels(8, 16, 128), flat(template), op)


@pytest.mark.benchmark(group="best on 1,000,000 ranks")
def test_best_on_the_largest_cluster(benchmark):
    one_point(benchmark, three_levels(8, 125, 1000), "best")


@pytest.mark.benchmark(group="verifying an all-reduce on 512 ranks")
@pytest.mark.parametrize("device", ["ideal", "a2"])
@pytest.mark.parametrize("name", ["omnipipe", "hierarchical", "flat-ring"])
def test_verifier(benchmark, name, device):
    schedule = built(
        three_levels(8, 8, 8, device=device), ALGORITHMS[name], "all_reduce", GIB + 12346
    ).schedule
    benchmark.pedantic(verify_schedule, (schedule, None), rounds=2)


@pytest.mark.benchmark(group="a point of hccl on 8,192 ranks of the 950; the target is 3 ms")
@pytest.mark.parametrize("op", ["all_reduce", "all_gather", "reduce_scatter", "all_to_all", "scatter"])
@pytest.mark.parametrize(("preset", "nodes"), [("atlas-950", 1024), ("ubx", 512), ("pcie-16", 512)])
def test_a_point_of_hccl_on_the_950(benchmark, slowness, preset, nodes, op):
    sizes = [int(2 ** (20 + step / 8)) for step in range(104)]
    study = scenario({"preset": preset, "nodes": nodes}, "hccl", op, GIB) | {
        "sweep": {"collective.size": sizes}
    }
    rows = benchmark.pedantic(lambda: sim.run(study, jobs=1), rounds=2)
    assert set(rows.status) == {"ok"}
    benchmark.extra_info["ms per point"] = benchmark.stats["min"] * 1e3 / len(sizes) / slowness


@pytest.mark.parametrize("algorithm", ["hierarchical", "omnipipe"])
def test_a_size_for_each_of_256_ranks(benchmark, algorithm):
    sizes = [4096 * (rank % 61) for rank in range(256)]
    study = scenario(three_levels(8, 8, 4), algorithm, "reduce_scatter_v", None, rank_bytes=sizes)
    assert benchmark(sim.run, study, jobs=1).status[0] == "ok"


@pytest.mark.benchmark(group="hccl on uneven super-pods")
@pytest.mark.parametrize("nodes", [49, 143])
def test_hccl_on_uneven_super_pods(benchmark, nodes):
    one_point(benchmark, {"preset": "atlas-a3", "nodes": nodes}, "hccl")

"""Groups that are no grid of the levels, AHC, and HCCL's regimes on the A3."""

import random
from math import prod

import pytest

import sim
from sim.collectives.algorithm import Algorithm
from tests.algorithm_cases import cluster, flat, level, row, scenario

KIB, MIB, GIB = 2**10, 2**20, 2**30
SHARDED = ("all_reduce", "all_gather", "reduce_scatter")
TEMPLATES = ("mesh", "ring", "double_ring", "rhd", "nhr", "nb", "tree", "pairwise")


def a3(nodes, **keys):
    return {"preset": "atlas-a3", "nodes": nodes, **keys}


def random_case(seed):
    draw = random.Random(seed)
    sizes = [draw.randint(2, 4) for _ in range(draw.randint(2, 3))]
    unit = prod(sizes[: draw.randrange(len(sizes))])
    units = prod(sizes) // unit
    gone = draw.sample(range(units), draw.randint(1, max(units // 2 - 1, 1)))
    absent = sorted(first * unit + at for first in gone for at in range(unit))
    levels = [level(n, draw.choice(["mesh", "switch", "ring"]), draw.choice([5, 50]), 0) for n in sizes]
    if levels[-1]["topology"] == "switch":
        levels[-1] |= draw.choice([{}, {"nics": 1}, {"oversubscription": 4}])
    device = draw.choice(["ideal", "a3", {"base": "a2", "buffer": "1 MiB"}])
    name = draw.choice(["hierarchical", "hierarchical", "ahc", "ahc_broke", "hccl"])
    op = draw.choice(SHARDED if "ahc" in name else (*SHARDED, "broadcast", "reduce", "scatter"))
    algorithm = {"name": name}
    if name != "hccl":
        algorithm |= {"levels": [draw.choice(TEMPLATES) for _ in sizes], "merge": draw.choice([1, 1, 2])}
    keys = {} if op in SHARDED else {"root": draw.randrange(prod(sizes) - len(absent))}
    size = draw.choice([2, draw.randint(1, 5000), draw.randint(1, 8 * MIB)])
    return scenario(cluster(*levels, device=device, absent=absent), algorithm, op, size, **keys)


@pytest.mark.parametrize("seed", range(60))
def test_every_schedule_verifies_and_none_is_below_the_bound(seed):
    case = random_case(seed)
    sim.verify(case)
    result = sim.run(case, jobs=1).iloc[0]
    assert result.status == "ok"
    assert result.time_us >= result.bound_us * (1 - 1e-9)


def test_servers_of_4_and_2_cost_their_meshes_and_the_cards_of_the_smaller():
    section = cluster(level(4, "mesh", 100, 0), level(2, "switch", 10, 0), absent=[6, 7])
    # The mesh of 2 sends half of 12 MB. Each of its cards then sends two thirds of that half.
    assert row(section, "hierarchical", "reduce_scatter", "12 MB").time_us == pytest.approx(60 + 400)


@pytest.mark.parametrize(
    ("nodes", "op", "used"),
    [
        (48, "all_reduce", "hierarchical"),
        (49, "all_reduce", "ahc"),
        (71, "all_reduce", "ahc"),
        (71, "all_gather", "ahc_broke"),
        (71, "broadcast", "hierarchical"),
    ],
)
def test_hccl_takes_ahc_for_unequal_super_pods(nodes, op, used):
    assert Algorithm.parse(row(a3(nodes), "hccl", op, MIB).algorithm_used).name == used


@pytest.mark.parametrize("size", [MIB, GIB])
def test_one_node_more_never_doubles_an_all_reduce(size):
    for nodes in (48, 95, 96):
        one, other = (row(a3(n), "hccl", "all_reduce", size).time_us for n in (nodes, nodes + 1))
        assert 0.5 < one / other < 2


def test_a_die_sends_on_two_links_unless_its_chip_is_alone():
    def gb_per_s(ranks):
        time_us = row(a3(1, ranks_per_node=ranks), "hccl", "all_gather", GIB).time_us
        return GIB * (ranks - 1) / ranks / time_us / 1e3

    assert gb_per_s(2) == pytest.approx(0.7 * 224, rel=0.02)
    assert [gb_per_s(ranks) for ranks in (4, 8, 16)] == pytest.approx([0.7 * 2 * 196] * 3, rel=0.04)


@pytest.mark.parametrize(
    ("nodes", "op", "limit"),
    [(1, "all_reduce", 16 * MIB), (1, "all_gather", 8 * MIB), (2, "reduce_scatter", 4 * MIB)],
)
def test_the_vector_cores_run_up_to_their_limit(nodes, op, limit):
    aiv = {"name": "hccl", "engine": "aiv"}
    direct = row(a3(nodes), flat("mesh") | {"engine": "aiv"}, op, limit)
    assert row(a3(nodes), aiv, op, limit).time_us == direct.time_us
    above = row(a3(nodes), aiv, op, limit + KIB)
    assert above.time_us == row(a3(nodes), "hccl", op, limit + KIB).time_us
    assert "aicpu" in above.message


def test_hccl_takes_ahc_broke_if_the_cut_groups_are_equal():
    section = cluster(level(2, "mesh"), level(4), level(2), device="a3", absent=[12, 13, 14, 15])
    assert Algorithm.parse(row(section, "hccl", "all_reduce", MIB).algorithm_used).name == "ahc_broke"


@pytest.mark.parametrize("op", SHARDED)
def test_omnipipe_takes_chip_and_server_as_one_level(op):
    sim.verify(scenario(a3(3, ranks_per_node=6), "omnipipe", op, 3 * MIB))
    assert row(a3(8), "omnipipe", op, GIB).time_us < row(a3(8), "hierarchical", op, GIB).time_us

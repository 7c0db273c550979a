"""`chain`, `multi_ring`, `double_tree` and `in_switch`: their closed forms, refusals and proofs."""

from math import prod
from random import Random

import numpy as np
import pytest

import sim
from sim.collectives.templates.double_tree import two_trees
from sim.scenario.scenario import Scenario
from sim.studies.point import measure
from tests.algorithm_cases import built, cluster, flat, level, row, scenario
from tests.trials import plain_time_us

NEW = ["chain", "multi_ring", "double_tree", "in_switch"]
OPS = ["all_reduce", "all_gather", "reduce_scatter", "broadcast", "reduce"]
SIZE = 3 * 2**28
WIRE_US = SIZE / 10e3


def time_us(section, template, op, size=SIZE, root=0, **keys):
    return built(section, flat(template) | keys, op, size, root=root).time_us


@pytest.mark.parametrize("ranks", [2, 3, 8, 6144])
@pytest.mark.parametrize("chunks", [1, 7, 256])
def test_a_chain_takes_a_step_for_each_chunk_and_further_hop(ranks, chunks):
    section, one_way_us = cluster(level(ranks)), (chunks + ranks - 2) * (3 + WIRE_US / chunks)
    for op in ("broadcast", "reduce"):
        assert time_us(section, "chain", op, root=ranks - 1, chunks=chunks) == pytest.approx(one_way_us)
    assert time_us(section, "chain", "all_reduce", chunks=chunks) == pytest.approx(2 * one_way_us)


@pytest.mark.parametrize("size", [2**10, 2**20, 2**24, 2**28])
def test_the_default_number_of_chunks_is_the_best(size):
    best_us = min((chunks + 6) * (3 + size / 10e3 / chunks) for chunks in range(1, 1025))
    assert time_us(cluster(level(8)), "chain", "broadcast", size) == pytest.approx(best_us)


def test_the_default_chunks_are_larger_where_small_transfers_are_slow():
    section = cluster(level(8, efficiency={"64 KiB": 0.02, "16 MiB": 1}))
    best_us = min(time_us(section, "chain", "broadcast", chunks=2**k) for k in range(11))
    assert time_us(section, "chain", "broadcast") < 1.15 * best_us
    assert time_us(section, "chain", "broadcast", chunks=400) > 2 * best_us


def test_chunks_belong_to_a_chain_on_the_outermost_level():
    algorithm = {"name": "hierarchical", "levels": ["mesh", "chain"], "chunks": 16}
    found = built(cluster(level(4, "mesh"), level(6)), algorithm, "broadcast", SIZE)
    assert found.time_us == pytest.approx(2 * (3 + WIRE_US / 4) + (16 + 4) * (3 + WIRE_US / 4 / 16))


@pytest.mark.parametrize("n", [*range(2, 40), 127, 1000])
def test_the_two_trees_are_binary_and_complementary(n):
    for root in (None, n // 2):
        forest = two_trees(n, root)
        source, target, channel, _ = forest.edges()
        children = [np.bincount(source[channel == tree], minlength=n) for tree in (0, 1)]
        assert max(map(max, children)) <= 2 and forest.depth <= (n - 1).bit_length()
        assert np.count_nonzero(children[0] * children[1]) <= 1
        assert all(len(set(target[channel == tree])) == n - 1 for tree in (0, 1))


@pytest.mark.parametrize(("ranks", "depth", "halves"), [(2, 1, 1), (8, 3, 2), (64, 6, 2), (4096, 12, 2)])
def test_a_double_tree_all_reduce_sends_the_vector_twice(ranks, depth, halves):
    expected_us = 2 * (32 + depth - 1) * (3 + halves * WIRE_US / 2 / 32)
    assert time_us(cluster(level(ranks)), "double_tree", "all_reduce", chunks=32) == pytest.approx(
        expected_us
    )


@pytest.mark.parametrize("rails", [False, True])
@pytest.mark.parametrize(("ranks", "nics"), [(8, 8), (8, 4), (8, 1), (8, 3), (3, 2), (4, 4)])
def test_a_multi_ring_uses_every_card(ranks, nics, rails):
    section = cluster(level(ranks, "switch", 1000, 1), level(4, nics=nics, rails=rails))
    n, changes_rail = 4 * ranks, rails and ranks < 2 * nics
    step_us = 3 + changes_rail + WIRE_US / n / nics
    assert time_us(section, "multi_ring", "all_gather") == pytest.approx((n - 1) * step_us)
    assert time_us(section, "multi_ring", "all_reduce") == pytest.approx(2 * (n - 1) * step_us)
    chain_us = (64 + n - 2) * (3 + changes_rail + WIRE_US / nics / 64)
    assert time_us(section, "multi_ring", "broadcast", root=5, chunks=64) == pytest.approx(chain_us)


def test_a_multi_ring_uses_the_cards_of_uneven_nodes():
    section = cluster(level(8, "switch", 1000, 1), level(4, nics=4))
    group = [
        rank for rank in range(32) if rank not in (3, 9, 20, 21, 22, 23, 30, 31)
    ]  # The third has 2 cards.
    study = scenario(section, flat("multi_ring"), "all_gather", SIZE, group="some") | {
        "groups": {"some": group}
    }
    assert sim.run(study, jobs=1).time_us[0] == pytest.approx(23 * (3 + WIRE_US / 24 / 2))
    sim.verify(study)


def test_a_multi_ring_is_held_to_the_rate_inside_a_node():
    section = cluster(level(8, "switch", 10, 3), level(4, "switch", 1000, 0))
    assert time_us(section, "multi_ring", "all_gather") == pytest.approx(31 * (3 + 7 / 8 * WIRE_US / 32))


@pytest.mark.parametrize("ranks", [2, 3, 8, 72])
def test_in_switch_passes_the_vector_through_a_port_once(ranks):
    section = cluster(level(ranks, switch_reduce=True), device={"reduce_bandwidth": "1 GB/s"})
    size = 9 * 2**20
    for op in OPS:
        share = 1 + (op == "all_reduce") / ranks
        assert time_us(section, "in_switch", op, size) == pytest.approx(3 + share * size / 10e3)


@pytest.mark.parametrize(
    ("algorithm", "op", "message"),
    [
        (flat("in_switch"), "all_reduce", "across rails"),
        ({"name": "hierarchical", "levels": "in_switch"}, "reduce", "l0 has no `switch_reduce"),
        ({"name": "omnipipe", "levels": "in_switch"}, "all_reduce", "l0 has no `switch_reduce"),
        ({"name": "omnipipe", "levels": "chain"}, "all_reduce", "chain adds nothing"),
        (flat("double_tree"), "all_to_all", "double_tree cannot run an all_to_all"),
        (flat("multi_ring") | {"chunks": 2}, "all_reduce", "`chunks` for broadcast, reduce"),
        (flat("ring") | {"chunks": 2}, "broadcast", "unless `levels` is one of chain"),
    ],
)
def test_refusals_name_their_cause(algorithm, op, message):
    section = cluster(level(4, "mesh"), level(2, switch_reduce=True, rails=True))
    with pytest.raises(sim.InputError, match=message):
        row(section, algorithm, op, SIZE)


def random_study(random, template):
    ranks, adds = random.choice([1, 2, 3, 4, 5]), template == "in_switch"
    network = {"nics": random.randint(1, ranks), "rails": not adds and random.random() < 0.5}
    levels = [
        level(ranks, "switch", 50, 1, switch_reduce=True) if adds else level(ranks, "mesh", 50, 1),
        level(random.choice([2, 3, 5]), switch_reduce=adds, **network),
        level(random.choice([1, 1, 2]), shares_port=True, oversubscription=2, switch_reduce=adds),
    ]
    n, op = prod(one["size"] for one in levels), random.choice(OPS)
    names = ["flat", "hierarchical", *["omnipipe"] * (adds and op in OPS[:3])]
    algorithm = {"name": random.choice(names), "levels": template}
    group = list(range(n))
    if algorithm["name"] == "flat" and not adds and random.random() < 0.4:
        group = sorted(random.sample(group, random.randint(2, n)))
    keys = {"root": random.randrange(len(group))} if op in OPS[3:] else {}
    if keys and not adds:
        algorithm["chunks"] = random.choice([None, 1, 3])
    size = random.choice([1, random.randint(2, 5000), random.randint(1, 2**19)])
    section = cluster(*levels, device=random.choice(["ideal", {"buffer": "256 KiB", "task": "1 us"}]))
    dtype = random.choice(["int8", "bf16", "int64"])
    return scenario(section, algorithm, op, size, group="some", dtype=dtype, **keys) | {
        "groups": {"some": group}
    }


@pytest.mark.parametrize("template", NEW)
@pytest.mark.parametrize("seed", range(20))
def test_random_cases_are_proved_and_agree_with_the_plain_model(template, seed):
    study = random_study(Random(f"{template} {seed}"), template)
    sim.verify(study)
    found = measure(Scenario.parse(study))
    assert found["time_us"] >= found["bound_us"] * (1 - 1e-9)
    if study["algorithm"]["name"] != "omnipipe":
        assert found["time_us"] == pytest.approx(plain_time_us(study), rel=1e-9)

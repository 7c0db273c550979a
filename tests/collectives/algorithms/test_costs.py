"""Simulated times against the closed forms of HCCL's manual, and against derivations of our own."""

from math import ceil, log2

import pytest

import sim
from tests.algorithm_cases import built, cluster, flat, level, row, scenario

ALPHA, BETA, GAMMA = 3.0, 1e-4, 2.5e-5  # Microseconds a step, a byte sent and a byte reduced.
REDUCING = {"reduce_bandwidth": "40 GB/s"}
SIZE = 2**12 * 3 * 5 * 7 * 13  # A whole number of aligned elements for every rank count below.
RANKS = [2, 3, 4, 5, 6, 7, 8, 12, 13, 16]


def documented(template, p, n, gamma):
    """The cost of each operation that has one."""
    q, steps, k = (p - 1) / p, ceil(log2(p)), int(log2(p))
    gather = {
        "mesh": ALPHA + n * BETA / p,
        "ring": (p - 1) * ALPHA + q * n * BETA,
        "pairwise": (p - 1) * ALPHA + q * n * BETA,
    }.get(template, steps * ALPHA + q * n * BETA)
    scatter = gather + q * n * gamma
    costs = {"all_gather": gather, "reduce_scatter": scatter, "all_reduce": gather + scatter}
    costs |= {"broadcast": 2 * gather, "reduce": gather + scatter}
    if template == "ring":
        costs["broadcast"] = (p - 1) * (ALPHA + n * BETA)
        costs["reduce"] = (p - 1) * (ALPHA + n * BETA + n * gamma)
    if template in ("rhd", "tree"):
        costs["broadcast"] = steps * (ALPHA + n * BETA)
    if template == "rhd" and p != 2**k:
        core = 1 - 2**-k
        costs["all_reduce"] = (2 * k + 2) * ALPHA + (2 * core + 2) * n * BETA + (core + 1) * n * gamma
        costs["reduce"] = costs["all_reduce"] - ALPHA - n * BETA
        volume = 1 + sum(ceil(p / 2**i) for i in range(1, k + 1)) / p
        costs["all_gather"] = (k + 2) * ALPHA + n * BETA * volume + n * BETA / p
        costs["reduce_scatter"] = costs["all_gather"] + n * gamma * volume
    if template == "tree":
        reduce = steps * (ALPHA + n * BETA + n * gamma)
        return {"broadcast": costs["broadcast"], "reduce": reduce, "all_reduce": costs["broadcast"] + reduce}
    return costs


@pytest.mark.parametrize("name", ["flat", "hierarchical"])
@pytest.mark.parametrize(("device", "gamma"), [("ideal", 0), (REDUCING, GAMMA)])
@pytest.mark.parametrize("template", ["mesh", "ring", "nhr", "nb", "rhd", "pairwise", "tree"])
def test_documented_costs(name, template, device, gamma):
    section = cluster(level(2, "mesh" if template == "mesh" else "switch"), device=device)
    study = scenario(section, {"name": name, "levels": template}, "all_reduce", SIZE)
    ops = list(documented(template, 2, SIZE, gamma))
    rows = sim.run(study | {"sweep": {"cluster.levels.l0.size": RANKS, "collective.op": ops}}, jobs=1)
    expected = [documented(template, p, SIZE, gamma)[op] for p in RANKS for op in ops]
    assert rows["time_us"].tolist() == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("root", [0, 4])
def test_a_rooted_operation_is_timed_on_its_true_size(root):
    time_us = built(cluster(level(6)), flat("ring"), "broadcast", 1000, root=root).time_us
    assert time_us == pytest.approx(5 * (ALPHA + 1000 * BETA))


def test_a_chain_pays_for_each_level_only_where_it_crosses_it():
    section = cluster(level(4, "mesh", 100, 1), level(3, "switch", 10, 5))
    expected = 9 * (1 + SIZE / 1e5) + 2 * (5 + SIZE / 1e4)
    assert built(section, flat("ring"), "broadcast", SIZE).time_us == pytest.approx(expected)


@pytest.mark.parametrize(("topology", "p", "share"), [("ring", 7, 0.5), ("switch", 7, 1), ("ring", 2, 1)])
def test_a_double_ring_halves_the_wire_time_where_there_are_two_links(topology, p, share):
    time_us = built(cluster(level(p, topology)), flat("double_ring"), "all_gather", SIZE).time_us
    assert time_us == pytest.approx((p - 1) * (ALPHA + share * SIZE / p * BETA))


@pytest.mark.parametrize(("mesh_rate", "servers"), [(2, 5), (50, 5), (50, 2), (50, 1)])
@pytest.mark.parametrize(("op", "halves"), [("all_gather", 1), ("reduce_scatter", 1), ("all_reduce", 2)])
def test_pipeline(mesh_rate, servers, op, halves):
    section = cluster(level(4, "mesh", mesh_rate, 1), level(servers))
    block = SIZE / (4 * servers)
    inside, between = 1 + block / (1e3 * mesh_rate), ALPHA + block * BETA
    expected = halves * ((servers - 1) * max(inside, between) + inside)
    assert row(section, "pipeline", op, SIZE).time_us == pytest.approx(expected)


@pytest.mark.parametrize("p", [2, 5, 8])
def test_all_to_all(p):
    block = SIZE / p
    ones = sum(way.bit_count() for way in range(p))
    for template, topology, expected in [
        ("pairwise", "switch", (p - 1) * (ALPHA + block * BETA)),
        ("mesh", "mesh", ALPHA + block * BETA),
        ("ring", "ring", (p - 1) * ALPHA + p * (p - 1) / 2 * block * BETA),
        ("nhr", "switch", ceil(log2(p)) * ALPHA + ones * block * BETA),
    ]:
        time_us = built(cluster(level(p, topology)), flat(template), "all_to_all", SIZE).time_us
        assert time_us == pytest.approx(expected), template


def test_pairwise_with_sizes_per_peer_takes_the_largest_of_each_step():
    sizes = [8000, 0, 500_000, 2, 70_000]
    study = scenario(cluster(level(5)), flat("pairwise"), "all_to_all", None, peer_bytes=sizes)
    assert sim.run(study).time_us[0] == pytest.approx(4 * (ALPHA + 500_000 * BETA))


def test_send_recv():
    section = cluster(level(4))
    assert row(section, None, "send_recv", SIZE).time_us == pytest.approx(ALPHA + SIZE * BETA)
    crowded = row(section, None, "send_recv", SIZE, pairs=[[0, 3], [1, 3], [2, 3]])
    assert crowded.time_us == pytest.approx(ALPHA + 3 * SIZE * BETA)
    assert crowded.bound_us == pytest.approx(3 * SIZE * BETA)


def test_hierarchical_adds_its_levels_with_less_data_further_out():
    section = cluster(level(4, "mesh", 50, 1), level(3, "ring", 20, 2), level(5))
    inner = (1 + SIZE / 4 / 5e4) + 2 * (2 + SIZE / 12 / 2e4)
    outer = 3 * ALPHA + 4 * SIZE / 60 * BETA
    for op, halves in [
        ("all_gather", 1),
        ("reduce_scatter", 1),
        ("all_reduce", 2),
        ("broadcast", 2),
        ("reduce", 2),
    ]:
        assert row(section, "hierarchical", op, SIZE).time_us == pytest.approx(halves * (inner + outer)), op


def test_a_scatter_leaves_the_links_of_other_servers_alone():
    study = scenario(cluster(level(4, "mesh"), level(2)), "hierarchical", "broadcast", SIZE)
    healthy = sim.run(study).time_us[0]
    far, near = (
        sim.run(
            study | {"faults": {"slow_links": [{"ranks": [rank], "level": "l0", "factor": 0.5}]}}
        ).time_us[0]
        for rank in (5, 1)
    )
    assert (far - healthy, near - healthy) == pytest.approx((SIZE / 4 * BETA, 2 * SIZE / 4 * BETA))


@pytest.mark.parametrize("chunks", [2, 4, 16])
def test_chunks_overlap_the_levels(chunks):
    section = cluster(level(4, "mesh", 10, 0), level(2, "switch", 10, 0))
    inner, outer = SIZE / 4 * BETA / chunks, SIZE / 8 * BETA / chunks
    time_us = built(section, {"name": "hierarchical", "chunks": chunks}, "all_gather", SIZE).time_us
    assert time_us == pytest.approx(chunks * inner + outer)


def test_a_real_device_adds_loops_copies_and_tasks():
    device = {"buffer": "8 MiB", "copy_bandwidth": "100 GB/s", "task": "2 us", "launch": "20 us"}
    case = built(cluster(level(4), device=device), flat("ring"), "all_gather", 20 * 2**20)
    assert [(loop.count, loop.block_bytes) for loop in case.schedule.loops] == [(2, 2**21), (1, 2**20)]
    tasks = 3 * (1 + 3 + 1)
    assert case.time_us == pytest.approx(20 + 2 * tasks + 9 * ALPHA + 5 * 2**20 * (3 * BETA + 5 / 1e5))


def test_streams_and_notifies_follow_the_templates():
    schedule = built(
        cluster(level(8, "mesh"), level(1), level(8)), "hierarchical", "all_reduce", SIZE
    ).schedule
    # NHR on 8 has the peers ±1, ±2 and 4.
    assert (schedule.streams, schedule.notifies) == (1 + 7 + 1, 2 * (7 + 1) + 2 * (7 + 5))

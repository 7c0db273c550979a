import random

import pandas as pd
import pytest

import sim
from sim.base.operations import ALL_OPS, EVEN_OPS
from tests.reference import DATA

GIB = 2**30
ALGORITHMS = ("Ring", "Tree", "NVLS", "NVLSTree", "CollNetChain", "CollNetDirect", "PAT")


def scenario(cluster, op="all_reduce", size=16 * GIB, **algorithm):
    collective = {"op": op, "size": size}
    return {"cluster": cluster, "collective": collective, "algorithm": {"name": "nccl", **algorithm}}


def point(*args, faults=None, **keys):
    return sim.run(scenario(*args, **keys) | ({"faults": faults} if faults else {})).iloc[0]


def h100(nodes, server=None, **network):
    return {"preset": "dgx-h100", "nodes": nodes, "levels": {"server": server or {}, "network": network}}


def random_cluster(rng):
    def level(name, size, topology, gb_per_s, **more):
        keys = {"bandwidth": f"{gb_per_s} GB/s", "latency": f"{rng.choice([0, 2, 8])} us"}
        return {"name": name, "size": size, "topology": topology, **keys, **more}

    topology = rng.choice(["switch", "switch", "switch", "mesh", "ring"])
    adds = topology == "switch" and rng.random() < 0.7
    levels = [level("node", rng.choice([1, 2, 3, 4]), topology, rng.choice([16, 450]), switch_reduce=adds)]
    if adds and rng.random() < 0.3:
        levels.append(level("rack", 2, "switch", 450, shares_port=True, switch_reduce=True))
    cards = rng.choice([{}, {}, {"nics": 1}, {"nics": 2}, {"rails": True}])
    levels.append(
        level("leaf", rng.choice([1, 2, 3, 5]), "switch", 50, switch_reduce=rng.random() < 0.6, **cards)
    )
    if rng.random() < 0.3:
        levels.append(level("spine", 2, "switch", 50, shares_port=True, oversubscription=2))
    ranks = 1
    for each in levels:
        ranks *= each["size"]
    absent = [rng.randrange(ranks)] if ranks > 3 and rng.random() < 0.25 else []
    return {"levels": levels, "absent": absent, "device": rng.choice(["ideal", "ideal", "a2"])}, ranks - len(
        absent
    )


def test_every_schedule_is_verified_and_no_faster_than_the_bound():
    rng, used = random.Random(15), set()
    for _ in range(250):
        cluster, ranks = random_cluster(rng)
        op = rng.choice([*ALL_OPS, "all_gather", *["all_reduce"] * 8])
        pinned = rng.choice(ALGORITHMS) if op in ("all_reduce", "all_gather") else None
        if op in ("all_gather", "reduce_scatter") and cluster["levels"][0]["size"] == 1:
            pinned = "PAT"
        one = scenario(cluster, op, rng.choice([2, 1001, 300_000, 5_000_002]), nccl_algo=pinned)
        if op in EVEN_OPS:
            one["collective"] = {"op": op, "rank_bytes": [rng.randrange(1, 10**6) for _ in range(ranks)]}
        elif op == "barrier":
            del one["collective"]["size"]
        elif op in ("broadcast", "reduce", "scatter"):
            one["collective"]["root"] = rng.randrange(ranks)
        try:
            row = sim.run(one).iloc[0]
        except sim.InputError as refusal:
            assert f"{pinned} needs" in str(refusal)
            continue
        sim.verify(one)
        assert row.time_us >= row.bound_us * (1 - 1e-9), one
        used.add(row.algorithm_used.removeprefix("nccl ").split("/")[0])
    assert used >= {*ALGORITHMS, "PXN", "SendRecv"}


@pytest.mark.parametrize(
    ("algorithm", "op", "nodes", "node_bytes_per_byte"),
    [
        ("Ring", "all_reduce", 4, 2 * 31 / 32),
        ("Ring", "all_gather", 4, 31 / 32),
        ("Ring", "broadcast", 4, 1),
        ("Tree", "all_reduce", 2, 1),
        ("Tree", "all_reduce", 8, 2),
        ("NVLSTree", "all_reduce", 8, 2),
        ("CollNetChain", "all_reduce", 16, 1 + 1 / 16),
        (None, "all_to_all", 4, 8 * 3 / 4 / 0.9),
    ],
)
def test_on_a_slow_network_the_time_is_that_of_a_nodes_bytes_over_all_its_cards(
    algorithm, op, nodes, node_bytes_per_byte
):
    cluster = h100(nodes, bandwidth="10 GB/s", efficiency=1, nics=4, switch_reduce=True)
    wire_us = 16 * GIB * node_bytes_per_byte / (4 * 10e3)
    assert 1 <= point(cluster, op, nccl_algo=algorithm, nccl_proto="Simple").time_us / wire_us < 1.08


def test_large_all_reduces_are_near_the_published_figures():
    """Eight H200s reach 475 to 482 GB/s, and 72 GB200s take 20.3 ms for 8 GiB."""
    h200 = sim.run({"cluster": {"preset": "dgx-h200"}, "collective": {"op": "all_reduce", "size": 8 * GIB}})
    assert 8 * GIB * 1.75 / h200.time_us[0] / 1e3 == pytest.approx(478, rel=0.05)
    assert h200.algorithm_used[0] == "nccl NVLS/Simple"
    assert point({"preset": "gb200-nvl72", "nodes": 18}, size=8 * GIB).time_us == pytest.approx(
        20_300, rel=0.07
    )


def test_the_presets_stay_near_the_machines_that_they_were_fitted_to():
    machines = {"sophia_a100": "dgx-a100", "superbench_a100": "dgx-a100", "orcd_b200": "dgx-b200"}
    machines |= dict.fromkeys(["aic_h100", "mghpcc_h100", "aws_p5_h100"], "dgx-h100")
    table = pd.read_csv(DATA / "measured" / "measured.csv")
    rows = pd.concat(
        sim.validate_collectives({"preset": preset}, table[table.family == family])
        for family, preset in machines.items()
    )
    errors = (rows.predicted_us / rows.time_us - 1).abs().groupby([rows.bytes >= 2**24, rows.family]).median()
    assert errors[True].median() < 0.1
    assert errors[False].median() < 0.3


def test_a_small_tree_pays_the_networks_latency_for_each_level_of_nodes_only():
    def latency_us(nodes):
        return point(h100(nodes), size=8, nccl_algo="Tree", nccl_proto="LL").time_us

    assert latency_us(64) - latency_us(32) == pytest.approx(latency_us(4) - latency_us(2), rel=0.05)
    assert latency_us(64) < 3 * latency_us(2)


@pytest.mark.parametrize("op", ["all_reduce", "all_gather", "broadcast", "all_to_all", "send_recv"])
def test_the_clusters_figures_move_the_time(op):
    def ratio(nodes, size, *server, **network):
        return point(h100(nodes, *server, **network), op, size).time_us / point(h100(nodes), op, size).time_us

    assert ratio(1, 16 * GIB, {"bandwidth": "225 GB/s"}) == pytest.approx(2, rel=0.2)
    assert ratio(1, 16 * GIB, {"efficiency": 0.415}) == pytest.approx(2, rel=0.05)
    assert ratio(8, 16 * GIB, bandwidth="200 Gb/s") == pytest.approx(2, rel=0.1)
    assert ratio(1, 1024, {"latency": "4 us"}) > 1.1
    assert ratio(8, 1024, latency="16 us") > 1.3


@pytest.mark.parametrize("algorithm", ["Ring", "Tree", "NVLSTree"])
def test_a_slow_card_slows_the_channel_that_uses_it(algorithm):
    faults = {"slow_links": [{"level": "network", "ranks": [17], "factor": 0.25}]}
    slow, healthy = (point(h100(4), nccl_algo=algorithm, faults=each) for each in (faults, None))
    assert 3 < slow.time_us / healthy.time_us <= 4


@pytest.mark.parametrize("op", ["all_gather", "broadcast"])
def test_rings_through_meshes_use_all_their_links(op):
    """Each of a rank's seven links carries an eighth of the data, at 64 GB/s times 0.76."""
    wire_us = 16 * GIB / 8 / (64e3 * 0.76)
    assert point({"preset": "mi300x", "nodes": 4}, op).time_us == pytest.approx(wire_us, rel=0.15)


def test_a_rules_protocol_comes_on_top_of_nccls_own():
    def time_us(protocol):
        cluster = h100(2) | {"algorithm": [{"use": "nccl", "protocol": protocol}]}
        return sim.run({"cluster": cluster, "collective": {"op": "all_reduce", "size": 1024}}).time_us[0]

    assert time_us({"launch": "105.5 us"}) == pytest.approx(time_us(None) + 100)
    slower = point(h100(2, latency="20 us"), size=1024).time_us
    assert time_us({"levels": {"network": {"latency": "20 us"}}}) == pytest.approx(slower)


def test_ll_halves_the_rate_at_least_and_saves_latency():
    small, large = (
        [
            point(h100(1), size=size, nccl_algo="Ring", nccl_proto=name).time_us
            for name in ("LL", "LL128", "Simple")
        ]
        for size in (64, GIB)
    )
    assert small == sorted(small)
    assert large[0] > 2 * large[2] < 2 * large[1]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"nccl_algo": "Rnig"}, "Ring"),
        ({"nccl_algo": "NVLS"}, "switch_reduce"),
        ({"nccl_algo": "Tree", "op": "all_gather"}, "allreduce:Tree"),
        ({"nccl_algo": "NVLSTree", "nccl_proto": "LL"}, "leave no choice"),
    ],
)
def test_a_setting_that_cannot_hold_is_refused(keys, message):
    with pytest.raises(sim.InputError, match=message):
        point(h100(2), **keys)

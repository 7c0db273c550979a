"""Tiers, cards, rails and the local engine, against times worked out from the timing model."""

import pytest
from pytest import approx

from sim import InputError
from tests.build import MIB, row, time_us
from tests.trials import plain_run, plain_time_us

GB = 10**9
FLAT_RING = {"name": "flat", "levels": "ring"}


def switch(name, size, gb_per_s=None, latency_us=0, **more):
    rate = {"bandwidth": f"{gb_per_s} GB/s"} if gb_per_s else {"shares_port": True}
    return {"name": name, "size": size, "topology": "switch", "latency": f"{latency_us} us", **rate, **more}


def sends_us(levels, *pairs, **more):
    """The time in which each pair sends 1 GB."""
    send = {"op": "send_recv", "size": GB, "pairs": [list(pair) for pair in pairs]}
    return time_us(cluster={"levels": levels}, collective=send, **more)


@pytest.mark.parametrize(
    "algorithm",
    ["hierarchical", "omnipipe", "pipeline", "best", FLAT_RING, {"name": "hierarchical", "chunks": 8}],
)
def test_two_tiers_have_one_port(algorithm):
    cluster = {"levels": [switch("leaf", 6, 40), switch("spine", 4)]}
    found = row(cluster=cluster, collective={"op": "all_reduce", "size": 24 * GB // 10}, algorithm=algorithm)
    assert found["bound_us"] == approx(115_000)  # 2 · 23/24 · 2.4 GB at 40 GB/s
    assert found["time_us"] >= 115_000 * (1 - 1e-12)
    assert algorithm != "hierarchical" or found["time_us"] == approx(115_000)


def test_a_transfer_pays_one_latency_and_loads_every_uplink_on_its_way():
    levels = [
        switch("leaf", 4, 10, 1),
        switch("spine", 2, None, 5, oversubscription=8),
        switch("core", 2, None, 9),
    ]
    assert sends_us(levels, (0, 1)) == approx(1 + 100_000)
    assert sends_us(levels, (0, 4)) == approx(5 + 200_000)
    assert sends_us(levels, (0, 4), (1, 8)) == approx(9 + 400_000)
    assert sends_us(levels, (8, 0), (12, 1)) == approx(9 + 400_000)


def test_a_tier_may_have_a_scaling_of_its_own():
    levels = [switch("leaf", 6, 40), switch("spine", 4, scaling={2: 1, 4: 0.5})]
    work = {"op": "all_reduce", "size": 24 * GB // 10}
    found_us = time_us(cluster={"levels": levels}, collective=work, algorithm="hierarchical")
    assert found_us == approx(100_000 + 30_000)  # 2 · 5/6 · 2.4 GB at 40 GB/s, and 2 · 3/4 · 0.4 GB at 20


def test_repeated_rings_on_one_port_are_multiplied_round_by_round(monkeypatch):
    """The steps of a ring repeat inside the repeats of its stream, and both periods must be found."""
    monkeypatch.setattr("sim.engine.contention.branches.MAX_SHARED_STEPS", 5000)
    cluster = {"levels": [switch("leaf", 6, 40, 2), switch("spine", 4, None, 2)]}
    ops = [{"op": "all_reduce", "size": "24 MB", "repeat": 100_000, "stream": name} for name in "ab"]
    step_us = 2 + 2 * 25  # Two blocks of 1 MB share 40 GB/s.
    assert time_us(cluster=cluster, ops=ops, algorithm=FLAT_RING) == approx(100_000 * 46 * step_us)


def test_ranks_share_a_card_and_one_alone_gets_all_of_it():
    levels = [switch("node", 4, 100), switch("network", 2, 10, nics=2)]
    assert sends_us(levels, (0, 4)) == sends_us(levels, (0, 4), (2, 6)) == approx(100_000)
    assert sends_us(levels, (0, 4), (1, 6)) == approx(200_000)
    slow = {"slow_links": [{"ranks": [1], "level": "network", "factor": 0.5}]}
    assert sends_us(levels, (0, 4), faults=slow) == approx(200_000)


def test_a_change_of_rail_crosses_the_node_first():
    levels = [switch("node", 4, 5, 2), switch("network", 2, 10, 7, rails=True, nics=2)]
    assert sends_us(levels, (0, 4)) == sends_us(levels, (0, 5)) == approx(7 + 100_000)
    assert sends_us(levels, (0, 6)) == approx(2 + 7 + 200_000)
    assert sends_us(levels, (0, 6), (3, 5)) == approx(2 + 7 + 200_000)


def test_each_rail_has_its_own_uplink():
    levels = [
        switch("node", 2, 100),
        switch("leaf", 2, 10, rails=True),
        switch("spine", 2, oversubscription=2),
    ]
    assert sends_us(levels, (0, 4), (1, 5)) == approx(100_000)
    assert sends_us(levels, (0, 4), (2, 6)) == approx(200_000)


def test_a_short_transfer_gives_its_share_back():
    rows = [[0, GB, *[GB // 100] * 4], *[[0] * 6] * 5]
    collective, mesh = {"op": "all_to_all", "peer_bytes": rows}, {"name": "flat", "levels": "mesh"}
    assert time_us(
        cluster={"levels": [switch("leaf", 6, 10)]}, collective=collective, algorithm=mesh
    ) == approx(104_000)


@pytest.mark.parametrize("template", ["mesh", "pairwise"])
def test_an_empty_transfer_takes_no_share(template):
    levels = [switch("node", 4, 100), switch("network", 2, 10, oversubscription=4)]
    rows = [[GB * (target == 4) for target in range(8)], *[[0] * 8] * 7]
    collective, algorithm = {"op": "all_to_all", "peer_bytes": rows}, {"name": "flat", "levels": template}
    assert time_us(cluster={"levels": levels}, collective=collective, algorithm=algorithm) == approx(100_000)


def test_the_copies_of_two_streams_take_turns():
    level = {"name": "board", "size": 4, "topology": "mesh", "bandwidth": "1e6 GB/s"}
    cluster = {"levels": [level], "device": {"copy_bandwidth": "1 GB/s"}}
    ops = [{"op": "all_gather", "size": 8 * MIB, "group": kind, "stream": kind} for kind in ("tp", "dp")]
    alone_us = time_us(cluster=cluster, parallel={"tp": 2}, ops=ops[:1])
    assert time_us(cluster=cluster, parallel={"tp": 2}, ops=ops) == approx(2 * alone_us, rel=1e-5)


@pytest.mark.parametrize(
    ("levels", "key", "words"),
    [
        ([switch("leaf", 2, 10), switch("spine", 2, 10)], "levels.1.shares_port", "Are they one network"),
        ([switch("leaf", 2)], "levels.0.shares_port", "no switch just inside"),
        ([switch("leaf", 2, 10), switch("spine", 2, nics=2)], "levels.1.nics", "belong to 'leaf'"),
        ([switch("board", 2, 10, topology="mesh", rails=True)], "levels.0.rails", "for a switch"),
        ([switch("leaf", 2, shares_port=False)], "levels.0.bandwidth", "required"),
    ],
)
def test_a_fabric_that_makes_no_sense_is_refused(levels, key, words):
    with pytest.raises(InputError, match=words) as error:
        sends_us(levels, (0, 1))
    assert error.value.key == f"cluster.{key}"


def test_equal_switches_may_be_two_networks():
    levels = [switch("one", 2, 10), switch("two", 2, 10, shares_port=False)]
    assert sends_us(levels, (0, 1), (0, 2)) == approx(100_000)


def test_the_steps_of_ranks_that_run_ahead_do_not_beat_an_uplink():
    """On 12 ranks `rhd` lets some run ahead, so that transfers of two steps meet on the uplink."""
    levels = [switch("node", 8, 100), switch("network", 2, 162, nics=2, oversubscription=8)]
    scenario = {
        "cluster": {"levels": levels},
        "groups": {"some": [0, 1, 3, 5, 7, 8, 9, 10, 11, 12, 13, 14]},
        "collective": {"op": "reduce", "size": 144_000, "group": "some"},
        "algorithm": {"name": "flat", "levels": "rhd"},
    }
    busiest_us = max(plain_run(scenario)[1].busy_us.values())
    assert plain_time_us(scenario) < 0.999 * busiest_us
    assert time_us(**scenario) == approx(busiest_us)

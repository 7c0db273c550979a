"""Where groups lie changes their time. Links carry 10,000 B/us in a server and 5,000 B/us between servers."""

from pathlib import Path

import pytest

import sim

SIZE = 48_000_000
SCENARIOS = Path(__file__).parents[2] / "scenarios"


def time_us(server=(), network=(), **keys):
    levels = [
        {
            "name": "server",
            "size": 8,
            "topology": "mesh",
            "bandwidth": "10 GB/s",
            "latency": "1 us",
            **dict(server),
        },
        {
            "name": "net",
            "size": 4,
            "topology": "switch",
            "bandwidth": "5 GB/s",
            "latency": "5 us",
            **dict(network),
        },
    ]
    algorithm = {"name": "hierarchical", "levels": ["mesh", "ring"]}
    (row,) = sim.run({"cluster": {"levels": levels}, "algorithm": algorithm, **keys}).itertuples()
    assert row.status == "ok", row.message
    return pytest.approx(row.time_us)


def gather(group, **keys):
    return {"op": "all_gather", "size": SIZE, "group": group, **keys}


def test_a_group_within_a_server_uses_only_the_links_between_its_members():
    for tp in (2, 4, 8):
        assert time_us(parallel={"tp": tp}, collective=gather("tp")) == 1 + SIZE / tp / 10_000


def test_tp_2_leaves_dp_a_mesh_of_4_in_each_server():
    expected_us = 3 * (5 + SIZE / 16 / 5_000) + (1 + SIZE / 4 / 10_000)
    assert time_us(parallel={"tp": 2}, collective=gather("dp")) == expected_us


def test_the_layout_decides_whether_dp_leaves_the_server():
    inside, across = (
        {"layout": f"megatron-tp-cp-{order}", "tp": 2, "pp": 4} for order in ("ep-dp-pp", "pp-ep-dp")
    )
    assert time_us(parallel=inside, collective=gather("dp")) == 1 + SIZE / 4 / 10_000
    assert time_us(parallel=across, collective=gather("dp")) == 3 * (5 + SIZE / 4 / 5_000)


def test_all_groups_of_a_kind_share_an_uplink_that_one_group_has_to_itself():
    keys = {"network": {"oversubscription": 4}, "parallel": {"tp": 8}, "groups": {"one": [0, 8, 16, 24]}}
    assert time_us(**keys, collective=gather("one")) == 3 * (5 + SIZE / 4 / 5_000)
    assert time_us(**keys, collective=gather("dp")) == 3 * (5 + 4 * SIZE / 4 / 5_000)


def test_groups_that_straddle_servers_run_at_the_networks_pace():
    keys = {"network": {"size": 3}, "parallel": {"tp": 3}, "algorithm": {"name": "flat", "levels": "ring"}}
    assert time_us(**keys, groups={"first": [0, 1, 2]}, collective=gather("first")) == 2 * (
        1 + SIZE / 3 / 10_000
    )
    assert time_us(**keys, collective=gather("tp")) == 2 * (5 + SIZE / 3 / 5_000)


@pytest.mark.parametrize(("topology", "sharers"), [("mesh", 1), ("switch", 2)])
def test_tp_and_dp_contend_only_where_they_share_links(topology, sharers):
    keys = {"server": {"size": 4, "topology": topology}, "network": {"size": 1}, "parallel": {"tp": 2}}
    ops = [gather("tp"), gather("dp", stream="side")]
    assert time_us(**keys, ops=ops) == 1 + sharers * SIZE / 2 / 10_000


def test_the_contention_scenario_shows_what_it_says():
    mesh_after, mesh_beside, switch_after, switch_beside = sim.run(
        SCENARIOS / "tp-dp-contention.yaml"
    ).time_us
    assert mesh_beside / mesh_after < 0.7 < 0.85 < switch_beside / switch_after < 1

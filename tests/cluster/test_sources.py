import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sim
from sim.cluster.cluster import Cluster
from sim.cluster.presets import PRESETS


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_runs_every_operation_above_its_bound(preset):
    cluster = Cluster.parse({"preset": preset, "nodes": 3})
    ops = ["all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast", "reduce", "send_recv"]
    collective = {"op": "all_reduce", "size": "64 MiB"}
    rows = sim.run({"cluster": cluster, "collective": collective, "sweep": {"collective.op": ops}})
    assert set(rows.status) == {"ok"}
    assert (rows.time_us >= rows.bound_us).all()


@given(st.sampled_from(list(PRESETS)), st.integers(1, 200), st.integers(1, 20))
def test_any_scale_has_its_ranks_and_reads_back(preset, nodes, width):
    cluster = Cluster.parse({"preset": preset, "nodes": nodes, "ranks_per_node": width})
    assert cluster.ranks == nodes * width
    assert cluster == Cluster.parse({"preset": preset}).resized(nodes, width)
    assert Cluster.parse(cluster.written()) == cluster == pickle.loads(pickle.dumps(cluster))


@pytest.mark.parametrize(
    ("keys", "sizes", "absent"),
    [
        ({"preset": "Atlas_A2", "nodes": 16}, (8, 16), ()),
        ({"preset": "atlas-a3", "nodes": 48}, (2, 8, 48, 1), ()),
        ({"preset": "atlas-a3", "nodes": 50}, (2, 8, 25, 2), ()),
        ({"preset": "atlas-a3", "nodes": 2, "ranks_per_node": 2}, (2, 1, 2, 1), ()),
        ({"preset": "atlas-a3", "nodes": 2, "ranks_per_node": 5}, (1, 5, 2, 1), ()),
        ({"preset": "atlas-a3", "levels": {"server": {"size": 8}}}, (2, 4, 1, 1), ()),
        ({"preset": "atlas-a3", "levels": {"chip": {"size": 1}, "server": {"size": 8}}}, (1, 8, 1, 1), ()),
        ({"preset": "pcie-16", "levels": {"server": {"size": 3}}}, (4, 1, 3, 1), ()),
        ({"preset": "gb200-nvl72", "nodes": 36}, (4, 18, 2), ()),
        ({"preset": "gb300-nvl72", "nodes": 48, "levels": {"rack": {"capacity": 16}}}, (4, 16, 3), ()),
        ({"preset": "gb300-nvl72", "nodes": 18, "levels": {"rack": {"capacity": 9}}}, (4, 9, 2), ()),
        ({"preset": "tpu-v5p", "nodes": 16}, (4, 4, 4, 1), ()),
        ({"preset": "ubx", "nodes": 2, "ranks_per_node": 7}, (4, 2, 2), (7, 15)),
        ({"preset": "ubx", "nodes": 2, "levels": {"network": {"size": 5}}}, (4, 4, 5), ()),
        ({"preset": "ubx", "levels": [{"name": "board", "size": 2}]}, (2, 4, 1), ()),
    ],
)
def test_shapes(keys, sizes, absent):
    cluster = Cluster.parse(keys)
    assert (cluster.sizes, cluster.absent) == (sizes, absent)


def test_overrides_change_only_what_they_name():
    keys = {"levels": {"network": {"bandwidth": "1 GB/s"}}, "device": {"launch": 0, "streams": None}}
    cluster = Cluster.parse({"preset": "atlas-a2", "algorithm": "flat", **keys})
    assert [level.bandwidth_bytes_per_s for level in cluster.levels] == [18.3e9, 1e9]
    assert (cluster.device.launch_us, cluster.device.streams, cluster.device.notifies) == (0, None, 8192)
    assert cluster.written()["algorithm"] == "flat"
    assert Cluster.parse(cluster.written()) == cluster


ONE_LEVEL = [{"name": "a", "size": 2, "topology": "mesh", "bandwidth": "1 GB/s"}]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"preset": "atlas-a4"}, "^preset: unknown preset 'atlas-a4'"),
        ({"preset": "ubx", "nodes": 0}, "^nodes: "),
        ({"preset": "ubx", "nodes": 10**9}, "past the limit"),
        ({"preset": "ubx", "node": 2}, "did you mean 'nodes'"),
        ({"preset": "ubx", "levels": {"pod": {}}}, "^levels.pod: unknown level"),
        ({"preset": "ubx", "levels": {"board": {"bandwidth": 5}}}, "^levels.board.bandwidth: 5 has no unit"),
        ({"preset": "ubx", "levels": "board"}, "^levels: expected keys by level"),
        ({"preset": "ubx", "ranks_per_node": 7, "levels": {"board": {"size": 2}}}, "uneven"),
        ({"nodes": 2}, "no levels to resize"),
        ({"levels": ONE_LEVEL, "nodes": 2}, "no level joins nodes"),
        ({"levels": ONE_LEVEL, "node_levels": 2}, "only 1 levels"),
        ({"levels": [ONE_LEVEL[0] | {"alignment": 512}]}, "together with unaligned_efficiency"),
        ({"levels": [ONE_LEVEL[0] | {"efficiency": 1.2}]}, "at most 1"),
    ],
)
def test_faults_name_their_key(keys, message):
    with pytest.raises(sim.InputError, match=message):
        Cluster.parse(keys)


SPINE = {"size": 3, "topology": "switch", "shares_port": True, "oversubscription": 2}


@pytest.mark.parametrize("levels", [{"spine": SPINE}, [{"name": "spine", **SPINE}]])
def test_a_new_name_adds_an_outermost_level(levels):
    cluster = Cluster.parse({"preset": "dgx-h100", "nodes": 4, "levels": levels})
    assert (cluster.sizes, cluster.ranks_per_node, cluster.nodes) == ((8, 4, 3), 8, 12)
    assert cluster.levels[2].bandwidth_bytes_per_s == 50e9


def test_an_added_level_repeats_the_absent_places():
    cluster = Cluster.parse({"preset": "ubx", "ranks_per_node": 7, "levels": {"spine": SPINE}})
    assert (cluster.ranks, cluster.absent) == (21, (7, 15, 23))


def test_only_an_added_level_is_asked_about_its_port():
    equal = {"bandwidth": "450 GB/s"}
    assert Cluster.parse({"preset": "dgx-h100", "levels": {"network": equal}}).levels[1].shares_port is False
    spine = {"size": 2, "topology": "switch", "bandwidth": "400 Gb/s"}
    with pytest.raises(sim.InputError, match="one network"):
        Cluster.parse({"preset": "dgx-h100", "levels": {"spine": spine}})


def test_a_change_to_a_port_holds_on_its_tiers():
    levels = Cluster.parse({"preset": "atlas-a3", "levels": {"server": {"bandwidth": "300 GB/s"}}}).levels
    assert [level.bandwidth_bytes_per_s for level in levels] == [224e9, 300e9, 300e9, 20e9]
    levels = Cluster.parse({"preset": "atlas-a3", "levels": {"server": {"topology": "mesh"}}}).levels
    assert (levels[2].shares_port, levels[2].bandwidth_bytes_per_s) == (False, 196e9)


@pytest.mark.parametrize(("keys", "used"), [({"nodes": 4}, "omnipipe"), ({"nodes": 50}, "omnipipe (")])
def test_omnipipe_runs_on_an_a3_of_any_size(keys, used):
    collective = {"op": "all_gather", "size": "1 GiB"}
    row = sim.run(
        {"cluster": {"preset": "atlas-a3", **keys}, "collective": collective, "algorithm": "omnipipe"}
    )
    assert row.algorithm_used[0].startswith(used)
    assert row.time_us[0] > 0.98 * 2**30 / (0.7 * (224e3 + 196e3) + 20e3)  # All of a die's links at once.


@pytest.mark.parametrize(
    ("preset", "nodes", "time_ms"),
    [("gb200-nvl72", 1, 19.4), ("gb200-nvl72", 18, 20.3), ("gb300-nvl72", 1, 18.9)],
)
def test_an_nvl72_is_near_the_published_times_that_it_was_fitted_to(preset, nodes, time_ms):
    row = sim.run(
        {"cluster": {"preset": preset, "nodes": nodes}, "collective": {"op": "all_reduce", "size": "8 GiB"}}
    )
    assert row.time_us[0] == pytest.approx(time_ms * 1e3, rel=0.05)

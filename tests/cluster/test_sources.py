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

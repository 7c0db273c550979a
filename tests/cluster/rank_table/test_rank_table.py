import contextlib
import json
import pickle
from functools import reduce
from operator import getitem

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sim
from sim.cluster.cluster import Cluster
from sim.cluster.rank_table import read_rank_table
from tests.reference import DATA, SHARED

TABLES = DATA / "ranktables"
SAMPLES = sorted(path for path in SHARED.glob("samples/ranktables/*.json") if ".topo" not in path.name)


def layout(cluster):
    return [(level.name, level.size, level.topology) for level in cluster.levels], cluster.absent


def changed(folder, name, path, value):
    data = json.loads((TABLES / f"{name}.json").read_text())
    reduce(getitem, path[:-1], data)[path[-1]] = value
    (folder / "table.json").write_text(json.dumps(data))
    return folder / "table.json"


@pytest.mark.parametrize(
    ("name", "preset", "levels", "absent"),
    [
        ("uneven", "atlas-a2", [("server", 3, "mesh"), ("network", 3, "switch")], (4, 5, 8)),
        (
            "superpods",
            "atlas-a3",
            [
                ("chip", 2, "mesh"),
                ("server", 1, "switch"),
                ("superpod", 2, "switch"),
                ("network", 2, "switch"),
            ],
            (6, 7),
        ),
        ("layers", "ubx", [("board", 2, "mesh"), ("server", 2, "switch"), ("network", 2, "switch")], ()),
    ],
)
def test_the_table_gives_the_shape_and_the_cluster_runs(name, preset, levels, absent):
    table = pickle.loads(pickle.dumps(read_rank_table(TABLES / f"{name}.json")))
    cluster = Cluster.parse({"rank_table": table, "preset": preset})
    assert layout(cluster) == (levels, absent)
    assert Cluster.parse(cluster.written()) == cluster
    sim.verify({"cluster": cluster, "collective": {"op": "all_reduce", "size": "1 MiB"}})


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.name)
def test_sample_tables_load(path):
    cluster = Cluster.parse({"rank_table": str(path), "preset": "atlas-a3"})
    assert cluster.ranks == path.read_text().count('"rank_id"')


@pytest.mark.parametrize(
    "levels",
    [
        {"server": {"bandwidth": "2 GB/s"}, "network": {"bandwidth": "1 GB/s"}},
        [{"name": "in", "bandwidth": "2 GB/s"}, {"name": "out", "bandwidth": "1 GB/s"}],
    ],
)
def test_the_scenario_can_give_the_rates(levels):
    cluster = Cluster.parse({"rank_table": str(TABLES / "uneven.json"), "levels": levels})
    assert [level.bandwidth_bytes_per_s for level in cluster.levels] == [2e9, 1e9]


def test_missing_rates_and_a_second_shape_are_refused():
    keys = {"rank_table": str(TABLES / "uneven.json")}
    with pytest.raises(sim.InputError, match=r"holds no rates.*server.*network"):
        Cluster.parse(keys)
    with pytest.raises(sim.InputError, match=r"^nodes: the rank table gives"):
        Cluster.parse(keys | {"preset": "ubx", "nodes": 2})


@given(
    st.lists(st.integers(1, 9), min_size=1, max_size=5), st.sampled_from(["atlas-a2", "ubx"]), st.randoms()
)
def test_each_server_is_a_node_in_any_order_of_the_file(tmp_path_factory, counts, preset, random):
    owners = [server for server, count in enumerate(counts) for _ in range(count)]
    servers = [
        {"server_id": at, "device": [{"device_id": r, "rank_id": r} for r, s in enumerate(owners) if s == at]}
        for at in range(len(counts))
    ]
    random.shuffle(servers)
    path = tmp_path_factory.getbasetemp() / "servers.json"
    path.write_text(json.dumps({"version": "1.0", "server_list": servers}))
    cluster = Cluster.parse({"rank_table": path, "preset": preset})
    places = [place for place in range(cluster.nodes * cluster.ranks_per_node) if place not in cluster.absent]
    assert [place // cluster.ranks_per_node for place in places] == owners


@pytest.mark.parametrize(
    ("name", "path", "value", "message"),
    [
        ("uneven", ["status"], "initializing", "status: the table is 'initializing'"),
        ("uneven", ["version"], "3.0", "version: unknown version"),
        ("uneven", ["server_count"], "2", "server_count: says 2, but server_list has 3"),
        ("uneven", ["server_list", 1, "server_id"], "s0", r"server_list\[1\].server_id: 's0' is already"),
        ("uneven", ["server_list", 1, "device"], [], r"server_list\[1\].device: expected a list"),
        (
            "uneven",
            ["server_list", 2, "device", 0, "rank_id"],
            "0",
            r"\[2\].device\[0\].rank_id: rank 0 is al",
        ),
        (
            "uneven",
            ["server_list", 2, "device", 0, "rank_id"],
            "9",
            "rank 9 is out of range.*rank 4 is missing",
        ),
        ("uneven", ["server_list", 2, "device", 0, "rank_id"], "x", "expected a whole number"),
        (
            "uneven",
            ["server_list", 2, "device", 1, "device_id"],
            "0",
            r"device\[1\].device_id: '0' is already",
        ),
        (
            "uneven",
            ["server_list", 2, "device", 1, "device_ip"],
            "10.0.0.1",
            "device_ip: '10.0.0.1' is already",
        ),
        ("superpods", ["super_pod_list", 1, "server_list", 0, "server_id"], "s7", "there is no server 's7'"),
        ("superpods", ["super_pod_list", 0, "server_list"], [{"server_id": "s0"}], "'s1' is in no super-pod"),
        ("superpods", ["server_list", 1, "device", 0, "super_device_id"], "0", "super_device_id: '0' is al"),
        (
            "layers",
            ["rank_list", 1, "level_list", 0, "net_instance_id"],
            "node1",
            r"\[2\].rank_id: .*interleave",
        ),
        ("layers", ["rank_list", 7, "level_list", 1, "net_instance_id"], "other", "'node1' is split between"),
        (
            "layers",
            ["rank_list", 3, "level_list", 1, "net_layer"],
            1,
            r"rank_list\[3\].level_list: has layers",
        ),
        ("layers", ["rank_list", 3, "local_id"], 5, r"rank_list\[3\].local_id: device 5 is not in the peer"),
    ],
)
def test_an_inconsistent_table_names_its_entry(tmp_path, name, path, value, message):
    topology_file = TABLES / "layers.topo.json" if name == "layers" else None
    with pytest.raises(sim.InputError, match=f"table.json: .*{message}"):
        read_rank_table(changed(tmp_path, name, path, value), topology_file)


def test_a_device_that_nothing_reaches_is_named(tmp_path):
    topology_file = changed(tmp_path, "layers.topo", ["edge_list", 5, "net_layer"], 1)
    with pytest.raises(sim.InputError, match="device 9 has no link to a switch"):
        read_rank_table(TABLES / "layers.json", topology_file)


@given(st.sampled_from(["uneven", "superpods", "layers", "layers.topo"]), st.data())
def test_any_damage_is_read_or_refused(tmp_path_factory, name, data):
    node, path = json.loads((TABLES / f"{name}.json").read_text()), []
    while isinstance(node, dict | list) and (not path or data.draw(st.integers(0, 4))):
        path.append(data.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node)))))
        node = node[path[-1]]
    value = data.draw(st.sampled_from([None, "", "1", 0, -1, 1.5, 10**30, True, [], [1], [{}], {}]))
    file = changed(tmp_path_factory.getbasetemp(), name, path, value)
    files = (TABLES / "layers.json", file) if name == "layers.topo" else (file,)
    with contextlib.suppress(sim.InputError):
        assert Cluster.parse({"rank_table": read_rank_table(*files), "preset": "ubx"}).ranks > 0

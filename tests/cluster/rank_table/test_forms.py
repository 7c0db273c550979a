import json

import pytest

import sim
from sim.cluster.cluster import Cluster


def servers(*numbers, first_rank=0):
    return [
        {
            "server_id": f"s{number}",
            "device": [{"device_id": str(d), "rank_id": str(first_rank + 2 * at + d)} for d in range(2)],
        }
        for at, number in enumerate(numbers)
    ]


def units(stem, *members):
    return [
        {f"{stem}_id": f"u{at}", "server_list": [{"server_id": f"s{number}"} for number in numbers]}
        for at, numbers in enumerate(members)
    ]


def instances(ranks):
    return [{"rank_id": str(r), "server_id": f"s{r // 2}", "devices": [{"device_id": r % 2}]} for r in ranks]


def cluster_of(folder, table, spell=str):
    (folder / "table.json").write_text(spell(json.dumps({"status": "completed", **table})))
    return Cluster.parse({"rank_table": str(folder / "table.json"), "preset": "atlas-a2"})


PLAIN = {"version": "1.0", "server_list": servers(0, 1, 2)}
NO_DEVICES = {"group_id": "0", "server_count": "1", "server_list": [{"server_ip": "192.0.2.1"}]}
PODS = [{"server_id": server["server_id"], "devices": server["device"]} for server in servers(0, 1, 2)]


@pytest.mark.parametrize("spell", [str, str.upper])
@pytest.mark.parametrize(
    "table",
    [
        {"group_count": "1", "group_list": [{"instance_count": "6", "instance_list": instances(range(6))}]},
        {"group_list": [{"instance_list": instances([5, 0, 3])}, {"instance_list": instances([1, 2, 4])}]},
        {"group_list": [{"instance_list": PODS}]},
        {"version": "1.0", "server_group_list": [NO_DEVICES, {"server_list": servers(0, 1, 2)}]},
        {"server_group_list": [{"server_list": servers(0)}, {"server_list": servers(1, 2, first_rank=2)}]},
        PLAIN | {"cluster_list": units("cluster", [0, 1, 2])},
    ],
)
def test_another_form_gives_the_plain_tables_cluster(tmp_path, table, spell):
    assert cluster_of(tmp_path, table, spell) == cluster_of(tmp_path, PLAIN)


def test_clusters_are_the_outermost_level(tmp_path):
    cluster = cluster_of(tmp_path, PLAIN | {"cluster_list": units("cluster", [0, 1], [2])})
    assert [(level.name, level.size) for level in cluster.levels] == [
        ("server", 2),
        ("network", 2),
        ("cluster", 2),
    ]
    assert cluster.absent == (6, 7)
    sim.verify({"cluster": cluster, "collective": {"op": "all_reduce", "size": "1 MiB"}})


def test_super_pods_nest_in_clusters(tmp_path):
    listed = servers(0, 1, 2, 3)
    for device in (device for server in listed for device in server["device"]):
        device["super_device_id"] = device["rank_id"]
    group = {"server_list": listed, "super_pod_list": units("super_pod", [0, 1], [2, 3])}
    table = {"version": "1.2", "server_group_list": [group], "cluster_list": units("cluster", [0, 1], [2, 3])}
    assert [level.size for level in cluster_of(tmp_path, table).levels] == [2, 2, 1, 2]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"group_list": [{"instance_list": [{"devices": [{"device_id": 0}]}]}]}, r"list\[0\]: .*no rank ids"),
        ({"group_list": [{"instance_count": 4, "instance_list": instances([0])}]}, "instance_count: says 4"),
        ({"group_list": [{"instance_list": instances([0, 2])}]}, "rank 1 is missing"),
        ({"server_group_list": [NO_DEVICES]}, "server_group_list: no group has a device"),
        ({"server_group_list": [{"server_list": servers(n)} for n in (0, 1)]}, "separate jobs"),
        (PLAIN | {"cluster_list": units("cluster", [0], [1])}, "'s2' is in no cluster"),
        (PLAIN | {"cluster_list": units("cluster", [0, 2], [1])}, "interleave"),
    ],
)
def test_faults_name_their_cause(tmp_path, table, message):
    with pytest.raises(sim.InputError, match=message):
        cluster_of(tmp_path, table)

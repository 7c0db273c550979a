import pytest

from sim import InputError
from sim.cluster.cluster import Cluster
from sim.groups.named import NamedGroups


def cluster(device="a2", sizes=(("server", 8), ("pod", 4)), **more):
    levels = [
        {"name": name, "size": size, "topology": "switch", "bandwidth": "1 GB/s", "shares_port": False}
        for name, size in sizes
    ]
    return Cluster.parse({"device": device, "levels": levels, **more})


def rule_of(call, *arguments):
    with pytest.raises(InputError) as refusal:
        call(*arguments)
    return refusal.value.rule


def test_the_five_queries():
    groups = NamedGroups(cluster(), {"edge": [16, 0, 9, 8]})
    assert groups.size("edge") == 4
    assert groups.rank_id(9, "edge") == 2
    assert groups.world_rank(3, "edge") == 16
    assert groups.group_rank(8, "edge") == 1
    assert groups.server_count("edge") == 3


@pytest.mark.parametrize("name", [None, "world", "hccl_world_group"])
def test_no_name_means_the_world(name):
    groups = NamedGroups(cluster())
    assert (groups.size(name), groups.server_count(name), groups.group_rank(5, name)) == (32, 4, 5)


def test_queries_refuse_with_hccls_codes():
    groups = NamedGroups(cluster(), {"edge": [0, 8]})
    assert rule_of(groups.size, "other") == "not_found"
    assert rule_of(groups.world_rank, 2, "edge") == "invalid_parameter"
    assert rule_of(groups.world_rank, -1, "edge") == "invalid_parameter"
    assert rule_of(groups.group_rank, 1, "edge") == "invalid_parameter"


def test_only_the_950_keeps_the_given_order():
    groups = NamedGroups(cluster("950"), {"g": [9, 0, 8]})
    assert groups.members("g").tolist() == [9, 0, 8]
    assert groups.server_count("g") == 2


@pytest.mark.parametrize("name", ["", "g" * 128, "组" * 43, "a\0b", "hccl_world_group", "world", "taken", 7])
def test_bad_names(name):
    assert rule_of(NamedGroups(cluster(), {"taken": [0]}).create, name, [0]) == "invalid_parameter"


def test_a_name_may_be_any_127_bytes():
    name = "组" * 42 + " "
    assert NamedGroups(cluster(), {name: [0]}).names == (name,)


@pytest.mark.parametrize("ranks", [[], [32], [-1], [1, 1], [0.5], [True], "0,1", 3])
def test_bad_lists(ranks):
    assert rule_of(NamedGroups(cluster()).create, "g", ranks) == "invalid_parameter"


@pytest.mark.parametrize(
    ("device", "legal", "illegal"),
    [
        ("910", [0, 1, 12, 13], [0, 1, 8]),
        ("910", [0, 1, 2, 3], [0, 1, 2]),
        ("910", [4, 7], [3, 4]),
        ("310p", [0, 3, 7], [7, 8]),
    ],
)
def test_lists_that_a_device_refuses(device, legal, illegal):
    assert NamedGroups(cluster(device), {"g": legal}).members("g").tolist() == legal
    assert rule_of(NamedGroups(cluster(device)).create, "g", illegal) == "invalid_parameter"
    assert NamedGroups(cluster("a2"), {"g": illegal}).size("g") == len(illegal)


def test_the_documented_maximum():
    groups = NamedGroups(cluster(sizes=[("server", 8), ("pod", 5000)]), {"most": range(32768)})
    with pytest.raises(InputError, match="32,768"):
        groups.create("more", range(32769))


def test_a_server_is_a_node_less_its_absent_ranks():
    boards = cluster(sizes=[("board", 2), ("server", 2), ("pod", 2)], absent=[3])
    groups = NamedGroups(boards, {"one": [0, 2], "two": [2, 3]})
    assert (groups.server_count("one"), groups.server_count("two")) == (1, 2)

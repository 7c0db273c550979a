import pytest

import sim
from sim.cluster.cluster import Cluster
from sim.collectives.algorithms.nccl.communicator import group_of
from sim.collectives.nccl_settings import allowed
from sim.groups.placement import Placement
from tests.reference import vectors

ROWS = vectors("nccl/nccl_choice.jsonl")


def inputs(row):
    return {key: value for key, value in row.items() if key not in ("times_us", "choice")}


def communicator(**keys):
    cluster = Cluster.parse(keys)
    return group_of(Placement.whole(cluster.sizes).shape(cluster)).comm


def test_estimates_and_choice_are_nccls_own():
    for row in ROWS:
        found = sim.select_nccl(**inputs(row))
        assert found.choice == row["choice"]
        assert found.times_us == pytest.approx(row["times_us"], rel=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gpu": "pascal"}, "pascal"),
        ({"op": "all_to_all"}, "chooses only for"),
        ({"nodes": 1, "ranks_per_node": 1}, "one rank"),
        ({"bytes": -1}, "bytes"),
        ({"ring": {"channels": 0, "intra": 1, "inter": 1}}, "channels"),
    ],
)
def test_bad_inputs_are_named(change, message):
    with pytest.raises(sim.InputError, match=message):
        sim.select_nccl(**inputs(ROWS[0]) | change)


def test_the_channels_of_eight_h100_are_those_of_a_published_log():
    """The log is public, in report 1197 of NVIDIA/nccl on GitHub."""
    comm = communicator(preset="dgx-h100")
    assert (comm.ring.channels, comm.ring.intra) == (12, 30)
    assert (comm.nvls.channels, comm.nvls.intra, comm.nvls.inter) == (8, 40, 60)


def test_a_node_is_an_nvlink_domain():
    comm = communicator(preset="gb200-nvl72", nodes=36)
    assert (comm.nodes, comm.ranks_per_node) == (2, 72)
    levels = [
        {"name": "nvlink", "size": 8, "topology": "switch", "bandwidth": "450 GB/s"},
        {"name": "leaf", "size": 4, "topology": "switch", "bandwidth": "50 GB/s", "nics": 2},
        {"name": "spine", "size": 3, "topology": "switch", "shares_port": True},
    ]
    comm = communicator(levels=levels)
    assert (comm.gpu, comm.nodes, comm.ranks_per_node, comm.nvls) == ("hopper", 12, 8, None)


@pytest.mark.parametrize(
    ("key", "text", "op", "names"),
    [
        ("nccl_algo", "ring, TREE", "all_reduce", ("Tree", "Ring")),
        ("nccl_algo", "ring;allreduce:tree", "all_reduce", ("Tree",)),
        ("nccl_algo", "ring;allreduce:tree", "all_gather", ("Ring",)),
        ("nccl_algo", "CollNet", "all_reduce", ("CollNetDirect", "CollNetChain")),
        ("nccl_proto", "^LL128", "reduce", ("LL", "Simple")),
    ],
)
def test_settings_are_read_as_the_environment_variables_are(key, text, op, names):
    assert allowed(key, text, op) == names

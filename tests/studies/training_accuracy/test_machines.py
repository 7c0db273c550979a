import pytest

from sim.studies.training_accuracy.machines import Machine
from sim.workloads.training.accelerator import Accelerator
from sim.workloads.training.sheets import SHEETS


def levels_of(gpu, ranks, **keys):
    cluster = Machine.parse(keys).cluster(ranks, Accelerator.parse(gpu))
    return [(level.size, level.topology, level.bandwidth_bytes_per_s / 1e9) for level in cluster.levels]


def test_every_accelerator_has_a_machine():
    for gpu in SHEETS:
        assert Machine().cluster(64, Accelerator.parse(gpu)).ranks == 64


def test_a_machine_has_its_accelerators_links_and_the_rows_network():
    assert levels_of("H800", 16, node_network_gbps=1600) == [(8, "switch", 200), (2, "switch", 25)]
    assert levels_of("MI355X", 8)[0] == (8, "mesh", 76.5)


@pytest.mark.parametrize(
    ("ranks", "per_node", "sizes"),
    [(256, None, [4, 16, 4]), (256, 8, [4, 16, 4]), (144, None, [4, 18, 2]), (72, 36, [4, 9, 2])],
)
def test_nvlink_spans_a_rack(ranks, per_node, sizes):
    assert [level[0] for level in levels_of("GB200", ranks, gpus_per_node=per_node)] == sizes

"""What a fit takes a machine to be, on times from a known cluster."""

import numpy as np
import pandas as pd
import pytest

import sim
from tests.reference import DATA

POINT = ["nodes", "ranks_per_node", "op", "bytes"]


def simulated(cluster, scales, ops=("all_reduce",), powers=range(12, 33, 4)):
    table = pd.DataFrame(
        [(*scale, op, 1 << n) for scale in scales for op in ops for n in powers], columns=POINT
    )
    return table.assign(time_us=sim.validate_collectives(cluster, table).predicted_us)


def errors(cluster, table):
    return (sim.validate_collectives(cluster, table).predicted_us / table.time_us - 1).abs()


def test_the_physics_is_recovered_and_predicts_another_algorithm():
    network = {"bandwidth": "200 Gb/s", "latency": "14 us"}
    true = {"preset": "dgx-h100", "levels": {"network": network}, "device": {"launch": "20 us"}}
    cluster = sim.calibrate(simulated(true, [(1, 8), (2, 8), (4, 8)]), "dgx-h100")
    assert [level.bandwidth_bytes_per_s for level in cluster.levels] == pytest.approx([450e9, 25e9], rel=0.03)
    assert cluster.levels[1].latency_us == pytest.approx(14, rel=0.1)
    assert cluster.device.launch_us == pytest.approx(20, rel=0.1)
    study = {"collective": {"op": "all_gather", "size": "1 GiB"}, "algorithm": "omnipipe"}
    found, right = (sim.run(study | {"cluster": one | {"nodes": 32}}) for one in (cluster.written(), true))
    assert found.time_us[0] == pytest.approx(right.time_us[0], rel=0.03)


def test_rows_beyond_the_hardware_are_told_and_still_fitted():
    table = simulated({"preset": "dgx-b200"}, [(1, 4)])
    with pytest.warns(
        UserWarning, match="faster than the hardware of dgx-a100 allows: level server has 300 GB/s"
    ):
        cluster = sim.calibrate(table, "dgx-a100")
    assert errors(cluster, table).max() < 0.02


def test_a_better_library_makes_no_link_faster_than_its_hardware():
    table = simulated({"preset": "dgx-a100"}, [(1, 8)])
    table["time_us"] /= 1.15
    cluster = sim.calibrate(table, "dgx-a100")
    assert cluster.levels[0].bandwidth_bytes_per_s == 300e9
    assert errors(cluster, table).max() < 0.02


def test_a_rack_is_found():
    table = pd.read_csv(DATA / "measured/rack.csv")
    cluster = sim.calibrate(table)
    assert cluster.sizes == (4, 16, 2)
    assert errors(cluster, table).max() < 0.02


def test_a_smaller_rack_is_found():
    true = {"preset": "gb200-nvl72", "levels": {"rack": {"capacity": 8}}}
    cluster = sim.calibrate(
        simulated(true, [(1, 4), (8, 4), (16, 4)], ["all_to_all"], [26, 30]), "gb200-nvl72"
    )
    assert cluster.sizes == (4, 8, 2)


def test_an_a3_is_found_with_its_engine_and_two_dies_are_a_case_apart():
    true = {
        "preset": "atlas-a3",
        "algorithm": {"name": "hccl", "engine": "aiv"},
        "device": {"launch": "60 us"},
    }
    table = simulated(true, [(1, 2), (1, 4), (1, 8), (1, 16)], powers=range(14, 30))
    table["time_us"] *= np.where(table.ranks_per_node == 2, 1.6, 1)
    is_fitted = (table.ranks_per_node < 16) & np.isin(table.bytes, [1 << n for n in range(14, 30, 3)])
    cluster = sim.calibrate(table[is_fitted])
    assert cluster.calibration.machine == "atlas-a3"
    assert cluster.written()["algorithm"] == true["algorithm"]
    assert errors(cluster, table[~is_fitted]).max() < 0.08


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"preset": "dgx-h10"}, "preset: unknown preset"),
        ({"preset": "dgx-h100", "topology": "mesh"}, "topology: a node of dgx-h100 is a switch"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(sim.InputError, match=message):
        sim.calibrate(simulated("dgx-h100", [(1, 2)]), **options)

"""What the points of a sweep share changes no result, and what would take minutes is refused at once."""

import numpy as np
import pytest

import sim
from sim.base.errors import InputError
from sim.cluster.efficiency import LinkEfficiency


def test_a_sweep_gives_the_rows_of_its_points_run_alone():
    scenario = {"cluster": {"preset": "atlas-a2", "nodes": 4}, "collective": {"op": "all_reduce", "size": 8}}
    sweep = {
        "collective.size": [1024, 2**26],
        "algorithm": ["hierarchical", None, "hccl"],
        "collective.root": [0, 1],
    }
    rows = sim.run(scenario | {"sweep": sweep}, jobs=1)
    assert set(rows["message"][1::2].str.partition(":")[0]) == {"collective.root"}
    alone = [
        sim.run(scenario, settings={"collective.size": size, "algorithm": algorithm})["time_us"][0]
        for size in sweep["collective.size"]
        for algorithm in sweep["algorithm"]
    ]
    assert list(rows["time_us"][::2]) == alone


def test_an_all_to_all_in_a_huge_uneven_group_is_refused():
    cluster = {"preset": "gb200-nvl72", "nodes": 4096}
    with pytest.raises(InputError, match=r"268,419,072 transfers to route .* whole racks"):
        sim.run({"cluster": cluster, "collective": {"op": "all_to_all", "size": "1 GiB"}})


@pytest.mark.parametrize("curve", [(), ((1024, 0.2), (2**16, 0.5), (2**24, 0.95))])
def test_the_efficiency_of_many_sizes_is_that_of_each(curve):
    efficiency = LinkEfficiency(curve, 1.1, 0.9, 512, 0.8, 1.05)
    sizes = np.array([0, 1, 1024, 5000, 2**16, 2**20, 2**24, 2**30], dtype=float)
    assert efficiency.at_each(sizes) == pytest.approx([efficiency.at(size) for size in sizes], rel=1e-12)

"""CPU time of `nccl` in a sweep. The target is 3 ms a point."""

import time

import pytest

import sim

SIZES = [int(1024 * 1.165**step) for step in range(100)]


@pytest.mark.benchmark(group=f"{len(SIZES)} sizes of nccl, 16,384 ranks", timer=time.process_time)
@pytest.mark.parametrize("op", ["all_reduce", "all_gather", "broadcast", "all_to_all"])
def test_a_sweep_of_nccl(benchmark, op):
    scenario = {
        "cluster": {"preset": "dgx-h100", "nodes": 2048},
        "collective": {"op": op, "size": 8},
        "sweep": {"collective.size": SIZES},
    }
    assert set(benchmark.pedantic(sim.run, (scenario,), {"jobs": 1}, rounds=3)["status"]) == {"ok"}

import random
from itertools import accumulate

import pytest

from sim.scenario.study import Study
from sim.studies.point import measure

LEVELS = [
    {"name": "server", "size": 8, "topology": "mesh", "bandwidth": "50 GiB/s", "latency": "500 ns"},
    {"name": "pod", "size": 128, "topology": "switch", "bandwidth": "25 GiB/s", "latency": "1 us"},
]


def simulate_step(algorithm, gradients):
    return measure(
        Study({"cluster": {"levels": LEVELS}, "algorithm": algorithm, "gradients": gradients}).scenario(0)
    )


def test_100_buckets_of_25_mib_on_1024_ranks(benchmark):
    """The case for which ASTRA-sim's analytical backend took 10.3 s of CPU time."""
    algorithm = {"name": "hierarchical", "levels": ["mesh", "rhd"]}
    gradients = {"profile": ["25 MiB"] * 100, "backward": "10 ms", "split": "ddp"}
    assert benchmark(simulate_step, algorithm, gradients)["buckets"] == 100


@pytest.mark.parametrize("algorithm", ["omnipipe", "hierarchical"])
def test_tuning_1000_gradients(benchmark, algorithm):
    draw = random.Random(1)
    times_us = accumulate(draw.uniform(0, 20) for _ in range(1000))
    profile = [{"bytes": 4 * int(10 ** draw.uniform(2, 6.5)), "ready_us": time_us} for time_us in times_us]
    row = benchmark.pedantic(simulate_step, (algorithm, {"profile": profile, "split": "tuned"}), rounds=3)
    assert 1 < row["buckets"] <= 8

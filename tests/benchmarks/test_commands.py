"""CPU time and memory of whole commands, start-up included."""

import pytest

from tests.build import cluster, level
from tests.sweeps import fresh_folder, saved  # noqa: F401


def all_reduce(sizes, size, **more):
    levels = (
        level(sizes[0], "mesh", 50, 1),
        level(sizes[1], "switch", 191, 2),
        level(sizes[2], "switch", 25, 5),
    )
    return {"cluster": cluster(*levels), "collective": {"op": "all_reduce", "size": size}, **more}


CASES = {
    "--help": None,
    "one small point": all_reduce((4, 4, 8), "64 MiB"),
    "4 GiB on 8 x 125 x 1000": all_reduce((8, 125, 1000), "4 GiB"),
    "4 GiB on 8 x 16 x 1024, jitter": all_reduce((8, 16, 1024), "4 GiB", faults={"bandwidth_jitter": 0.1}),
}


@pytest.mark.benchmark(group="whole commands")
def test_30000_different_operations(time_command):
    ops = [{"op": "all_reduce", "size": 2**20 + 4096 * index} for index in range(30_000)]
    scenario = {"cluster": all_reduce((4, 4, 8), 0)["cluster"], "ops": ops}
    assert time_command("run", saved(scenario)) <= 400


@pytest.mark.benchmark(group="whole commands")
@pytest.mark.parametrize("name", CASES)
def test_command(time_command, name):
    time_command(*(["run", saved(CASES[name])] if CASES[name] else [name]), rounds=5)

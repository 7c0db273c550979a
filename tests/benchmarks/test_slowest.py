"""The slowest paths known: cases with little symmetry, many steps, or long contention."""

import pytest

from tests.build import cluster, level, time_us

JITTER = {"bandwidth_jitter": 0.1}
ALL_REDUCE = {"op": "all_reduce", "size": "1 GiB"}
PAIRWISE = {"name": "flat", "levels": "pairwise"}


def switched(*sizes, **more):
    return cluster(
        *(level(size, "switch" if index else "mesh", 25 - index // 2, 2) for index, size in enumerate(sizes)),
        **more,
    )


CASES = {
    "flat pairwise on a ring of 16,384": {"cluster": cluster(level(16384, "ring")), "algorithm": PAIRWISE},
    "flat pairwise on 16,384, jitter": {
        "cluster": switched(8, 16, 128),
        "algorithm": PAIRWISE,
        "faults": JITTER,
    },
    "1,000,000 ranks, jitter": {"cluster": switched(8, 125, 1000), "faults": JITTER},
    "1,000,000 ranks, one absent": {"cluster": switched(8, 125_000, absent=[5])},
    "nccl's tree on 4,096 trays in uneven racks": {"cluster": {"preset": "gb200-nvl72", "nodes": 4096}},
    "nccl's all-gather of a size for each of 1,024 ranks": {
        "cluster": {"preset": "dgx-h100", "nodes": 128},
        "collective": {
            "op": "all_gather_v",
            "rank_bytes": [2**20 + 1024 * (k * k % 997) for k in range(1024)],
        },
    },
    "two streams of 1,000 that contend": {
        "cluster": switched(8, 128),
        "collective": None,
        "ops": [ALL_REDUCE | {"size": f"{mib} MiB", "stream": mib, "repeat": 1000} for mib in (2, 3)],
    },
}


@pytest.mark.benchmark(group="the slowest paths")
@pytest.mark.parametrize("name", CASES)
def test_slow_path(benchmark, name):
    assert benchmark.pedantic(time_us, kwargs={"collective": ALL_REDUCE} | CASES[name], rounds=1) > 0

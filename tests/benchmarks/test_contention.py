"""Operations that share links for a long time."""

import pytest

import sim

LEVELS = [
    {"name": "server", "size": 8, "topology": "switch", "bandwidth": "200 GB/s", "latency": "2 us"},
    {"name": "network", "size": 1024, "topology": "switch", "bandwidth": "40 GB/s", "latency": "5 us"},
]
CASES = {
    "two flat rings": ({"name": "flat", "levels": "ring"}, 1),
    "two streams of 100,000": ("hierarchical", 100_000),
}


@pytest.mark.parametrize("count", [300, 3000])
@pytest.mark.parametrize("spread_bytes", [0, 2**22], ids=["equal", "different"])
def test_many_streams(benchmark, count, spread_bytes):
    """The target: ten times the streams take at most ten times as long. Both have the same range of sizes."""
    sizes = [2**20 + spread_bytes * index // count for index in range(count)]
    ops = [{"op": "all_reduce", "size": size, "stream": f"s{index}"} for index, size in enumerate(sizes)]
    assert (
        benchmark.pedantic(sim.run, ({"cluster": {"levels": LEVELS}, "ops": ops},), rounds=1).status[0]
        == "ok"
    )


@pytest.mark.parametrize("second_size", ["1 GiB", "700 MB"])
@pytest.mark.parametrize("case", CASES)
def test_contending_all_reduces(benchmark, case, second_size):
    algorithm, repeat = CASES[case]
    ops = [{"op": "all_reduce", "size": size, "repeat": repeat} for size in ("1 GiB", second_size)]
    ops[1]["stream"] = "second"
    scenario = {"cluster": {"levels": LEVELS}, "algorithm": algorithm, "ops": ops}
    assert benchmark.pedantic(sim.run, (scenario,), rounds=2).status[0] == "ok"

import pytest

import sim
from sim.scenario.study import Study
from sim.studies.point import measure

MILLION = sim.Parallel(
    layout="mindspeed",
    tp=10,
    cp=20,
    dp=500,
    pp=10,
    ep=50,
    cp_algo="hybrid_cp_algo",
    ulysses_degree=2,
    window_size=5,
)
LEVELS = [
    {"name": "server", "size": 8, "topology": "mesh", "bandwidth": "28 GB/s", "latency": "1 us"},
    {"name": "rack", "size": 16, "topology": "switch", "bandwidth": "50 GB/s", "latency": "2 us"},
    {"name": "pod", "size": 128, "topology": "switch", "bandwidth": "25 GB/s", "latency": "5 us"},
]


@pytest.mark.parametrize("kind", ["tp", "dp", "tp-dp-cp", "mp_exp", "cp_ring_inter", "embd"])
def test_groups_of_a_million_ranks(benchmark, kind):
    assert benchmark(MILLION.groups, kind).size == (200_000 if kind == "embd" else 1_000_000)


@pytest.mark.parametrize("kind", ["tp", "dp", "exp"])
def test_a_collective_in_all_groups_of_16384_ranks(benchmark, kind):
    scenario = {
        "cluster": {"levels": LEVELS},
        "parallel": {"tp": 2, "pp": 4, "ep": 16},
        "collective": {"op": "all_reduce", "size": "1 GiB", "group": kind},
    }
    assert benchmark(lambda: measure(Study(scenario).scenario(0)))["time_us"] > 0

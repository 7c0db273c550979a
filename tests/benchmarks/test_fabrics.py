"""CPU time on rail-optimised clusters with three tiers of switches."""

import time
from itertools import count

import pytest

import sim
from tests.sweeps import fresh_folder, saved  # noqa: F401

POINTS = 100
ALGORITHMS = pytest.mark.parametrize("algorithm", [None, "hierarchical"], ids=["default", "hierarchical"])

_sweeps = count()


def all_reduce(sizes, algorithm, suffix=""):
    tier = {"shares_port": True, "oversubscription": 2}
    levels = {
        "nvlink": {"bandwidth": "450 GB/s", "latency": "2 us"},
        "leaf": {"bandwidth": "400 Gb/s", "latency": "5 us", "nics": 4, "rails": True},
        "spine": tier | {"latency": "8 us"},
        "core": tier | {"latency": "11 us"},
    }
    named = [
        {"name": name + suffix, "size": size, "topology": "switch", **keys}
        for (name, keys), size in zip(levels.items(), sizes, strict=True)
    ]
    collective = {"op": "all_reduce", "size": "1 GiB"}
    return {"cluster": {"levels": named}, "collective": collective, "algorithm": algorithm}


def sweep(algorithm):
    """The levels get new names, so that no route is remembered from an earlier sweep."""
    sizes = {"from": 2**30, "to": 2**30 + (POINTS - 1) * 2**22, "step": 2**22}
    scenario = all_reduce((8, 32, 16, 8), algorithm, f"_{next(_sweeps)}")
    assert set(sim.run(scenario | {"sweep": {"collective.size": sizes}}, jobs=1)["status"]) == {"ok"}


@pytest.mark.benchmark(group=f"{POINTS} sizes on three tiers, 32,768 ranks", timer=time.process_time)
@ALGORITHMS
def test_a_sweep_on_three_tiers(benchmark, algorithm):
    benchmark.pedantic(sweep, (algorithm,), rounds=3)


@pytest.mark.benchmark(group="the command on three tiers, 1,000,000 ranks")
@ALGORITHMS
def test_the_command_on_three_tiers(time_command, algorithm):
    time_command("run", saved(all_reduce((8, 50, 50, 50), algorithm)), rounds=5)


@pytest.mark.benchmark(group=f"{POINTS} sizes on three tiers, 32,768 ranks", timer=time.process_time)
@pytest.mark.parametrize("template", ["multi_ring", "chain", "double_tree"])
def test_a_sweep_of_one_template_over_all_ranks(benchmark, template):
    benchmark.pedantic(sweep, ({"name": "flat", "levels": template},), rounds=3)

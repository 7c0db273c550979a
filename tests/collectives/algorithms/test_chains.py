"""Steps that visit the ranks one by one, which the engine times in bulk."""

import pytest

from sim.scenario.scenario import Scenario
from sim.studies.point import measure
from tests.algorithm_cases import cluster, flat, level, row
from tests.trials import Trial, one_collective, plain_time_us


@pytest.mark.parametrize("seed", range(40))
def test_a_chain_takes_as_long_as_in_the_plain_model(seed):
    trial = Trial(seed)
    scenario = one_collective(trial)
    is_grid = scenario["collective"]["group"] == "world" and "absent" not in scenario["cluster"]
    scenario["collective"] |= {"op": trial.choice(["broadcast", "reduce"]), "root": int(is_grid)}
    scenario["algorithm"] = {
        "name": trial.choice(["flat", "hierarchical"]) if is_grid else "flat",
        "levels": trial.choice(["ring", "double_ring", "pairwise"]),
    }
    assert measure(Scenario.parse(scenario))["time_us"] == pytest.approx(plain_time_us(scenario), rel=1e-9)


def test_a_chain_too_long_to_route_at_once_adds_up_its_hops():
    servers, size_bytes = 1024, 10**6
    section = cluster(level(8, "mesh", 50, 1), level(servers, "switch", 10, 5))
    expected_us = 7 * servers * (1 + size_bytes / 50e3) + (servers - 1) * (5 + size_bytes / 10e3)
    assert row(section, flat("ring"), "broadcast", size_bytes).time_us == pytest.approx(expected_us)

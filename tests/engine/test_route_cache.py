from sim import InputError
from sim.engine.fabric.grid import ROUTE_CACHE
from sim.scenario.scenario import Scenario
from sim.studies.point import measure
from tests.trials import Trial, concurrent, one_collective


def time_or_refusal(scenario, cold):
    if cold:
        ROUTE_CACHE.clear()
    try:
        return measure(Scenario.parse(scenario))["time_us"]
    except InputError as error:
        return str(error)


def test_warm_and_cold_runs_give_the_same_bits():
    scenarios = [one_collective(Trial(seed)) for seed in range(60)]
    scenarios += [concurrent(Trial(seed), seed % 2, anything=True) for seed in range(20)]
    cold = [time_or_refusal(scenario, cold=True) for scenario in scenarios]
    for _ in range(2):
        assert [time_or_refusal(scenario, cold=False) for scenario in scenarios] == cold

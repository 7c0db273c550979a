"""CPU time per result beside ASTRA-sim's and the plain model's, on its 1 GiB all-reduce runs."""

import time
from itertools import count
from statistics import geometric_mean

import pytest

import sim
from tests.astra import name_of, scenario_of
from tests.reference import vectors
from tests.trials import plain_time_us

TITLE = "CPU per result, 1 GiB all-reduce"
POINTS = 100
MOST_PLAIN_TRANSFERS = 300_000

# Where ASTRA-sim has two back ends for one case, the quicker stands.
CASES = {
    name_of(row): row
    for row in sorted(vectors("peers/astra-sim.jsonl"), key=lambda row: (row["ranks"], -row["cpu_s"]))
    if (row["group"], row["collective"], row["size_bytes"]) == ("single", "all_reduce", 2**30)
}

_sweeps = count()
_speedups = {False: [], True: []}


def sweep(scenario):
    """Sizes that no earlier sweep had, on levels with new names, so that no route is remembered from one."""
    number = next(_sweeps)
    levels = [level | {"name": f"{level['name']}_{number}"} for level in scenario["cluster"]["levels"]]
    scenario, first = scenario | {"cluster": {"levels": levels}}, 2**30 + number * POINTS * 2**16
    sizes = {"from": first, "to": first + (POINTS - 1) * 2**16, "step": 2**16}
    assert set(sim.run(scenario | {"sweep": {"collective.size": sizes}}, jobs=1)["status"]) == {"ok"}


def plain_model_ms(row, scenario):
    steps = [
        n.bit_length() - 1 if a == "halvingDoubling" else n - 1
        for n, a in zip(row["dims"], row["algorithm"], strict=True)
    ]
    if 2 * row["ranks"] * sum(steps) > MOST_PLAIN_TRANSFERS:
        return "not run"
    start_s = time.process_time()
    assert plain_time_us(scenario) == pytest.approx(sim.run(scenario)["time_us"][0], rel=1e-9)
    return (time.process_time() - start_s) * 1e3


@pytest.mark.benchmark(group=f"a sweep of {POINTS} sizes", timer=time.process_time)
@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("jitter", [False, True], ids=["healthy", "jitter"])
def test_beside_astra_sim(benchmark, slowness, tables, name, jitter):
    row = CASES[name]
    scenario = scenario_of(row) | {"faults": {"bandwidth_jitter": 0.1} if jitter else None}
    benchmark.pedantic(sweep, (scenario,), rounds=3 if jitter else 10)
    ours_s, theirs_s = benchmark.stats["min"] / POINTS, row["cpu_s"] * slowness
    table = tables[TITLE + (", with jitter" if jitter else "")]
    table.append(
        {
            "ranks and algorithms": name,
            "ours (ms)": ours_s * 1e3,
            "plain model (ms)": "not run" if jitter else plain_model_ms(row, scenario),
            "ASTRA-sim (ms)": theirs_s * 1e3,
            "times faster": round(theirs_s / ours_s),
        }
    )
    _speedups[jitter] += [theirs_s / ours_s] * (row["ranks"] >= 1024)
    if name == list(CASES)[-1]:
        mean = round(geometric_mean(_speedups[jitter]))
        table.append({"ranks and algorithms": "geometric mean from 1,024 ranks", "times faster": mean})

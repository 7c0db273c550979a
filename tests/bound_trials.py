"""Random collectives beside their bounds. `python -m tests.bound_trials FIRST COUNT` runs many seeds."""

import sys

from sim import InputError
from sim.base.errors import OverBudgetError
from sim.cluster.cluster import Cluster
from sim.cluster.presets import PRESETS
from sim.collectives.algorithms.best.lower_bounds import lower_bound_us
from sim.collectives.templates import TEMPLATES
from sim.scenario.scenario import Scenario
from sim.studies.point import measure
from tests.trials import Trial


def any_cluster(trial):
    """A preset, or else a fabric. Most fabrics have no cost but that of the bytes, to come near the bound."""
    if trial.random() < 0.2:
        section = {"preset": trial.choice(sorted(PRESETS)), "nodes": trial.choice([1, 2, 3, 4])}
        machine = Cluster.parse(section)
        trial.ranks, trial.levels = machine.ranks, machine.levels
        return section
    section = trial.fabric(48)
    if trial.random() < 0.8:
        section["device"] = "ideal"
        for level in trial.levels:
            level["latency"] = "0 us"
            level.pop("efficiency", None)
    if trial.ranks > 4 and trial.random() < 0.1:
        section["absent"] = trial.sample(range(trial.ranks), 2)
        trial.ranks -= 2
    return section


def any_collective(trial):
    section = any_cluster(trial)
    keys, groups = trial.groups()
    call, templates = trial.call(groups), sorted(TEMPLATES)
    if call["group"] == "world" and trial.ranks > 1 and trial.random() < 0.5:
        if call["op"] == "send_recv":
            call["pairs"] = list({tuple(trial.sample(range(trial.ranks), 2)) for _ in range(3)})
        elif call["op"] == "all_to_all":
            call["peer_bytes"] = [trial.randrange(call["size"]) for _ in range(trial.ranks)]
            del call["size"]
        elif call["op"] in ("broadcast", "reduce"):
            call["root"] = trial.randrange(trial.ranks)
    algorithms = [
        trial.algorithm(),
        trial.algorithm(),
        {"name": "flat", "levels": trial.choice(templates)},
        {"name": "hierarchical", "levels": [trial.choice(templates) for _ in trial.levels]},
        trial.choice(["hccl", "hccl", None, "best" if trial.ranks <= 16 else "flat"]),
    ]
    return keys | {"cluster": section, "collective": call, "algorithm": trial.choice(algorithms)}


def times_over_bounds(seeds):
    """By seed, for the trials that can run and have anything to move."""
    ratios = {}
    for seed in seeds:
        try:
            found = measure(Scenario.parse(any_collective(Trial(seed))))
        except (InputError, OverBudgetError):
            continue
        if found.get("time_us") and found["bound_us"]:
            ratios[seed] = found["time_us"] / found["bound_us"]
    return ratios


def pruning_limits_over_times(seeds):
    """By seed: the quick bound by which `best` skips a schedule, over the schedule's time."""
    ratios = {}
    for seed in seeds:
        try:
            scenario = Scenario.parse(any_collective(Trial(seed)))
            (operation,) = scenario.workload.lower(scenario.setting()).operations
            time_us = measure(scenario).get("time_us")
        except (InputError, OverBudgetError):
            continue
        if time_us:
            ratios[seed] = lower_bound_us(operation.program.schedule) / time_us
    return ratios


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    ratios = times_over_bounds(range(first, first + count))
    below = {seed: ratio for seed, ratio in ratios.items() if ratio < 1 - 1e-9}
    reached = sum(ratio < 1 + 1e-6 for ratio in ratios.values())
    print(f"{len(ratios)} trials ran, and {reached} reach the bound. Below it: {below}")
    limits = pruning_limits_over_times(range(first, first + count))
    print("Wrongly pruned:", {seed: ratio for seed, ratio in limits.items() if ratio > 1 + 1e-9})

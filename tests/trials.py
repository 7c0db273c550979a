"""Random scenarios, and their time on the plain model."""

import random
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from sim import InputError
from sim.cluster.presets import PRESETS
from sim.scenario.scenario import Scenario
from sim.studies.point import measure
from tests.plain_model import PlainModel, PlainOp

MAIN_OPS = ["all_reduce", "all_gather", "reduce_scatter"]
ALL_OPS = [*MAIN_OPS, *MAIN_OPS, "all_to_all", "broadcast", "reduce", "send_recv"]
TEMPLATES = ["mesh", "ring", "nhr", "rhd", "double_ring", "nb", "pairwise", "tree"]
TEMPLATES += ["chain", "double_tree", "multi_ring", "in_switch"]


def plain_time_us(data):
    return plain_run(data)[0]


def plain_run(data):
    """The time of the scenario's schedules on the plain model, and the model afterwards."""
    scenario = Scenario.parse(data)
    setting, cluster = scenario.setting(), scenario.cluster
    entries = scenario.ops or [scenario.collective]
    operations = scenario.workload.lower(setting).operations
    ops = []
    for entry, operation in zip(entries, operations, strict=True):
        work = getattr(operation.program, "body", operation.program)
        ops.append(
            PlainOp(
                cluster.places_of(setting.groups.ranks(entry.group)).tolist(),
                getattr(work, "schedule", None),
                getattr(work, "duration_us", 0.0),
                operation.stream,
                [operations.index(other) for other in operation.after],
                getattr(entry, "repeat", 1),
            )
        )
    model = PlainModel(cluster)
    if faults := scenario.faults:
        factors = [
            [1.0] * prod(cluster.sizes) if slow is None else 1 / slow for slow in faults.slowdowns(cluster)
        ]
        speeds = {
            place: slow.factor
            for slow in faults.slow_ranks
            for place in cluster.places_of(np.array(slow.ranks))
        }
        model = PlainModel(cluster, factors, faults.delays_us(cluster), speeds)
    return model.time_us(ops), model


class Trial(random.Random):
    def cluster(self, most_ranks=36):
        sizes = [most_ranks + 1]
        while not 1 < prod(sizes) <= most_ranks:
            sizes = [self.choice([1, 2, 2, 3, 4, 4, 5, 6, 8]) for _ in range(self.choice([1, 2, 2, 3, 3, 4]))]
        self.ranks = prod(sizes)
        self.levels = [self.level(f"l{index}", size) for index, size in enumerate(sizes)]
        device = self.choice(
            ["ideal", "ideal", "a2", {"base": "950", "buffer": "2 MiB", "queue_depth": None}]
        )
        return {"levels": self.levels, "device": device}

    def fabric(self, most_ranks=36):
        """A cluster that may have tiers, cards, rails and switches that add."""
        cluster = self.cluster(most_ranks)
        for inner, level in zip([{}, *self.levels], self.levels, strict=False):
            if self.random() < 0.4:
                level["topology"] = "switch"
            if level["topology"] != "switch":
                continue
            level["switch_reduce"] = self.random() < 0.3
            if inner.get("topology") == "switch" and self.random() < 0.6:
                level |= {"shares_port": True, "oversubscription": self.choice([1, 2, 3])}
                if self.random() < 0.8:
                    del level["bandwidth"]
            elif inner:
                level |= {"nics": self.choice([None, 1, 2, 3]), "rails": self.random() < 0.4}
        return cluster

    def level(self, name, size):
        level = {"name": name, "size": size, "topology": self.choice(["mesh", "ring", "switch", "switch"])}
        level |= {"bandwidth": f"{self.uniform(5, 200):.2f} GB/s", "latency": f"{self.uniform(0, 5):.2f} us"}
        if level["topology"] == "switch" and self.random() < 0.3:
            level["oversubscription"] = self.choice([1.5, 2, 4])
        if self.random() < 0.05:
            level |= {"scaling": {2: 0.7, 8: 1.2}, "alignment": "1 KiB", "unaligned_efficiency": 0.8}
        if self.random() < 0.15:
            level["efficiency"] = {"4 KiB": 0.3, "1 MiB": 0.9}
        return level

    def faults(self):
        faults = {}
        while not faults:
            if self.random() < 0.5:
                link = {"ranks": [self.randrange(self.ranks)], "factor": self.uniform(0.3, 0.9)}
                faults["slow_links"] = [link | self.choice([{}, {"level": self.choice(self.levels)["name"]}])]
            if self.random() < 0.4:
                delay = f"{self.uniform(1, 200):.1f} us"
                faults["late_ranks"] = [{"ranks": [self.randrange(self.ranks)], "delay": delay}]
            if self.random() < 0.5:
                faults |= {"bandwidth_jitter": self.uniform(0.02, 0.3), "seed": self.randrange(1000)}
        return faults

    def groups(self):
        """The keys that define some groups, and the groups' names."""
        tp = self.choice([d for d in range(1, self.ranks + 1) if self.ranks % d == 0])
        some = sorted(self.sample(range(self.ranks), self.randint(2, self.ranks)))
        return {"parallel": {"tp": tp}, "groups": {"some": some}}, ["world", "world", "tp", "dp", "some"]

    def call(self, groups=("world",), ops=ALL_OPS):
        size = int(2 ** self.uniform(12, 24))
        return {"op": self.choice(ops), "size": size, "group": self.choice(groups)}

    def algorithm(self):
        return self.choice(
            [
                None,
                {
                    "name": "omnipipe",
                    "outer_overlap": self.random() < 0.8,
                    "max_steps": self.choice([2, 3, 5]),
                },
                {"name": "hierarchical"},
                {"name": "hierarchical", "chunks": self.randint(2, 4)},
                {"name": "hierarchical", "levels": [self.choice(TEMPLATES) for _ in self.levels]},
                {"name": "flat", "levels": self.choice(TEMPLATES)},
                {"name": "flat", "levels": self.choice(TEMPLATES)},
                {"name": "pipeline"},
            ]
        )


def one_collective(trial):
    scenario = {"cluster": trial.fabric()}
    if trial.ranks > 4 and trial.random() < 0.1:
        scenario["cluster"]["absent"] = trial.sample(range(trial.ranks), 2)
        trial.ranks -= 2
    keys, groups = trial.groups()
    faults = trial.faults() if trial.random() < 0.5 else None
    return (
        scenario | keys | {"collective": trial.call(groups), "algorithm": trial.algorithm(), "faults": faults}
    )


def on_a_preset(trial):
    cluster = {"preset": trial.choice(sorted(PRESETS)), "nodes": trial.choice([1, 2, 3, 4])}
    cluster["ranks_per_node"] = trial.choice([2, 4, 4, 8])
    template = trial.choice(TEMPLATES)
    algorithm = trial.choice([None, None, "omnipipe", "pipeline", "hccl", "hccl", "hierarchical", "flat"])
    if algorithm in ("hierarchical", "flat"):
        algorithm = {"name": algorithm, "levels": template}
    return {"cluster": cluster, "collective": trial.call(), "algorithm": algorithm}


def uneven_sizes(trial):
    """An all-to-all in which many transfers are empty and the others differ."""
    cluster = trial.fabric(16)
    rows = [
        [trial.choice([0, trial.randrange(2**20)]) for _ in range(trial.ranks)] for _ in range(trial.ranks)
    ]
    algorithm = {"name": "flat", "levels": trial.choice(["mesh", "pairwise"])}
    return {
        "cluster": cluster,
        "collective": {"op": "all_to_all", "peer_bytes": rows},
        "algorithm": algorithm,
    }


def sequence(trial):
    """Collectives one after another on different groups, with compute beside them."""
    scenario = {"cluster": trial.cluster(16)}
    for index, level in enumerate(
        trial.levels
    ):  # No relay or uplink, on which early ranks could meet late ones.
        level |= {"topology": "switch" if index else "mesh", "oversubscription": 1}
    scenario["cluster"]["device"] = {"launch": "3 us", "task": "0.2 us", "notify": "40 ns"}
    keys, groups = trial.groups()
    ops = []
    for index in range(5):
        compute = {
            "compute": f"{trial.uniform(0, 300):.1f} us",
            "group": trial.choice(groups),
            "stream": "side",
        }
        entry = compute if trial.random() < 0.4 else trial.call(groups)
        after = [f"op{trial.randrange(index)}"] if index and trial.random() < 0.6 else []
        ops.append(entry | {"name": f"op{index}", "after": after, "repeat": trial.choice([1, 1, 7])})
    slow = {"slow_ranks": [{"ranks": [trial.randrange(trial.ranks)], "factor": trial.uniform(0.3, 1)}]}
    return scenario | keys | {"ops": ops, "faults": trial.faults() | trial.choice([{}, slow])}


def concurrent(trial, faults, anything=False):
    """Two or three collectives at once: in the world by a multi-level algorithm, or else `anything`."""
    scenario = {"cluster": trial.fabric(24) | {"device": "ideal"}}
    keys, groups = trial.groups()
    ops = [
        trial.call(groups if anything else ["world"], MAIN_OPS)
        | {"size": int(2 ** trial.uniform(20, 24)), "stream": f"s{index}"}
        | {"algorithm": trial.algorithm() if anything else trial.choice(["omnipipe", "hierarchical"])}
        for index in range(trial.choice([2, 2, 3]))
    ]
    return scenario | keys | {"ops": ops, "faults": trial.faults() if faults else None}


def on_a_device(trial):
    scenario = concurrent(trial, faults=False)
    scenario["cluster"]["device"] = trial.choice(
        ["a2", {"base": "950", "buffer": "8 MiB", "queue_depth": None}]
    )
    return scenario


def rings(trial):
    """The hardest case known: a very slow link runs ahead while a late rank's delay travels round to it."""
    ranks = trial.choice([4, 6, 8, 12])
    level = {"name": "pod", "size": ranks, "topology": "switch"}
    level |= {
        "bandwidth": f"{trial.uniform(10, 100):.2f} GB/s",
        "latency": f"{trial.choice([0, 1, 5, 20])} us",
    }
    ops = [
        {"op": trial.choice(MAIN_OPS), "size": trial.randint(1, 40) * 2**16 * ranks, "stream": f"s{index}"}
        for index in range(trial.choice([2, 2, 3]))
    ]
    faults = {
        "slow_links": [{"ranks": [trial.randrange(ranks)], "factor": trial.uniform(0.2, 0.9)}],
        "late_ranks": [{"ranks": [trial.randrange(ranks)], "delay": f"{trial.uniform(1, 500):.1f} us"}],
    }
    algorithm = {"name": "flat", "levels": "ring"}
    return {"cluster": {"levels": [level]}, "ops": ops, "faults": faults, "algorithm": algorithm}


class Outcome(NamedTuple):
    error: float
    """The engine's time over the plain model's, less 1."""
    in_step: bool
    link_use: float
    """The bytes of the busiest link, over what its rate can carry in the engine's time."""


def outcomes(make, seeds):
    """One for each trial whose algorithm can run at all, which many must."""
    found = []
    for seed in seeds:
        scenario = make(Trial(seed))
        try:
            time_us = measure(Scenario.parse(scenario))["time_us"]
        except InputError:
            continue
        expected_us, model = plain_run(scenario)
        busiest_us = max(model.busy_us.values(), default=0.0)
        error = abs(time_us / expected_us - 1) if expected_us else time_us
        found.append(Outcome(error, model.in_step, busiest_us and busiest_us / time_us))
    assert len(found) > len(seeds) / 3
    return found


KINDS = {
    "One collective: any operation, algorithm, group, device and faults": one_collective,
    "One collective on a preset": on_a_preset,
    "An all-to-all of unequal sizes": uneven_sizes,
    "Collectives in turn on different groups, with compute and faults": sequence,
    "Two or three at once in `world`, by `omnipipe` or `hierarchical`": partial(concurrent, faults=False),
    "The same, on a device whose copies take turns": on_a_device,
    "The same, with faults": partial(concurrent, faults=True),
    "Two or three at once, on any groups, by any algorithms": partial(
        concurrent, faults=False, anything=True
    ),
    "The same again, with faults": partial(concurrent, faults=True, anything=True),
    "Two or three rings at once, with a slow link and a late rank": rings,
}

if __name__ == "__main__":
    for title, make in KINDS.items():
        errors, are_in_step, uses = np.array(outcomes(make, range(1000, 1300))).T
        shares = " | ".join(f"{100 * np.mean(errors < limit):.1f} %" for limit in (1e-9, 0.02, 0.1))
        print(f"| {title} | {len(errors)} | {shares} | {100 * errors.max():.1f} % |", end=" ")
        print(f"{are_in_step.sum():.0f} in step: {(errors * are_in_step).max():.0e}; use {uses.max():.4f}")

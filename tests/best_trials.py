"""`best` against what a user can name, on random machines. `python -m tests.best_trials 200` runs more."""

import random
import sys

from sim.base.errors import InputError, OverBudgetError
from sim.cluster.cluster import Cluster
from sim.collectives.templates import TEMPLATES
from tests.algorithm_cases import built
from tests.collectives.algorithms.test_multipath import OPS, random_machine

NAMES = (
    "hierarchical",
    "ahc",
    "omnipipe",
    "pipeline",
    "multipath",
    "flat",
    "sequence",
    "parallel",
    "concurrent",
)
WITH_TEMPLATES = ("hierarchical", "flat", "omnipipe", "sequence", "parallel", "concurrent")


def rivals(rng, levels, runs_nccl):
    """Every algorithm, with every template on all levels, and with random ones on each."""
    yield from (*NAMES, "hccl", *["nccl"] * runs_nccl, {"name": "omnipipe", "slicing": "tuned"})
    mixed = [
        [rng.choice(["mesh", "nhr", "double_ring", "rhd", "mesh_chunk"]) for _ in levels] for _ in range(3)
    ]
    for templates in (*TEMPLATES, *mixed):
        yield from ({"name": name, "levels": templates} for name in WITH_TEMPLATES)
    for templates in ("mesh", "double_ring", "nhr", mixed[0]):
        yield from ({"name": "omnipipe", "levels": templates, "slicing": s} for s in ("tuned", "equal"))


def loss(seed):
    """By what factor `best` is slower than the fastest rival, and the case."""
    rng = random.Random(seed)
    section = random_machine(rng, 64)
    op = rng.choice([*OPS, *OPS, "all_reduce", "broadcast", "reduce", "scatter", "all_to_all"])
    size_bytes = int(2 ** rng.uniform(10, 32))
    times_us = {}
    for rival in rivals(rng, section["levels"], Cluster.parse(section).device.base == "ideal"):
        try:
            times_us[str(rival)] = built(section, rival, op, size_bytes).time_us
        except (InputError, OverBudgetError):
            continue
    winner, best = min(times_us, key=times_us.get), built(section, "best", op, size_bytes)
    factor = best.time_us / times_us[winner] if times_us[winner] else 1.0
    return (
        factor,
        f"seed {seed}: {op} of {size_bytes} B on {section}: {best.schedule.algorithm} against {winner}",
    )


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:])):
        factor, case = loss(seed)
        if factor > 1 + 1e-8:
            print(f"{factor:.4f} {case}", flush=True)
    print(f"Compared up to seed {seed}")

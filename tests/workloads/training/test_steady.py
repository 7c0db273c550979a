"""An iteration timed from its steady state is the iteration timed pass by pass."""

import random

import pytest

from sim.engine.simulate import simulate
from sim.scenario.scenario import Scenario
from sim.workloads.training.bound import bound_us, compute_bound_us
from sim.workloads.training.orders import ORDERS
from sim.workloads.training.placer import MessagePlacer
from sim.workloads.training.recipe import PARTS
from tests.training_cases import llama, on_switches

MOE = llama(9, 1024, 16, 8, 2048, 8192, model_type="mixtral", num_local_experts=4, num_experts_per_tok=2)


def drawn(seed):
    draw = random.Random(seed)
    schedule = [*ORDERS, "1f1b"][seed % 6]
    virtual, stages = 1 + (seed % 6 == 5), draw.choice([1, 2, 3] if seed % 6 == 0 else [2, 2, 4])
    keys = on_switches(
        MOE | {"tie_word_embeddings": draw.random() < 0.5, "num_nextn_predict_layers": draw.randrange(2)},
        {"tp": draw.choice([1, 2]), "dp": 2, "ep": 2, "pp": stages},
        draw.choice(["20 GB/s", "200 GB/s"]),
        global_batch=2 * 2 * (3 * stages + 8 + (stages == 2)),
        seq_len=1024,
        pipeline_schedule=schedule,
        virtual_stages=virtual,
        dispatcher=draw.choice(["all_to_all", "deepep"]),
        dp_mode=draw.choice(["all_reduce", "distributed_optimizer", "fsdp"]),
        overlap=[name for name in ("tp", "ep", "pp", "dp") if draw.random() < 0.5],
        recompute=draw.choice(["none", "none", "full"]),
    )
    faults = {"slow_links": [{"ranks": [0], "factor": 0.3}], "late_ranks": [{"ranks": [0], "delay": "1 ms"}]}
    return keys | ({"faults": faults} if draw.random() < 0.2 else {})


def compare(keys):
    """Whether some of the steady state was skipped."""
    scenario = Scenario.parse(keys)
    setting, training = scenario.setting(), scenario.training
    whole = training.lower(setting)
    expected = whole.columns(simulate(whole.operations, setting.network))
    short, timeline = training.timed(setting)
    found = short.columns(timeline)
    for column in ("time_us", *PARTS.values()):
        assert found[column] == pytest.approx(expected[column], abs=1e-8 * expected["time_us"])
    assert sum(found[column] for column in PARTS.values()) == pytest.approx(found["time_us"])
    job, healthy = training.job(setting), Scenario.parse(keys | {"faults": None}).setting()
    least_us = bound_us(job, MessagePlacer(job, healthy))
    assert compute_bound_us(job) * (1 - 1e-9) <= least_us <= found["time_us"] * (1 + 1e-9)
    return len(short.operations) < len(whole.operations)


def test_skipping_changes_nothing_and_the_bounds_hold():
    assert sum(compare(drawn(seed)) for seed in range(12)) >= 6

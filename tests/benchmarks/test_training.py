"""One training iteration from its keys to its row, the layout search, and all the published runs."""

import time
from pathlib import Path

import pandas as pd
import pytest
import yaml

from sim.scenario.scenario import Scenario
from sim.scenario.study import Study
from sim.studies.point import measure
from sim.studies.training_accuracy.memory_errors import top_picks
from sim.studies.training_accuracy.validate import errors_by_dataset, validate_iterations
from sim.studies.tune.training import tune_training
from tests.reference import vectors
from tests.training_cases import GPT_175B, LLAMA_405B, MIXTRAL, on_preset

OVERLAPPED = {"overlap": ["tp", "pp", "dp"]}
SLOW_LINK = {"faults": {"slow_links": [{"ranks": [17], "factor": 0.5}]}}
SLOW_RANK = {"faults": {"slow_ranks": [{"ranks": [17], "factor": 0.5}]}}


def gpt_175b(preset, **keys):
    """On 1,024 ranks: 96 micro-batches through 8 stages."""
    keys = {"global_batch": 1536, "seq_len": 2048, **keys}
    return on_preset(preset, 128, GPT_175B, {"tp": 8, "pp": 8}, **keys)


def llama_405b(preset, **keys):
    """On 16,384 ranks: 16 micro-batches through 16 stages."""
    keys = {"global_batch": 2048, "seq_len": 8192, "recompute": "full", **keys}
    return on_preset(preset, 2048, LLAMA_405B, {"tp": 8, "pp": 16}, **keys)


CASES = {
    "175b": gpt_175b("dgx-a100"),
    "175b-atlas": gpt_175b("atlas-a2"),
    "175b-interleaved": gpt_175b("dgx-a100", virtual_stages=3),
    "175b-interleaved-overlapped": gpt_175b("dgx-a100", virtual_stages=3, **OVERLAPPED),
    "175b-interleaved-overlapped-atlas": gpt_175b("atlas-a2", virtual_stages=3, **OVERLAPPED),
    "405b": llama_405b("dgx-h100"),
    "405b-atlas": llama_405b("atlas-a2"),
    "405b-interleaved-overlapped": llama_405b("dgx-h100", virtual_stages=8, **OVERLAPPED),
    "405b-slow-link": llama_405b("dgx-h100") | SLOW_LINK,
    "405b-slow-link-atlas": llama_405b("atlas-a2") | SLOW_LINK,
    "405b-slow-rank": llama_405b("dgx-h100") | SLOW_RANK,
    "405b-slow-link-interleaved-overlapped": llama_405b("dgx-h100", virtual_stages=8, **OVERLAPPED)
    | SLOW_LINK,
    "mixtral": on_preset(
        "atlas-a2", 32, MIXTRAL, {"tp": 2, "pp": 4, "ep": 8}, global_batch=1024, seq_len=4096
    ),
    "deepseek-v3": yaml.safe_load((Path(__file__).parents[2] / "scenarios/deepseek-v3.yaml").read_text()),
}


@pytest.mark.parametrize("name", CASES)
def test_iteration(benchmark, name):
    row = benchmark.pedantic(lambda: measure(Scenario.parse(CASES[name])), rounds=3)
    assert 0.1 < row["mfu"] < 0.8


@pytest.mark.benchmark(timer=time.process_time)
@pytest.mark.parametrize("preset", ["dgx-h100", "atlas-a2"])
def test_layout_search_of_70b_on_64_ranks(benchmark, preset):
    """The target is 5 s on one core."""
    recipe = {"model": "llama-3-70b", "global_batch": 256, "micro_batch": 1, "seq_len": 4096}
    study = Study({"cluster": {"preset": preset, "nodes": 8}, "training": recipe})
    (answer,) = benchmark.pedantic(tune_training, (study, 1), rounds=1)
    assert answer["exhaustive"]


def test_layout_search_on_1024_ranks(benchmark):
    (answer,) = benchmark.pedantic(lambda: tune_training(Study(CASES["175b"]), jobs=2), rounds=1)
    assert answer["exhaustive"]
    assert answer["layouts"][0]["time_us"] < measure(Scenario.parse(CASES["175b"]))["time_us"]


def test_all_published_runs(benchmark):
    rows = {
        row["id"]: row for row in vectors("training/published.jsonl") + vectors("training-more/more.jsonl")
    }
    frame = benchmark.pedantic(lambda: validate_iterations(pd.DataFrame(rows.values())), rounds=1)
    assert frame["predicted_s"].notna().all()
    assert sum(not pick["ran"] for pick in top_picks(frame)) <= 1  # Only the whole set has grids.
    means = {row["dataset"]: row["mean"] for row in errors_by_dataset(frame)}
    limits = {"korthikanti2022": 0.035, "megatron2024": 0.053, "vtrain": 0.073, "simumax": 0.066}
    limits |= {"dgxc": 0.06, "llm_foundry": 0.1, "mindspeed_llm": 0.11, "bridge_more": 0.35}
    assert {name: means[name] for name in limits if means[name] > limits[name]} == {}

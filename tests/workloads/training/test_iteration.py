import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sim
from sim.base.errors import OverBudgetError
from sim.cluster.presets import PRESETS
from sim.engine.simulate import simulate
from sim.scenario.scenario import Scenario
from sim.workloads.training.bound import bound_us, compute_bound_us
from sim.workloads.training.placer import MessagePlacer
from sim.workloads.training.recipe import PARTS
from tests.training_cases import (
    FREE,
    GPT_175B,
    LLAMA_70B,
    gpt,
    llama,
    on_preset,
    on_switches,
    row_of,
    tables_of,
)

SMALL = llama(8, 1024, 16, 8, 4096, 8192)
MOE = SMALL | {"model_type": "mixtral", "num_local_experts": 4, "num_experts_per_tok": 2}
BATCH = {"global_batch": 16, "seq_len": 1024}
TIMES = {"forward": "1 ms", "backward": "2.5 ms", "head": 0, "optimizer": 0}


@settings(max_examples=40)
@given(st.integers(1, 6), st.integers(1, 3), st.integers(1, 9), st.booleans(), st.booleans())
def test_with_free_messages_the_pipeline_has_its_closed_form(p, v, m, overlap, recompute):
    v = v if p > 1 else 1
    m = m if v == 1 else p * (m % 3 + 1)
    keys = {"virtual_stages": v, "overlap": ["pp"] * overlap, "recompute": "full" if recompute else "none"}
    model = llama(2 * p * v, 64, 4, 4, 64, 64)
    row = row_of(on_switches(model, {"pp": p}, FREE, global_batch=m, seq_len=8, layer_times=TIMES, **keys))
    each_us = 2 * v * (3500 + 1000 * recompute)
    assert row["time_us"] == pytest.approx((m + (p - 1) / v) * each_us)
    assert row["bubble_us"] == pytest.approx((p - 1) / v * each_us, abs=1e-3)
    assert row["compute_us"] == pytest.approx(m * each_us)


def test_blocking_messages_cost_their_wire_time():
    """One micro-batch crosses one boundary each way. Going back, tp's messages hide behind products."""
    keys = {"global_batch": 1, "seq_len": 1024, "layer_times": TIMES, "sequence_parallel": False}
    message_us = 1024 * 1024 * 2 / 100e3
    assert row_of(on_switches(SMALL, {"pp": 2}, **keys))["time_us"] == pytest.approx(28_000 + 2 * message_us)
    row = row_of(on_switches(SMALL, {"tp": 2}, **keys | {"layer_times": TIMES | {"head": "5 ms"}}))
    loss_us = 3 * 4 * 1024 / 100e3
    assert row["exposed_tp_us"] == pytest.approx((2 * 8 + 1) * message_us + loss_us, rel=1e-6)


@st.composite
def scenarios(draw):
    tp, cp, dp, pp = (draw(st.sampled_from(sizes)) for sizes in ((1, 2, 4), (1, 2), (1, 2, 4), (1, 2, 4)))
    is_moe = draw(st.booleans())
    parallel = {"tp": tp, "cp": cp, "dp": dp, "pp": pp, "ep": dp if is_moe else 1}
    parallel["layout"] = draw(st.sampled_from(["mindspeed", "megatron-tp-cp-pp-ep-dp"]))
    keys = on_switches(
        (MOE if is_moe else SMALL) | {"tie_word_embeddings": draw(st.booleans())},
        parallel,
        "20 GB/s",
        **BATCH,
        virtual_stages=draw(st.sampled_from([1, 2] if pp > 1 else [1])),
        dp_mode=draw(st.sampled_from(["all_reduce", "distributed_optimizer", "fsdp"])),
        overlap=sorted(draw(st.sets(st.sampled_from(["tp", "ep", "pp", "dp"])))),
        recompute=draw(st.sampled_from(["none", "selective", "full"])),
        cp_algo=draw(st.sampled_from(["ring", "ulysses"])),
    )
    keys["cluster"]["device"] = draw(st.sampled_from(["ideal", "a2", {"queue_depth": 64}]))
    return keys


@settings(max_examples=50)
@given(scenarios(), st.booleans())
def test_the_parts_add_up_and_the_bounds_hold(keys, faulty):
    scenario = Scenario.parse(keys)
    setting = scenario.setting()
    job = scenario.training.job(setting)
    faults = {"slow_links": [{"ranks": [0], "factor": 0.3}], "late_ranks": [{"ranks": [0], "delay": "1 ms"}]}
    row = row_of(keys | {"faults": faults} if faulty else keys)
    assert sum(row[column] for column in PARTS.values()) == pytest.approx(row["time_us"], rel=1e-9)
    assert compute_bound_us(job) <= bound_us(job, MessagePlacer(job, setting)) * (1 + 1e-9)
    assert bound_us(job, MessagePlacer(job, setting)) <= row["time_us"] * (1 + 1e-9)
    for name, ranks in {"tp": job.tp, "cp": job.cp, "ep": job.group_ranks["tp_exp"], "pp": job.pp}.items():
        assert ranks > 1 or row[f"exposed_{name}_us"] < 1e-6


def test_watching_every_step_changes_nothing():
    keys = on_switches(
        MOE, {"tp": 2, "dp": 2, "pp": 2, "ep": 2}, **BATCH, virtual_stages=2, overlap=["dp", "pp"]
    )
    scenario, seen = Scenario.parse(keys), []
    setting = scenario.setting()
    timeline = simulate(scenario.workload.lower(setting).operations, setting.network, seen.append)
    assert timeline.time_us == pytest.approx(row_of(keys)["time_us"])
    assert {"attention", "experts", "optimizer"} <= {step.leaf.label for step in seen}


@pytest.mark.parametrize(
    ("name", "parallel", "keys"),
    [
        ("tp", {"tp": 4}, {}),
        ("ep", {"dp": 4, "ep": 4}, {"model": MOE}),
        ("pp", {"pp": 4}, {"virtual_stages": 2}),
        ("dp", {"dp": 4}, {}),
        ("dp", {"dp": 4}, {"dp_mode": "fsdp"}),
    ],
)
def test_overlap_hides_some_of_its_dimension(name, parallel, keys):
    keys = {"model": SMALL, "parallel": parallel, **BATCH, **keys}
    plain, hidden = row_of(on_switches(**keys)), row_of(on_switches(**keys, overlap=[name]))
    assert hidden[f"exposed_{name}_us"] < 0.8 * plain[f"exposed_{name}_us"]


def test_overlapped_messages_contend_for_a_common_port():
    """The same groups and rates, once on one level and once on two."""

    def time_us(*sizes):
        levels = [
            {"name": f"l{i}", "size": n, "topology": "switch", "bandwidth": "5 GB/s"}
            | ({"shares_port": False} if i else {})
            for i, n in enumerate(sizes)
        ]
        keys = on_switches(SMALL, {"tp": 2, "dp": 2}, **BATCH, overlap=["dp"], bucket_size="8 MB")
        return row_of(keys | {"cluster": {"levels": levels}, "algorithm": "hierarchical"})["time_us"]

    assert time_us(4) > 1.02 * time_us(2, 2)


def test_an_algorithm_for_one_dimension():
    keys = on_preset("atlas-a2", 4, SMALL, {"tp": 2}, **BATCH)
    plain = row_of(keys)
    keys["training"]["algorithms"] = {"dp": "omnipipe"}
    own = row_of(keys)
    keys["training"]["algorithms"] = {"dp": "flat", "dp-cp": "omnipipe", "world": "omnipipe"}
    assert row_of(keys)["time_us"] == own["time_us"]
    assert own["exposed_dp_us"] < plain["exposed_dp_us"] and own["exposed_tp_us"] == plain["exposed_tp_us"]


def test_what_the_scenarios_algorithm_cannot_run_is_told():
    keys = on_preset("atlas-a2", 2, MOE, {"ep": 4}, **BATCH)
    assert "omnipipe cannot run exp all_to_all" in row_of(keys | {"algorithm": "omnipipe"})["message"]
    keys["training"]["algorithms"] = {"ep": "omnipipe"}
    with pytest.raises(sim.InputError, match=r"training\.algorithms\.ep: omnipipe cannot run"):
        row_of(keys)


def test_rates_follow_from_the_time():
    row = row_of(on_switches(gpt(4, 512, 8, 1000), {"dp": 2}, **BATCH, precision="fp16"))
    tokens, time_s = 16 * 1024, row["time_us"] / 1e6
    flops = 72 * tokens * 4 * 512**2 * (1 + 1024 / (6 * 512) + 1000 / (12 * 4 * 512))
    assert row["tokens_per_s"] == pytest.approx(tokens / time_s)
    assert row["mfu"] == pytest.approx(flops / time_s / (2 * 312e12))


def test_the_details_count_parameters_and_flops():
    keys = {"global_batch": 8, "seq_len": 2048, "precision": "float16", "recompute": "full"}
    (totals,) = tables_of(on_preset("dgx-a100", 8, GPT_175B, {"tp": 8, "pp": 8}, **keys))["model"]
    layers, h, s, vocab = 96, 12288, 2048, 51200
    assert totals["parameters"] == layers * (12 * h * h + 13 * h) + (vocab + 1024 + 2) * h
    flops = 72 * 8 * s * layers * h * h * (1 + s / (6 * h) + vocab / (12 * layers * h))
    assert totals["iteration_flops"] == pytest.approx(flops)


def test_layers_that_do_not_divide_spare_the_ends():
    keys = on_switches(SMALL | {"num_hidden_layers": 14}, {"pp": 4}, **BATCH)
    assert [stage["layers"] for stage in tables_of(keys)["stages"]] == [3, 4, 4, 3]


@pytest.mark.parametrize(
    ("sequence_parallel", "recompute", "per_layer"),
    [  # Korthikanti et al. 2022, Table 2, in units of s·b·h bytes, with t = 8 and 5·a·s/h = 80.
        (False, "none", 10 + 24 / 8 + 80 / 8),
        (True, "none", (34 + 80) / 8),
        (False, "selective", 10 + 24 / 8),
        (True, "selective", 34 / 8),
        (False, "full", 2),
    ],
)
def test_activation_memory(sequence_parallel, recompute, per_layer):
    keys = {"sequence_parallel": sequence_parallel, "recompute": recompute, "precision": "fp16"}
    keys |= {"global_batch": 8, "seq_len": 2048, "gpu": {"base": "A100", "memory": "1 TB"}}
    first, second = tables_of(on_preset("dgx-a100", 8, GPT_175B, {"tp": 8, "pp": 8}, **keys))["stages"][:2]
    # Each stage has one micro-batch of 12 layers more in flight than the next.
    assert first["activations_bytes"] - second["activations_bytes"] == 12 * per_layer * 2048 * 12288


@pytest.mark.parametrize(("dp_mode", "each"), [("all_reduce", 18), ("distributed_optimizer", 6 + 12 / 4)])
def test_memory_for_each_parameter(dp_mode, each):
    (stage,) = tables_of(on_switches(SMALL, {"dp": 4}, **BATCH, dp_mode=dp_mode))["stages"]
    assert (
        sum(stage[f"{part}_bytes"] for part in ("weights", "gradients", "optimizer"))
        == each * stage["parameters"]
    )


def test_what_does_not_fit_is_over_budget():
    with pytest.raises(OverBudgetError, match="a2 has 64 GiB"):
        row_of(on_preset("atlas-a2", 2, LLAMA_70B, {"tp": 2}, **BATCH))


@pytest.mark.parametrize("preset", PRESETS)
def test_the_least_that_can_be_written_runs_on_every_preset(tmp_path, preset):
    (tmp_path / "config.json").write_text(json.dumps(llama(32, 4096, 32, 8, 14336)))
    training = "{model: config.json, global_batch: 512, micro_batch: 1, seq_len: 4096}"
    (tmp_path / "study.yaml").write_text(f"cluster: {{preset: {preset}, nodes: 3}}\ntraining: {training}\n")
    (row,) = sim.run(tmp_path / "study.yaml").to_dict("records")
    assert row["status"] == "ok" and "pp 3" in row["message"] and 0.1 < row["mfu"] < 0.8


@pytest.mark.parametrize(
    ("parallel", "keys", "key"),
    [
        ({"dp": 3}, {}, "training.global_batch"),
        ({"tp": 3}, {}, "parallel.tp"),
        ({"pp": 9}, {}, "parallel.pp"),
        ({"dp": 2, "ep": 2}, {}, "parallel.ep"),
        ({"layout": "vllm"}, {}, "parallel.layout"),
        ({"cp": 32}, {"cp_algo": "ulysses"}, "parallel.cp"),
        ({"cp": 3}, {}, "training.seq_len"),
        ({"cp": 2}, {"cp_algo": "hybrid"}, "training.cp_algo"),
        ({"pp": 3}, {"virtual_stages": 2}, "training.virtual_stages"),
        ({"tp": 2}, {"overlap": ["tp"], "sequence_parallel": False}, "training.overlap"),
        ({}, {"precision": "fp8"}, "training.precision"),
        ({}, {"bucket_size": "1 GB"}, "training.bucket_size"),
        ({}, {"routing_imbalance": 2}, "training.routing_imbalance"),
        ({}, {"tp": 2}, "training.tp"),
        ({}, {"gpu": "TPU v9"}, "training.gpu"),
        ({}, {"global_batch": 10**9}, "training.global_batch"),
    ],
)
def test_bad_input_names_its_key(parallel, keys, key):
    with pytest.raises(sim.InputError) as caught:
        row_of(on_switches(SMALL, parallel, **BATCH | keys))
    assert caught.value.key == key


def test_the_slow_link_scenario_shows_what_it_says():
    frame = sim.run(Path(__file__).parents[3] / "scenarios/training-slow-link.yaml", jobs=1)
    plain, omnipipe, slow_plain, slow_omnipipe = frame["time_us"]
    assert omnipipe < plain < slow_plain and omnipipe < slow_omnipipe

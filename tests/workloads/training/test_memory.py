import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sim
from sim.base.errors import OverBudgetError
from sim.base.units import GIB
from sim.groups.parallel import Parallel
from sim.workloads.training.accelerator import Accelerator
from sim.workloads.training.activations import kept_bytes, logits_bytes
from sim.workloads.training.frameworks import FRAMEWORKS
from sim.workloads.training.job import TrainingJob
from sim.workloads.training.memory import NO_MARGIN, footprint, usable_bytes
from sim.workloads.training.recipe import MODULES, Recipe
from tests.training_cases import llama, on_switches, row_of, tables_of

H, F, V, S = 1024, 4096, 8192, 512
DENSE = llama(8, H, 16, 4, F, V)
DEEPSEEK = {"model_type": "deepseek_v3", "num_nextn_predict_layers": 0}
SMALL_MLA = DEEPSEEK | {"num_hidden_layers": 4, "hidden_size": 512, "num_attention_heads": 8, "vocab_size": V}
SMALL_MLA |= {"n_routed_experts": 16, "moe_intermediate_size": 256, "intermediate_size": 1024}
CHEAP = ["layernorm", "mla_up_proj", "moe_act"]


def job_of(model, parallel=None, gpu="H100", **keys):
    recipe = Recipe.parse({"model": model, "global_batch": 64, "seq_len": S} | keys)
    return TrainingJob(recipe, Parallel.parse(parallel or {}), Accelerator.parse(gpu))


@pytest.mark.parametrize(
    ("modules", "elements"),
    [
        (["layernorm"], 2 * 7168),
        (["mla_up_proj"], 128 * (2 * 192 + 128)),
        (["moe_act"], 8 * 2048),
        (["shared_experts"], 3 * 2048),
        (["mlp_act"], 2048),
        (["mlp"], 0),
        (["moe"], 8 * (7168 + 3 * 2048) + 3 * 2048),
        (["moe", "moe_act", "shared_experts"], 112_640),
    ],
)
def test_what_each_module_saves_in_a_layer_of_deepseek_v3(modules, elements):
    whole, less = (job_of(DEEPSEEK, recompute=["core_attn", *more]) for more in ([], modules))
    assert kept_bytes(whole, "moe") == 227_456 * 2 * S
    assert kept_bytes(whole, "moe") - kept_bytes(less, "moe") == elements * 2 * S


def test_deepseek_v3_fits_its_own_layout_only_with_recomputation_and_fp8():
    keys = {"global_batch": 15360, "seq_len": 4096, "pipeline_schedule": "dualpipe", "dispatcher": "deepep"}
    found = [
        footprint(
            job_of(DEEPSEEK, {"pp": 16, "dp": 128, "ep": 64}, "H800", **keys, moment_dtype="bf16", **more)
        )
        for more in ({}, {"recompute": CHEAP}, {"recompute": CHEAP, "precision": "fp8"})
    ]
    # 17 passes through 4 layers, from the shapes of the tensors.
    assert [each.stages[7].activations_bytes / GIB for each in found] == pytest.approx(
        [118, 68, 43], rel=0.01
    )
    assert [part / GIB for part in found[2].stages[7][:3]] == pytest.approx([6.1, 12.2, 5.4], rel=0.01)
    assert [each.verdict == "too_big" for each in found] == [True, True, False]


@pytest.mark.parametrize(
    ("keys", "whole", "sharded", "layers"),
    [
        ({}, 6, 12, 0),
        ({"moment_dtype": "bf16"}, 6, 8, 0),
        ({"offload": "optimizer"}, 6, 0, 0),
        ({"framework": "nanotron"}, 8, 12, 0),
        ({"framework": "nanotron", "dp_mode": "all_reduce"}, 22, 0, 0),
        ({"framework": "aa-scaling"}, 4, 16, 0),
        ({"framework": "TorchTitan", "dp_mode": "fsdp"}, 0, 16, 8),
        ({"framework": "llm_foundry", "dp_mode": "fsdp", "reshard": False}, 2, 16, 8),
    ],
)
def test_bytes_of_state_for_each_parameter(keys, whole, sharded, layers):
    job = job_of(DENSE, {"dp": 4}, **keys)
    layer = 2 * H + H * (2 * H + 2 * H // 4) + 3 * H * F
    expected = job.model.parameters * (whole + sharded / 4) + layers * layer
    assert sum(footprint(job).stages[0][:3]) == expected


@pytest.mark.parametrize(
    ("keys", "added", "logits"),
    [
        ({"framework": "mindspeed"}, 0, 6 / 2),
        ({"framework": "nanotron"}, F + H, 10 / 2),
        ({"framework": "aa-scaling"}, F + 2 * H, 14),
        ({"framework": "aa-scaling", "fused_norm": False}, F + 4 * H, 14),
        ({"framework": "torchtitan"}, F, 12 / 2),
    ],
)
def test_what_a_framework_adds_for_each_token_with_tp_2(keys, added, logits):
    job = job_of(DENSE, {"tp": 2}, **keys)
    assert kept_bytes(job, "dense") - kept_bytes(job_of(DENSE, {"tp": 2}), "dense") == added * S
    assert logits_bytes(job) == logits * S * V


def test_selective_is_by_operator_in_torchtitan():
    keys = {"global_batch": 1, "seq_len": S, "framework": "torchtitan"}
    job = job_of(DENSE, recompute="selective", **keys)
    assert kept_bytes(job, "dense") == 2 * S * (2 * H + 64 * (2 * 16 + 4) + F)
    times_us = [
        row_of(on_switches(DENSE, {}, recompute=kind, **keys))["time_us"]
        for kind in ("none", "selective", "full")
    ]
    assert times_us[0] < times_us[1] < times_us[2]


def test_nanotron_cuts_its_stages_by_cost():
    # A layer costs 4 + 3 × 4 = 16 times H², and the head 64: 192 in all, so the first stage ends above 96.
    job = job_of(DENSE | {"vocab_size": 64 * H}, {"pp": 2}, framework="nanotron")
    assert [chunk.count("dense") for chunk in job.chunks] == [7, 1]


@pytest.mark.parametrize("module", MODULES)
def test_a_module_costs_less_than_the_whole_layer(module):
    none, one, full = (
        row_of(on_switches(SMALL_MLA, {"dp": 2, "ep": 2}, global_batch=2, seq_len=S, recompute=recompute))
        for recompute in ("none", [module], "full")
    )
    assert none["compute_us"] < one["compute_us"] < full["compute_us"]
    # Only `moe` sends its tokens again.
    assert one["exposed_ep_us"] == pytest.approx((full if module == "moe" else none)["exposed_ep_us"])


def test_a_share_of_the_layers_lies_between_none_and_all():
    keys = on_switches(DENSE, {}, global_batch=1, seq_len=S)
    (none, quarter, full) = (
        tables_of(keys | {"training": keys["training"] | more})["stages"][0]
        for more in ({}, {"recompute": "full", "recomputed_share": "25%"}, {"recompute": "full"})
    )
    for column in ("compute_us", "activations_bytes"):
        assert quarter[column] == pytest.approx(0.75 * none[column] + 0.25 * full[column])


@pytest.mark.parametrize("spelling", ["MoE-Act, layernorm", ["moe_act", "layernorm", "moe_act"]])
@pytest.mark.filterwarnings("error")
def test_modules_are_written_in_one_order(spelling):
    written = job_of(DENSE, recompute=spelling, pipeline_layout=[8]).recipe.written()
    assert (written["recompute"], written["pipeline_layout"]) == (["layernorm", "moe_act"], [8])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"recompute": ["layer_nrom"]}, "recompute: .*did you mean 'layernorm'"),
        ({"recompute": ["full", "mlp"]}, "recompute: full cannot be in a list"),
        ({"recompute": True}, "recompute: unknown"),
        ({"recomputed_share": 0.5}, "recomputed_share: .*`recompute: full`"),
        ({"framework": "nanotorn"}, "framework: .*did you mean 'nanotron'"),
    ],
)
def test_bad_keys_are_named(keys, message):
    with pytest.raises(sim.InputError, match=message):
        job_of(DENSE, **keys)


def test_usable_memory():
    gpus = ["H100", "A100-40GB", "910B2", "H200", {"base": "H100", "memory": "96 GiB"}]
    usable_gib = [usable_bytes(Accelerator.parse(gpu)) / GIB for gpu in gpus]
    assert usable_gib == pytest.approx([79.15, 39.5, 61, 141, 96])


def test_only_too_big_is_over_budget():
    def keys(memory_bytes):
        gpu = {"base": "H100", "memory": memory_bytes}
        return on_switches(DENSE, {"pp": 2}, global_batch=4, seq_len=S, gpu=gpu)

    stages = tables_of(keys(80 * GIB))["stages"]
    for stage in stages:
        assert sum(n for key, n in stage.items() if key.endswith("_bytes")) == 2 * stage["memory_bytes"]
    assert [stage["logits_bytes"] for stage in stages] == [0, 6 * S * V]
    least_bytes = max(stage["memory_bytes"] - stage["fragmentation_bytes"] for stage in stages)
    tight = row_of(keys(least_bytes))
    assert (tight["fit"], row_of(keys(2 * least_bytes))["fit"]) == ("tight", "fits")
    assert tight["memory_bytes"] == max(stage["memory_bytes"] for stage in stages)
    with pytest.raises(OverBudgetError, match=r"stage \d needs at least .*weights"):
        row_of(keys(least_bytes - 1))


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    framework=st.sampled_from(list(FRAMEWORKS)),
    modules=st.sets(st.sampled_from(MODULES)),
    precision=st.sampled_from(["bf16", "fp8"]),
    tp=st.sampled_from([1, 2]),
    pp=st.sampled_from([1, 2]),
)
def test_recomputing_more_never_needs_more_memory(framework, modules, precision, tp, pp):
    parallel, keys = {"tp": tp, "pp": pp, "dp": 2, "ep": 2}, {"framework": framework, "precision": precision}
    none, some, every = (
        footprint(job_of(SMALL_MLA, parallel, recompute=list(recompute), **keys)).peak_bytes(NO_MARGIN)
        for recompute in ((), modules, MODULES)
    )
    assert none >= some >= every

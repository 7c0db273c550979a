import json

import pytest

import sim
from sim.cluster.cluster import Cluster
from sim.cluster.presets import PRESETS
from sim.workloads.training.accelerator import Accelerator, accelerator_of
from sim.workloads.training.model import Model, read_model
from tests.training_cases import GPT_175B, LLAMA_70B, MIXTRAL, gpt, llama

LLAMA_7B = llama(32, 4096, 32, None, 11008, 32000)
DEEPSEEK_V3 = llama(61, 7168, 128, 128, 18432, 129280, model_type="deepseek_v3") | {
    "moe_intermediate_size": 2048,
    "n_shared_experts": 1,
    "n_routed_experts": 256,
    "num_experts_per_tok": 8,
    "first_k_dense_replace": 3,
    "q_lora_rank": 1536,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
}


@pytest.mark.parametrize(
    ("config", "parameters"),
    [  # The default configurations of huggingface/transformers 4.57.1.
        (gpt(12, 768, 12, 50257, n_inner=None), 124_439_808),
        (LLAMA_7B, 6_738_415_616),
        (MIXTRAL, 46_702_792_704),
        (DEEPSEEK_V3, 671_026_404_352),
    ],
)
def test_parameter_counts(config, parameters):
    assert Model.parse(config).parameters == parameters


def test_qwen_adds_its_biases_norms_and_gate():
    h, z, a, g, f = 64, 16, 8, 2, 96
    plain = llama(4, h, a, g, f, 100, head_dim=z)

    def extra(**keys):
        return Model.parse(plain | keys).parameters - Model.parse(plain).parameters

    assert extra(model_type="qwen2") == 4 * z * (a + 2 * g)
    assert extra(model_type="qwen3") == 4 * 2 * z
    experts = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 10}
    sparse = {"decoder_sparse_step": 2, "mlp_only_layers": [1], "shared_expert_intermediate_size": 20}
    one_moe_layer = 3 * h * (6 * 10 + 20 - f) + 6 * h + h
    assert extra(model_type="qwen2_moe", **experts, **sparse) == 4 * z * (a + 2 * g) + one_moe_layer


def test_gpt_flops_match_the_closed_form():
    s, layers, h, words = 2048, 96, 12288, 51200
    per_token = 72 * layers * h**2 * (1 + s / (6 * h) + words / (12 * layers * h))
    assert 3 * Model.parse(GPT_175B).forward_flops_per_token(s, False) == pytest.approx(per_token)


def test_only_the_chosen_experts_count_as_flops():
    dense = Model.parse(llama(32, 4096, 32, 8, 2 * 14336, 32000)).forward_flops_per_token(4096, True)
    assert Model.parse(MIXTRAL).forward_flops_per_token(4096, True) == dense + 32 * 2 * 4096 * 8


def test_a_config_file_as_saved_gives_the_inline_model(tmp_path):
    config = LLAMA_7B | {"architectures": ["LlamaForCausalLM"], "rope_scaling": None, "rms_norm_eps": 1e-5}
    (tmp_path / "config.json").write_text(json.dumps(config, indent=2), "utf-8-sig", newline="\r\n")
    for name in ("config.json", "."):
        assert Model.parse(read_model(name, tmp_path)) == Model.parse(config) == Model.parse(LLAMA_7B)


def test_no_key_of_a_config_file_is_lost_to_its_spelling(tmp_path):
    (file := tmp_path / "config.json").write_text(json.dumps({k.title(): v for k, v in LLAMA_70B.items()}))
    assert Model.parse(read_model(file.name, tmp_path)) == Model.parse(LLAMA_70B)
    file.write_text(json.dumps(LLAMA_70B).replace("key_value_heads", "key_value_head"))
    with pytest.raises(sim.InputError, match=r"config\.json: .*did you mean 'num_key_value_heads'"):
        read_model(file.name, tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [('{\n"a" 1}', "config.json:2: not valid JSON"), ("[]", "expected the keys"), ("{}", "model_type")],
)
def test_a_bad_config_file_is_named(tmp_path, text, message):
    (tmp_path / "config.json").write_text(text)
    with pytest.raises(sim.InputError, match=message):
        read_model("config.json", tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"num_key_value_heads": 5}, "must divide"),
        ({"tie_word_embedings": True}, "did you mean"),
        ({"model_type": "deepseek_v2"}, "needs this key"),
        ({"model_type": "bert"}, "unknown model_type"),
        ({"n_layer": 3}, "keep one"),
        ({"num_experts": 8}, "has no experts"),
    ],
)
def test_bad_fields(change, message):
    with pytest.raises(sim.InputError, match=message):
        Model.parse(LLAMA_7B | change)


@pytest.mark.parametrize(
    ("name", "base", "gib"),
    [
        ("A100", "A100-80GB", 80),
        ("NVIDIA A100-SXM4-40GB", "A100-40GB", 40),
        ("v100 16 GB", "V100-16GB", 16),
        ("GB200", "GB200", 186),
        ("Ascend 910B", "a2", 64),
        (950, "950", 96),
    ],
)
def test_accelerators_by_the_names_that_people_write(name, base, gib):
    gpu = Accelerator.parse(name)
    assert (gpu.base, gpu.memory_bytes) == (base, gib << 30)


def test_each_preset_has_its_accelerator_whatever_is_swept():
    found = {name: accelerator_of(Cluster.parse({"preset": name})).base for name in PRESETS}
    assert {"atlas-a2": "a2", "ubx": "950", "dgx-h100": "H100", "dgx-b200": "B200"}.items() <= found.items()
    a100_figures = {"device": {"launch": "25 us"}, "levels": {"server": {"bandwidth": "300 GB/s"}}}
    assert accelerator_of(Cluster.parse({"preset": "dgx-h100", **a100_figures})).base == "H100"


def test_a_cluster_may_name_its_accelerator():
    assert accelerator_of(Cluster.parse({"preset": "dgx-h100", "gpu": "h200"})).base == "H200"
    with pytest.raises(sim.InputError, match=r"cluster\.gpu: unknown gpu"):
        accelerator_of(Cluster.parse({"preset": "dgx-h100", "gpu": "TPU"}))

"""Writes parameter_counts.jsonl: what transformers builds on the meta device for each supported type.

Run it with torch and transformers installed; the project needs neither. The counts were made with
torch 2.13.0 and transformers 5.27.1. Each type is built with its defaults, with seeded random
keys, and with the sizes of some public models.
"""

import copy
import json
import random
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

DENSE = "gpt2 llama granite mistral ministral ministral3 qwen2 qwen3 glm glm4 phi3 gemma gemma2 gemma3_text"
DENSE += " olmo2 olmo3 smollm3 seed_oss gemma3 qwen2_vl qwen2_5_vl qwen3_vl"
SPARSE = "mixtral qwen2_moe qwen3_moe deepseek_v2 deepseek_v3 glm4_moe gpt_oss olmoe qwen3_vl_moe"
WITH_PICTURES = ("gemma3", "qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe")
SWITCHES = ("attention_bias", "attention_out_bias", "qkv_bias", "mlp_bias", "use_qk_norm")
SIZES = (
    "num_hidden_layers",
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "num_key_value_heads",
)


def sized(*sizes, **keys):
    return dict(zip(SIZES, sizes, strict=False)) | keys


PUBLIC = {
    "gemma3": [sized(34, 2560, 10240), sized(62, 5376, 21504, 32, 16, head_dim=128)],
    "gpt_oss": [sized(24, num_local_experts=32)],
    "phi3": [sized(40, 5120, 17920, 40, 10, vocab_size=100352)],
    "glm4_moe": [
        sized(92, 5120, 12288, head_dim=128, attention_bias=True, use_qk_norm=True, first_k_dense_replace=3)
        | {"n_routed_experts": 160, "moe_intermediate_size": 1536, "num_nextn_predict_layers": 1}
    ],
    "deepseek_v2": [
        sized(27, 2048, 10944, 16, 16, q_lora_rank=None, moe_intermediate_size=1408, first_k_dense_replace=1)
    ],
    "deepseek_v3": [
        sized(61, 7168, 18432, 64, 64, vocab_size=163840, n_routed_experts=384, first_k_dense_replace=1)
    ],
    "qwen3_vl_moe": [sized(48, 2048, 6144, 32, 4, head_dim=128, num_experts=128, moe_intermediate_size=768)],
}


def varied(name, rng):
    keys = {"num_hidden_layers": rng.randint(4, 7), "hidden_size": 256 * rng.randint(1, 3)}
    keys |= {"num_attention_heads": 32, "vocab_size": rng.randint(300_000, 310_000)}
    options = {"tie_word_embeddings": [True, False], **{key: [True, False] for key in SWITCHES}}
    options["n_inner" if name == "gpt2" else "intermediate_size"] = [96, 200]
    if name.startswith("deepseek"):
        keys |= {"num_key_value_heads": 32}
        options |= {"q_lora_rank": [None, 48], "kv_lora_rank": [40], "v_head_dim": [24]}
    elif name != "gpt2":
        keys |= {"num_key_value_heads": rng.choice([2, 4])}
        options |= {} if name in ("olmoe", "qwen2_vl", "qwen2_5_vl") else {"head_dim": [16, 64]}
    if name in SPARSE.split():
        keys |= {"num_experts_per_tok": 2}
        if name.startswith(("deepseek", "glm")):
            options |= {"n_routed_experts": [8, 16], "n_shared_experts": [1, 3]}
            options |= {"first_k_dense_replace": [0, 2], "moe_intermediate_size": [56]}
        elif name.startswith("qwen"):
            options |= {"num_experts": [6], "moe_intermediate_size": [56]}
            options |= {"decoder_sparse_step": [2], "mlp_only_layers": [[1]]}
        else:
            options["num_experts" if name == "olmoe" else "num_local_experts"] = [4, 6]
    return keys | {key: rng.choice(values) for key, values in options.items() if rng.random() < 0.75}


def count(name, keys):
    if name in WITH_PICTURES:
        tied = {key: keys[key] for key in keys.keys() & {"tie_word_embeddings"}}
        keys = {"text_config": keys} | tied
    auto = AutoModelForImageTextToText if name in WITH_PICTURES else AutoModelForCausalLM
    with torch.device("meta"):
        model = auto.from_config(AutoConfig.for_model(name, **copy.deepcopy(keys)))
    named = model.named_parameters()
    own = (p for path, p in named if not any(part in path for part in ("visual", "vision", "multi_modal")))
    return {"config": {"model_type": name} | keys, "parameters": sum(p.numel() for p in own)}


if __name__ == "__main__":
    rng = random.Random(0)
    with Path(__file__).with_name("parameter_counts.jsonl").open("w") as file:
        for name in f"{DENSE} {SPARSE}".split():
            # The defaults of these two types lack a key that the model needs.
            least = {"deepseek_v2": {"num_experts_per_tok": 6}, "ministral": {"head_dim": 128}}.get(name, {})
            for keys in [{}, *PUBLIC.get(name, []), *(varied(name, rng) for _ in range(5))]:
                try:
                    print(json.dumps(count(name, least | keys)), file=file, flush=True)
                except Exception as error:
                    print(f"transformers cannot build {name} with {keys}: {error!r:.150}")

"""What each `model_type` implies. The facts are those of the Hugging Face transformers library, 5.27."""

from typing import Any, Literal, NamedTuple


class ModelType(NamedTuple):
    defaults: dict[str, Any]
    """For absent keys. A switch of biases, norms or windows counts only if the type has it here."""
    qkv_bias: str | bool = "attention_bias"
    """The key that gives queries, keys and values a bias, or the answer if the type has no choice."""
    output_bias: str | bool = "attention_bias"
    norms: int = 2
    """How many norms of the model's width a layer has."""
    qk_norm: Literal["head", "all_heads"] | None = None
    """What a norm of queries and keys spans."""
    windowed: Literal["all", "late", "early_even", "pattern", "listed"] = "all"
    """Which layers have the sliding window, if `layer_types` does not list them."""


_SIZES = (
    *("num_hidden_layers", "hidden_size", "intermediate_size"),
    *("num_attention_heads", "num_key_value_heads", "vocab_size"),
)


def sizes(*figures: int | None, **others: Any) -> dict[str, Any]:
    return dict(zip(_SIZES, figures, strict=True)) | others


def experts(count: int, chosen: int | None, width: int | None = None, **others: Any) -> dict[str, Any]:
    return {"num_experts": count, "num_experts_per_tok": chosen, "moe_intermediate_size": width} | others


_BIAS = {"attention_bias": False}
_BIASES = _BIAS | {"mlp_bias": False}
_TIED = {"tie_word_embeddings": True}
_WINDOW_OFF = {"use_sliding_window": False, "sliding_window": 4096}
_QWEN_WINDOW = _WINDOW_OFF | {"max_window_layers": 28}
_QWEN = sizes(32, 4096, 22016, 32, 32, 151936)
_QWEN_MOE = sizes(24, 2048, 5632, 16, 16, 151936) | experts(60, 4, 1408)
_GEMMA = _BIAS | _TIED | {"head_dim": 256}
_GLM = sizes(40, 4096, 13696, 32, 2, 151552, head_dim=128, attention_bias=True)
_OLMO = sizes(32, 4096, 11008, 32, None, 50304) | _BIAS
_LATENT = {
    "q_lora_rank": 1536,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
}
_LLAMA = ModelType(sizes(32, 4096, 11008, 32, None, 32000) | _BIASES)
_MISTRAL = ModelType(sizes(32, 4096, 14336, 32, 8, 32000, sliding_window=4096))
_QWEN2_VL = ModelType(
    sizes(80, 8192, 29568, 64, 8, 152064, max_window_layers=80) | _WINDOW_OFF, qkv_bias=True, windowed="late"
)
_DEEPSEEK_V3 = ModelType(
    sizes(61, 7168, 18432, 128, None, 129280)
    | experts(256, 8, 2048, n_shared_experts=1, first_k_dense_replace=3, n_group=8, topk_group=4)
    | _LATENT
    | _BIAS
)

MODEL_TYPES = {
    "gpt2": ModelType(sizes(12, 768, None, 12, None, 50257) | _TIED, qkv_bias=True, output_bias=True),
    "llama": _LLAMA,
    "granite": _LLAMA,
    "mistral": _MISTRAL,
    "ministral": _MISTRAL,
    "ministral3": ModelType(sizes(34, 4096, 14336, 32, 8, 131072, head_dim=128, sliding_window=0)),
    "mixtral": ModelType(_MISTRAL.defaults | experts(8, 2, sliding_window=0)),
    "qwen2": ModelType(_QWEN | _QWEN_WINDOW, qkv_bias=True, windowed="late"),
    "qwen2_vl_text": _QWEN2_VL,
    "qwen2_5_vl_text": _QWEN2_VL,
    "qwen2_moe": ModelType(
        _QWEN_MOE | _QWEN_WINDOW | {"shared_expert_intermediate_size": 5632, "qkv_bias": True},
        qkv_bias="qkv_bias",
        windowed="early_even",
    ),
    "qwen3": ModelType(_QWEN | _QWEN_WINDOW | _BIAS | {"head_dim": 128}, qk_norm="head", windowed="late"),
    "qwen3_moe": ModelType(
        sizes(24, 2048, 6144, 32, 4, 151936) | experts(128, 8, 768) | _WINDOW_OFF | _BIAS, qk_norm="head"
    ),
    "qwen3_vl_text": ModelType(_QWEN | _BIAS | {"head_dim": 128}, qk_norm="head"),
    "qwen3_vl_moe_text": ModelType(_QWEN_MOE | _BIAS, qk_norm="head"),
    "deepseek_v2": ModelType(
        sizes(32, 4096, 11008, 32, None, 102400)
        | experts(64, None, 1407, n_shared_experts=2, first_k_dense_replace=0)
        | _LATENT
        | _BIASES
    ),
    "deepseek_v3": _DEEPSEEK_V3,
    "kimi_k2": _DEEPSEEK_V3,
    "glm": ModelType(_GLM, output_bias=False),
    "glm4": ModelType(_GLM, output_bias=False, norms=4),
    "glm4_moe": ModelType(
        sizes(46, 4096, 10944, 96, 8, 151552, use_qk_norm=False)
        | experts(128, 8, 1408, n_shared_experts=1, first_k_dense_replace=1)
        | _BIAS,
        output_bias=False,
        qk_norm="head",
    ),
    "phi3": ModelType(sizes(32, 3072, 8192, 32, None, 32064, sliding_window=0)),
    "gemma": ModelType(sizes(28, 3072, 24576, 16, 16, 256000) | _GEMMA),
    "gemma2": ModelType(
        sizes(26, 2304, 9216, 8, 4, 256000, sliding_window=4096, sliding_window_pattern=2) | _GEMMA,
        norms=4,
        windowed="pattern",
    ),
    "gemma3_text": ModelType(
        sizes(26, 2304, 9216, 8, 4, 262208, sliding_window=4096, sliding_window_pattern=6) | _GEMMA,
        norms=4,
        qk_norm="head",
        windowed="pattern",
    ),
    "gpt_oss": ModelType(
        sizes(36, 2880, 2880, 64, 8, 201088, head_dim=64, attention_bias=True)
        | experts(128, 4, sliding_window=128, sliding_window_pattern=2),
        windowed="pattern",
    ),
    "olmo2": ModelType(_OLMO, qk_norm="all_heads"),
    "olmo3": ModelType(
        _OLMO | {"sliding_window": 4096, "sliding_window_pattern": 4}, qk_norm="all_heads", windowed="pattern"
    ),
    "olmoe": ModelType(sizes(16, 2048, 2048, 16, None, 50304) | experts(64, 8) | _BIAS, qk_norm="all_heads"),
    "smollm3": ModelType(
        sizes(36, 2048, 11008, 16, 4, 128256, use_sliding_window=False, sliding_window=0) | _BIASES | _TIED,
        windowed="listed",
    ),
    "seed_oss": ModelType(
        sizes(64, 4096, 27648, 80, 8, 155136, head_dim=128)
        | {"attention_bias": True, "attention_out_bias": False, "mlp_bias": False},
        output_bias="attention_out_bias",
    ),
}

TEXT_TYPES = {
    name: f"{name}_text" for name in ("gemma3", "qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe")
}
"""The type of the language model in a model that also takes pictures."""

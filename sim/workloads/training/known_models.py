"""Well-known models by name. docs/training.md tells where each one's figures were read."""

import re
from typing import Any, NamedTuple

from sim.workloads.training.model_types import experts, sizes


class KnownModel(NamedTuple):
    origin: str
    """The model's repository on Hugging Face, or its paper."""
    config: dict[str, Any]


def _model(origin: str, model_type: str, *figures: int | None, **others: Any) -> KnownModel:
    """The figures are layers, width, the MLP's width, heads, key-value heads and vocabulary."""
    keys = {"model_type": model_type} | sizes(*figures, **others)
    return KnownModel(origin, {key: value for key, value in keys.items() if value is not None})


def _llama3(origin: str, *figures: int, **others: Any) -> KnownModel:
    return _model(f"meta-llama/{origin}", "llama", *figures, 8, 128256, **others)


def _qwen25(size: str, *figures: int) -> KnownModel:
    return _model(f"Qwen/Qwen2.5-{size}", "qwen2", *figures, 152064)


def _qwen3(size: str, *figures: int, **others: Any) -> KnownModel:
    model_type = "qwen3_moe" if others else "qwen3"
    return _model(f"Qwen/Qwen3-{size}", model_type, *figures, 151936, head_dim=128, **others)


def _mixtral(size: str, *figures: int) -> KnownModel:
    return _model(f"mistralai/Mixtral-{size}-v0.1", "mixtral", *figures, **experts(8, 2))


_TIED = {"tie_word_embeddings": True}
_V2 = experts(160, 6, 1536, n_shared_experts=2, first_k_dense_replace=1)
_V3 = experts(256, 8, 2048, num_nextn_predict_layers=1)

KNOWN_MODELS = {
    "gpt2": _model("openai-community/gpt2", "gpt2", 12, 768, None, 12, None, 50257),
    "gpt-3-175b": _model("arXiv:2005.14165", "gpt2", 96, 12288, None, 96, None, 50257, n_positions=2048),
    "gpt-oss-120b": _model("openai/gpt-oss-120b", "gpt_oss", 36, 2880, 2880, 64, 8, 201088),
    "llama-2-7b": _model("meta-llama/Llama-2-7b-hf", "llama", 32, 4096, 11008, 32, 32, 32000),
    "llama-2-13b": _model("meta-llama/Llama-2-13b-hf", "llama", 40, 5120, 13824, 40, 40, 32000),
    "llama-2-70b": _model("meta-llama/Llama-2-70b-hf", "llama", 80, 8192, 28672, 64, 8, 32000),
    "llama-3-8b": _llama3("Meta-Llama-3-8B", 32, 4096, 14336, 32),
    "llama-3-70b": _llama3("Meta-Llama-3-70B", 80, 8192, 28672, 64),
    "llama-3.1-8b": _llama3("Meta-Llama-3.1-8B", 32, 4096, 14336, 32),
    "llama-3.1-70b": _llama3("Meta-Llama-3.1-70B", 80, 8192, 28672, 64),
    "llama-3.1-405b": _llama3("Meta-Llama-3.1-405B", 126, 16384, 53248, 128),
    "llama-3.2-1b": _llama3("Llama-3.2-1B", 16, 2048, 8192, 32, **_TIED),
    "llama-3.2-3b": _llama3("Llama-3.2-3B", 28, 3072, 8192, 24, **_TIED),
    "llama-3.3-70b": _llama3("Llama-3.3-70B-Instruct", 80, 8192, 28672, 64),
    "mistral-7b": _model("mistralai/Mistral-7B-v0.1", "mistral", 32, 4096, 14336, 32, 8, 32000),
    "mixtral-8x7b": _mixtral("8x7B", 32, 4096, 14336, 32, 8, 32000),
    "mixtral-8x22b": _mixtral("8x22B", 56, 6144, 16384, 48, 8, 32000),
    "qwen2.5-7b": _qwen25("7B", 28, 3584, 18944, 28, 4),
    "qwen2.5-14b": _qwen25("14B", 48, 5120, 13824, 40, 8),
    "qwen2.5-32b": _qwen25("32B", 64, 5120, 27648, 40, 8),
    "qwen2.5-72b": _qwen25("72B", 80, 8192, 29568, 64, 8),
    "qwen3-8b": _qwen3("8B", 36, 4096, 12288, 32, 8),
    "qwen3-14b": _qwen3("14B", 40, 5120, 17408, 40, 8),
    "qwen3-32b": _qwen3("32B", 64, 5120, 25600, 64, 8),
    "qwen3-30b-a3b": _qwen3("30B-A3B", 48, 2048, 6144, 32, 4, **experts(128, 8, 768)),
    "qwen3-235b-a22b": _qwen3("235B-A22B", 94, 4096, 12288, 64, 4, **experts(128, 8, 1536)),
    "gemma-2-9b": _model("google/gemma-2-9b", "gemma2", 42, 3584, 14336, 16, 8, 256000),
    "gemma-2-27b": _model("google/gemma-2-27b", "gemma2", 46, 4608, 36864, 32, 16, 256000, head_dim=128),
    "deepseek-v2": _model(
        "deepseek-ai/DeepSeek-V2", "deepseek_v2", 60, 5120, 12288, 128, None, 102400, **_V2
    ),
    "deepseek-v3": _model(
        "deepseek-ai/DeepSeek-V3", "deepseek_v3", 61, 7168, 18432, 128, None, 129280, **_V3
    ),
}
_ALIASES = {"llama-3-405b": "llama-3.1-405b", "gpt-3": "gpt-3-175b", "qwen3-235b": "qwen3-235b-a22b"}


def _bare(name: str) -> str:
    """Points stay, since llama-3.1-8b is no llama-3-18b."""
    return re.sub(r"[-_ ]", "", name.lower())


_SPELLINGS = {
    **{_bare(name): KNOWN_MODELS[known] for name, known in _ALIASES.items()},
    **{
        _bare(spelling): model
        for name, model in KNOWN_MODELS.items()
        for spelling in (
            name,
            model.origin,
            model.origin.rpartition("/")[2],
            model.origin.replace("/Meta-", "/"),
        )
    },
}


def known_config(name: str) -> dict[str, Any] | None:
    """The config.json of a model, by our name or its repository's, whatever the letter case and hyphens."""
    model = _SPELLINGS.get(_bare(name))
    return dict(model.config) if model else None

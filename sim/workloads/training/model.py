"""A transformer, by the fields of its Hugging Face config.json: its tensors, parameters and FLOPs."""

import json
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from sim.base.errors import InputError, quoted
from sim.base.files import read_text
from sim.base.spec import Count, Index, Spec, one_of
from sim.base.units import MIB
from sim.workloads.training.keys import known_keys

MAX_LAYERS = 10_000

Unit = Literal["embedding", "dense", "moe", "head"]
"""What a model is a sequence of. The head includes the last norm and the loss."""

_Width = Annotated[Count, Field(le=10**8)]

_QWEN_MOE = ("num_experts", "num_experts_per_tok", "moe_intermediate_size")
_DEEPSEEK = (*_QWEN_MOE, "kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim")
_REQUIRED: dict[str, tuple[str, ...]] = {
    "gpt2": (),
    **dict.fromkeys(["llama", "mistral", "qwen2", "qwen3"], ()),
    "mixtral": ("intermediate_size", "num_experts", "num_experts_per_tok"),
    "qwen2_moe": (*_QWEN_MOE, "shared_expert_intermediate_size"),
    "qwen3_moe": _QWEN_MOE,
    "deepseek_v2": _DEEPSEEK,
    "deepseek_v3": _DEEPSEEK,
}
_SYNONYMS = {
    "n_layer": "num_hidden_layers",
    "n_embd": "hidden_size",
    "n_head": "num_attention_heads",
    "n_inner": "intermediate_size",
    "num_local_experts": "num_experts",
    "n_routed_experts": "num_experts",
}


class Tensor(NamedTuple):
    parameters: int
    cut: Literal["whole", "tp", "expert"]
    """Whether every rank of a stage has all of it, or which group it is divided over."""
    is_matrix: bool = True


class Model(Spec):
    """Fields that do not bear on size, such as `rope_theta`, are ignored."""

    model_type: Annotated[str, one_of("model_type", _REQUIRED)]
    num_hidden_layers: Count = Field(le=MAX_LAYERS)
    hidden_size: _Width
    num_attention_heads: _Width
    vocab_size: _Width
    intermediate_size: _Width | None = None
    num_key_value_heads: _Width | None = None
    head_dim: _Width | None = None
    tie_word_embeddings: bool | None = None
    n_positions: _Width = 1024
    num_experts: Index = 0
    num_experts_per_tok: Index = 0
    moe_intermediate_size: _Width | None = None
    shared_expert_intermediate_size: Index | None = None
    n_shared_experts: Index = 0
    mlp_only_layers: tuple[Index, ...] = ()
    decoder_sparse_step: Count = 1
    first_k_dense_replace: Index = 0
    q_lora_rank: Index = 0
    kv_lora_rank: Index = 0
    qk_nope_head_dim: Index = 0
    qk_rope_head_dim: Index = 0
    v_head_dim: Index = 0

    @classmethod
    def keys_by_name(cls) -> dict[str, Any]:
        keys = super().keys_by_name()
        return keys | {synonym: keys[name] for synonym, name in _SYNONYMS.items()}

    @model_validator(mode="before")
    @classmethod
    def _only_sizes(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        fields: dict[str, Any] = {}
        for key, value in known_keys(data, cls.keys_by_name()).items():
            if fields.setdefault(name := _SYNONYMS.get(key, key), value) != value:
                raise InputError(f"another key already gives {name} as {fields[name]}; keep one", key=key)
        return fields

    @model_validator(mode="after")
    def _check(self) -> Self:
        dense = ("intermediate_size",) if "dense" in self.layers and not self.is_gpt2 else ()
        for key in (*_REQUIRED[self.model_type], *dense):
            if key not in self.model_fields_set or not (getattr(self, key) or key.startswith("shared")):
                raise InputError(f"a {self.model_type} model needs this key, above 0; add it", key=key)
        if self.num_experts and not _REQUIRED[self.model_type]:
            message = f"a {self.model_type} model has no experts; use a model_type such as mixtral"
            raise InputError(message, key="num_experts")
        if self.num_experts_per_tok > self.num_experts:
            message = f"there are only {self.num_experts} experts, got {self.num_experts_per_tok}"
            raise InputError(message, key="num_experts_per_tok")
        heads = self.num_attention_heads
        if heads % self.kv_heads:
            raise InputError(f"{self.kv_heads} must divide the {heads} heads", key="num_key_value_heads")
        if not self.head_size:
            raise InputError(f"{heads} heads exceed the width, {self.hidden_size}", key="num_attention_heads")
        return self

    @property
    def is_gpt2(self) -> bool:
        """GPT-2 has biases, dropout, learnt positions and an MLP with no gate."""
        return self.model_type == "gpt2"

    @property
    def has_latent_attention(self) -> bool:
        return self.model_type.startswith("deepseek")

    @property
    def is_tied(self) -> bool:
        return self.is_gpt2 if self.tie_word_embeddings is None else self.tie_word_embeddings

    @property
    def kv_heads(self) -> int:
        own = None if self.is_gpt2 or self.has_latent_attention else self.num_key_value_heads
        return own or self.num_attention_heads

    @property
    def head_size(self) -> int:
        """Of a query or a key."""
        if self.has_latent_attention:
            return self.qk_nope_head_dim + self.qk_rope_head_dim
        even = self.hidden_size // self.num_attention_heads
        return self.head_dim or (128 if self.model_type == "qwen3" else even)

    @property
    def value_size(self) -> int:
        return self.v_head_dim if self.has_latent_attention else self.head_size

    @property
    def mlp_width(self) -> int:
        return self.intermediate_size or 4 * self.hidden_size

    @property
    def expert_width(self) -> int:
        return self.moe_intermediate_size or self.mlp_width

    @property
    def shared_width(self) -> int:
        if self.model_type == "qwen2_moe":
            return self.shared_expert_intermediate_size or 0
        return self.n_shared_experts * self.expert_width

    @property
    def mlp_inputs(self) -> int:
        """How many matrices lead into an MLP's activation."""
        return 1 if self.is_gpt2 else 2

    @cached_property
    def layers(self) -> tuple[Unit, ...]:
        def is_moe(index: int) -> bool:
            sparse = index not in self.mlp_only_layers and (index + 1) % self.decoder_sparse_step == 0
            return self.num_experts > 0 and sparse and index >= self.first_k_dense_replace

        return tuple("moe" if is_moe(index) else "dense" for index in range(self.num_hidden_layers))

    @cached_property
    def latent_widths(self) -> tuple[int, int]:
        """What latent attention first projects a token down to: for queries, and for keys and values."""
        if not self.has_latent_attention:
            return 0, 0
        return self.q_lora_rank, self.kv_lora_rank + self.qk_rope_head_dim

    @cached_property
    def head_projections(self) -> tuple[tuple[int, int], ...]:
        """(inputs, outputs) of the matrices that make all heads' queries, keys and values."""
        width, heads = self.hidden_size, self.num_attention_heads
        if not self.has_latent_attention:
            return ((width, self.head_size * (heads + 2 * self.kv_heads)),)
        return (
            (self.q_lora_rank or width, heads * self.head_size),
            (self.kv_lora_rank, heads * (self.qk_nope_head_dim + self.v_head_dim)),
        )

    @cached_property
    def tensors(self) -> dict[Unit, list[Tensor]]:
        """In the order of the forward pass. A tied head's matrix is listed too."""
        units: list[Unit] = ["embedding", *sorted(set(self.layers)), "head"]
        return {unit: self._tensors(unit) for unit in units}

    def _tensors(self, unit: Unit) -> list[Tensor]:
        width = self.hidden_size
        if unit == "embedding":
            positions = Tensor(self.n_positions * width * self.is_gpt2, "whole", False)
            return [Tensor(self.vocab_size * width, "tp", False), positions]
        if unit == "head":
            return [Tensor(width * (1 + self.is_gpt2), "whole", False), Tensor(self.vocab_size * width, "tp")]
        mlp_width = self.mlp_width if unit == "dense" else self.shared_width
        tensors = [
            *self._vectors(unit),
            Tensor(width * sum(self.latent_widths), "whole"),
            *(Tensor(inputs * outputs, "tp") for inputs, outputs in self.head_projections),
            Tensor(self.num_attention_heads * self.value_size * width, "tp"),
            Tensor(self.mlp_inputs * width * mlp_width, "tp"),
            Tensor(width * mlp_width, "tp"),
        ]
        if unit == "moe":
            one = self.num_experts * width * self.expert_width
            router = Tensor(width * self.num_experts, "whole")
            tensors += [router, Tensor(self.mlp_inputs * one, "expert"), Tensor(one, "expert")]
        return tensors

    def _vectors(self, unit: Unit) -> list[Tensor]:
        """A layer's norms and biases."""
        width, family = self.hidden_size, self.model_type.removesuffix("_moe")
        whole = (6 if self.is_gpt2 else 2) * width + (2 * self.head_size if family == "qwen3" else 0)
        if self.has_latent_attention:
            whole += self.q_lora_rank + self.kv_lora_rank
        if family == "qwen2" and unit == "moe":
            whole += width
        cut = self.head_projections[0][1] if family in ("gpt2", "qwen2") else 0
        return [Tensor(whole, "whole", False), Tensor(cut + self.mlp_width * self.is_gpt2, "tp", False)]

    @property
    def parameters(self) -> int:
        counts = self._counts({"embedding": 1, "head": 1})
        total = sum(count * tensor.parameters for unit, count in counts for tensor in self.tensors[unit])
        return total - self.is_tied * self.vocab_size * self.hidden_size

    def forward_flops_per_token(self, seq_len: int, attended_share: float) -> float:
        """`attended_share` is 1/2 if the causal mask's saving is counted, else 1."""
        chosen = self.num_experts_per_tok / max(self.num_experts, 1)
        active = sum(
            count * tensor.parameters * (chosen if tensor.cut == "expert" else 1)
            for unit, count in self._counts({"head": 1})
            for tensor in self.tensors[unit]
            if tensor.is_matrix
        )
        head_widths = self.num_attention_heads * (self.head_size + self.value_size)
        return 2 * active + 2 * self.num_hidden_layers * attended_share * seq_len * head_widths

    def _counts(self, others: dict[Unit, int]) -> list[tuple[Unit, int]]:
        return [*others.items(), *((unit, self.layers.count(unit)) for unit in sorted(set(self.layers)))]


def read_model(name: str, folder: Path) -> dict[str, Any]:
    """The fields that matter of a config.json, or of the one in a model's folder."""
    path = folder / name / "config.json" if (folder / name).is_dir() else folder / name
    try:
        config = json.loads(read_text(path, 16 * MIB))
    except (json.JSONDecodeError, RecursionError) as error:
        problem, line = getattr(error, "msg", "it is nested too deeply"), getattr(error, "lineno", None)
        raise InputError(f"not valid JSON: {problem}", file=str(path), line=line) from None
    if not isinstance(config, dict):
        raise InputError(f"expected the keys of a config.json, got {quoted(config)}", file=str(path))
    try:
        Model.parse(config)
    except InputError as error:
        error.file = str(path)
        raise
    return known_keys(config, Model.keys_by_name())

"""A transformer, by the fields of its Hugging Face config.json: its tensors, parameters and FLOPs."""

import json
import os
from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from pydantic import model_validator

from sim.base.errors import InputError, quoted, unknown
from sim.base.files import read_text
from sim.base.units import MIB
from sim.workloads.training.model_config import ModelConfig

Unit = Literal["embedding", "dense", "moe", "dense_window", "moe_window", "mtp", "head"]
"""What a model is a sequence of. The head includes the last norm and the loss.

`mtp` is what multi-token prediction adds around one more layer: a look-up and a projection.
Its pass through the head counts as the head's.
"""

MOE_LAYERS: tuple[Unit, ...] = ("moe", "moe_window")
WINDOW_LAYERS: tuple[Unit, ...] = ("dense_window", "moe_window")
LAYERS: tuple[Unit, ...] = ("dense", "moe", *WINDOW_LAYERS)


class Tensor(NamedTuple):
    parameters: int
    cut: Literal["whole", "tp", "expert"]
    """Whether every rank of a stage has all of it, or which group it is divided over."""
    is_matrix: bool = True


class Model(ModelConfig):
    """The shape that a config.json describes."""

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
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
        return "kv_lora_rank" in self.traits.defaults

    @property
    def is_tied(self) -> bool:
        return bool(self.tie_word_embeddings)

    @property
    def kv_heads(self) -> int:
        own = None if self.is_gpt2 or self.has_latent_attention else self.num_key_value_heads
        return own or self.num_attention_heads

    @property
    def head_size(self) -> int:
        """The elements in one head of a query or a key."""
        if self.has_latent_attention:
            return self.qk_nope_head_dim + self.qk_rope_head_dim
        return self.head_dim or self.hidden_size // self.num_attention_heads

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
        return (self.n_shared_experts or 0) * self.expert_width

    @property
    def routing_groups(self) -> tuple[int, int]:
        """How many groups the experts form, and from how many of them a token may take its experts."""
        if self.topk_method == "greedy" or not (self.n_group and self.topk_group):
            return 1, 1
        return self.n_group, self.topk_group

    @property
    def mlp_inputs(self) -> int:
        """How many matrices lead into an MLP's activation."""
        return 1 if self.is_gpt2 else 2

    @cached_property
    def layers(self) -> tuple[Unit, ...]:
        def kind(index: int) -> Unit:
            sparse = index not in self.mlp_only_layers and (index + 1) % self.decoder_sparse_step == 0
            if self.num_experts and sparse and index >= (self.first_k_dense_replace or 0):
                return "moe_window" if self.has_window(index) else "moe"
            return "dense_window" if self.has_window(index) else "dense"

        return tuple(map(kind, range(self.num_hidden_layers)))

    @property
    def prediction_units(self) -> tuple[Unit, ...]:
        """What multi-token prediction adds in training. Its layers are like the model's last one."""
        module: tuple[Unit, ...] = ("mtp", self.layers[-1])
        return module * self.num_nextn_predict_layers

    @cached_property
    def has_experts(self) -> bool:
        return any(unit in MOE_LAYERS for unit in self.layers)

    def causal_share(self, unit: Unit, seq_len: int) -> float:
        """The share of all pairs of tokens that a layer's mask leaves: a triangle, or a band of it."""
        band = min(self.window_tokens / seq_len, 1) if unit in WINDOW_LAYERS else 1
        return band - band**2 / 2

    @cached_property
    def latent_widths(self) -> tuple[int, int]:
        """What latent attention first projects a token down to: for queries, and for keys and values."""
        if not self.has_latent_attention:
            return 0, 0
        return self.q_lora_rank or 0, self.kv_lora_rank + self.qk_rope_head_dim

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
        """The model's tensors, in the order of the forward pass. A tied head's matrix is listed too."""
        units: list[Unit] = ["embedding", *sorted(set(self.layers)), "mtp", "head"]
        return {unit: self._tensors(unit) for unit in units}

    def _tensors(self, unit: Unit) -> list[Tensor]:
        width = self.hidden_size
        if unit == "embedding":
            positions = Tensor(self.n_positions * width * self.is_gpt2, "whole", False)
            return [Tensor(self.vocab_size * width, "tp", False), positions]
        if unit == "head":
            return [Tensor(width * (1 + self.is_gpt2), "whole", False), Tensor(self.vocab_size * width, "tp")]
        if unit == "mtp":
            return [Tensor(3 * width, "whole", False), Tensor(2 * width * width, "tp")]
        mlp_width = self.unrouted_width(unit)
        tensors = [
            *self._vectors(unit),
            Tensor(width * sum(self.latent_widths), "whole"),
            *(Tensor(inputs * outputs, "tp") for inputs, outputs in self.head_projections),
            Tensor(self.num_attention_heads * self.value_size * width, "tp"),
            Tensor(self.mlp_inputs * width * mlp_width, "tp"),
            Tensor(width * mlp_width, "tp"),
        ]
        if unit in MOE_LAYERS:
            one = self.num_experts * width * self.expert_width
            router = Tensor(width * self.num_experts, "whole")
            tensors += [router, Tensor(self.mlp_inputs * one, "expert"), Tensor(one, "expert")]
        return tensors

    def unrouted_width(self, unit: Unit) -> int:
        """Of the MLP that every token of a layer passes."""
        return self.shared_width if unit in MOE_LAYERS else self.mlp_width

    def _vectors(self, unit: Unit) -> list[Tensor]:
        """A layer's norms and biases."""
        width, traits, heads = self.hidden_size, self.traits, self.num_attention_heads
        whole, cut, expert = traits.norms * width * (1 + self.is_gpt2), 0, 0
        if traits.qk_norm and self.use_qk_norm is not False:
            whole += self.head_size * (2 if traits.qk_norm == "head" else heads + self.kv_heads)
        if self.has_latent_attention:
            whole += self.latent_widths[0] + self.kv_lora_rank
            whole += sum(self.latent_widths) * self._is_on(traits.qkv_bias)
        elif self._is_on(traits.qkv_bias):
            cut += self.head_projections[0][1]
        whole += width * self._is_on(traits.output_bias)
        if (self.mlp_bias or self.is_gpt2) and self.unrouted_width(unit):
            whole, cut = whole + width, cut + self.mlp_inputs * self.unrouted_width(unit)
        if self.model_type == "qwen2_moe" and unit in MOE_LAYERS:
            whole += width  # The shared expert's gate.
        if self.model_type == "gpt_oss":
            cut += heads  # An attention sink for each head.
            if unit in MOE_LAYERS:
                whole, expert = whole + self.num_experts, self.num_experts * (2 * self.expert_width + width)
        return [Tensor(whole, "whole", False), Tensor(cut, "tp", False), Tensor(expert, "expert", False)]

    def _is_on(self, switch: str | bool) -> bool:
        return switch if isinstance(switch, bool) else bool(getattr(self, switch))

    @property
    def parameters(self) -> int:
        """Of the main model, without what multi-token prediction adds."""
        counts = Counter[Unit](("embedding", *self.layers, "head")).items()
        total = sum(count * tensor.parameters for unit, count in counts for tensor in self.tensors[unit])
        return total - self.is_tied * self.vocab_size * self.hidden_size

    def forward_flops_per_token(self, seq_len: int, skips_masked: bool) -> float:
        """In training. `skips_masked` tells that the pairs of tokens that a mask hides cost nothing."""
        chosen = self.num_experts_per_tok / max(self.num_experts, 1)
        counts = Counter[Unit]({"head": 1 + self.num_nextn_predict_layers})
        counts.update(sorted(self.layers + self.prediction_units))
        active = sum(
            count * tensor.parameters * (chosen if tensor.cut == "expert" else 1)
            for unit, count in counts.items()
            for tensor in self.tensors[unit]
            if tensor.is_matrix
        )
        shares = sum(
            counts[unit] * (self.causal_share(unit, seq_len) if skips_masked else 1) for unit in LAYERS
        )
        head_widths = self.num_attention_heads * (self.head_size + self.value_size)
        return 2 * active + 2 * shares * seq_len * head_widths


def read_model(name: str, folder: Path) -> dict[str, Any]:
    """The fields that matter of a config.json, or of the one in a model's folder, or of a well-known model.

    A file or folder of that name comes first.
    """
    if not os.path.lexists(folder / name):
        from sim.workloads.training.known_models import KNOWN_MODELS, known_config

        if config := known_config(name):
            return config
        if not name.lower().endswith(".json"):
            message = unknown("model or file", name, KNOWN_MODELS)
            raise InputError(f"{message}; or name a config.json or its folder", key="training.model")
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
    return Model.given_keys(config)

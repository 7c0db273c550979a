"""The keys of a Hugging Face config.json that bear on a language model's size."""

from collections.abc import Collection, Mapping
from difflib import get_close_matches
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from sim.base.errors import InputError, quoted, unknown
from sim.base.spec import UNKNOWN_KEY, Count, Index, Spec, one_of
from sim.workloads.training.model_types import MODEL_TYPES, TEXT_TYPES, ModelType

MAX_LAYERS = 10_000

_Width = Annotated[Count, Field(le=10**8)]

_SYNONYMS = {
    "n_layer": "num_hidden_layers",
    "n_embd": "hidden_size",
    "n_head": "num_attention_heads",
    "n_inner": "intermediate_size",
    "num_local_experts": "num_experts",
    "n_routed_experts": "num_experts",
    "num_mtp_layers": "num_nextn_predict_layers",
    "_sliding_window_pattern": "sliding_window_pattern",
}
_SWITCHES = (
    *("attention_bias", "attention_out_bias", "qkv_bias", "mlp_bias", "use_qk_norm"),
    *("sliding_window", "use_sliding_window", "max_window_layers", "sliding_window_pattern"),
)
"""Keys that have no effect on the types without a default for them."""
_NULL_IS_ZERO = ("sliding_window", "q_lora_rank", "n_shared_experts")
_NULL_IS_DERIVED = ("num_key_value_heads", "head_dim")
_ONLY_VALUE = {
    "add_cross_attention": False,
    "use_bidirectional_attention": False,
    "is_causal": True,
    "moe_layer_freq": 1,
    "attention_chunk_size": 0,
    "interleaved_sliding_window": 0,
    "index_topk": 0,
    "num_kv_shared_layers": 0,
}
"""Keys that change the work in a way that is not modelled, with the value that changes nothing."""


class ModelConfig(Spec):
    """Fields that do not bear on size, such as `rope_theta`, are ignored. Absent ones are the type's."""

    model_type: Annotated[str, one_of("model_type", MODEL_TYPES)]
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
    n_shared_experts: Index | None = None
    mlp_only_layers: tuple[Index, ...] = ()
    decoder_sparse_step: Count = 1
    first_k_dense_replace: Index | None = None
    n_group: Index | None = None
    topk_group: Index | None = None
    topk_method: str | None = None
    q_lora_rank: Index | None = None
    kv_lora_rank: Index = 0
    qk_nope_head_dim: Index = 0
    qk_rope_head_dim: Index = 0
    v_head_dim: Index = 0
    attention_bias: bool | None = None
    attention_out_bias: bool | None = None
    qkv_bias: bool | None = None
    mlp_bias: bool | None = None
    use_qk_norm: bool | None = None
    sliding_window: Index | None = None
    use_sliding_window: bool | None = None
    max_window_layers: Index | None = None
    sliding_window_pattern: Count | None = None
    layer_types: tuple[Literal["full_attention", "sliding_attention"], ...] | None = None
    num_nextn_predict_layers: Index = Field(0, le=MAX_LAYERS)

    @classmethod
    def keys_by_name(cls) -> dict[str, Any]:
        keys = super().keys_by_name()
        return keys | {synonym: keys[name] for synonym, name in _SYNONYMS.items()}

    @classmethod
    def given_keys(cls, config: Mapping[Any, Any]) -> dict[str, Any]:
        """Those of the language model that matter. A null is kept where it differs from an absent key."""
        config = _language_model(config)
        lowered = _lowered(config)
        for key, value in _ONLY_VALUE.items():
            if lowered.get(key) not in (None, value):
                message = f"a model with {quoted(lowered[key])} here cannot be simulated"
                raise InputError(f"{message}; remove the key to simulate it without this feature", key=key)
        if config["model_type"] == "gpt2" and "max_position_embeddings" in lowered:
            config = {"n_positions": lowered["max_position_embeddings"]} | config  # Only GPT-2 learns them.
        nulls = [key for key in (*_NULL_IS_ZERO, *_NULL_IS_DERIVED) if key in lowered]
        return dict.fromkeys(nulls) | _known_keys(config, cls.keys_by_name())

    @model_validator(mode="before")
    @classmethod
    def _with_defaults(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        fields: dict[str, Any] = {}
        for key, value in cls.given_keys(data).items():
            if fields.setdefault(name := _SYNONYMS.get(key, key), value) != value:
                raise InputError(f"another key already gives {name} as {fields[name]}; keep one", key=key)
        defaults = MODEL_TYPES[fields["model_type"]].defaults
        fields = {key: value for key, value in fields.items() if key in defaults or key not in _SWITCHES}
        fields = defaults | fields
        fields |= {key: 0 for key in _NULL_IS_ZERO if key in defaults and fields[key] is None}
        if defaults["num_key_value_heads"] and fields["num_key_value_heads"] is None:
            fields["num_key_value_heads"] = fields["num_attention_heads"]
        if fields.get("head_dim") is None:
            fields["head_dim"] = defaults.get("head_dim")
        return {key: value for key, value in fields.items() if value is not None}

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        defaults = self.traits.defaults
        for key in ("num_experts", "num_experts_per_tok", "kv_lora_rank", "qk_rope_head_dim", "v_head_dim"):
            if key in defaults and not getattr(self, key):
                raise InputError(f"a {self.model_type} model needs this key, above 0; add it", key=key)
        if self.num_experts and "num_experts" not in defaults:
            message = f"a {self.model_type} model has no experts; correct model_type, or remove this key"
            raise InputError(message, key="num_experts")
        if self.num_experts_per_tok > self.num_experts:
            message = f"there are only {self.num_experts} experts, got {self.num_experts_per_tok}"
            raise InputError(message, key="num_experts_per_tok")
        if self.layer_types is not None and len(self.layer_types) != self.num_hidden_layers:
            message = f"expected {self.num_hidden_layers} entries, one a layer, got {len(self.layer_types)}"
            raise InputError(message, key="layer_types")
        if self.traits.windowed == "listed" and self.window_tokens and self.layer_types is None:
            raise InputError("list which layers have the sliding window", key="layer_types")
        return self

    @property
    def traits(self) -> ModelType:
        return MODEL_TYPES[self.model_type]

    @property
    def window_tokens(self) -> int:
        """How many tokens a query sees in a layer with a sliding window; 0 if the model has none."""
        return 0 if self.use_sliding_window is False else self.sliding_window or 0

    def has_window(self, layer: int) -> bool:
        if not self.window_tokens:
            return False
        if self.layer_types:
            return self.layer_types[layer] == "sliding_attention"
        is_late = layer >= (self.max_window_layers or 0)
        return {
            "late": is_late,
            "early_even": not is_late and layer % 2 == 0,
            "pattern": (layer + 1) % (self.sliding_window_pattern or 1) > 0,
        }.get(self.traits.windowed, True)


def _lowered(config: Mapping[Any, Any]) -> dict[str, Any]:
    return {str(key).strip().lower(): value for key, value in config.items()}


def _language_model(config: Mapping[Any, Any]) -> dict[Any, Any]:
    """The language model's keys, with a known `model_type`. No other key has a meaning before that one."""
    outer = _lowered(config)
    name, text = outer.get("model_type"), outer.get("text_config") or outer.get("llm_config")
    if text is not None:
        if not isinstance(text, Mapping):
            raise InputError(f"expected the language model's keys, got {quoted(text)}", key="text_config")
        config = _lowered(text)
        name = config.get("model_type") or name
        if outer.get("tie_word_embeddings") is not None:
            config["tie_word_embeddings"] = outer["tie_word_embeddings"]
    given = str(name).strip().lower().replace("-", "_")
    given = TEXT_TYPES.get(given, given)
    known = {each.replace("_", ""): each for each in MODEL_TYPES}.get(given.replace("_", ""))
    if known is None:
        # A similar name is no hint: qwen3_next is not a qwen3.
        problem = "this key is missing" if name is None else f"unknown model_type {quoted(name)}"
        raise InputError(f"{problem}; the supported types are {', '.join(MODEL_TYPES)}", key="model_type")
    others = {key: value for key, value in config.items() if str(key).strip().lower() != "model_type"}
    return {"model_type": known} | others


def _known_keys(record: Mapping[Any, Any], known: Collection[str]) -> dict[str, Any]:
    """The `known` keys that are not null, in lower case. Others are dropped, unless they look misspelt."""
    names = {key: str(key).strip().lower() for key in record}
    missing, picked = {*known} - {*names.values()}, dict[str, Any]()
    for key, name in names.items():
        if name not in known:
            if get_close_matches(name, missing, 1, 0.9):
                raise InputError(unknown("key", key, known), rule=UNKNOWN_KEY, key=str(key))
        elif record[key] is not None and picked.setdefault(name, record[key]) != record[key]:
            raise InputError(f"another key already gives {name} as {picked[name]}; keep one", key=str(key))
    return picked

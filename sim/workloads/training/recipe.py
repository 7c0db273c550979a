"""The keys of the `training` section."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from sim.base.errors import InputError
from sim.base.spec import UNKNOWN_KEY, Count, Index, Number, Share, Size, Spec, Time, one_of, pick
from sim.collectives.algorithm import Algorithm
from sim.workloads.training.accelerator import ATTENTION_KERNELS, Accelerator
from sim.workloads.training.calibration import Calibration
from sim.workloads.training.chunks import Layout
from sim.workloads.training.frameworks import FRAMEWORK_ALIASES, FRAMEWORKS, Framework
from sim.workloads.training.model import Model
from sim.workloads.training.orders import ORDER_ALIASES, ORDERS

DIMENSIONS = ("tp", "cp", "ep", "pp", "dp")
KINDS = {
    **dict.fromkeys(["tp", "nd1_dim1", "nd1_dim2", "expert_tp"], "tp"),
    **dict.fromkeys(["cp", "cp_2d", "cp_ulysses", "cp_ring", "cp_ring_intra", "cp_ring_inter"], "cp"),
    **dict.fromkeys(["exp", "tp_exp", "exp_inter", "exp_intra"], "ep"),
    **dict.fromkeys(["pp", "embd"], "pp"),
    **dict.fromkeys(["dp-cp", "dp_modulo_exp_cp", "mirror", "mp", "world"], "dp"),
}
"""The dimension of each kind of group that carries messages."""
PARTS = {"compute": "compute_us", "bubble": "bubble_us"} | {name: f"exposed_{name}_us" for name in DIMENSIONS}
"""The parts of an iteration's time, and their result columns."""

OVERLAPS = ("tp", "ep", "pp", "dp")
RECOMPUTES = ("none", "selective", "full")
MODULES = ("core_attn", "layernorm", "mla_up_proj", "mlp_act", "moe_act", "shared_experts", "mlp", "moe")
"""What can be recomputed by itself, under the names of Megatron-LM's `recompute_modules`.

`mlp_act` is MindSpeed's: the activation of a dense or shared MLP.
"""
OFFLOADS = ("attention", "optimizer")

CP_ALGORITHMS = {
    **dict.fromkeys(["p2p", "megatron_cp_algo", "adaptive_cp_algo"], "ring"),
    **dict.fromkeys(["a2a", "ulysses_cp_algo"], "ulysses"),
    **dict.fromkeys(["a2a+p2p", "hybrid_cp_algo", "hybrid_adaptive_cp_algo"], "hybrid"),
}
"""Megatron-LM's and MindSpeed's names, and ours."""

DISPATCHERS = ("all_to_all", "all_gather", "deepep", "hierarchical")
_DISPATCHER_ALIASES = {
    **dict.fromkeys(["flex", "hybridep"], "deepep"),
    **dict.fromkeys(["hierarchical_alltoallv", "hierarchical_all_to_all"], "hierarchical"),
    "alltoall_seq": "all_to_all",
}

KERNEL_ALIASES = {
    **dict.fromkeys(["flash3", "fa3", "flash_attention_3", "cudnn", "fused", "te", "cann"], "native"),
    **dict.fromkeys(["flash", "fa2", "flash_attention_2", "sdpa"], "flash2"),
}

_DP_MODES = ("all_reduce", "distributed_optimizer", "fsdp")
_DP_ALIASES = {"ddp": "all_reduce", "zero1": "distributed_optimizer", "zero3": "fsdp"}
_LONG_DTYPES = {"bfloat16": "bf16", "float16": "fp16"}
"""As `torch_dtype` has them."""

_Dtype = Annotated[str, one_of("dtype", ("fp32", "bf16", "fp16"), _LONG_DTYPES | {"float32": "fp32"})]
_Large = Annotated[Count, Field(le=10**9)]
_Overlap = Annotated[
    tuple[Annotated[str, one_of("dimension with optional overlap", OVERLAPS)], ...],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
]


def _parse_recompute(value: object) -> str | tuple[str, ...]:
    """One of `RECOMPUTES`, or modules in the order of `MODULES`."""
    names = value.replace(",", " ").split() or [value] if isinstance(value, str) else value
    what = "kind of recomputation, or module"
    chosen = {
        pick(what, name, (*RECOMPUTES, *MODULES))
        for name in (names if isinstance(names, list | tuple) else [names])
    } or {"none"}
    if kinds := sorted(chosen.intersection(RECOMPUTES)):
        if len(chosen) > 1:
            raise InputError(f"{kinds[0]} cannot be in a list; write it alone, or list only modules")
        return kinds[0]
    return tuple(name for name in MODULES if name in chosen)


class LayerTimes(Spec):
    """Measured compute of one rank for one micro-batch, without communication or recomputation."""

    forward_us: Time = Field(alias="forward", gt=0)
    backward_us: Time | None = Field(None, alias="backward")
    weight_gradient_us: Time | None = Field(None, alias="weight_gradient")
    """The part of `backward` that a schedule may put off."""
    head_us: Time | None = Field(None, alias="head")
    """Embedding, head and loss, forward and backward."""
    optimizer_us: Time | None = Field(None, alias="optimizer")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.input_gradient_us < 0:
            raise InputError("this is a part of `backward`, and cannot be longer", key="weight_gradient")
        return self

    @property
    def whole_backward_us(self) -> float:
        return 2 * self.forward_us if self.backward_us is None else self.backward_us

    @property
    def input_gradient_us(self) -> float:
        usual_us = min(self.forward_us, self.whole_backward_us / 2)
        return self.whole_backward_us - (
            usual_us if self.weight_gradient_us is None else self.weight_gradient_us
        )


class ExpertGrid(Spec):
    """Experts laid out on a stage's ranks by sizes of their own, as in current Megatron-LM."""

    tp: Count = 1
    ep: Count


class Recipe(Spec):
    """What is trained and how. A key that is null has its default."""

    model: Model
    global_batch: _Large
    micro_batch: _Large = 1
    seq_len: _Large
    pipeline_schedule: Annotated[str, one_of("pipeline_schedule", ORDERS, ORDER_ALIASES)] = "1f1b"
    pipeline_layout: Layout | None = None
    first_stage_layers: Index | None = None
    last_stage_layers: Index | None = None
    virtual_stages: Count = 1
    precision: Annotated[str, one_of("precision", ("bf16", "fp16", "fp8"), _LONG_DTYPES)] = "bf16"
    gradient_dtype: _Dtype | None = None
    moment_dtype: _Dtype = "fp32"
    framework: Annotated[str, one_of("framework", FRAMEWORKS, FRAMEWORK_ALIASES)] = "megatron"
    fused_norm: bool = True
    fused_activation: bool | None = None
    fused_rope: bool | None = None
    fused_accumulation: bool | None = None
    compiled: bool = False
    attention_kernel: Annotated[str, one_of("attention_kernel", ATTENTION_KERNELS, KERNEL_ALIASES)] | None = (
        None
    )
    recompute: Annotated[
        str | tuple[str, ...], BeforeValidator(_parse_recompute, json_schema_input_type=str | list[str])
    ] = "none"
    offload: Annotated[
        tuple[Annotated[str, one_of("part to offload", OFFLOADS)], ...],
        BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
    ] = ()
    recomputed_share: Share = Field(1.0, gt=0, le=1)
    sequence_parallel: bool | None = None
    flash_attention: bool | None = None
    scatter_gather: bool = False
    cp_algo: Annotated[str, one_of("cp_algo", ("ring", "ulysses", "hybrid"), CP_ALGORITHMS)] | None = None
    dp_mode: Annotated[str, one_of("dp_mode", _DP_MODES, _DP_ALIASES)] = "distributed_optimizer"
    reshard: bool | None = None
    bucket_bytes: Size | None = Field(None, alias="bucket_size", ge=4)
    given_overlap: _Overlap | None = Field(None, alias="overlap")
    dispatcher: Annotated[str, one_of("dispatcher", DISPATCHERS, _DISPATCHER_ALIASES)] = "all_to_all"
    dispatch_dtype: Annotated[str, one_of("dispatch_dtype", ("bf16", "fp16", "fp8"), _LONG_DTYPES)] = "bf16"
    routing_imbalance: Number = Field(1.0, ge=1)
    expert_grid: ExpertGrid | None = None
    gpu: Accelerator | None = None
    power_limit_w: Number | None = Field(None, ge=10)
    calibration: Calibration | None = None
    layer_times: LayerTimes | None = None
    algorithms: dict[
        Annotated[str, one_of("dimension or kind of group", dict.fromkeys([*DIMENSIONS, *KINDS]))], Algorithm
    ] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        for key in DIMENSIONS:
            if key in data:
                message = f"parallel sizes have a section of their own; write `parallel: {{{key}: ...}}`"
                raise InputError(message, rule=UNKNOWN_KEY, key=key)
        known = cls.keys_by_name()
        return {key: value for key, value in data.items() if value is not None or key not in known}

    @model_validator(mode="after")
    def _check(self) -> Self:
        is_moe = self.model.has_experts
        for key, is_set, has_use, use in (
            ("reshard", self.reshard is not None, self.dp_mode == "fsdp", "`dp_mode: fsdp`"),
            ("recomputed_share", self.recomputed_share < 1, self.recompute == "full", "`recompute: full`"),
            ("bucket_size", self.bucket_bytes, self.has_buckets, "`overlap: [dp]`, without fsdp"),
            ("dispatcher", self.dispatcher != "all_to_all", is_moe, "a model with experts"),
            ("dispatch_dtype", self.dispatch_dtype == "fp8", is_moe, "a model with experts"),
            ("routing_imbalance", self.routing_imbalance != 1, is_moe, "a model with experts"),
            ("expert_grid", self.expert_grid, is_moe, "a model with experts"),
        ):
            if is_set and not has_use:
                raise InputError(f"this key is only for {use}; remove it", key=key)
        return self

    @property
    def overlap(self) -> tuple[str, ...]:
        """DualPipe exists to hide the experts' and the pipeline's messages, so it does unless told not to."""
        if self.given_overlap is not None:
            return self.given_overlap
        return ("ep", "pp") if ORDERS[self.pipeline_schedule].has_pairs else ()

    @property
    def habits(self) -> Framework:
        return FRAMEWORKS[self.framework]

    def unfused_on(self, gpu: Accelerator) -> frozenset[str]:
        """Which of norm, activation, rope, loss and accumulation run as several simple kernels."""
        habits, compiled = self.habits, self.compiled
        given_and_usual = {
            "norm": (self.fused_norm and None, habits.has_norm_kernel or compiled),
            "activation": (self.fused_activation, habits.fuses_gate or compiled),
            "rope": (self.fused_rope, habits.fuses_rope or compiled),
            "loss": (None, habits.fuses_loss or compiled),
            "accumulation": (self.fused_accumulation, habits.fuses_accumulation and not gpu.is_ascend),
        }
        return frozenset(
            name
            for name, (given, usual) in given_and_usual.items()
            if not (usual if given is None else given)
        )

    @property
    def recomputes_operators(self) -> bool:
        return self.recompute == "selective" and self.habits.selects_operators

    @property
    def recomputed_modules(self) -> tuple[str, ...]:
        """The modules that are recomputed by themselves. Those that the model lacks are left out."""
        if isinstance(self.recompute, str):
            return ("core_attn",) if self.recompute == "selective" and not self.recomputes_operators else ()
        lacks = {
            "mla_up_proj": not self.model.has_latent_attention,
            "shared_experts": not self.model.shared_width,
        }
        return tuple(name for name in self.recompute if not lacks.get(name))

    @property
    def has_buckets(self) -> bool:
        return "dp" in self.overlap and self.dp_mode != "fsdp"

    @property
    def gradient_bytes(self) -> int:
        if self.habits.gradient_bytes and not self.gradient_dtype:
            return self.habits.gradient_bytes
        default = "fp16" if self.precision == "fp16" else "fp32"
        return 4 if (self.gradient_dtype or default) == "fp32" else 2

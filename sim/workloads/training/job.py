"""A recipe on a parallel configuration: whether they suit each other, and each rank's share of the work."""

from functools import cached_property
from itertools import chain
from typing import NamedTuple

from sim.base.errors import InputError, refuse_past_limit, within
from sim.base.integers import ceil_div
from sim.groups import layouts
from sim.groups.parallel import Parallel
from sim.workloads.training.accelerator import Accelerator
from sim.workloads.training.chunks import (
    Chunk,
    chunks_in,
    counts_by_cost,
    counts_with_ends,
    even_counts,
    laid_out,
)
from sim.workloads.training.model import Unit
from sim.workloads.training.orders import ORDERS, Sizes
from sim.workloads.training.pipeline import Pipeline
from sim.workloads.training.recipe import CP_ALGORITHMS, Recipe

ELEMENT_BYTES = 2
"""Of activations and weights. In fp8 training too, only the products' inputs are narrower."""

MAX_PASSES = 500_000

UNEVEN_KEYS = ("pipeline_layout", "first_stage_layers", "last_stage_layers")


class Weights(NamedTuple):
    """The parameters of each of a rank's tensors."""

    dense: tuple[int, ...]
    expert: tuple[int, ...]


class TrainingJob:
    """A recipe on a parallel configuration, checked when built."""

    def __init__(self, recipe: Recipe, parallel: Parallel, gpu: Accelerator) -> None:
        self.recipe, self.parallel, self.gpu, self.model = recipe, parallel, gpu, recipe.model
        self.has_dropout = recipe.model.is_gpt2 and recipe.habits.has_dropout
        self.unfused = recipe.unfused_on(gpu)
        self.tp, self.cp, self.dp, self.pp = parallel.tp, parallel.cp, parallel.dp, parallel.pp
        grid = recipe.expert_grid
        self.expert_tp, self.ep = (grid.tp, grid.ep) if grid else (self.tp, parallel.ep)
        if recipe.dispatcher == "hierarchical" and not grid:  # Whole experts lie on tp × ep ranks.
            self.expert_tp, self.ep = 1, self.tp * parallel.ep
        self.tp_2d = parallel.uses_tp_2d and self.tp > 1
        self.tp_x = parallel.nd1_dim1 if self.tp_2d else self.tp
        """How many ways heads and MLP widths are cut."""
        self.tp_y = self.tp // self.tp_x
        self.sequence_parallel = self.tp > 1 and _given(recipe.sequence_parallel, not self.tp_2d)
        self.context = self.cp * self.tp_y
        """How many ways the attention core sees a sequence cut."""
        self.cp_algo = recipe.cp_algo or CP_ALGORITHMS.get(parallel.cp_algo, "ring")
        self.ulysses = {"ring": 1, "ulysses": self.context, "hybrid": parallel.ulysses_degree}[self.cp_algo]
        self.ring = self.context // self.ulysses
        self.flash = _given(recipe.flash_attention, not predates_flash(recipe) or self.context > 1)
        self.reshards = recipe.dp_mode == "fsdp" and _given(recipe.reshard, self.pp == 1)
        self.micro_batches = recipe.global_batch // (self.dp * recipe.micro_batch)
        self.tokens = recipe.micro_batch * recipe.seq_len // self.cp
        """Of one micro-batch, on one rank."""
        self.own_tokens = self.tokens // self.tp if self.sequence_parallel or self.tp_2d else self.tokens
        """Those whose norms and residuals the rank computes."""
        self.activation_bytes = self.tokens * self.model.hidden_size * ELEMENT_BYTES
        self._weights: dict[Unit, Weights] = {}
        self._check_layout()
        self._check_attention()
        self._check_experts()
        self._check_pipeline()

    @cached_property
    def running_gpu(self) -> Accelerator:
        """The accelerator that times the kernels: `gpu`, with the recipe's power limit and calibration."""
        gpu, recipe = self.gpu, self.recipe
        if recipe.power_limit_w:
            with within("training.power_limit_w"):
                gpu = gpu.limited_to(recipe.power_limit_w)
        return recipe.calibration.applied_to(gpu) if recipe.calibration else gpu

    @property
    def calibration_note(self) -> str:
        calibration = self.recipe.calibration
        return calibration.note_for(self.gpu, self.recipe.framework) if calibration else ""

    @cached_property
    def group_ranks(self) -> dict[str, int]:
        """The size of a group, for each kind that carries messages within a stage."""
        window = self.parallel.window_size if self.parallel.uses_window_size else 1
        return {
            "tp": self.tp,
            "nd1_dim1": self.tp_x,
            "nd1_dim2": self.tp_y,
            "cp": self.cp,
            "cp_2d": self.context,
            "cp_ulysses": self.ulysses,
            "cp_ring": self.ring,
            "cp_ring_intra": window,
            "cp_ring_inter": self.ring // window,
            "exp": self.ep,
            "exp_inter": self.expert_tp * self.ep // self.tp,
            "exp_intra": self.tp,
            "expert_tp": self.expert_tp,
            "tp_exp": self.expert_tp * self.ep,
            "dp-cp": self.dp * self.cp,
            "dp_modulo_exp_cp": self.tp * self.cp * self.dp // (self.expert_tp * self.ep),
        }

    @cached_property
    def pipeline(self) -> Pipeline:
        recipe = self.recipe
        virtual = recipe.virtual_stages if ORDERS[recipe.pipeline_schedule].route == "loop" else 1
        paired = self.pairs_passes and recipe.pipeline_schedule == "1f1b"
        return Pipeline(recipe.pipeline_schedule, Sizes(self.pp, virtual, self.micro_batches, paired))

    @property
    def pairs_passes(self) -> bool:
        """Whether one micro-batch's tokens travel to the experts while another micro-batch computes."""
        recipe = self.recipe
        if "ep" not in recipe.overlap or self.ep == 1:
            return False
        if recipe.pipeline_schedule != "1f1b":
            return ORDERS[recipe.pipeline_schedule].has_pairs
        has_partners = recipe.virtual_stages > 1 or (self.pp == 1 and self.micro_batches > 1)
        repeats_dispatch = recipe.recompute == "full" or "moe" in recipe.recomputed_modules
        return has_partners and not repeats_dispatch and not self.reshards

    @cached_property
    def chunks(self) -> tuple[Chunk, ...]:
        """The model's chunks, in the order of the forward pass."""
        recipe, pipeline = self.recipe, self.pipeline
        first, last = recipe.first_stage_layers, recipe.last_stage_layers
        if recipe.pipeline_layout is not None:
            with within("training.pipeline_layout"):
                if first is not None or last is not None:
                    raise InputError("first_stage_layers or last_stage_layers is set too; keep one of them")
                if (listed := chunks_in(recipe.pipeline_layout)) != pipeline.chunks:
                    message = f"this has {listed:,} chunks, and the pipeline has {pipeline.chunks:,}"
                    raise InputError(f"{message}; change it, pp or virtual_stages")
                return laid_out(self.model, recipe.pipeline_layout)
        if first is None and last is None:
            counts = counts_by_cost if recipe.habits.cuts_by_cost else even_counts
            return laid_out(self.model, counts(self.model, pipeline.chunks))
        with within(f"training.{'last' if first is None else 'first'}_stage_layers"):
            stages = [pipeline.stage_of(chunk) for chunk in range(pipeline.chunks)]
            return laid_out(self.model, counts_with_ends(self.model, stages, first, last))

    def stage_holding(self, unit: Unit) -> int:
        """The stage of the head or of `mtp`. DualPipe's stages mirror each other, so the lower one counts."""
        chunk = next(index for index in reversed(range(len(self.chunks))) if unit in self.chunks[index])
        return min(self.pipeline.stage_of(chunk, copy) for copy in range(self.pipeline.copies))

    @property
    def _stages_with_embedding(self) -> set[int]:
        return {0, self.stage_holding("head")} if self.model.is_tied else {0}

    @property
    def embedding_copies(self) -> list[int]:
        """The stages beyond the first that hold the embedding: for a tied head, or for `mtp`."""
        predicts = {self.stage_holding("mtp")} if self.model.prediction_units else set()
        return sorted((self._stages_with_embedding | predicts) - {0})

    def weights(self, unit: Unit) -> Weights:
        if unit not in self._weights:
            tensors = self.model.tensors[unit]
            if unit == "head" and self.model.is_tied and self.stage_holding("head") == 0:
                tensors = tensors[:-1]
            elif unit == "mtp" and self.stage_holding("mtp") not in self._stages_with_embedding:
                modules = self.model.num_nextn_predict_layers  # They have one copy of it between them.
                embedding = self.model.tensors["embedding"]
                tensors = [*(t._replace(parameters=t.parameters // modules) for t in embedding), *tensors]
            ways = {"whole": 1, "tp": self.tp, "expert": self.expert_tp * self.ep}
            shares = [
                (ceil_div(t.parameters, ways[t.cut]), t.cut == "expert") for t in tensors if t.parameters
            ]
            self._weights[unit] = Weights(
                tuple(share for share, is_expert in shares if not is_expert),
                tuple(share for share, is_expert in shares if is_expert),
            )
        return self._weights[unit]

    def stage_units(self, stage: int) -> Chunk:
        return tuple(chain.from_iterable(self.chunks[index] for index in self.pipeline.chunks_of(stage)))

    def parameters(self, units: Chunk) -> tuple[int, int]:
        """A rank's parameters of these units: outside the experts, and in them."""
        dense = expert = 0
        for unit in set(units):
            count, weights = units.count(unit), self.weights(unit)
            dense, expert = dense + count * sum(weights.dense), expert + count * sum(weights.expert)
        return dense, expert

    def shard(self, units: Chunk) -> float:
        """How many of those parameters the rank's optimizer updates."""
        dense, expert = self.parameters(units)
        if self.recipe.dp_mode == "all_reduce":
            return dense + expert
        return dense / self.group_ranks["dp-cp"] + expert / self.group_ranks["dp_modulo_exp_cp"]

    @property
    def expert_tokens(self) -> float:
        """The routed tokens that the busiest rank's experts work on."""
        routed = self.own_tokens * self.model.num_experts_per_tok
        return routed * self.expert_tp * self.imbalance

    @property
    def imbalance(self) -> float:
        """The busiest rank's load over the mean. It cannot get more than every token."""
        return min(self.recipe.routing_imbalance, self.ep)

    @property
    def model_flops(self) -> float:
        """An iteration's FLOPs, without recomputation. Only flash attention skips what the mask hides."""
        seq_len = self.recipe.seq_len
        forward = self.model.forward_flops_per_token(seq_len, self.flash)
        return 3 * self.recipe.global_batch * seq_len * forward

    def _check_layout(self) -> None:
        recipe, parallel = self.recipe, self.parallel
        if parallel.layout in (layouts.MINDIE, layouts.VLLM):
            message = f"{parallel.layout} is for inference; use {layouts.MEGATRON} or {layouts.MINDSPEED}"
            raise InputError(message, key="parallel.layout")
        if recipe.precision == "fp8" and not self.gpu.fp8_tflops:
            message = f"{self.gpu.base} has no fp8; use bf16, or another gpu"
            raise InputError(message, key="training.precision")
        if self.tp_2d and (self.sequence_parallel or self.model.num_experts or self.cp_algo == "hybrid"):
            message = "2D tensor parallelism excludes sequence_parallel, experts and hybrid cp; remove one"
            raise InputError(message, key="parallel.tp_2d")
        if "tp" in recipe.overlap and self.tp > 1 and not self.sequence_parallel:
            raise InputError("overlap of tp needs `sequence_parallel: true`", key="training.overlap")
        if recipe.scatter_gather and (self.sequence_parallel or self.tp_2d):
            message = "pipeline messages are already cut over tp; remove this key, or sequence_parallel"
            raise InputError(message, key="training.scatter_gather")
        _require("dp × micro_batch", self.dp * recipe.micro_batch, "global_batch", recipe.global_batch)

    def _check_attention(self) -> None:
        model, theirs = self.model, CP_ALGORITHMS.get(self.parallel.cp_algo)
        if theirs != self.cp_algo and (theirs or self.cp_algo == "hybrid"):
            message = (
                "set this under `parallel` alone, with `layout: mindspeed` (and ulysses_degree for hybrid)"
            )
            raise InputError(message, key="training.cp_algo")
        if self.ring > 1 and not self.flash:
            raise InputError("ring attention needs flash attention", key="training.flash_attention")
        heads = model.num_attention_heads
        _require("tp", self.tp_x, "the number of heads", heads, "parallel.tp")
        _require(
            "tp × the Ulysses size", self.tp_x * self.ulysses, "the number of heads", heads, "parallel.cp"
        )
        if self.tp_x % model.kv_heads:
            _require("tp", self.tp_x, "the number of KV heads", model.kv_heads, "parallel.tp")
        seq_len = self.recipe.seq_len
        if self.ring > 1:
            _require("twice the context parallel size", 2 * self.context, "seq_len", seq_len)
        cut = self.cp * (self.tp if self.sequence_parallel else self.tp_y)
        _require("the number of pieces that cp and tp make of a sequence", cut, "seq_len", seq_len)

    def _check_experts(self) -> None:
        key = "training.expert_grid" if self.recipe.expert_grid else "parallel.ep"
        if self.recipe.expert_grid and self.parallel.ep > 1:
            raise InputError("`parallel.ep` is set too; keep one of the two", key=key)
        if not self.model.has_experts:
            if self.ep > 1:
                raise InputError(f"the model has no experts, got ep = {self.ep}; set ep to 1", key=key)
            return
        _require("ep", self.ep, "the number of experts", self.model.num_experts, key)
        stage_ranks = self.tp * self.cp * self.dp
        _require("the experts' tp × ep", self.expert_tp * self.ep, "tp × cp × dp", stage_ranks, key)
        if self.tp > 1 and not self.sequence_parallel:
            message = "experts with tp above 1 need sequence parallelism; set this to true"
            raise InputError(message, key="training.sequence_parallel")
        self._check_dispatcher()

    def _check_dispatcher(self) -> None:
        recipe, model = self.recipe, self.model
        if recipe.dispatcher == "hierarchical":
            if self.tp == 1 or self.expert_tp > 1 or self.ep % self.tp or self.ep == self.tp:
                message = "hierarchical spreads whole experts over tp × ep ranks, with both above 1"
                raise InputError(f"{message}; change those, or use all_to_all", key="training.dispatcher")
            if recipe.dispatch_dtype == "fp8":
                raise InputError("hierarchical has no fp8; remove this key", key="training.dispatch_dtype")
        groups, allowed = model.routing_groups
        if recipe.dispatcher == "deepep" and allowed < groups:
            _require("n_group", groups, "the number of experts", model.num_experts, "training.model.n_group")
            if (reach := allowed * model.num_experts // groups) < model.num_experts_per_tok:
                message = f"{allowed} of {groups} groups hold {reach} experts, fewer than a token takes"
                raise InputError(f"{message}; raise this key", key="training.model.topk_group")

    def _check_pipeline(self) -> None:
        layers, virtual = self.model.num_hidden_layers, self.recipe.virtual_stages
        if self.pp > layers and self.recipe.pipeline_layout is None:
            raise InputError(
                f"{self.pp} stages are more than the {layers} layers; lower pp", key="parallel.pp"
            )
        name, key, chunks = self.recipe.pipeline_schedule, "training.virtual_stages", self.pipeline.chunks
        if name != "1f1b":
            self._check_schedule(name)
        elif virtual > 1:
            if self.pp == 1:
                raise InputError(f"{virtual} virtual stages need pp above 1; set this to 1", key=key)
            _require("to interleave, pp", self.pp, "the number of micro-batches", self.micro_batches, key)
        if chunks > layers + 2 and self.recipe.pipeline_layout is None:
            message = f"{chunks} chunks are too many for {layers} layers; lower pp"
            raise InputError(f"{message} or virtual_stages", key=key if name == "1f1b" else "parallel.pp")
        passes = 2 * self.micro_batches * (layers if self.reshards else chunks)
        what = f"passes (of {self.micro_batches:,} micro-batches)"
        remedy = "raise micro_batch, or lower global_batch"
        refuse_past_limit(passes, MAX_PASSES, what, remedy, key="training.global_batch")
        if any(getattr(self.recipe, key) is not None for key in UNEVEN_KEYS):
            _ = self.chunks  # Cutting the model checks those keys.

    def _check_schedule(self, name: str) -> None:
        order, key = ORDERS[name], "training.pipeline_schedule"
        if self.recipe.virtual_stages > (1 if order.route == "loop" else 2):
            message = f"{name} sets the number of chunks on a stage itself; remove this key, or use 1f1b"
            raise InputError(message, key="training.virtual_stages")
        if self.pp == 1:
            raise InputError(f"{name} needs pp above 1; raise pp, or remove this key", key=key)
        if self.reshards:
            raise InputError(f"{name} needs the weights to stay; set this to false", key="training.reshard")
        given = f"global_batch / (dp × micro_batch) is {self.micro_batches:,}"
        if order.route == "both_ends" and (self.pp % 2 or self.micro_batches % 2):
            message = (
                f"{name} needs even numbers of stages and of micro-batches; pp is {self.pp}, and {given}"
            )
            raise InputError(message, key=key)
        if self.micro_batches < (least := order.least_micro_batches(self.pp)):
            message = f"{name} on {self.pp} stages needs at least {least} micro-batches, and {given}"
            raise InputError(f"{message}; raise global_batch, or lower pp", key=key)


def predates_flash(recipe: Recipe) -> bool:
    """Whether the recipe is GPT in fp16, which is how Megatron-LM was run before flash attention."""
    return recipe.model.is_gpt2 and recipe.precision == "fp16"


def _given(value: bool | None, default: bool) -> bool:
    return default if value is None else value


def _require(name: str, divisor: int, whole_name: str, whole: int, key: str | None = None) -> None:
    if whole % divisor:
        message = f"{name} ({divisor:,}) must divide {whole_name} ({whole:,}); change one of them"
        raise InputError(message, key=key or f"training.{whole_name}")

"""The memory that a rank needs at its peak, and whether the accelerator has that much."""

from typing import NamedTuple

from sim.base.errors import OverBudgetError
from sim.base.types import Row
from sim.base.units import GIB, format_size
from sim.workloads.training.accelerator import Accelerator
from sim.workloads.training.activations import kept_bytes, logits_bytes, recomputed_bytes
from sim.workloads.training.chunks import Chunk
from sim.workloads.training.job import ELEMENT_BYTES, TrainingJob
from sim.workloads.training.model import LAYERS, MOE_LAYERS
from sim.workloads.training.sheets import SHEETS

FITS, TIGHT, TOO_BIG = ("fits", "tight", "too_big")

RUNTIME_BYTES = 3 * GIB // 2
"""Assumed, for the runtime and the collective library."""


class Margin(NamedTuple):
    """What the allocator holds beyond the live tensors: free fragments and short-lived tensors."""

    activations: float
    """As a share of the activations."""
    logits: float
    """As a share of the logits. They are a few large blocks, and a free block that was split fits none."""
    messages: float
    """In copies of one micro-batch's hidden states before tp cuts them, for the gathers and gradients."""


NO_MARGIN = Margin(0, 0, 0)
USUAL_MARGIN = Margin(0.15, 0.15, 0)
HIGH_MARGIN = Margin(0.3, 0.8, 16)
"""The usual and the high margin are fitted to published runs; see docs/training-accuracy.md."""

_USABLE_GIB = {
    **dict.fromkeys(["A100-80GB", "A100-PCIe-80GB", "A800", "H100", "H100-PCIe", "H800"], 79.15),
    **dict.fromkeys(["A100-40GB", "A100-PCIe-40GB"], 39.5),
    **dict.fromkeys(["a2", "a3"], 61),
}
"""The capacity that PyTorch reports, where it is known."""

_DEEPEP_NVLINK_BYTES, _DEEPEP_NETWORK_BYTES, _DEEPEP_NODE_RANKS = 2 * 10**9, 10**9, 8
"""The buffers that DeepEP's own tests allocate. The second is for groups of more than one node."""


class Memory(NamedTuple):
    """What a rank of one stage holds at its peak."""

    weights_bytes: int
    gradients_bytes: int
    optimizer_bytes: int
    activations_bytes: int
    """Of the passes in flight."""
    recomputed_bytes: int
    logits_bytes: int
    """The logits are freed before any layer is recomputed, so only the larger of the two counts."""
    dispatch_bytes: int
    runtime_bytes: int = RUNTIME_BYTES


class Footprint(NamedTuple):
    """A job's memory on each stage, and the bytes that a rank can use."""

    stages: list[Memory]
    usable_bytes: int
    hidden_states_bytes: int

    def peak_bytes(self, margin: Margin = USUAL_MARGIN) -> int:
        return max(sum(stage) + self._margin_bytes(stage, margin) for stage in self.stages)

    @property
    def verdict(self) -> str:
        """`too_big` even with no margin, `tight` if the high margin does not fit, or else `fits`."""
        if self.peak_bytes(NO_MARGIN) > self.usable_bytes:
            return TOO_BIG
        return TIGHT if self.peak_bytes(HIGH_MARGIN) > self.usable_bytes else FITS

    def rows(self) -> list[Row]:
        """For each stage the parts of its memory, their sum `memory_bytes`, and its own verdict."""
        rows = []
        for stage in self.stages:
            alone = self._replace(stages=[stage])
            total = {"memory_bytes": alone.peak_bytes(), "fit": alone.verdict}
            rows.append(stage._asdict() | {"fragmentation_bytes": alone.peak_bytes() - sum(stage)} | total)
        return rows

    def shortage(self, gpu: Accelerator) -> str:
        """A sentence on what the fullest stage needs with no margin."""
        stage, memory = max(enumerate(self.stages), key=lambda entry: sum(entry[1]))
        parts = [f"{k.removesuffix('_bytes')} {format_size(n)}" for k, n in memory._asdict().items() if n]
        needs = f"needs at least {format_size(sum(memory))} of memory ({', '.join(parts)})"
        return f"a rank of stage {stage} {needs}, and {capacity_text(gpu)}"

    def _margin_bytes(self, stage: Memory, margin: Margin) -> int:
        return round(
            margin.activations * (stage.activations_bytes + stage.recomputed_bytes)
            + margin.logits * stage.logits_bytes
            + margin.messages * self.hidden_states_bytes
        )


def footprint(job: TrainingJob) -> Footprint:
    kept = {unit: kept_bytes(job, unit) for unit in sorted(set(job.model.layers))}
    recomputed = {unit: recomputed_bytes(job, unit) for unit in kept}
    by_chunk = {chunk: sum(chunk.count(unit) * kept[unit] for unit in kept) for chunk in set(job.chunks)}
    amounts = [by_chunk[chunk] for chunk in job.chunks]
    known: dict[Chunk, Memory] = {}
    stages = []
    for stage in range(job.pp):
        if (units := job.stage_units(stage)) not in known:
            layer_bytes = max((recomputed[unit] for unit in kept if unit in units), default=0)
            loss_bytes = logits_bytes(job) if "head" in units or "mtp" in units else 0
            passing = (0, round(loss_bytes)) if loss_bytes > layer_bytes else (round(layer_bytes), 0)
            known[units] = Memory(*_state(job, units), 0, *passing, _dispatch_bytes(job, units))
        stages.append(known[units]._replace(activations_bytes=round(job.pipeline.peak_held(stage, amounts))))
    return Footprint(stages, usable_bytes(job.gpu), job.activation_bytes)


def usable_bytes(gpu: Accelerator) -> int:
    """The memory that a program can use. A `memory` that replaces the data sheet's is all usable."""
    if gpu.base in _USABLE_GIB and gpu.memory_bytes == SHEETS[gpu.base].memory_gib * GIB:
        return round(_USABLE_GIB[gpu.base] * GIB)
    return gpu.memory_bytes


def capacity_text(gpu: Accelerator) -> str:
    usable = usable_bytes(gpu)
    less = f", of which {format_size(usable)} are usable" if usable < gpu.memory_bytes else ""
    return f"{gpu.base} has {format_size(gpu.memory_bytes)}{less}"


def refuse_if_too_big(memory: Footprint, gpu: Accelerator) -> None:
    if memory.verdict == TOO_BIG:
        message = f"{memory.shortage(gpu)}; `omnipipe tune` finds layouts that fit"
        raise OverBudgetError(message, "memory", memory.peak_bytes(NO_MARGIN), memory.usable_bytes)


def _state(job: TrainingJob, units: Chunk) -> tuple[int, int, int]:
    """The bytes of weights, gradients and optimizer state."""
    recipe, framework, shard = job.recipe, job.recipe.habits, job.shard(units)
    held: float = sum(job.parameters(units))
    sizes = {unit: sum(job.parameters((unit,))) for unit in set(units)}
    resident = "optimizer" not in recipe.offload
    moments_bytes = 2 * (4 if recipe.moment_dtype == "fp32" else 2) * resident
    if recipe.dp_mode == "fsdp" and framework.is_torch_fsdp:
        # Two layers are gathered at a time, and one layer's gradient is whole until it is scattered.
        layer = max((size for unit, size in sizes.items() if unit in LAYERS), default=0)
        gathered = 2 * layer + held * (not job.reshards)
        return (
            round(4 * shard + gathered * ELEMENT_BYTES),
            round(4 * (shard + layer)),
            round(moments_bytes * shard),
        )
    if job.reshards:  # The unit at work, and the one being gathered.
        held = min(held, shard + 2 * max(sizes.values(), default=0))
    has_buckets = recipe.dp_mode == "all_reduce" and job.dp > 1
    gradient_bytes = (
        recipe.gradient_bytes + framework.gradient_copy_bytes + framework.bucket_bytes * has_buckets
    )
    # The optimizer has the weight in 32 bits, and also the gradient if that is narrower.
    optimizer_bytes = 4 * resident + moments_bytes + 4 * (recipe.gradient_bytes < 4)
    return round(held * ELEMENT_BYTES), round(held * gradient_bytes), round(shard * optimizer_bytes)


def _dispatch_bytes(job: TrainingJob, units: Chunk) -> int:
    """The buffers in which one layer's tokens leave for the experts and arrive."""
    ranks = job.group_ranks["tp_exp"]
    if ranks == 1 or not any(unit in units for unit in MOE_LAYERS):
        return 0
    if job.recipe.dispatcher == "deepep":
        return _DEEPEP_NVLINK_BYTES + _DEEPEP_NETWORK_BYTES * (ranks > _DEEPEP_NODE_RANKS)
    gathered = {"all_gather": ranks, "hierarchical": ranks // job.tp}.get(
        job.recipe.dispatcher, 0
    ) * job.own_tokens
    return round(
        (job.expert_tokens + (gathered or job.expert_tokens)) * job.model.hidden_size * ELEMENT_BYTES
    )

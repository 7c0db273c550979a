"""The memory that a rank needs at its peak. Fragmentation is left out."""

from typing import NamedTuple

from sim.base.errors import OverBudgetError
from sim.base.units import GIB, format_size
from sim.workloads.training.job import ELEMENT_BYTES, Chunk, TrainingJob
from sim.workloads.training.layer import widths_of
from sim.workloads.training.model import MOE_LAYERS, Unit
from sim.workloads.training.pipeline import warmup_passes

RUNTIME_BYTES = 2 * GIB
"""Assumed, for the runtime, workspaces and communication buffers."""

_ADAM_BYTES = 12
"""The weight in 32 bits, and two moments."""


class Memory(NamedTuple):
    weights_bytes: int
    gradients_bytes: int
    optimizer_bytes: int
    activations_bytes: int
    runtime_bytes: int = RUNTIME_BYTES


def memory_by_stage(job: TrainingJob) -> list[Memory]:
    known: dict[Chunk, tuple[tuple[int, int, int], float]] = {}
    saved = {unit: _saved_bytes(job, unit) for unit in set(job.model.layers)}
    kept = saved
    if job.recipe.recompute == "full":
        kept = dict.fromkeys(saved, job.own_tokens * job.model.hidden_size * ELEMENT_BYTES)
    # One layer at a time is whole again, however much is recomputed.
    passing = max(saved.values()) * (job.recipe.recompute == "full")
    passing += _scores_bytes(job) * (job.recipe.recompute != "none")
    logits = job.tokens * job.model.vocab_size / job.tp * (ELEMENT_BYTES + 4)
    logits *= 1 + job.model.num_nextn_predict_layers
    virtual, stages = job.recipe.virtual_stages, []
    for stage in range(job.pp):
        units = job.stage_units(stage)
        if units not in known:
            known[units] = _state(job, units), sum(units.count(unit) * kept[unit] for unit in sorted(kept))
        state, micro_batch_bytes = known[units]
        warmup = warmup_passes(stage, job.pp, virtual, job.micro_batches)
        in_flight = min(warmup + 1, job.micro_batches * virtual) / virtual
        activations = in_flight * micro_batch_bytes + max(passing, logits * ("head" in units))
        stages.append(Memory(*state, round(activations)))
    return stages


def peak_bytes(job: TrainingJob) -> int:
    return max(map(sum, memory_by_stage(job)))


def fits(job: TrainingJob) -> bool:
    return peak_bytes(job) <= job.gpu.memory_bytes


def refuse_unless_fits(job: TrainingJob) -> None:
    stage, memory = max(enumerate(memory_by_stage(job)), key=lambda entry: sum(entry[1]))
    if sum(memory) > job.gpu.memory_bytes:
        parts = [f"{name.removesuffix('_bytes')} {format_size(n)}" for name, n in memory._asdict().items()]
        raise OverBudgetError(
            f"a rank of stage {stage} needs {format_size(sum(memory))} of memory ({', '.join(parts)}), and "
            f"{job.gpu.base} has {format_size(job.gpu.memory_bytes)}; `omnipipe tune` finds layouts that fit"
        )


def _state(job: TrainingJob, units: Chunk) -> tuple[int, int, int]:
    """The bytes of weights, gradients and optimizer state."""
    gradient_bytes, shard = job.recipe.gradient_bytes, job.shard(units)
    held: float = sum(job.parameters(units))
    if job.reshards:  # The unit at work, and the one being gathered.
        held = min(held, shard + 2 * max(sum(job.parameters((unit,))) for unit in set(units)))
    widened_bytes = 4 * (gradient_bytes < 4)
    return (
        round(held * ELEMENT_BYTES),
        round(held * gradient_bytes),
        round(shard * (_ADAM_BYTES + widened_bytes)),
    )


def _saved_bytes(job: TrainingJob, unit: Unit) -> float:
    """What a layer keeps of one micro-batch for its backward pass (Korthikanti et al. 2022, section 4)."""
    model, width = job.model, job.model.hidden_size
    # The inputs of both norms and both blocks, and two masks of a byte each where there is dropout.
    elements: float = job.own_tokens * ((4 + model.is_gpt2) * width + 2 * sum(model.latent_widths))
    elements += job.tokens / job.tp_y * sum(widths_of(job))
    mlp_width = model.unrouted_width(unit)
    elements += job.tokens * (model.mlp_inputs + 1) * mlp_width / job.tp
    if unit in MOE_LAYERS:
        elements += job.expert_tokens * (width + (model.mlp_inputs + 1) * model.expert_width / job.expert_tp)
    return elements * ELEMENT_BYTES + _scores_bytes(job) * (job.recipe.recompute == "none")


def _scores_bytes(job: TrainingJob) -> float:
    """The softmax's output, with dropout's mask and output. Flash attention keeps only its sums."""
    rows = job.tokens * job.model.num_attention_heads / job.tp
    return rows * (4 if job.flash else job.recipe.seq_len * (5 if job.model.is_gpt2 else 2))

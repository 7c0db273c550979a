"""What one micro-batch leaves in a rank's memory between its forward and its backward pass.

The count is that of Korthikanti et al. 2022, section 4, extended to gates, latent attention and experts.
"""

from collections.abc import Collection

from sim.workloads.training.job import ELEMENT_BYTES, TrainingJob
from sim.workloads.training.layer import widths_of
from sim.workloads.training.model import MOE_LAYERS, Unit


def kept_bytes(job: TrainingJob, unit: Unit) -> float:
    """The bytes that a layer keeps for its backward pass, after recomputation and offloading."""
    recipe = job.recipe
    if recipe.recompute == "full":
        share = recipe.recomputed_share
        input_bytes = job.own_tokens * job.model.hidden_size * ELEMENT_BYTES
        return share * input_bytes + (1 - share) * _layer_bytes(job, unit, ())
    if recipe.recomputes_operators:
        queries, _, values, output = widths_of(job)
        inner = queries + values + output + job.model.unrouted_width(unit) / job.tp
        elements = 2 * job.own_tokens * job.model.hidden_size + job.tokens * inner
        routed = job.expert_tokens * job.model.expert_width / job.expert_tp if unit in MOE_LAYERS else 0
        return (elements + routed) * ELEMENT_BYTES
    if "attention" in recipe.offload:
        return _mlps_bytes(job, unit, recipe.recomputed_modules)
    return _layer_bytes(job, unit, recipe.recomputed_modules)


def recomputed_bytes(job: TrainingJob, unit: Unit) -> float:
    """The bytes that a layer holds beyond `kept_bytes` during its own backward pass."""
    whole_bytes = _layer_bytes(job, unit, ())
    if job.recipe.recompute == "full" or job.recipe.recomputes_operators:
        return whole_bytes
    return whole_bytes - kept_bytes(job, unit)


def logits_bytes(job: TrainingJob) -> float:
    """The bytes of one micro-batch's logits and their copies, for the head and each prediction layer."""
    framework = job.recipe.habits
    words = job.model.vocab_size / (1 if framework.gathers_logits else job.tp)
    return job.tokens * words * framework.logit_bytes * (1 + job.model.num_nextn_predict_layers)


def _layer_bytes(job: TrainingJob, unit: Unit, recomputed: Collection[str]) -> float:
    return (
        _norms_bytes(job, recomputed) + _attention_bytes(job, recomputed) + _mlps_bytes(job, unit, recomputed)
    )


def _product_input_bytes(job: TrainingJob) -> int:
    """The bytes of an element that is kept only as the input of a matrix product."""
    return 1 if job.recipe.precision == "fp8" and job.recipe.habits.keeps_fp8 else ELEMENT_BYTES


def _norms_bytes(job: TrainingJob, recomputed: Collection[str]) -> float:
    """Both norms' inputs and outputs, and both masks of dropout. An unfused norm keeps one more tensor."""
    elements = 2 * job.own_tokens * job.model.hidden_size
    size_bytes = elements * (ELEMENT_BYTES + job.has_dropout)
    if "layernorm" in recomputed:
        return size_bytes
    outputs = 2 * job.tokens * job.model.hidden_size if job.recipe.habits.gathers_norm_outputs else elements
    unfused_bytes = elements * ELEMENT_BYTES * (not job.recipe.fused_norm)
    return size_bytes + outputs * _product_input_bytes(job) + unfused_bytes


def _attention_bytes(job: TrainingJob, recomputed: Collection[str]) -> float:
    *inputs, output = widths_of(job)
    width = output * (1 + job.recipe.habits.copies_attention_output)
    width += sum(inputs) * ("mla_up_proj" not in recomputed)
    elements = job.tokens / job.tp_y * width + job.own_tokens * 2 * sum(job.model.latent_widths)
    return elements * ELEMENT_BYTES + _scores_bytes(job) * ("core_attn" not in recomputed)


def _scores_bytes(job: TrainingJob) -> float:
    """The softmax's output, with dropout's mask and output. Flash attention keeps only its sums."""
    rows = job.tokens * job.model.num_attention_heads / job.tp
    return rows * (4 if job.flash else job.recipe.seq_len * (5 if job.has_dropout else 2))


def _mlps_bytes(job: TrainingJob, unit: Unit, recomputed: Collection[str]) -> float:
    """What the dense, shared and routed MLPs keep after the norm that feeds them."""
    model, narrow_bytes = job.model, _product_input_bytes(job)
    # The activation's inputs, and the SiLU's output unless the gate is fused with it.
    inputs = model.mlp_inputs + (model.mlp_inputs > 1 and not job.recipe.habits.fuses_gate)
    unrouted = job.tokens * model.unrouted_width(unit) / job.tp
    output_bytes = narrow_bytes * ("mlp_act" not in recomputed)
    if unit not in MOE_LAYERS:
        return unrouted * (inputs * ELEMENT_BYTES + output_bytes) * ("mlp" not in recomputed)
    if "moe" in recomputed:
        return 0.0
    # DeepSeek-V3 keeps the inputs of an activation that it recomputes in fp8.
    inputs_bytes = inputs * (narrow_bytes if "moe_act" in recomputed else ELEMENT_BYTES)
    inner_bytes = inputs_bytes + narrow_bytes * ("moe_act" not in recomputed)
    row_bytes = model.hidden_size * narrow_bytes + model.expert_width / job.expert_tp * inner_bytes
    shared_bytes = unrouted * (inputs_bytes + output_bytes) * ("shared_experts" not in recomputed)
    return job.expert_tokens * row_bytes + shared_bytes

"""The work that a layer does again in its backward pass, for the tensors that it did not keep."""

from sim.workloads.training.experts import mixture
from sim.workloads.training.job import TrainingJob
from sim.workloads.training.kernels import Kernels
from sim.workloads.training.layer import widths_of
from sim.workloads.training.model import MOE_LAYERS, Unit
from sim.workloads.training.work import ForwardBackward, Work


def repeated_modules(job: TrainingJob, unit: Unit) -> list[Work]:
    """The forward work of the recomputed modules. `attention` repeats its own core."""
    model, recipe, kernels = job.model, job.recipe, Kernels(job, "recomputation")
    modules, is_moe = recipe.recomputed_modules, unit in MOE_LAYERS
    norms = kernels.elementwise(2 * job.own_tokens * model.hidden_size, 2, 0, 2)
    if recipe.recomputes_operators:
        return norms.forward + [
            work for part in _every_second_product(kernels, unit) for work in part.forward
        ]
    parts = [norms] if "layernorm" in modules else []
    if "mla_up_proj" in modules:
        parts += [
            kernels.linear(job.tokens, inputs, outputs / job.tp) for inputs, outputs in model.head_projections
        ]
        parts.append(kernels.elementwise(job.tokens * sum(widths_of(job)[:3]), 3, 0, 3))
    if "mlp_act" in modules and model.unrouted_width(unit):
        parts.append(kernels.activation(job.tokens * model.unrouted_width(unit) / job.tp))
    if "mlp" in modules and not is_moe:
        parts.append(kernels.mlp(model.mlp_width))
    if is_moe and "moe" in modules:
        parts.append(mixture(job))
    elif is_moe:
        if "moe_act" in modules:
            parts.append(kernels.activation(job.expert_tokens * model.expert_width / job.expert_tp))
        if "shared_experts" in modules:
            parts.append(kernels.mlp(model.shared_width))
    return [work for part in parts for work in part.forward]


def _every_second_product(kernels: Kernels, unit: Unit) -> list[ForwardBackward]:
    """What torchtitan repeats: the products for the keys, attention's output and each MLP's second input."""
    job, width = kernels.job, kernels.job.model.hidden_size
    _, keys, _, output = widths_of(job)
    parts = [kernels.linear(job.tokens, width, keys), kernels.linear(job.tokens, output, width)]
    mlps = [(job.tokens, job.model.unrouted_width(unit) / job.tp)]
    if unit in MOE_LAYERS:
        mlps.append((round(job.expert_tokens), job.model.expert_width / job.expert_tp))
    for rows, inner in mlps:
        if inner:
            parts += [kernels.linear(rows, width, inner), kernels.activation(rows * inner)]
    return parts

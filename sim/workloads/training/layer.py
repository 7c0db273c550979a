"""The work of a layer's attention, with the messages of context parallelism."""

from sim.workloads.training.job import ELEMENT_BYTES, TrainingJob
from sim.workloads.training.kernels import Kernels
from sim.workloads.training.model import Unit
from sim.workloads.training.work import ForwardBackward, Work, beside, chain, message, repeated

_FLASH_BACKWARD = 2.5
"""Five products to the forward's two, since the scores are computed again."""


def attention(job: TrainingJob, unit: Unit, kind: type[Kernels] = Kernels) -> ForwardBackward:
    model, kernels = job.model, kind(job, "attention")
    queries, keys, values, _ = widths_of(job)
    core = _core(job, unit, kernels)
    if "core_attn" in job.recipe.recomputed_modules:
        core = ForwardBackward(core.forward, core.forward + core.backward)
    # Rotary positions, or in GPT-2 the change of layout; latent attention also joins its keys' two parts.
    copies = 2 + model.has_latent_attention
    arranged = kernels.elementwise(job.tokens / job.tp_y * (queries + keys + values), copies, copies, copies)
    if "rope" in job.unfused and not model.is_gpt2:  # A negation, a join, two products and a sum.
        arranged = chain(arranged, kernels.elementwise(job.tokens / job.tp_y * (queries + keys), 8, 10, 8))
    inner = kernels.block(
        model.head_projections,
        chain(arranged, _between_all_to_alls(job, core)),
        model.num_attention_heads * model.value_size,
    )
    latent = [kernels.linear(job.own_tokens, model.hidden_size, n) for n in model.latent_widths if n]
    return kernels.residual(chain(*latent, inner))


def widths_of(job: TrainingJob) -> tuple[int, int, int, int]:
    """A token's elements on one rank: of its queries, keys, values and attention output."""
    model = job.model
    heads, kv_heads = model.num_attention_heads // job.tp_x, max(model.kv_heads // job.tp_x, 1)
    if kv_heads % job.ulysses:
        kv_heads = heads
    key, value = model.head_size, model.value_size
    return heads * key, kv_heads * key, kv_heads * value, heads * value


def _between_all_to_alls(job: TrainingJob, core: ForwardBackward) -> ForwardBackward:
    """Ulysses trades a share of the sequence for a share of the heads, and back."""
    if job.ulysses == 1:
        return core
    kind, kernels = _kind(job, "cp_ulysses"), Kernels(job, "attention")
    exchanges = []
    for width, purpose in zip(widths_of(job), ("queries", "keys", "values", "output"), strict=True):
        elements = job.tokens / job.tp_y * width
        sent = message(job, kind, "all_to_all", elements * ELEMENT_BYTES, purpose)
        exchanges.append(chain(kernels.elementwise(elements, 4, 4, 2), ForwardBackward(sent, sent)))
    return chain(*exchanges[:3], core, exchanges[3])


def _core(job: TrainingJob, unit: Unit, kernels: Kernels) -> ForwardBackward:
    widths, gpu, tokens = widths_of(job), job.running_gpu, job.tokens / job.tp_y
    flops = 2 * tokens * job.recipe.seq_len * (widths[0] + widths[3])
    size_bytes = tokens * sum(widths) * ELEMENT_BYTES
    if not job.flash:
        scores = tokens * job.recipe.seq_len * job.model.num_attention_heads / job.tp_x
        products_us = gpu.matmul_us(flops, size_bytes + 2 * scores * ELEMENT_BYTES, 2)
        dropout = job.has_dropout
        softmax = kernels.elementwise(scores, 2 + 2.5 * dropout, 3 + 2.5 * dropout, 1 + dropout)
        return chain(kernels.compute(products_us, 2 * products_us), softmax)
    block_flops = flops * job.model.causal_share(unit, job.recipe.seq_len) / job.ring
    kernel = job.recipe.attention_kernel or job.recipe.habits.attention_kernel
    block = kernels.compute(
        gpu.attention_us(block_flops, size_bytes, job.model.head_size, kernel),
        gpu.attention_us(_FLASH_BACKWARD * block_flops, 2 * size_bytes, job.model.head_size, kernel),
    )
    kv_bytes = tokens * (widths[1] + widths[2]) * ELEMENT_BYTES
    return ForwardBackward(
        _ring(job, block.forward, kv_bytes, ["keys and values"]),
        _ring(job, block.backward, kv_bytes, ["keys and values", "their gradients"]),
    )


def _ring(job: TrainingJob, block: list[Work], size_bytes: float, loads: list[str]) -> list[Work]:
    """Attention on each block in turn, while the next one travels."""

    def sent(kind: str) -> list[Work]:
        return [each for load in loads for each in message(job, kind, "send_recv", size_bytes, load)]

    window = job.group_ranks["cp_ring_intra"]
    if window == 1:
        return repeated(beside(block, sent(_kind(job, "cp_ring"))), job.ring - 1) + block
    within = repeated(beside(block, sent("cp_ring_intra")), window - 1)
    whole = beside(within + block, sent("cp_ring_inter"))
    return repeated(whole, job.ring // window - 1) + within + block


def _kind(job: TrainingJob, in_hybrid: str) -> str:
    return in_hybrid if job.cp_algo == "hybrid" else "cp_2d" if job.tp_y > 1 else "cp"

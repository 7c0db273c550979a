"""The work of a layer's attention and experts, with the messages of context and expert parallelism."""

from sim.workloads.training.job import ELEMENT_BYTES, TrainingJob
from sim.workloads.training.kernels import Kernels
from sim.workloads.training.model import Unit
from sim.workloads.training.work import ForwardBackward, Work, beside, chain, message, repeated

_FLASH_BACKWARD = 2.5
"""Five products to the forward's two, since the scores are computed again."""


def attention(job: TrainingJob, unit: Unit, windows_apart: bool) -> ForwardBackward:
    """Attention's work. `windows_apart` tells that the rings within and between windows share no link."""
    model, kernels = job.model, Kernels(job, "attention")
    queries, keys, values, _ = widths_of(job)
    core = _core(job, unit, kernels, windows_apart)
    if "core_attn" in job.recipe.recomputed_modules:
        core = ForwardBackward(core.forward, core.forward + core.backward)
    # Rotary positions, or in GPT-2 the change of layout; latent attention also joins its keys' two parts.
    copies = 2 + model.has_latent_attention
    arranged = kernels.elementwise(job.tokens / job.tp_y * (queries + keys + values), copies, copies, copies)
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


def _core(job: TrainingJob, unit: Unit, kernels: Kernels, windows_apart: bool) -> ForwardBackward:
    widths, gpu, tokens = widths_of(job), job.gpu, job.tokens / job.tp_y
    flops = 2 * tokens * job.recipe.seq_len * (widths[0] + widths[3])
    size_bytes = tokens * sum(widths) * ELEMENT_BYTES
    if not job.flash:
        scores = tokens * job.recipe.seq_len * job.model.num_attention_heads / job.tp_x
        products_us = gpu.matmul_us(flops, size_bytes + 2 * scores * ELEMENT_BYTES, 2)
        dropout = job.model.is_gpt2
        softmax = kernels.elementwise(scores, 2 + 2.5 * dropout, 3 + 2.5 * dropout, 1 + dropout)
        return chain(kernels.compute(products_us, 2 * products_us), softmax)
    block_flops = flops * job.model.causal_share(unit, job.recipe.seq_len) / job.ring
    block = kernels.compute(
        gpu.attention_us(block_flops, size_bytes),
        gpu.attention_us(_FLASH_BACKWARD * block_flops, 2 * size_bytes),
    )
    kv_bytes = tokens * (widths[1] + widths[2]) * ELEMENT_BYTES
    return ForwardBackward(
        _ring(job, block.forward, kv_bytes, ["keys and values"], windows_apart),
        _ring(job, block.backward, kv_bytes, ["keys and values", "their gradients"], windows_apart),
    )


def _ring(
    job: TrainingJob, block: list[Work], size_bytes: float, loads: list[str], windows_apart: bool
) -> list[Work]:
    """Attention on each block in turn, while the next one travels."""

    def sent(kind: str) -> list[Work]:
        return [each for load in loads for each in message(job, kind, "send_recv", size_bytes, load)]

    window = job.group_ranks["cp_ring_intra"]
    if window == 1:
        return repeated(beside(block, sent(_kind(job, "cp_ring"))), job.ring - 1) + block
    within = repeated(beside(block, sent("cp_ring_intra")), window - 1)
    onwards = sent("cp_ring_inter")
    # On common links the send to the next window gains nothing by starting early.
    whole = beside(within + block, onwards) if windows_apart else within + beside(block, onwards)
    return repeated(whole, job.ring // window - 1) + within + block


def _kind(job: TrainingJob, in_hybrid: str) -> str:
    return in_hybrid if job.cp_algo == "hybrid" else "cp_2d" if job.tp_y > 1 else "cp"


_ROUTER_KERNELS = 10
"""Softmax, top-k, counts, sorting and the balancing loss."""


def mixture(job: TrainingJob) -> ForwardBackward:
    """The experts' work. Every rank is timed as the busiest, since the others wait for its tokens."""
    model, kernels = job.model, Kernels(job, "experts")
    tokens, width = job.own_tokens, model.hidden_size
    routed = tokens * model.num_experts_per_tok
    parts = [
        kernels.linear(tokens, width, model.num_experts),
        kernels.elementwise(tokens * model.num_experts, 8, 8, _ROUTER_KERNELS),
    ]
    if job.recipe.dispatcher == "all_to_all":
        counts_bytes = 8 * model.num_experts * job.group_ranks["tp_exp"]
        parts.append(ForwardBackward(message(job, "tp_exp", "all_gather", counts_bytes, "counts", 8), []))
        chances = message(job, "exp", "all_to_all", 4 * routed * job.imbalance, "probabilities", 4)
        parts.append(ForwardBackward(chances, chances))
    permutation = kernels.elementwise(routed * width, 2, 2)
    parts += [permutation, _dispatched(job, kernels), permutation]
    if model.shared_width:
        parts.append(kernels.mlp(model.shared_width))
    return kernels.residual(chain(*parts))


def _dispatched(job: TrainingJob, kernels: Kernels) -> ForwardBackward:
    """With overlap the tokens go in two halves, so that one travels while the experts work on the other."""
    halved = "ep" in job.recipe.overlap and job.ep > 1
    share = 0.5 if halved else 1.0
    out, back = _there_and_back(job, share)
    experts = _experts(job, kernels, share * job.expert_tokens)

    def way(work: list[Work]) -> list[Work]:
        return out + (beside(work, out) + beside(work, back) if halved else work) + back

    return ForwardBackward(way(experts.forward), way(experts.backward))


def _there_and_back(job: TrainingJob, share: float) -> tuple[list[Work], list[Work]]:
    """The messages before and after the experts, which are the same in both passes."""
    token_bytes = share * job.model.hidden_size * ELEMENT_BYTES
    exchange: list[Work] = []
    kind, size_bytes = "tp_exp", job.group_ranks["tp_exp"] * job.own_tokens * token_bytes
    if job.recipe.dispatcher == "all_to_all":
        kind, size_bytes = "expert_tp", job.expert_tokens * token_bytes
        exchange = message(job, "exp", "all_to_all", size_bytes / job.expert_tp, "tokens")
    return (
        exchange + message(job, kind, "all_gather", size_bytes, "tokens"),
        message(job, kind, "reduce_scatter", size_bytes, "tokens") + exchange,
    )


def _experts(job: TrainingJob, kernels: Kernels, rows: float) -> ForwardBackward:
    model = job.model
    local, width, inner = model.num_experts // job.ep, model.hidden_size, model.expert_width / job.expert_tp
    # Tokens arrive by sender, and the experts want them by expert.
    sorting = [kernels.elementwise(rows * width, 2, 2)] if local > 1 and job.ep * job.expert_tp > 1 else []
    return chain(
        *sorting,
        kernels.linear(rows, width, model.mlp_inputs * inner, local),
        kernels.activation(rows * inner),
        kernels.linear(rows, inner, width, local),
        *sorting,
    )

"""The work of a layer's experts, with the messages that take tokens to them and back."""

from sim.workloads.training.job import ELEMENT_BYTES, TrainingJob
from sim.workloads.training.kernels import Kernels
from sim.workloads.training.work import DEEPEP, ForwardBackward, Work, beside, chain, message

_ROUTER_KERNELS = 10
"""Softmax, top-k, counts, sorting and the balancing loss."""

_FP8_BYTES = 1 + 4 / 128
"""Of an element in fp8, with its share of a 4-byte scale."""

_CHOICE_BYTES = 8
"""The index and the weight of one chosen expert, which DeepEP sends with the token."""


def mixture(job: TrainingJob, kind: type[Kernels] = Kernels) -> ForwardBackward:
    """The experts' work. Every rank is timed as the busiest, since the others wait for its tokens."""
    model, kernels, dispatcher = job.model, kind(job, "experts"), job.recipe.dispatcher
    tokens, width = job.own_tokens, model.hidden_size
    routed = tokens * model.num_experts_per_tok
    parts = [kernels.mlp(model.shared_width)] if model.shared_width else []
    parts += [
        kernels.linear(tokens, width, model.num_experts),
        kernels.elementwise(tokens * model.num_experts, 8, 8, _ROUTER_KERNELS),
    ]
    if job.recipe.dispatch_dtype == "fp8" and job.recipe.precision != "fp8":
        parts.append(
            kernels.elementwise(tokens * width, 1.5, 1.5)
        )  # The cast, which fp8 products have anyway.
    # DeepEP reads each token from where it lies, and adds up what comes back.
    is_fused = dispatcher == "deepep" and job.group_ranks["tp_exp"] > 1
    permutation = [] if is_fused else [kernels.permutation(routed * width)]
    chances: list[Work] = []
    if dispatcher == "all_to_all":
        counts_bytes = 8 * model.num_experts * job.group_ranks["tp_exp"]
        parts.append(ForwardBackward(message(job, "tp_exp", "all_gather", counts_bytes, "counts", 8), []))
        chances = message(job, "exp", "all_to_all", 4 * routed * job.imbalance, "probabilities", 4)
    parts += [*permutation, ForwardBackward(chances, chances), _dispatched(job, kernels), *permutation]
    return kernels.residual(chain(*parts))


def _dispatched(job: TrainingJob, kernels: Kernels) -> ForwardBackward:
    """The dispatch, the experts and the combine. Going backward, the gradients take the same way.

    To overlap without a second micro-batch, one half of the tokens travels while the other is worked on.
    """
    halved = "ep" in job.recipe.overlap and job.ep > 1 and not job.pairs_passes
    share = 0.5 if halved else 1.0
    elements = job.model.hidden_size
    is_narrow = job.recipe.dispatch_dtype == "fp8"
    out = _dispatch(job, share, elements * (_FP8_BYTES if is_narrow else ELEMENT_BYTES), False)
    back = _dispatch(job, share, elements * ELEMENT_BYTES, True)[::-1]
    experts = _experts(job, kernels, share * job.expert_tokens)

    def way(work: list[Work]) -> list[Work]:
        return out + (beside(work, out) + beside(work, back) if halved else work) + back

    return ForwardBackward(way(experts.forward), way(experts.backward))


def _dispatch(job: TrainingJob, share: float, token_bytes: float, combines: bool) -> list[Work]:
    """The messages of a dispatch. A combine sends them in the reverse order, and sums where they gather."""
    dispatcher, spread = job.recipe.dispatcher, "reduce_scatter" if combines else "all_gather"
    own_bytes, routed_bytes = (share * n * token_bytes for n in (job.own_tokens, job.expert_tokens))
    if dispatcher == "deepep":
        own_bytes *= 1 + _CHOICE_BYTES * job.model.num_experts_per_tok / token_bytes
        return message(job, "tp_exp", DEEPEP, own_bytes, "combine" if combines else "dispatch")
    if dispatcher == "all_gather":
        return message(job, "tp_exp", spread, job.group_ranks["tp_exp"] * own_bytes, "tokens")
    if dispatcher == "hierarchical":
        between = message(job, "exp_inter", spread, job.group_ranks["exp_inter"] * own_bytes, "tokens")
        return between + message(job, "exp_intra", "all_to_all", routed_bytes, "tokens")
    exchange = message(job, "exp", "all_to_all", routed_bytes / job.expert_tp, "tokens")
    return exchange + message(job, "expert_tp", spread, routed_bytes, "tokens")


def _experts(job: TrainingJob, kernels: Kernels, rows: float) -> ForwardBackward:
    model = job.model
    local, width, inner = model.num_experts // job.ep, model.hidden_size, model.expert_width / job.expert_tp
    # Tokens arrive by sender, and the experts want them by expert.
    sorting = [kernels.permutation(rows * width)] if local > 1 and job.ep * job.expert_tp > 1 else []
    return chain(
        *sorting,
        kernels.linear(rows, width, model.mlp_inputs * inner, local),
        kernels.activation(rows * inner),
        kernels.linear(rows, inner, width, local),
        *sorting,
    )

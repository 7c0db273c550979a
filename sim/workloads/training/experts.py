"""The MLP half of a layer with experts: routing, dispatch, the experts, and the way back."""

from sim.workloads.training.job import ELEMENT_BYTES, Job
from sim.workloads.training.kernels import Kernels
from sim.workloads.training.work import Both, Work, beside, chain, message

_ROUTER_KERNELS = 10
"""Softmax, top-k, counts, sorting and the balancing loss."""


def mixture(job: Job) -> Both:
    """Every rank is timed as the busiest, since the others wait for it to return their tokens."""
    model, kernels = job.model, Kernels(job, "experts")
    tokens, width = job.own_tokens, model.hidden_size
    routed = tokens * model.num_experts_per_tok
    parts = [
        kernels.linear(tokens, width, model.num_experts),
        kernels.elementwise(tokens * model.num_experts, 8, 8, _ROUTER_KERNELS),
    ]
    if job.recipe.dispatcher == "all_to_all":
        counts_bytes = 8 * model.num_experts * job.group_ranks["tp_exp"]
        parts.append(Both(message(job, "tp_exp", "all_gather", counts_bytes, "counts", 8), []))
        chances = message(job, "exp", "all_to_all", 4 * routed * job.imbalance, "probabilities", 4)
        parts.append(Both(chances, chances))
    permutation = kernels.elementwise(routed * width, 2, 2)
    parts += [permutation, _dispatched(job, kernels), permutation]
    if model.shared_width:
        parts.append(kernels.mlp(model.shared_width))
    return kernels.residual(chain(*parts))


def _dispatched(job: Job, kernels: Kernels) -> Both:
    """With overlap the tokens go in two halves, so that one travels while the experts work on the other."""
    halved = "ep" in job.recipe.overlap and job.ep > 1
    share = 0.5 if halved else 1.0
    out, back = _there_and_back(job, share)
    experts = _experts(job, kernels, share * job.expert_tokens)

    def way(work: list[Work]) -> list[Work]:
        return out + (beside(work, out) + beside(work, back) if halved else work) + back

    return Both(way(experts.forward), way(experts.backward))


def _there_and_back(job: Job, share: float) -> tuple[list[Work], list[Work]]:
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


def _experts(job: Job, kernels: Kernels, rows: float) -> Both:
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

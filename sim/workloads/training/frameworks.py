"""What each framework keeps in memory and which kernels it runs. docs/training.md has the sources."""

from typing import NamedTuple


class Framework(NamedTuple):
    """A framework's habits. The defaults are Megatron-LM's."""

    gradient_bytes: int | None = None
    """For each parameter, unless `gradient_dtype` is given. None is Megatron-LM's rule by precision."""
    gradient_copy_bytes: int = 0
    """For each parameter: autograd's own gradient, where it stays beside the accumulated one."""
    bucket_bytes: int = 0
    """For each parameter, with `dp_mode: all_reduce`: the buckets of PyTorch's DDP."""
    is_torch_fsdp: bool = False
    """Whether FSDP keeps 32-bit shards, and makes 16-bit weights only by gathering them."""
    logit_bytes: int = 6
    """For each logit, while the loss and its gradient are computed."""
    gathers_logits: bool = False
    """Whether every rank of tp holds the logits of the whole vocabulary."""
    fuses_gate: bool = True
    """If not, a gated MLP keeps the output of its SiLU too."""
    copies_attention_output: bool = False
    gathers_norm_outputs: bool = False
    """Whether, with sequence parallelism, both blocks keep their whole input and not the rank's share."""
    has_dropout: bool = True
    """Whether a GPT-2 model has it."""
    keeps_fp8: bool = True
    """Whether, in fp8 training, a product keeps its input in 8 bits only."""
    selects_operators: bool = False
    """Whether `selective` keeps the attention core and every second product, and recomputes the rest."""
    cuts_by_cost: bool = False
    """Whether stages are balanced by the parameters of their layers and the head, not by layers."""
    fuses_rope: bool = True
    fuses_accumulation: bool = True
    """Whether a product adds its result to the weight's gradient itself."""
    fuses_loss: bool = False
    has_norm_kernel: bool = True
    """If not, its norms are fused only by compilation."""
    attention_kernel: str = "native"


FRAMEWORKS = {
    "megatron": Framework(),
    "nemo": Framework(),
    "mindspeed": Framework(),
    "nanotron": Framework(
        gradient_bytes=4,
        gradient_copy_bytes=2,
        bucket_bytes=2,
        logit_bytes=10,
        fuses_gate=False,
        copies_attention_output=True,
        keeps_fp8=False,
        cuts_by_cost=True,
        fuses_accumulation=False,
        attention_kernel="flash2",
    ),
    "aa-scaling": Framework(
        gradient_bytes=2,
        logit_bytes=14,
        gathers_logits=True,
        fuses_gate=False,
        gathers_norm_outputs=True,
        fuses_rope=False,
        fuses_accumulation=False,
        attention_kernel="flash2",
        keeps_fp8=False,
    ),
    "torchtitan": Framework(
        is_torch_fsdp=True,
        logit_bytes=12,
        fuses_gate=False,
        keeps_fp8=False,
        selects_operators=True,
        fuses_rope=False,
        has_norm_kernel=False,
        attention_kernel="flash2",
    ),
    "llm-foundry": Framework(
        is_torch_fsdp=True, has_dropout=False, keeps_fp8=False, fuses_loss=True, attention_kernel="flash2"
    ),
    "other": Framework(),
}

FRAMEWORK_ALIASES = {
    **dict.fromkeys(["megatron-lm", "megatron-core", "mcore", "megatron-bridge"], "megatron"),
    **dict.fromkeys(["mindspeed-llm", "modellink"], "mindspeed"),
}

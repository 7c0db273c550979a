"""The pipeline schedules, each as the order in which a stage runs its passes."""

from collections.abc import Callable
from typing import NamedTuple

Turn = tuple[tuple[str, int], ...]
"""What a stage runs next: one pass, or a forward and a backward pass together.

A pass is its kind and the index of one of the stage's own chunks. The kinds are F (forward), B (backward),
and the two parts of B: I (the input's gradient) and W (the weights'). A W finishes the oldest open I.
"""

_ALONE: list[Turn] = [((kind, own),) for kind in "FBIW" for own in (0, 1)]
F0, F1, B0, B1, I0, I1, W, _ = _ALONE


class Sizes(NamedTuple):
    stages: int
    virtual: int
    micro_batches: int
    paired: bool
    """Whether 1F1B runs each forward pass of its steady state together with a backward pass."""


def warmup_passes(stage: int, sizes: Sizes) -> int:
    """The forward passes that a stage of 1F1B runs before it starts to alternate."""
    stages, virtual, micro_batches, paired = sizes
    later = stages - 1 - stage
    passes = later if virtual == 1 else 2 * later + (virtual - 1) * stages
    return min(micro_batches * virtual, passes + paired)


def _one_f_one_b(stage: int, sizes: Sizes) -> list[Turn]:
    """Interleaved, a stage takes as many micro-batches as there are stages through each chunk in turn."""
    stages, virtual, micro_batches, paired = sizes
    own = [number // stages % virtual for number in range(micro_batches * virtual)]
    forwards: list[Turn] = [(("F", index),) for index in own]
    backwards: list[Turn] = [(("B", virtual - 1 - index),) for index in own]
    warmup = warmup_passes(stage, sizes)
    turns = forwards[:warmup]
    for forward, backward in zip(forwards[warmup:], backwards, strict=False):
        turns += [forward + backward] if paired else [forward, backward]
    return turns + backwards[len(own) - warmup :]


def _zb_h1(stage: int, sizes: Sizes) -> list[Turn]:
    """As 1F1B, but stage i puts each W off by i micro-batches."""
    turns, done = list[Turn](), 0
    for turn in _one_f_one_b(stage, sizes):
        done += turn == B0
        turns += [turn] if turn == F0 else [I0, W] if done > stage else [I0]
    return turns + [W] * min(stage, done)


def _zbv(stage: int, sizes: Sizes) -> list[Turn]:
    later, far = sizes.stages - 1 - stage, [F1, I1, W]
    warmup = [F0] * (2 * later + 1) + [F1, F0] * stage + far * (later + 1)
    steady = [F0, I0, W, *far] * (sizes.micro_batches - sizes.stages - later)
    cooldown = [I0, W, *far] * later + [I0, I1] * stage + [I0, W] * (later + 1) + [W] * (2 * stage)
    return warmup + steady + cooldown


def _dualpipev(stage: int, sizes: Sizes) -> list[Turn]:
    later, rounds = sizes.stages - 1 - stage, stage + 1
    warmup = [F0] * (2 * later) + [F0, F1] * rounds + [I1, W, F1] * later
    steady = [F0 + B1, F1 + B0] * (sizes.micro_batches - sizes.stages - later)
    if not later:
        steady[:1] = [F0, B1]  # At the turn of the V, the first forward pass need not wait for a partner.
    draining = ([B1, B0] * rounds)[:rounds] + ([I1, I0] * rounds)[rounds:]
    return warmup + steady + [B1, F1 + B0] * later + draining + [W, I0] * later + [W] * rounds


def _dualpipe(stage: int, sizes: Sizes) -> list[Turn]:
    """Each half of the stages runs DualPipeV's order on half of the micro-batches."""
    half = sizes._replace(stages=sizes.stages // 2, micro_batches=sizes.micro_batches // 2)
    return _dualpipev(min(stage, sizes.stages - 1 - stage), half)


class Order(NamedTuple):
    turns: Callable[[int, Sizes], list[Turn]]
    route: str
    """How micro-batches cross the stages.

    `loop`: from first to last, once for each virtual stage. `v`: there and back. `both_ends`: half of them
    from the first to the last, and half the other way through a second copy of the model.
    """
    least_micro_batches: Callable[[int], int] = lambda stages: 1
    has_pairs: bool = False
    """Whether the order itself runs forward and backward passes together."""


ORDERS = {
    "1f1b": Order(_one_f_one_b, "loop"),
    "zb_h1": Order(_zb_h1, "loop"),
    "zbv": Order(_zbv, "v", lambda stages: 2 * stages - 1),
    "dualpipe": Order(_dualpipe, "both_ends", lambda stages: 2 * stages, has_pairs=True),
    "dualpipev": Order(_dualpipev, "v", lambda stages: 2 * stages, has_pairs=True),
}
ORDER_ALIASES = {
    **dict.fromkeys(["interleaved", "interleaved_1f1b"], "1f1b"),
    **dict.fromkeys(["zb1p", "zero_bubble"], "zb_h1"),
    "zbv_zero_bubble": "zbv",
}

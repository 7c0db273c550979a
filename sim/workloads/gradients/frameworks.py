"""How PyTorch's DistributedDataParallel and Megatron-LM put gradients into buckets."""

from collections.abc import Sequence
from math import lcm
from typing import NamedTuple

from sim.base.integers import round_up
from sim.base.units import MIB

DDP_BUCKET_BYTES, DDP_FIRST_BUCKET_BYTES = 25 * MIB, MIB


class Buckets(NamedTuple):
    ends: list[int]
    """The index of each bucket's last gradient."""
    sizes_bytes: list[int]


def buckets_at(sizes_bytes: Sequence[int], ends: Sequence[int]) -> Buckets:
    """The buckets that end at these gradients, with no padding."""
    starts = [0, *(end + 1 for end in ends)]
    return Buckets(list(ends), [sum(sizes_bytes[a : b + 1]) for a, b in zip(starts, ends, strict=False)])


def ddp_buckets(
    sizes_bytes: Sequence[int],
    bucket_bytes: int = DDP_BUCKET_BYTES,
    first_bucket_bytes: int = DDP_FIRST_BUCKET_BYTES,
) -> Buckets:
    """DDP's buckets once it has rebuilt them. A bucket closes as soon as it reaches its limit."""
    ends: list[int] = []
    held_bytes = 0
    for index, size_bytes in enumerate(sizes_bytes):
        held_bytes += size_bytes
        if held_bytes >= (bucket_bytes if ends else first_bucket_bytes) or index == len(sizes_bytes) - 1:
            ends.append(index)
            held_bytes = 0
    return buckets_at(sizes_bytes, ends)


def megatron_buckets(
    sizes_bytes: Sequence[int],
    element_bytes: int,
    ranks: int,
    *,
    bucket_elements: int | None = None,
    sharded: bool = False,
    shared_embedding: int | None = None,
) -> Buckets:
    """Megatron-LM's buckets with `overlap_grad_reduce`, for a data-parallel group of `ranks`.

    `sharded` is the distributed optimizer. It pads, and it leaves the gradient at index `shared_embedding`
    in a bucket of its own.
    """
    limit = bucket_elements or max(40_000_000, 1_000_000 * ranks)
    start_multiple, end_multiple = (64, lcm(ranks, 128)) if sharded else (1, 1)
    forced_ends = {len(sizes_bytes) - 1}
    if sharded and shared_embedding is not None:
        forced_ends |= {shared_embedding - 1, shared_embedding}
    buckets = Buckets([], [])
    held = 0
    for index, size_bytes in enumerate(sizes_bytes):
        held = round_up(held, start_multiple) + round_up(size_bytes, element_bytes) // element_bytes
        if held >= limit or index in forced_ends:
            buckets.ends.append(index)
            buckets.sizes_bytes.append(round_up(held, end_multiple) * element_bytes)
            held = 0
    return buckets

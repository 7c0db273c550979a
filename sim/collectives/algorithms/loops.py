"""Cutting a collective into loops that fit the communication buffer, and staging each loop there."""

from collections import Counter
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from sim.base.errors import OverBudgetError
from sim.base.operations import REDUCING_OPS, SHARDED_OPS, VECTOR_OPS
from sim.base.types import Ints
from sim.base.units import format_size
from sim.cluster.device import Device
from sim.collectives.request import largest_block_bytes, true_block_bytes
from sim.collectives.schedule import Local, Loop, Node, Request, Schedule, Serial
from sim.groups.shape import Shape

_ALIGNMENT_BYTES = 128

Body = Callable[[int, int], Node]
"""The steps of one loop, given where its stretch of every block starts and how long it is."""


def looped(
    name: str,
    request: Request,
    shape: Shape,
    device: Device,
    body: Body,
    streams: int,
    notifies: int,
    copies: bool = True,
) -> Schedule:
    """The schedule that runs `body` on every stretch. `streams` does not count the caller's."""
    ranks = shape.ranks
    largest_bytes = largest_block_bytes(request, ranks)
    if ranks == 1 or not largest_bytes:
        return Schedule(request, shape, name, (), 1, 0)
    blocks = _buffered_blocks(request, ranks)
    stretch_bytes = min(largest_bytes, _fitting_bytes(request, blocks, device) or largest_bytes)
    sizes = true_block_bytes(request, ranks) if request.peer_bytes else None
    loops = []
    for start_bytes, count in alike_loops(largest_bytes, stretch_bytes, sizes):
        block_bytes = min(stretch_bytes, largest_bytes - start_bytes)
        steps = body(start_bytes, block_bytes)
        if copies and is_staged(device):
            steps = _staged(
                steps, request, ranks, block_bytes, sizes if sizes is None else sizes - start_bytes
            )
        loops.append(Loop(steps, count, block_bytes, blocks * block_bytes))
    return Schedule(request, shape, name, loops, 1 + streams, notifies)


def is_staged(device: Device) -> bool:
    """Whether data is copied through the communication buffer."""
    return device.buffer_bytes is not None or device.copy_bytes_per_s is not None


def buffer_too_small(what: str, need_bytes: int, buffer_bytes: int) -> OverBudgetError:
    need, buffer = format_size(need_bytes), format_size(buffer_bytes)
    message = f"{what} needs a buffer of at least {need}, and the device's is {buffer}"
    return OverBudgetError(message, "buffer", need_bytes, buffer_bytes)


def alike_loops(largest_bytes: int, stretch_bytes: int, sizes: Ints | None) -> list[tuple[int, int]]:
    """(start_bytes, count) of each run of loops in which no block of these sizes changes its share."""
    if sizes is None and largest_bytes == stretch_bytes:
        return [(0, 1)]
    ends = {largest_bytes} if sizes is None else np.unique(sizes).tolist()
    breaks = sorted({0, *(end // stretch_bytes for end in ends), *(-(-end // stretch_bytes) for end in ends)})
    return [(first * stretch_bytes, after - first) for first, after in pairwise(breaks)]


def _buffered_blocks(request: Request, ranks: int) -> int:
    """The number of blocks in the buffer: the data, and as much again where arrivals need their own place."""
    if request.op == "send_recv":
        return sum(_busiest(request))
    return ranks * (2 if request.op in (*REDUCING_OPS, "all_to_all") else 1)


def _busiest(request: Request) -> tuple[int, int]:
    """The most blocks that a rank of a `send_recv` sends, and receives."""
    sent, received = (max(Counter(ends).values()) for ends in zip(*request.pairs or [(0, 1)], strict=True))
    return sent, received


def _fitting_bytes(request: Request, blocks: int, device: Device) -> int | None:
    if device.buffer_bytes is None:
        return None
    room_bytes = device.buffer_bytes // blocks
    if room_bytes < request.element_bytes:
        raise buffer_too_small(request.op, blocks * request.element_bytes, device.buffer_bytes)
    if request.size_bytes <= room_bytes or room_bytes < _ALIGNMENT_BYTES:
        return room_bytes - room_bytes % request.element_bytes
    return room_bytes - room_bytes % _ALIGNMENT_BYTES


def _staged(steps: Node, request: Request, ranks: int, block_bytes: int, left_bytes: Ints | None) -> Node:
    """The steps between a copy in and a copy out: one for a vector or its shards, else one for each block."""
    blocks_in, blocks_out = {
        "all_gather": (1, ranks),
        "reduce_scatter": (ranks, 1),
        "scatter": (ranks, 1),
    }.get(request.op) or (_busiest(request) if request.op == "send_recv" else (ranks, ranks))
    in_bytes, out_bytes = blocks_in * block_bytes, blocks_out * block_bytes
    if left_bytes is not None:
        table = np.clip(left_bytes, 0, block_bytes).reshape(ranks, ranks)
        in_bytes, out_bytes = int(table.sum(axis=1).max()), int(table.sum(axis=0).max())
    if request.op in (*VECTOR_OPS, *SHARDED_OPS):
        blocks_in = blocks_out = 1
    return Serial(
        [Local(in_bytes, blocks_in, False, "copy in"), steps, Local(out_bytes, blocks_out, False, "copy out")]
    )

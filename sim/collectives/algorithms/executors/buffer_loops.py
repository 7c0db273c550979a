"""The loops of HCCL's executors, whose buffer holds only what a template stages there."""

from collections.abc import Callable
from typing import NamedTuple

from sim.base.integers import ceil_div, round_up
from sim.base.operations import VECTOR_OPS
from sim.base.units import MIB
from sim.collectives.algorithms.loops import buffer_too_small
from sim.collectives.request import largest_block_bytes
from sim.collectives.schedule import Loop, Node, Request
from sim.slicing.loops import loop_runs

ALIGNMENT_BYTES = 128
_MAX_GATHER_BYTES = 256 * MIB


class BufferUse(NamedTuple):
    multiple: int
    """The buffer's bytes for each byte of a block, or of a vector. With 0 the buffer is not used."""
    evened: bool = False
    """Whether the loops are made equally large, and not all full but the last."""


def buffer_loops(
    request: Request, ranks: int, buffer_bytes: int | None, use: BufferUse, body: Callable[[int], Node]
) -> list[Loop]:
    """`body` gives the steps of a loop that takes so many bytes of every block."""
    block_bytes, element_bytes = largest_block_bytes(request, ranks), request.element_bytes
    if ranks == 1 or not block_bytes:
        return []
    blocks = ranks if request.op in VECTOR_OPS else 1
    stretch_bytes, limit_bytes = block_bytes, block_bytes * blocks
    if buffer_bytes is not None and use.multiple:
        limit_bytes = buffer_bytes // use.multiple
        if limit_bytes < element_bytes * blocks:
            raise buffer_too_small(request.op, use.multiple * element_bytes * blocks, buffer_bytes)
        limit_bytes -= limit_bytes % (ALIGNMENT_BYTES if limit_bytes >= ALIGNMENT_BYTES else element_bytes)
        if request.op == "all_gather":
            limit_bytes = min(limit_bytes, _MAX_GATHER_BYTES)
        stretch_bytes = min(block_bytes, round_up(ceil_div(limit_bytes, blocks), element_bytes))
        if use.evened:
            stretch_bytes = round_up(
                ceil_div(block_bytes, ceil_div(block_bytes, stretch_bytes)), element_bytes
            )
    return [
        Loop(body(size), count, size, use.multiple * min(size * blocks, limit_bytes), staged=False)
        for size, count in loop_runs(block_bytes, stretch_bytes)
    ]

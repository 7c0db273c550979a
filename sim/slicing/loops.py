"""How a collective that is larger than the communication buffer is cut into loops."""

from collections.abc import Callable, Sequence

from sim.base.units import MIB
from sim.slicing.plan import Plan, align, list_bytes

MAX_TRANSFER_BYTES = 256 * MIB
GATHER_ALIGNMENT_BYTES = 128


def scratch_bytes(plan: Plan, sizes: tuple[int, ...], needs_scratch: Sequence[bool]) -> list[int]:
    """For each level of a reduce-scatter, the bytes that hold its largest block set from every member."""
    if not any(needs_scratch):
        return [0] * len(sizes)
    levels = zip(sizes, list_bytes(plan, sizes), needs_scratch, strict=True)
    return [size * max(lists, default=0) if needed else 0 for size, lists, needed in levels]


def scatter_loop_bytes(
    need_bytes: Callable[[int], int], block_bytes: int, buffer_bytes: int, alignment_bytes: int
) -> int:
    """The bytes of each block that one loop of a reduce-scatter takes, or 0 if no loop fits.

    `need_bytes` gives the buffer that a loop of some size needs. It is not monotonic, so that HCCL's search
    is followed by one in which the shorter last loop must fit too.
    """

    def fits(size_bytes: int) -> bool:
        return size_bytes == 0 or need_bytes(size_bytes) <= buffer_bytes

    whole_need = need_bytes(block_bytes)
    if whole_need and not buffer_bytes:
        return 0
    fullness = whole_need / buffer_bytes if whole_need else 1
    loop_bytes = block_bytes if fullness < 1 else align(block_bytes / fullness, alignment_bytes)
    loop_bytes = loop_bytes or min(block_bytes, alignment_bytes)
    while not fits(loop_bytes):
        loop_bytes = align(loop_bytes * 0.9, alignment_bytes)
    if loop_bytes > MAX_TRANSFER_BYTES:
        loop_bytes = align(MAX_TRANSFER_BYTES, alignment_bytes)
    while loop_bytes and not (fits(loop_bytes) and fits(block_bytes % loop_bytes)):
        loop_bytes = align(loop_bytes * 0.9, alignment_bytes)
    return loop_bytes


def gather_loop_bytes(ranks: int, block_bytes: int, buffer_bytes: int) -> int:
    """The bytes of each block that one loop of an all-gather can take, or 0 if no loop fits."""
    loop_bytes = min(align(buffer_bytes // ranks, GATHER_ALIGNMENT_BYTES), MAX_TRANSFER_BYTES)
    return loop_bytes or (block_bytes if ranks * block_bytes <= buffer_bytes else 0)


def loop_runs(block_bytes: int, loop_bytes: int) -> list[tuple[int, int]]:
    """The loops as (size, count): the full ones, then the remainder."""
    count, rest = divmod(block_bytes, loop_bytes)
    return [run for run in [(loop_bytes, count), (rest, 1)] if all(run)]

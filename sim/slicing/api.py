"""HCCL's slicing and loop sizing as plain numbers, without a cluster or a scenario."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import accumulate
from numbers import Integral, Real
from typing import NamedTuple

import numpy as np

from sim.base.errors import InputError, quoted, within
from sim.base.operations import parse_op
from sim.base.spec import pick
from sim.base.units import MAX_SIZE_BYTES, format_size
from sim.cluster.grid import refuse_too_many_ranks
from sim.slicing.loops import scatter_loop_bytes, scratch_bytes
from sim.slicing.nested import MAX_LEVELS, hccl
from sim.slicing.plan import ALIGNMENT_BYTES, MAX_STEPS, Job, PlanStep, clip, list_bytes, steps_of
from sim.slicing.split import pair_axes, split

CCU_ALIGNMENT_BYTES = 128

Lists = list[list[list[int]]]
"""One step of one level: for each member of the level's group, [address, size] pairs."""


@dataclass(frozen=True)
class OmniPipePlan:
    """HCCL's plan for one loop."""

    outer_steps: int
    inner_steps: int
    level_step_bytes: list[list[int]]
    """For each level and step, what a rank exchanges with one peer, with every block as the largest."""
    _job: Job = field(repr=False)
    _block_bytes: list[int] = field(repr=False)

    def pieces(self, rank: int) -> list[list[Lists]]:
        """For each level, step and member j of the rank's group, list j as [address, size] pairs.

        In all-gather member j sends list j to the others; in reduce-scatter they send it to member j.
        """
        sizes, blocks = self._job.sizes, self._block_bytes
        rank = _whole("rank", rank, 0, len(blocks) - 1)
        addresses = [0, *accumulate(blocks)]
        steps = {size_bytes: self._steps(size_bytes) for size_bytes in set(blocks)}
        places = np.unravel_index(np.arange(len(blocks)), sizes, order="F")
        classes = np.sum([(place != place[rank]) << level for level, place in enumerate(places)], axis=0)

        by_level: list[list[Lists]] = [[] for _ in sizes]
        for index, step in enumerate(steps[blocks[0]]):
            for level in {piece.level for piece in step}:
                slots = {piece.differs: slot for slot, piece in enumerate(step) if piece.level == level}
                seen_as = classes | 1 << level
                lists: Lists = [[] for _ in range(sizes[level])]
                for owner in np.flatnonzero(np.isin(seen_as, list(slots))).tolist():
                    piece = steps[blocks[owner]][index][slots[seen_as[owner]]]
                    lists[places[level][owner]].append(
                        [addresses[owner] + piece.offset_bytes, piece.size_bytes]
                    )
                by_level[level].append(lists)
        return by_level

    def _steps(self, block_bytes: int) -> list[PlanStep]:
        """All-gather splits every block on its own size; reduce-scatter clips the largest one's pieces."""
        if self._job.op == "all_gather":
            return list(steps_of(hccl(self._job._replace(block_bytes=block_bytes))))
        return [[clip(piece, block_bytes) for piece in step] for step in steps_of(hccl(self._job))]


class LoopPlan(NamedTuple):
    """HCCL's loops for a reduce-scatter or an all-reduce."""

    count_per_loop: int
    """Elements of each block in a full loop."""
    loops: int
    level_scratch_bytes: list[int]
    """The scratch of each level, in bytes, for a full loop."""


class ScatterPlan(NamedTuple):
    """HCCL's split of a block for a scatter on two axes. Each list has an entry for every step."""

    steps: int
    slow_bytes: list[int]
    fast_bytes: list[int]
    slow_offsets: list[int]
    fast_offsets: list[int]


def plan_scatter(
    slow_size: int,
    fast_size: int,
    slow_bw: float,
    fast_bw: float,
    bytes: int,
    *,
    max_steps: int = MAX_STEPS,
    alignment: int = CCU_ALIGNMENT_BYTES,
) -> ScatterPlan:
    """Split a block of `bytes` as HCCL's OmniPipe does in a scatter, and in the first half of a broadcast.

    The sizes are the ranks on each axis, and the bandwidths are per peer.
    """
    m, n = _whole("slow_size", slow_size, 1), _whole("fast_size", fast_size, 1)
    refuse_too_many_ranks(m * n, "fast_size")
    rates = _bandwidth(slow_bw, "slow_bw"), _bandwidth(fast_bw, "fast_bw")
    axes = pair_axes(m, n, *rates, _whole("max_steps", max_steps, 2))
    slow, fast = split("scatter", axes, _whole("bytes", bytes, 0), _whole("alignment", alignment, 1))
    sizes = [[cut.size_bytes for cut in cuts] for cuts in (slow, fast)]
    offsets = [[cut.offset_bytes for cut in cuts] for cuts in (slow, fast)]
    return ScatterPlan(len(slow), *sizes, *offsets)


def plan_omnipipe(
    op: str,
    sizes: Iterable[int],
    bandwidths: Iterable[float],
    block_bytes: int | Iterable[int],
    *,
    max_steps: int = MAX_STEPS,
    alignment: int = ALIGNMENT_BYTES,
) -> OmniPipePlan:
    """Slice an all-gather or a reduce-scatter as HCCL does.

    `sizes` and the per-peer `bandwidths` have an entry for each of up to three levels, innermost first.
    `block_bytes` is the size of every rank's block, or a size for each rank.
    """
    op = parse_op(op)
    if op not in ("all_gather", "reduce_scatter"):
        hint = "; an all-reduce is one of each" if op == "all_reduce" else ""
        raise InputError(f"OmniPipe plans all_gather or reduce_scatter, not {op}{hint}", key="op")
    job = _job(op, sizes, bandwidths, max_steps, alignment)
    ranks = math.prod(job.sizes)
    if isinstance(block_bytes, Iterable):
        blocks = [
            _whole("block_bytes", size, 0) for size in _listed("block_bytes", block_bytes, ranks, "rank")
        ]
    else:
        blocks = [_whole("block_bytes", block_bytes, 0)] * ranks
    job = job._replace(block_bytes=max(blocks))
    plan = hccl(job)
    return OmniPipePlan(len(plan), len(plan[0].inner), list_bytes(plan, job.sizes), job, blocks)


def plan_loops(
    sizes: Iterable[int],
    bandwidths: Iterable[float],
    level_is_mesh: Iterable[bool],
    op_mode: str,
    engine: str,
    element_bytes: int,
    buffer_bytes: int,
    bytes_per_rank: int,
    *,
    max_steps: int = MAX_STEPS,
    alignment: int = ALIGNMENT_BYTES,
) -> LoopPlan:
    """Size the loops of a reduce-scatter with blocks of `bytes_per_rank`, as HCCL does, so that all fit.

    `op_mode` is `opbase` (one eager call) or `offload` (graph mode).
    `engine` is `aicpu`, `host_cpu` or `ccu`.
    """
    job = _job("reduce_scatter", sizes, bandwidths, max_steps, alignment)
    meshes = _listed("level_is_mesh", level_is_mesh, len(job.sizes), "level")
    if any(mesh not in (True, False) for mesh in meshes):
        raise InputError(f"expected true or false for each level, got {quoted(meshes)}", key="level_is_mesh")
    with within("op_mode"):
        is_eager = pick("op_mode", op_mode, ("opbase", "offload")) == "opbase"
    with within("engine"):
        uses_buffer = pick("engine", engine, ("aicpu", "host_cpu", "ccu")) != "ccu"
    element_bytes = _whole("element_bytes", element_bytes, 1)
    buffer_bytes = _whole("buffer_bytes", buffer_bytes, 0)
    block_bytes = _whole("bytes_per_rank", bytes_per_rank, 0)
    if block_bytes % element_bytes:
        message = f"{block_bytes} is not a whole number of {element_bytes}-byte elements"
        raise InputError(message, key="bytes_per_rank")
    if block_bytes == 0:
        return LoopPlan(0, 0, [0] * len(job.sizes))
    job = job._replace(alignment_bytes=math.lcm(job.alignment_bytes, element_bytes))
    staged_blocks = math.prod(job.sizes) if is_eager and uses_buffer else 0

    def scratch(size_bytes: int) -> list[int]:
        plan = hccl(job._replace(block_bytes=size_bytes))
        return scratch_bytes(plan, job.sizes, [uses_buffer and bool(mesh) for mesh in meshes])

    def need_bytes(size_bytes: int) -> int:
        return staged_blocks * size_bytes + sum(scratch(size_bytes))

    loop_bytes = scatter_loop_bytes(need_bytes, block_bytes, buffer_bytes, job.alignment_bytes)
    if not loop_bytes:
        least = format_size(need_bytes(min(job.alignment_bytes, block_bytes)))
        message = f"{buffer_bytes} bytes cannot hold one loop; the smallest needs {least}"
        raise InputError(message, rule="buffer_too_small", key="buffer_bytes")
    return LoopPlan(loop_bytes // element_bytes, -(-block_bytes // loop_bytes), scratch(loop_bytes))


def _job(op: str, sizes: object, bandwidths: object, max_steps: object, alignment: object) -> Job:
    """The arguments that both functions take, checked, with an empty block."""
    counts = tuple(_whole("sizes", size, 1) for size in _listed("sizes", sizes))
    if not 1 <= len(counts) <= MAX_LEVELS:
        raise InputError(f"expected 1 to {MAX_LEVELS} levels, got {len(counts)}", key="sizes")
    refuse_too_many_ranks(math.prod(counts), "sizes")
    rates = tuple(_bandwidth(value) for value in _listed("bandwidths", bandwidths, len(counts), "level"))
    cap, alignment_bytes = _whole("max_steps", max_steps, 2), _whole("alignment", alignment, 1)
    return Job(op, 0, counts, rates, (0.0,) * len(counts), cap, alignment_bytes)


def _listed(key: str, values: object, length: int | None = None, each: str = "") -> list[object]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise InputError(f"expected a list, got {quoted(values)}", key=key)
    entries = list(values)
    if length not in (None, len(entries)):
        raise InputError(f"expected {length} entries, one for each {each}, got {len(entries)}", key=key)
    return entries


def _whole(key: str, value: object, least: int, most: int = MAX_SIZE_BYTES) -> int:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        raise InputError(f"expected a whole number from {least} to {most:,}, got {quoted(value)}", key=key)
    return int(value)


def _bandwidth(value: object, key: str = "bandwidths") -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        message = f"a bandwidth must be a positive, finite number, got {quoted(value)}"
        raise InputError(message, rule="bad_argument", key=key)
    return float(value)

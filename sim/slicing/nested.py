"""HCCL's plan for up to three levels: the two-axis split, composed twice.

Levels 0 and 1 together are one axis, the plane. The block is split between the plane and level 2, and each
of the plane's pieces is split again between levels 0 and 1.
"""

from collections.abc import Sequence
from typing import NamedTuple

from sim.slicing.plan import MAX_STEPS, Job, Overlap, Piece
from sim.slicing.split import (
    Parts,
    equivalent_bandwidth,
    even_gather_parts,
    even_scatter_parts,
    pair_axes,
    split,
)

MAX_LEVELS = 3


def hccl(job: Job, parts: Parts | None = None) -> list[Overlap]:
    """HCCL's own slicing, or its structure with other `parts`. Levels of size 1 are allowed, and idle."""
    n0, n1, n2 = (*job.sizes, 1, 1)[:3]
    b0, b1, b2 = (*job.bandwidths, 1.0, 1.0)[:3]
    cap = job.max_steps or MAX_STEPS
    # On a tie the lower axis is the slow one.
    inner_axes = pair_axes(n0, n1, b0, b1, cap) if b1 >= b0 else pair_axes(n1, n0, b1, b0, cap)
    plane = equivalent_bandwidth(inner_axes)
    outer_axes = (
        pair_axes(n0 * n1, n2, plane, b2, cap) if b2 >= plane else pair_axes(n2, n0 * n1, b2, plane, cap)
    )
    slow_level, fast_level = (0, 1) if b1 >= b0 else (1, 0)
    inner_levels = [level for level in (slow_level, fast_level) if (n0, n1)[level] > 1]
    diagonals = [0b101, 0b110, 0b111] if n0 > 1 and n1 > 1 else [0b101] if n0 > 1 else [0b110]

    slow, fast = split(job.op, outer_axes, job.block_bytes, job.alignment_bytes, parts)
    stages = []
    for across, within in zip(*((fast, slow) if b2 >= plane else (slow, fast)), strict=True):
        classes = [] if n2 == 1 else diagonals if across.relays else [0b100]
        outer = [Piece(2, differs, across.offset_bytes, across.size_bytes) for differs in classes]
        cuts = split(job.op, inner_axes, within.size_bytes, job.alignment_bytes, parts)
        far = 0b100 if within.relays else 0
        inner: list[list[Piece]] = [[] for _ in cuts[0]]
        for level in inner_levels:
            for step, (offset_bytes, size_bytes, relays) in zip(
                inner, cuts[level == fast_level], strict=True
            ):
                differs = far | (0b011 if relays else 1 << level)
                step.append(Piece(level, differs, within.offset_bytes + offset_bytes, size_bytes))
        stages.append(Overlap(outer, inner))
    return stages


def equal(job: Job) -> list[Overlap]:
    """HCCL's steps with even parts: a baseline that shows what balancing them gains."""
    return hccl(job, even_gather_parts if job.op == "all_gather" else even_scatter_parts)


class BandwidthTable(NamedTuple):
    """The constants that HCCL plans with, in GB/s: a link of level 0, then a port of levels 1 and 2."""

    all_gather: tuple[float, float, float]
    reduce_scatter: tuple[float, float, float]
    scatter: tuple[float, float, float] | None = None
    gather: tuple[float, float, float] | None = None

    def per_peer(self, op: str, sizes: Sequence[int]) -> tuple[float, ...]:
        """Each level's GB/s per peer. A port is shared among the peers, whatever the level really runs."""
        link, *ports = getattr(self, op) or self.all_gather
        return link, *(port / max(size - 1, 1) for port, size in zip(ports, sizes[1:], strict=False))


# hicann/hccl: the first three at commit 7ff55631, the others at 09300b70.
TABLES = {
    "hccl": BandwidthTable((50.0, 50.0, 50.0), (50.0, 50.0, 50.0)),
    "pcie-8": BandwidthTable((50.0, 20.0, 50.0), (50.0, 29.0, 50.0)),
    "pcie-16": BandwidthTable((50.0, 35.0, 50.0), (50.0, 35.0, 50.0)),
    "ubx": BandwidthTable((50.0, 191.0, 25.0), (50.0, 225.0, 25.0)),
    "ccu": BandwidthTable((47.0, 180.0, 25.0), (25.0, 200.0, 25.0), (47.0, 175.0, 25.0), (47.0, 162.0, 25.0)),
    "ccu-ms": BandwidthTable((47.0, 180.0, 25.0), (47.0, 170.0, 25.0)),
}

"""Plans with a root. Their classes are seen from the root, and only some lines of a level take part.

A gather is an all-gather's plan without the transfers that never lead to the root. A scatter is that run
backwards, but on two levels HCCL gives it a split of its own.
"""

from collections.abc import Iterator
from typing import NamedTuple

from sim.slicing.plan import MAX_STEPS, Job, Overlap, Piece, Plan, PlanStep, steps_of
from sim.slicing.split import pair_axes, split


class RootedPiece(NamedTuple):
    """A piece on the lines whose coordinates differ from the root's on the levels in `lines`."""

    lines: int
    piece: Piece


def hccl_scatter(job: Job) -> list[PlanStep]:
    """HCCL's scatter on two levels. Like a reduce-scatter's, its steps relay first and deliver last."""
    slow, fast = (0, 1) if job.bandwidths[1] >= job.bandwidths[0] else (1, 0)
    sizes, rates = job.sizes, job.bandwidths
    axes = pair_axes(sizes[slow], sizes[fast], rates[slow], rates[fast], job.max_steps or MAX_STEPS)
    return [
        [
            Piece(level, 0b11 if relays else 1 << level, offset_bytes, size_bytes)
            for level, (offset_bytes, size_bytes, relays) in zip((slow, fast), cuts, strict=True)
        ]
        for cuts in zip(*split("scatter", axes, job.block_bytes, job.alignment_bytes), strict=True)
    ]


def backwards(plan: Plan) -> Plan:
    return [
        Overlap(stage.outer, stage.inner[::-1]) if isinstance(stage, Overlap) else stage
        for stage in plan[::-1]
    ]


class RootRoutes:
    """Which parts of a plan's pieces lie on the way between the root and a block's owner."""

    def __init__(self, plan: Plan, levels: int) -> None:
        pieces = [piece for step in steps_of(plan) for piece in step if piece.size_bytes]
        self._ranges: dict[tuple[int, int], list[tuple[int, int]]] = {}
        """By the class of the lines and the class of the piece: the byte ranges that pass there."""
        end_bytes = max((piece.offset_bytes + piece.size_bytes for piece in pieces), default=0)
        self._classes = range(1 << levels)
        for differs in reversed(self._classes):
            self._ranges[0, differs] = [(0, end_bytes)]
            for piece in (piece for piece in pieces if piece.differs == differs):
                bit = 1 << piece.level
                for lines, (_, _, offset_bytes, size_bytes) in self._parts(piece):
                    further = self._ranges.setdefault((lines | bit, differs ^ bit), [])
                    further.append((offset_bytes, offset_bytes + size_bytes))

    def of(self, step: PlanStep, level: int) -> list[RootedPiece]:
        return [part for piece in step if piece.level == level for part in self._parts(piece)]

    def _parts(self, piece: Piece) -> Iterator[RootedPiece]:
        start, end = piece.offset_bytes, piece.offset_bytes + piece.size_bytes
        for lines in self._classes:
            for low, high in _joined(self._ranges.get((lines, piece.differs), [])):
                if (size_bytes := min(high, end) - max(low, start)) > 0:
                    yield RootedPiece(
                        lines, piece._replace(offset_bytes=max(low, start), size_bytes=size_bytes)
                    )


def _joined(ranges: list[tuple[int, int]]) -> list[tuple[int, int]]:
    joined: list[tuple[int, int]] = []
    for low, high in sorted(ranges):
        joined.append((joined.pop()[0] if joined and joined[-1][1] == low else low, high))
    return joined

"""What a slicing policy is given, and the plan that it returns.

Seen from any rank, the blocks fall into classes by the set of levels on which their owner's coordinate
differs from the rank's own. A class is written as a bit mask: with three levels, 0b101 is the blocks whose
owners differ on levels 0 and 2, and 0 is the rank's own block. All ranks act alike, so a plan speaks of
classes only, and its size does not depend on the number of ranks.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from sim.cluster.device import Device

MAX_STEPS = 5
ALIGNMENT_BYTES = 512
"""HCCL's step cap and alignment."""


class Piece(NamedTuple):
    """The same byte range of every block of one class, crossing one level.

    In all-gather every rank receives it, from the peers for which these blocks are of the same class less
    `level`. In reduce-scatter every rank sends its partial sums of it to those peers.
    """

    level: int
    differs: int
    """The class. It includes `level`."""
    offset_bytes: int
    size_bytes: int


PlanStep = Sequence[Piece]
"""The levels that have a piece in a step, even an empty one, exchange side by side."""


class Overlap(NamedTuple):
    """One long step beside a run of short ones on other levels."""

    outer: PlanStep
    inner: Sequence[PlanStep]


Plan = Sequence[PlanStep | Overlap]
"""Stages in turn. Each sees only what finished before it began."""


class LevelsInTurn(tuple[PlanStep | Overlap, ...]):
    """The plan of `Job.in_turn`. The buffer can be laid out for it so that each transfer is one write."""

    __slots__ = ()


class Job(NamedTuple):
    """One loop of a collective. Only levels larger than 1 appear, innermost first."""

    op: str
    """`all_gather` or `reduce_scatter`. An all-reduce is one job of each."""
    block_bytes: int
    sizes: tuple[int, ...]
    bandwidths: tuple[float, ...]
    """The bandwidths per peer, in GB/s: exchanging v bytes with each peer of a level takes v over this."""
    latencies_us: tuple[float, ...]
    """The latency, in µs, of one exchange on each level."""
    max_steps: int | None = None
    """The scenario's step cap, if it gives one."""
    alignment_bytes: int = ALIGNMENT_BYTES
    """A multiple of `element_bytes`."""
    element_bytes: int = 1
    shares_port: tuple[bool, ...] = ()
    """Whether each level is reached by the same port as the level before it."""
    adds_in_link: tuple[bool, ...] = ()
    """Whether each level's template adds as data lands. If not, it needs scratch and the local engine."""
    alone: int | None = None
    """The level that overlaps no other, if there is one."""
    device: Device = Device.parse("ideal")
    time_us: Callable[[Plan], float] | None = None
    """The simulated time of a plan for this job, with the launch but without the copies."""

    def in_turn(self) -> Plan:
        """The levels one after another, as `hierarchical` takes them."""
        steps = [
            [
                Piece(level, differs, 0, self.block_bytes)
                for differs in self.classes
                if differs % (2 << level) == 1 << level
            ]
            for level in range(len(self.sizes))
        ]
        return LevelsInTurn(steps[::-1] if self.op == "all_gather" else steps)

    @property
    def classes(self) -> range:
        """Every class of foreign blocks."""
        return range(1, 1 << len(self.sizes))

    def align(self, size_bytes: float) -> int:
        """The size rounded down to the alignment."""
        return align(size_bytes, self.alignment_bytes)


Policy = Callable[[Job], Plan]


def align(size_bytes: float, alignment_bytes: int) -> int:
    return int(size_bytes) // alignment_bytes * alignment_bytes


@lru_cache(maxsize=256)
def class_sizes(sizes: tuple[int, ...]) -> tuple[int, ...]:
    """How many blocks each class has."""
    counts = [1]
    for size in sizes:
        counts += [count * (size - 1) for count in counts]
    return tuple(counts)


def steps_of(plan: Plan) -> Iterator[PlanStep]:
    """Every step of a plan, in the order in which they start."""
    for stage in plan:
        if isinstance(stage, Overlap):
            yield stage.outer
            yield from stage.inner
        else:
            yield stage


def level_loads(step: PlanStep, sizes: tuple[int, ...]) -> dict[int, tuple[int, int]]:
    """For each level in a step, what a rank exchanges with one peer: bytes, and non-empty pieces."""
    counts = class_sizes(sizes)
    loads: dict[int, tuple[int, int]] = {}
    for level, differs, _, size_bytes in step:
        blocks = counts[differs ^ 1 << level] if size_bytes else 0
        total_bytes, pieces = loads.get(level, (0, 0))
        loads[level] = total_bytes + blocks * size_bytes, pieces + blocks
    return loads


def list_bytes(plan: Plan, sizes: tuple[int, ...]) -> list[list[int]]:
    """For each level and each of its steps, the bytes that a rank exchanges with one peer."""
    by_level: list[list[int]] = [[] for _ in sizes]
    for step in steps_of(plan):
        for level, (total_bytes, _) in level_loads(step, sizes).items():
            by_level[level].append(total_bytes)
    return by_level


def clip(piece: Piece, block_bytes: int) -> Piece:
    """What is left of a piece in a block shorter than the one that it was planned for."""
    level, differs, offset_bytes, size_bytes = piece
    offset_bytes = min(offset_bytes, block_bytes)
    return Piece(level, differs, offset_bytes, min(size_bytes, block_bytes - offset_bytes))


def without_empties(plan: Plan) -> Plan:
    """The plan without the pieces, and hence the exchanges, that move nothing."""

    def filled(steps: Sequence[PlanStep]) -> list[PlanStep]:
        return [kept for step in steps if (kept := [piece for piece in step if piece.size_bytes])]

    stages: list[PlanStep | Overlap] = []
    for stage in plan:
        outer, inner = stage if isinstance(stage, Overlap) else ((), [stage])
        long, short = filled([outer]), filled(inner)
        stages += [Overlap(long[0], short)] if long and short else long + short
    return stages

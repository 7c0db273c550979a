"""Proves a plan right on classes of blocks, hence for any number of ranks."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import combinations
from operator import index
from typing import Any, NamedTuple

from sim.base.errors import VerificationError, quoted
from sim.slicing.plan import Job, Overlap, Piece, Plan, PlanStep

MAX_PIECES = 100_000


class _Timed(NamedTuple):
    """A piece that moves during the ticks from `start` up to `end`."""

    low: int
    high: int
    start: int
    end: int
    level: int
    step: str


def checked(plan: object, job: Job) -> Plan:
    """A copy of what a policy returned, once it is known to perform the job. Raises `VerificationError`."""
    copy = _Reader(job).plan(plan)
    by_class: dict[int, list[_Timed]] = defaultdict(list)
    for step, name, start, end in _timeline(copy):
        if job.op == "reduce_scatter":  # It is an all-gather run backwards.
            start, end = -end, -start
        for level, differs, offset_bytes, size_bytes in step:
            if size_bytes:
                by_class[differs].append(
                    _Timed(offset_bytes, offset_bytes + size_bytes, start, end, level, name)
                )
    for differs in job.classes:
        by_class[differs].sort()
        _check_moved_once(job, differs, by_class[differs])
    for differs in job.classes:
        _check_order(job, differs, by_class)
    if job.op == "reduce_scatter":
        for differs in (0, *job.classes):
            _check_additions_apart(job, differs, by_class)
    return copy


def _timeline(plan: Plan) -> Iterator[tuple[PlanStep, str, int, int]]:
    tick = 0
    for number, stage in enumerate(plan):
        outer, inner = stage if isinstance(stage, Overlap) else (stage, ())
        end = tick + max(len(inner), 1)
        yield outer, f"step {number}", tick, end
        for offset, step in enumerate(inner):
            yield step, f"step {number}.{offset}", tick + offset, tick + offset + 1
        tick = end


def _bytes(job: Job, differs: int, low: int, high: int) -> str:
    """A range of a class, shown by the first such block of rank 0."""
    block = sum(math.prod(job.sizes[:level]) for level in range(len(job.sizes)) if differs >> level & 1)
    return f"bytes {low} to {high} of block {block} (class {differs:#0{len(job.sizes) + 2}b})"


def _check_moved_once(job: Job, differs: int, pieces: list[_Timed]) -> None:
    verb = "receives" if job.op == "all_gather" else "sends"
    reached, last_step = 0, ""
    for piece in [*pieces, _Timed(job.block_bytes, job.block_bytes, 0, 0, 0, "")]:
        if piece.low > reached:
            raise VerificationError(f"in no step rank 0 {verb} {_bytes(job, differs, reached, piece.low)}")
        if piece.low < reached:
            twice = _bytes(job, differs, piece.low, min(reached, piece.high))
            raise VerificationError(f"{piece.step}: rank 0 {verb} {twice}, as it does in {last_step}")
        reached, last_step = piece.high, piece.step


def _overlaps(piece: _Timed, tiling: list[_Timed]) -> Iterator[tuple[_Timed, int, int]]:
    """The pieces of a whole class that share bytes with this one, and the range shared."""
    at = bisect_right(tiling, piece.low, key=lambda other: other.high)
    while at < len(tiling) and tiling[at].low < piece.high:
        yield tiling[at], max(piece.low, tiling[at].low), min(piece.high, tiling[at].high)
        at += 1


def _check_order(job: Job, differs: int, by_class: dict[int, list[_Timed]]) -> None:
    for piece in by_class[differs]:
        nearer = differs ^ 1 << piece.level
        for other, low, high in _overlaps(piece, by_class[nearer]):
            if other.end <= piece.start:
                continue
            shared = _bytes(job, nearer, low, high)
            if job.op == "all_gather":
                message = f"{piece.step}: rank 0 sends {shared}, which it holds only after {other.step}"
            else:
                message = f"{other.step}: rank 0 sends {shared}, which it has summed only after {piece.step}"
            raise VerificationError(message)


def _check_additions_apart(job: Job, differs: int, by_class: dict[int, list[_Timed]]) -> None:
    levels = [level for level in range(len(job.sizes)) if not differs >> level & 1]
    for one, another in combinations(levels, 2):
        for piece in by_class[differs | 1 << one]:
            for other, low, high in _overlaps(piece, by_class[differs | 1 << another]):
                at_once = piece.start < other.end and other.start < piece.end
                if at_once and (piece.level, other.level) == (one, another):
                    shared = _bytes(job, differs, low, high)
                    raise VerificationError(
                        f"{piece.step}: on rank 0 levels {one} and {another} add into {shared} at once"
                    )


class _Reader:
    """Copies a plan from code that may return anything."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._entries = 0

    def plan(self, stages: object) -> Plan:
        copy: list[PlanStep | Overlap] = []
        for number, stage in enumerate(self._each(stages, "a plan is a list of steps")):
            name = f"step {number}"
            if not isinstance(stage, Overlap):
                copy.append(self._step(stage, name))
                continue
            outer = self._step(stage.outer, name)
            steps = enumerate(self._each(stage.inner, f"{name}: `inner` is a list of steps"))
            inner = [self._step(step, f"{name}.{offset}") for offset, step in steps]
            both = {piece.level for piece in outer} & {piece.level for step in inner for piece in step}
            if both:
                raise VerificationError(f"{name}: level {min(both)} is in the outer step and in an inner one")
            copy.append(Overlap(outer, inner))
        return copy

    def _each(self, entries: object, rule: str) -> Iterator[Any]:
        if isinstance(entries, Piece | str) or not isinstance(entries, Iterable):
            raise VerificationError(f"{rule}, got {quoted(entries)}")
        for entry in entries:
            self._entries += 1
            if self._entries > MAX_PIECES:
                raise VerificationError(f"the plan is past the limit of {MAX_PIECES:,} steps and pieces")
            yield entry

    def _step(self, step: object, name: str) -> PlanStep:
        return [self._piece(piece, name) for piece in self._each(step, f"{name}: a step is a list of pieces")]

    def _piece(self, fields: Any, name: str) -> Piece:
        try:
            piece = Piece(*map(index, fields))
        except TypeError:
            raise VerificationError(f"{name}: a Piece has four integers, got {quoted(fields)}") from None
        level, differs, offset_bytes, size_bytes = piece
        if not 0 <= level < len(self._job.sizes):
            fault = f"the levels are 0 to {len(self._job.sizes) - 1}"
        elif differs not in self._job.classes or not differs >> level & 1:
            fault = f"`differs` must be from 1 to {self._job.classes[-1]}, with bit {level} set"
        elif min(offset_bytes, size_bytes) < 0 or offset_bytes + size_bytes > self._job.block_bytes:
            fault = f"the bytes must lie within the block's {self._job.block_bytes}"
        elif size_bytes and offset_bytes % self._job.element_bytes:
            fault = f"the offset lies inside an element of {self._job.element_bytes} bytes; use `job.align`"
        else:
            return piece
        raise VerificationError(f"{name}: in {piece}, {fault}")

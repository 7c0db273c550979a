"""Flat plans, in which any level may carry any class in any step, balanced by a linear program.

In an all-gather a byte spreads along a tree. Whoever holds it has a duty: the levels on which it has yet to
send it. With each send it hands on a duty too, either for all the levels that are left, or for none of them,
which suits the fastest level: it can then work while the others are still on their way. The program is a
flow of such duties through the steps. There are at most 3^L of them, whatever the number of ranks.

A reduce-scatter is the same tree run backwards. There a rank deals with a byte on one level at a time, so
that two levels never add into it at once.
"""

from collections import defaultdict
from functools import lru_cache
from math import prod
from random import Random
from typing import NamedTuple

import numpy as np

from sim.slicing.plan import Job, Piece, Plan, class_sizes

_MAX_LEVELS_WITH_EARLY_SENDS = 4
_MAX_SIMPLEX_MOVES = 500  # Beyond that the interior-point method is faster, at times five-fold.
_MAX_ITERATIONS = 5000
_NEGLIGIBLE = 1e-9
_TIE_COST, _STEP_COST = 0.1, 1e4

Span = tuple[int, float, float]
"""A class, and a range of its blocks as shares of their size."""


class FlatPolicy:
    """An all-gather's steps as shares of a block, hence a policy for any size. It emits nothing empty."""

    def __init__(self, steps: list[list[tuple[int, Span]]]) -> None:
        self._steps = steps
        self._edges = {edge for step in steps for _, (_, low, high) in step for edge in (low, high)}

    def __call__(self, job: Job) -> Plan:
        block_bytes, half = job.block_bytes, job.alignment_bytes / 2
        at = {edge: min(job.align(edge * block_bytes + half), block_bytes) for edge in self._edges}
        at[1.0] = block_bytes
        steps = [
            [Piece(level, differs, at[a], at[b] - at[a]) for level, (differs, a, b) in step if at[b] > at[a]]
            for step in self._steps
        ]
        return [step for step in (steps if job.op == "all_gather" else reversed(steps)) if step]


class Balance(NamedTuple):
    policy: FlatPolicy
    wire_time: float
    """The time for a block of size 1, without latency, in the inverse unit of the bandwidths."""


class _Duty(NamedTuple):
    """From `step` on, send on each of the levels `ahead`. The receivers must cover the levels `skipped`."""

    step: int
    ahead: int
    skipped: int


class _Move(NamedTuple):
    """A way to get on with a duty: send on a level, or wait."""

    duty: _Duty
    level: int | None
    kept: _Duty
    handed_on: _Duty


@lru_cache(maxsize=256)
def in_turn(order: tuple[int, ...]) -> FlatPolicy:
    """The levels one after another, in this order for an all-gather and in reverse for a reduce-scatter."""
    held, steps = [0], []
    for level in order:
        arriving = [differs | 1 << level for differs in held]
        steps.append([(level, (differs, 0.0, 1.0)) for differs in arriving])
        held += arriving
    return FlatPolicy(steps)


@lru_cache(maxsize=2048)
def balance(
    op: str, sizes: tuple[int, ...], bandwidths: tuple[float, ...], steps: int, alone: int | None = None
) -> Balance | None:
    """The flat plan of at most `steps` steps that ends soonest; None if the solver gives up.

    A step lasts as long as its busiest level. The level `alone`, if any, does not overlap the others.
    """
    moves = _moves(op, bandwidths, steps)
    solution = _solve(moves, sizes, bandwidths, steps, alone)
    return solution and Balance(_lay_out(moves, solution[0], sizes, steps), solution[1])


def _moves(op: str, bandwidths: tuple[float, ...], steps: int) -> list[_Move]:
    """Every move that leaves time to finish. The first duty is the owner's."""
    levels = sorted(range(len(bandwidths)), key=bandwidths.__getitem__)
    pause = 0 if op == "all_gather" else 1

    def is_in_time(duty: _Duty) -> bool:
        return not duty.ahead or duty.step + (duty.ahead | duty.skipped).bit_count() <= steps

    duties = [_Duty(0, (1 << len(levels)) - 1, 0)]
    seen, moves = set(duties), []
    for duty in duties:
        step, ahead, skipped = duty
        ways = [_Move(duty, None, _Duty(step + 1, ahead, skipped), _Duty(step, 0, 0))]
        for level in (level for level in levels if ahead >> level & 1):
            rest = ahead ^ 1 << level
            ways.append(
                _Move(duty, level, _Duty(step + pause, rest, skipped), _Duty(step + 1, rest | skipped, 0))
            )
            fastest = level
        if rest and len(levels) <= _MAX_LEVELS_WITH_EARLY_SENDS:
            kept = _Duty(step + pause, rest, skipped | 1 << fastest)
            ways.append(_Move(duty, fastest, kept, _Duty(step + 1, skipped, 0)))
        for move in ways:
            if is_in_time(move.kept) and is_in_time(move.handed_on):
                moves.append(move)
                for later in move.kept, move.handed_on:
                    if later.ahead and later not in seen:
                        seen.add(later)
                        duties.append(later)
    return moves


def _solve(
    moves: list[_Move], sizes: tuple[int, ...], bandwidths: tuple[float, ...], steps: int, alone: int | None
) -> tuple[list[float], float] | None:
    """How many blocks take each move, and the total time. The last unknowns are the steps' durations."""
    from scipy.optimize import linprog
    from scipy.sparse import coo_array

    levels = range(len(sizes))
    # Scaled so that the solver's tolerances suit any rates and any number of ranks.
    unit_time = max(
        prod(sizes) / sum(rate * (size - 1) for size, rate in zip(sizes, bandwidths, strict=True)),
        1 / max(bandwidths),
    )
    busy_rows = steps * len(sizes)
    rows = {duty: busy_rows + row for row, duty in enumerate(dict.fromkeys(move.duty for move in moves))}
    entries = [(row, len(moves) + row // len(sizes), -1.0) for row in range(busy_rows)]
    for column, (duty, level, kept, handed_on) in enumerate(moves):
        entries.append((rows[duty], column, 1.0))
        if kept.ahead:
            entries.append((rows[kept], column, -1.0))
        if level is not None:
            time = min(1 / bandwidths[level] / unit_time, 1 / _NEGLIGIBLE)
            delayed = levels if level == alone else [level]
            entries += [(duty.step * len(sizes) + other, column, time) for other in delayed]
            if handed_on.ahead:
                entries.append((rows[handed_on], column, 1.0 - sizes[level]))
    at_rows, at_columns, values = map(np.array, zip(*entries, strict=True))
    # In the program a flow is a share of the blocks that can have its duty, so that all are of one scale.
    blocks = {
        duty: prod(sizes[i] for i in levels if not (duty.ahead | duty.skipped) >> i & 1) for duty in rows
    }
    row_scales = np.array([1] * busy_rows + [*blocks.values()], dtype=np.float64)
    scales = np.array([blocks[move.duty] for move in moves] + [1] * steps, dtype=np.float64)
    matrix = coo_array((values * scales[at_columns] / row_scales[at_rows], (at_rows, at_columns))).tocsr()
    # Many plans are equally fast. A slight, different cost on each move leaves only one that is best, so
    # that any solver finds the same.
    tie_breakers = Random(0)
    costs = [tie_breakers.random() * _TIE_COST for _ in moves] + [_STEP_COST] * steps
    result = linprog(  # type: ignore[call-overload]  # The stubs lack sparse matrices.
        costs,
        A_ub=matrix[:busy_rows],
        b_ub=np.zeros(busy_rows),
        A_eq=matrix[busy_rows:],
        b_eq=np.eye(1, len(rows))[0],  # One block enters, as the owner's duty.
        method="highs-ds" if len(moves) <= _MAX_SIMPLEX_MOVES else "highs-ipm",
        options={
            "maxiter": _MAX_ITERATIONS,
            "dual_feasibility_tolerance": 1e-9,
            "primal_feasibility_tolerance": 1e-9,
        },
    )
    if not result.success or result.x is None:
        return None
    shares = np.where(result.x > _NEGLIGIBLE, result.x, 0.0)
    return (shares * scales)[: len(moves)].tolist(), float(shares[len(moves) :].sum()) * unit_time


def _lay_out(moves: list[_Move], flows: list[float], sizes: tuple[int, ...], steps: int) -> FlatPolicy:
    """Follow the flow with real ranges of the block, sharing out those of each duty among its moves."""
    ways: dict[_Duty, list[tuple[_Move, float]]] = defaultdict(list)
    for move, flow in zip(moves, flows, strict=True):
        ways[move.duty].append((move, flow))
    held: dict[_Duty, list[Span]] = defaultdict(list, {moves[0].duty: [(0, 0.0, 1.0)]})
    sent: list[dict[int, list[Span]]] = [defaultdict(list) for _ in range(steps)]
    for duty in sorted(ways, key=lambda duty: (duty.step, -duty.ahead.bit_count())):
        if duty not in held:
            continue
        # If rounding left a sliver where nothing flows, any move will do for it.
        taken = [way for way in ways[duty] if way[1] > _NEGLIGIBLE] or [(ways[duty][-1][0], 1.0)]
        portions = _share_out(_merged(held[duty]), [flow for _, flow in taken], class_sizes(sizes))
        for (move, _), spans in zip(taken, portions, strict=True):
            held[move.kept] += spans
            if move.level is not None:
                arriving = [(differs | 1 << move.level, low, high) for differs, low, high in spans]
                sent[duty.step][move.level] += arriving
                held[move.handed_on] += arriving
    return FlatPolicy(
        [[(level, span) for level in sorted(step) for span in _merged(step[level])] for step in sent]
    )


def _merged(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for differs, low, high in sorted(spans):
        if merged and merged[-1][0] == differs and merged[-1][2] == low:
            low = merged.pop()[1]
        merged.append((differs, low, high))
    return merged


def _share_out(spans: list[Span], shares: list[float], blocks_in_class: tuple[int, ...]) -> list[list[Span]]:
    """Cut the spans into portions whose volumes are in proportion to the shares."""
    scale = sum(blocks_in_class[differs] * (high - low) for differs, low, high in spans) / sum(shares)
    left, portions = spans[::-1], []
    for share in shares[:-1]:
        portion, wanted = [], share * scale
        while left and wanted > _NEGLIGIBLE * blocks_in_class[left[-1][0]]:
            differs, low, high = left.pop()
            cut = low + wanted / blocks_in_class[differs]
            if cut < high - _NEGLIGIBLE:
                left.append((differs, cut, high))
                high = cut
            portion.append((differs, low, high))
            wanted -= blocks_in_class[differs] * (high - low)
        portions.append(portion)
    return [*portions, left]

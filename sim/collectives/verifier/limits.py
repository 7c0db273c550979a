"""Refuse a schedule that is too large to replay, before the replay begins."""

from functools import partial
from math import ceil, prod

from sim.base.errors import refuse_past_limit
from sim.collectives.algorithms.omnipipe.builder import SlicedSchedule
from sim.collectives.patterns import InSwitch, Pairs, Periodic
from sim.collectives.schedule import Exchange, Schedule, Step, fold
from sim.slicing.plan import steps_of

MAX_VERIFIED_RANKS = 1024
MAX_PIECES = 1 << 26
"""The most pieces in one loop. Each takes eight bytes."""
MAX_SEGMENTS = 1 << 28
"""The most segments over all ranks and blocks. Each takes two bytes."""
_REMEDY = "verify the same algorithm on smaller levels"


def check_limits(schedule: Schedule) -> None:
    ranks = schedule.shape.ranks
    refuse_past_limit(ranks, MAX_VERIFIED_RANKS, "ranks to verify", _REMEDY)
    for loop in schedule.loops:
        count = fold(loop.body, partial(_pieces, schedule.shape.sizes))
        refuse_past_limit(count, MAX_PIECES, "pieces to verify in one loop", _REMEDY)
    for plans in schedule.plans if isinstance(schedule, SlicedSchedule) else ():
        pieces = (piece for plan in plans.values() for step in steps_of(plan) for piece in step)
        check_segments(ranks, len({piece.offset_bytes for piece in pieces if piece.size_bytes}))


def check_segments(ranks: int, per_block: int) -> None:
    refuse_past_limit(ranks * ranks * per_block, MAX_SEGMENTS, "segments of data to verify", _REMEDY)


def _pieces(sizes: tuple[int, ...], step: Step) -> int:
    if not isinstance(step, Exchange):
        return 0
    n = prod(sizes[step.axes.start : step.axes.stop])
    pattern = step.pattern
    if isinstance(pattern, InSwitch):
        transfers = n * (n - 1) * (1 + step.copies_back)
    else:
        period = n if isinstance(pattern, Pairs) else pattern.period if isinstance(pattern, Periodic) else 1
        transfers = len(pattern.transfers(n, period)[0]) * n // period
    return ceil(prod(sizes) // n * transfers * step.pieces * step.filled)

"""What is too large to replay, found before any replay begins."""

from math import prod

from sim.base.errors import InputError
from sim.collectives.omnipipe_run import SlicedSchedule
from sim.collectives.patterns import Pairs
from sim.collectives.schedule import Exchange, Local, Node, Repeat, Schedule
from sim.slicing.plan import steps_of

MAX_VERIFIED_RANKS = 1024
MAX_PIECES = 1 << 26
"""In one loop. Each takes eight bytes."""
MAX_SEGMENTS = 1 << 28
"""Over all ranks and blocks. Each takes two bytes."""


def check_limits(schedule: Schedule) -> None:
    ranks = schedule.shape.ranks
    _check("the group has {:,} ranks", ranks, MAX_VERIFIED_RANKS)
    for loop in schedule.loops:
        _check("a loop moves {:,} pieces", _pieces(loop.body, schedule.shape.sizes), MAX_PIECES)
    for plans in schedule.plans if isinstance(schedule, SlicedSchedule) else ():
        pieces = (piece for plan in plans.values() for step in steps_of(plan) for piece in step)
        check_segments(ranks, len({piece.offset_bytes for piece in pieces if piece.size_bytes}))


def check_segments(ranks: int, per_block: int) -> None:
    _check("the schedule cuts the ranks' data into {:,} segments", ranks * ranks * per_block, MAX_SEGMENTS)


def _pieces(node: Node, sizes: tuple[int, ...]) -> int:
    if isinstance(node, Exchange):
        n = prod(sizes[node.axes.start : node.axes.stop])
        transfers = len(node.pattern.transfers(n, 1)[0]) * (1 if isinstance(node.pattern, Pairs) else n)
        return prod(sizes) // n * transfers * node.pieces
    if isinstance(node, Repeat):
        return node.count * _pieces(node.body, sizes)
    return 0 if isinstance(node, Local) else sum(_pieces(part, sizes) for part in node.parts)


def _check(story: str, count: int, limit: int) -> None:
    if count > limit:
        raise InputError(
            f"{story.format(count)}, past the verifier's limit of {limit:,}; "
            "verify the same algorithm on smaller levels"
        )

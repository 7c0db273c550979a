"""Checks that the branches of a fork keep out of each other's bytes."""

from collections.abc import Sequence
from itertools import permutations

import numpy as np

from sim.collectives.verifier.record import Cells, Layout, Record, first_true

Touches = dict[tuple[int, int, int, str], list[tuple[Record, Cells]]]
"""By block size, start, end and kind of access: the cells that each step touches."""

_READ, _WRITE, _ADD_AFTER_JOIN = "read", "write", "add after the join"


def check_races(branches: Sequence[Sequence[Record]], layout: Layout) -> None:
    """Branches share a byte only if both just read it, or both leave their additions to it for later."""
    changer = np.zeros(layout.ranks * len(layout.block_bytes), dtype=np.int32)
    for one, other in permutations(map(_touches, branches), 2):
        for (whole, start, end, access), ours in one.items():
            conflicts = [
                (max(start, low), min(end, high), record, cells)
                for (size, low, high, kind), theirs in other.items()
                if size == whole and low < end and start < high and (access == _WRITE or kind != access)
                for record, cells in theirs
            ]
            if access == _READ or not conflicts:
                continue
            for number, (_, cells) in enumerate(ours, 1):
                changer[cells] = number
            for low, high, record, cells in conflicts:
                if (at := first_true(changer[cells] > 0)) is not None:
                    message_template = (
                        f"touches {{}}, which change beside it in {ours[changer[cells[at]] - 1][0].where}"
                    )
                    raise layout.fault(record.where, cells[at], low, high, message_template)
            for _, cells in ours:
                changer[cells] = 0


def _touches(branch: Sequence[Record]) -> Touches:
    touches: Touches = {}
    for record in branch:
        at_source = _WRITE if record.hands_over else _READ
        at_target = _ADD_AFTER_JOIN if record.adds_after_join else _WRITE
        for whole, start, end, sources, targets in record.batches:
            touches.setdefault((whole, start, end, at_source), []).append((record, sources))
            touches.setdefault((whole, start, end, at_target), []).append((record, targets))
    return touches

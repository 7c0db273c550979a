"""What one loop of a schedule moves, step by step, in the compact form that the checks work on."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sim.base.errors import VerificationError
from sim.base.types import Ints
from sim.collectives.schedule import Moves

Cells = NDArray[np.int32]
"""A cell is one rank's room for one block, numbered rank × blocks + block."""


class Batch(NamedTuple):
    """The pieces of a step that cover the same bytes of blocks of the same size."""

    block_bytes: int
    start_bytes: int
    end_bytes: int
    sources: Cells
    targets: Cells


class Record(NamedTuple):
    """One exchange. `where` names it in messages."""

    where: str
    adds: bool
    hands_over: bool
    adds_after_join: bool
    batches: list[Batch]


@dataclass(frozen=True)
class Layout:
    """The ranks and blocks of a loop. Messages count bytes from the start of the whole block."""

    ranks: int
    block_bytes: Ints
    start_bytes: int

    def fault(
        self, where: str, cell: int, start_bytes: int, end_bytes: int, message_template: str
    ) -> VerificationError:
        """An error about a cell; `{}` in the message_template stands for the bytes."""
        rank, block = divmod(int(cell), len(self.block_bytes))
        piece = f"bytes {self.start_bytes + start_bytes} to {self.start_bytes + end_bytes} of block {block}"
        return VerificationError(f"{where}: rank {rank} {message_template.replace('{}', piece, 1)}")

    def batches(self, moves: Moves) -> Iterator[Batch]:
        if not len(moves.block):
            return
        keys = (moves.size_bytes, moves.offset_bytes, self.block_bytes[moves.block])
        order = np.lexsort(keys)
        sizes, offsets, wholes = (key[order] for key in keys)
        changes = (sizes[1:] != sizes[:-1]) | (offsets[1:] != offsets[:-1]) | (wholes[1:] != wholes[:-1])
        sources, targets = (
            (rank * len(self.block_bytes) + moves.block).astype(np.int32)[order] for rank in moves[:2]
        )
        for first, after in pairwise([0, *(np.flatnonzero(changes) + 1).tolist(), len(order)]):
            start = int(offsets[first])
            end = start + int(sizes[first])
            yield Batch(int(wholes[first]), start, end, sources[first:after], targets[first:after])


def first_true(flags: NDArray[np.bool_]) -> int | None:
    """The flat index of the first flag that is set, if any is."""
    return int(flags.argmax()) if flags.any() else None

"""Replay of all-to-all and send/receive, where a block travels whole and is in one place at a time."""

import numpy as np

from sim.collectives.request import block_ends
from sim.collectives.schedule import Moves, Request
from sim.collectives.verifier.record import Layout, first_true


class Parcels:
    def __init__(self, request: Request, layout: Layout) -> None:
        self.layout = layout
        senders, self.receivers = block_ends(request, layout.ranks)
        self.holders = senders.copy()

    def apply(self, moves: Moves, adds: bool, where: str) -> None:
        source, target, block, offset_bytes, size_bytes = moves
        holders = self.holders[block]
        self.holders[block] = numbers = np.arange(len(block))
        faults = {
            "has {} added to other data": np.full(len(block), adds),
            "sends only {}, a part of it": size_bytes != self.layout.block_bytes[block],
            "sends {}, which it does not hold": holders != source,
            "gives {} away twice": self.holders[block] != numbers,
            "sends on {}, which had arrived": holders == self.receivers[block],
        }
        for story, flags in faults.items():
            if (at := first_true(flags)) is not None:
                cell = source[at] * len(self.holders) + block[at]
                raise self.layout.fault(
                    where, cell, offset_bytes[at], offset_bytes[at] + size_bytes[at], story
                )
        self.holders[block] = target

    def require(self, where: str) -> None:
        sizes = self.layout.block_bytes
        if (block := first_true((self.holders != self.receivers) & (sizes > 0))) is not None:
            raise self.layout.fault(
                where, self.receivers[block] * len(sizes) + block, 0, sizes[block], "lacks {}"
            )

"""Check that no rank leaves a barrier before every rank has entered it."""

from math import prod

import numpy as np
from numpy.typing import NDArray

from sim.base.errors import VerificationError
from sim.collectives.patterns import InSwitch
from sim.collectives.schedule import Exchange, Fork, Node, Repeat, Schedule, Serial
from sim.collectives.verifier.record import first_true

Heard = NDArray[np.uint8]
"""A row for each rank, with a bit for every rank that it has heard from, directly or through others."""


def check_barrier(schedule: Schedule) -> None:
    ranks = schedule.shape.ranks
    heard = _after(schedule.tree, np.packbits(np.eye(ranks, dtype=bool), axis=1), schedule.shape.sizes)
    if (at := first_true(np.unpackbits(heard, axis=1, count=ranks) == 0)) is not None:
        rank, other = divmod(at, ranks)
        raise VerificationError(f"after the last step: rank {rank} has not heard from rank {other}")


def _after(node: Node, heard: Heard, sizes: tuple[int, ...]) -> Heard:
    if isinstance(node, Fork):
        joined: Heard = np.bitwise_or.reduce([heard, *(_after(part, heard, sizes) for part in node.parts)])
        return joined
    if isinstance(node, Serial | Repeat):
        for part in node.parts if isinstance(node, Serial) else [node.body] * node.count:
            heard = _after(part, heard, sizes)
    elif isinstance(node, Exchange):
        stride, n = prod(sizes[: node.axes.start]), prod(sizes[node.axes.start : node.axes.stop])
        before = heard.reshape(-1, n, stride, heard.shape[1]).swapaxes(0, 1)
        after = before.copy()
        if isinstance(node.pattern, InSwitch):
            after |= np.bitwise_or.reduce(before)
        else:
            sources, targets = node.pattern.transfers(n, n)
            np.bitwise_or.at(after, targets, before[sources])
        heard = after.swapaxes(0, 1).reshape(heard.shape)
    return heard

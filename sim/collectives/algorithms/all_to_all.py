"""All-to-all and send/receive, where every block has one sender and one receiver."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from sim.base.errors import InputError
from sim.base.types import Ints
from sim.collectives.algorithm import Algorithm
from sim.collectives.patterns import AllPairs, Pairs, Pattern, Shift
from sim.collectives.request import block_ends, true_block_bytes
from sim.collectives.schedule import Exchange, Moves, Node, Replay, Request, Serial
from sim.collectives.templates.rounds import check_steps
from sim.collectives.templates.template import Line, doubling
from sim.groups.shape import Shape


class Hop(NamedTuple):
    """One all-to-all step on a line. A block's offset is how far its receiver is ahead of its sender."""

    pattern: Pattern
    offset_count: int
    """How many offsets a transfer carries."""
    offsets: Callable[[], tuple[Ints, Ints | int, Ints | int]]
    """The offsets that move, how far each has come, and how far it goes now."""


def _at_once(n: int) -> list[Hop]:
    return [Hop(AllPairs(), 1, lambda: (np.arange(1, n), 0, np.arange(1, n)))]


def _in_turn(n: int) -> list[Hop]:
    def offsets(distance: int) -> tuple[Ints, int, int]:
        return np.array([distance]), 0, distance

    check_steps(n - 1, f"pairwise on {n:,} ranks")
    return [Hop(Shift((distance,)), 1, partial(offsets, distance)) for distance in range(1, n)]


def _round_the_ring(n: int) -> list[Hop]:
    def offsets(step: int) -> tuple[Ints, int, int]:
        return np.arange(step + 1, n), step, 1

    check_steps(n - 1, f"all_to_all round a ring of {n:,}")
    return [Hop(Shift((1,)), n - 1 - step, partial(offsets, step)) for step in range(n - 1)]


def _bit_by_bit(n: int) -> list[Hop]:
    """Bruck's algorithm: a block takes the steps whose distances add up to its offset."""

    def offsets(distance: int) -> tuple[Ints, Ints, int]:
        moving = np.flatnonzero(np.arange(n) & distance)
        return moving, moving % distance, distance

    return [
        Hop(Shift((d,)), n // (2 * d) * d + max(n % (2 * d) - d, 0), partial(offsets, d)) for d in doubling(n)
    ]


ALL_TO_ALL = {
    "mesh": _at_once,
    "pairwise": _in_turn,
    "ring": _round_the_ring,
    "nhr": _bit_by_bit,
    "nb": _bit_by_bit,
}
DIRECT = ("mesh", "pairwise")


def all_to_all(
    request: Request, shape: Shape, lines: Sequence[Line], start_bytes: int, block_bytes: int
) -> Node:
    """The steps of one loop. Each line, innermost first, brings every block to its receiver's position."""
    ranks = shape.ranks
    choices = DIRECT if request.peer_bytes else ALL_TO_ALL
    table = None
    if request.peer_bytes:
        left_bytes = true_block_bytes(request, ranks) - start_bytes
        table = np.clip(left_bytes, 0, block_bytes).reshape(ranks, ranks).astype(np.float64)
    steps: list[Node] = []
    for template, axes, n, name in lines:
        if template.name not in choices:
            kind = "an all_to_all with sizes per peer" if request.peer_bytes else "an all_to_all"
            raise InputError(
                f"{template.name} cannot run {kind}; choose from {', '.join(choices)}", key="algorithm"
            )
        label = f"{name} all_to_all ({template.name})"
        for hop in ALL_TO_ALL[template.name](n):
            blocks = hop.offset_count * (ranks // n)
            size = blocks * block_bytes if table is None else table[hop.pattern.transfers(n, n)]
            moves = partial(_moves, hop, axes)
            steps.append(Exchange(axes, hop.pattern, size, 1, False, moves, label, True, pieces=blocks))
    return Serial(steps)


def _moves(hop: Hop, axes: range, replay: Replay) -> Moves:
    inner, n, ranks = (
        prod(replay.sizes[: axes.start]),
        prod(replay.sizes[axes.start : axes.stop]),
        prod(replay.sizes),
    )
    offsets, come, going = np.broadcast_arrays(*hop.offsets())
    offset, place, from_inner, to_inner, from_outer, to_outer = np.ix_(
        range(len(offsets)), range(n), range(inner), range(inner), *[range(0, ranks, inner * n)] * 2
    )
    sender = from_inner + inner * place + from_outer
    receiver = to_inner + inner * ((place + offsets[offset]) % n) + to_outer
    source, target = (
        to_inner + inner * ((place + far[offset]) % n) + from_outer for far in (come, come + going)
    )
    source, target, block = (
        a.ravel() for a in np.broadcast_arrays(source, target, sender * ranks + receiver)
    )
    return Moves(source, target, block, 0 * block, replay.block_bytes[block])


def why_not_sent(algorithm: Algorithm, request: Request) -> str | None:
    """A `send_recv` is one direct step, so `levels` may name only templates that send straight to a peer."""
    if request.op != "send_recv" or not algorithm.levels:
        return None
    # Without `pairs` every rank sends to the next, which is a ring's step too.
    choices = DIRECT if request.pairs else (*DIRECT, "ring")
    if others := [name for name in algorithm.templates if name not in choices]:
        return f"it is one direct step, which {others[0]} cannot change; drop `levels` for it"
    return None


def send_recv(request: Request, shape: Shape, start_bytes: int, block_bytes: int) -> Node:
    """The one step of a loop, straight from each sender to its receiver."""

    def moves(replay: Replay) -> Moves:
        block = np.arange(len(replay.block_bytes))
        return Moves(*block_ends(request, shape.ranks), block, 0 * block, replay.block_bytes)

    pattern = Pairs(*block_ends(request, shape.ranks)) if request.pairs else Shift((1,))
    return Exchange(range(len(shape.axes)), pattern, block_bytes, 1, False, moves, "send_recv", True)


def send_recv_peers(request: Request, ranks: int) -> int:
    """The greatest number of peers that one rank has."""
    if not request.pairs:
        return min(ranks - 1, 2)
    if ranks == 2:  # A pipeline's sends.
        return 1
    return int(np.bincount(np.unique(np.sort(request.pairs), axis=0).ravel()).max())

"""Checks that the pieces of an exchange are the ones that the engine times."""

from math import prod

import numpy as np
from numpy.typing import NDArray

from sim.base.errors import VerificationError
from sim.base.types import Floats, Ints
from sim.collectives.patterns import InSwitch, Periodic
from sim.collectives.schedule import Exchange, Moves, Replay
from sim.collectives.templates import TEMPLATES
from sim.collectives.templates.detour import SWITCH_LEVEL
from sim.collectives.verifier.record import Layout, first_true
from sim.groups.shape import Shape

_ROUNDINGS = 2
"""How often a piece of a fractional exchange can have been rounded: as a block, and as a cut."""


def checked_moves(exchange: Exchange, replay: Replay, layout: Layout, where: str) -> Moves:
    """The exchange's non-empty pieces, once they are known to lie in their blocks and to be timed."""
    moves = exchange.moves(replay)
    if not moves.size_bytes.all():
        filled = np.flatnonzero(moves.size_bytes)
        moves = Moves(*(column[filled] for column in moves))
    source, target, block, offset_bytes, size_bytes = moves
    blocks = len(layout.block_bytes)

    def refuse(flags: NDArray[np.bool_], message_template: str) -> None:
        if (at := first_true(flags)) is not None:
            start = layout.start_bytes + offset_bytes[at]
            raise VerificationError(
                f"{where}: rank {source[at]} sends bytes {start} to {start + size_bytes[at]} of block "
                f"{block[at]} to rank {target[at]}, {message_template}"
            )

    for column, limit in ((source, layout.ranks), (target, layout.ranks), (block, blocks)):
        refuse((column < 0) | (column >= limit), "but the group has no such rank or block")
    outside = (offset_bytes < 0) | (size_bytes < 0) | (offset_bytes + size_bytes > layout.block_bytes[block])
    refuse(outside, "but this loop's stretch of the block does not hold them")
    if exchange.adds:
        refuse((offset_bytes | size_bytes) % replay.element_bytes != 0, "which cuts an element to be added")
    if not exchange.writes:
        refuse(size_bytes > 0, "but the step is timed with no write")

    axes, sizes = exchange.axes, replay.sizes
    if axes.step != 1 or not 0 <= axes.start < axes.stop <= len(sizes):
        raise VerificationError(f"{where}: the shape has no axes {list(axes)}")
    slack_bytes = _ROUNDINGS * replay.element_bytes if exchange.fractional else 0
    if isinstance(exchange.pattern, InSwitch):
        stride, span = prod(sizes[: axes.start]), prod(sizes[: axes.stop])
        apart = (source % stride != target % stride) | (source // span != target // span)
        refuse(apart | (source == target), "but the step's pattern has no such transfer")
        ports_bytes = _port_bytes(exchange, moves, slack_bytes, layout.ranks)
        for port_bytes, share in zip(ports_bytes, exchange.pattern, strict=True):
            port_timed_bytes = float(share * exchange.size_bytes)
            over = ~(port_bytes <= port_timed_bytes * (1 + 1e-12))
            message_template = f"through a port that carries more than its timed {port_timed_bytes:g} bytes"
            refuse(over[source] | over[target], message_template)
        return moves
    transfer, timed_bytes = _transfers(exchange, sizes, source, target, where)
    refuse(transfer < 0, "but the step's pattern has no such transfer")
    sent_bytes = np.bincount(transfer, size_bytes - slack_bytes, len(timed_bytes))
    if (at := first_true(sent_bytes > timed_bytes * (1 + 1e-12))) is not None:
        message_template = (
            f"in a transfer of {size_bytes[transfer == at].sum()} bytes that is timed as {timed_bytes[at]:g}"
        )
        refuse(transfer == at, message_template)
    return moves


def check_switch(exchange: Exchange, shape: Shape, where: str) -> None:
    """Check that the switch can do what the exchange asks of it."""
    if exchange.copies_back and not (isinstance(exchange.pattern, InSwitch) and exchange.adds):
        raise VerificationError(f"{where}: only sums that are made in a switch can return within the step")
    if reason := TEMPLATES["in_switch"].why_not(shape, exchange.axes):
        raise VerificationError(f"{where}: {reason}")


def check_detour(via: int, moves: Moves, shape: Shape, where: str) -> None:
    """Check that the switch above the meshes joins the ends of transfers that leave their own level."""
    reach = prod(shape.sizes[: SWITCH_LEVEL + 1])
    leaves = (moves.source // reach != moves.target // reach).any()
    if leaves or via != SWITCH_LEVEL or not shape.detour_bytes_per_s:
        raise VerificationError(f"{where}: the transfers have no detour through level {via}")


def _port_bytes(exchange: Exchange, moves: Moves, slack_bytes: int, ranks: int) -> tuple[Floats, Floats]:
    """The bytes that leave each rank's port, and that enter it, when the switch adds or copies."""

    def total(ends: Ints, once: bool) -> Floats:
        size_bytes = moves.size_bytes
        if once:  # The switch makes one piece of all the terms of a sum, or all the copies of one piece.
            order = np.lexsort(keys := np.array([ends, *moves[2:]]))
            firsts = order[np.diff(keys[:, order], prepend=-1).any(axis=0)]
            ends, size_bytes = ends[firsts], size_bytes[firsts]
        return np.bincount(ends, size_bytes - slack_bytes, ranks).astype(np.float64)

    out_bytes, in_bytes = total(moves.source, not exchange.adds), total(moves.target, exchange.adds)
    return (out_bytes + in_bytes,) * 2 if exchange.copies_back else (out_bytes, in_bytes)


def _transfers(
    exchange: Exchange, sizes: tuple[int, ...], source: Ints, target: Ints, where: str
) -> tuple[Ints, Floats]:
    """Each piece's transfer (−1 if it has none), and the timed bytes of all the step's transfers."""
    axes, ranks = exchange.axes, prod(sizes)
    stride, n = prod(sizes[: axes.start]), prod(sizes[axes.start : axes.stop])
    if isinstance(pattern := exchange.pattern, Periodic) and (
        pattern.period < 1
        or n % pattern.period
        or not all(0 <= at < pattern.period for at in pattern.sources)
    ):
        raise VerificationError(f"{where}: the pattern does not repeat evenly in a line of {n}")
    senders, receivers = exchange.pattern.transfers(n, n)
    if (
        (senders == receivers) | (np.minimum(senders, receivers) < 0) | (np.maximum(senders, receivers) >= n)
    ).any():
        raise VerificationError(f"{where}: the pattern does not join different members of a line of {n}")
    if np.shape(exchange.size_bytes) not in ((), senders.shape) or not np.all(exchange.size_bytes >= 0):
        raise VerificationError(
            f"{where}: the step does not give a size of 0 bytes or more for each transfer"
        )
    firsts = (np.arange(stride) + np.arange(0, ranks, stride * n)[:, None]).reshape(-1, 1)
    links = ((firsts + stride * senders) * ranks + firsts + stride * receivers).ravel()
    timed_bytes = np.broadcast_to(exchange.size_bytes, (len(firsts), len(senders))).ravel()
    # A pattern may list a pair twice; the two transfers then carry the pair's pieces between them.
    pairs, number = np.unique(np.append(links, ranks * ranks), return_inverse=True)
    wanted = source * ranks + target
    found = np.searchsorted(pairs, wanted)
    pair_bytes = np.bincount(number[:-1], timed_bytes).astype(np.float64)
    return np.where(pairs[found] == wanted, found, -1), pair_bytes

"""`all_gather_v` and `reduce_scatter_v`: any algorithm's schedule for equal blocks, fitted to unequal ones.

The schedule is built as if every block were the largest. Each loop then takes what is left of every block,
and cuts it in the same proportions. A transfer is timed with the bytes that it really carries.
"""

from dataclasses import fields, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from sim.base.errors import refuse_past_limit
from sim.base.operations import EVEN_OPS
from sim.base.types import Floats, Ints
from sim.collectives.algorithms.loops import alike_loops
from sim.collectives.patterns import InSwitch, Pairs, Pattern, is_together
from sim.collectives.request import largest_block_bytes, true_block_bytes
from sim.collectives.schedule import (
    Exchange,
    Fork,
    Local,
    Loop,
    Moves,
    Node,
    Repeat,
    Replay,
    Request,
    Schedule,
    Serial,
    fold,
)
from sim.collectives.templates.rounds import check_steps

MAX_SIZED_BLOCKS = 1 << 28
"""The most blocks whose sizes are added up: ranks times ranks, in each loop that differs from the last."""


def padded(request: Request, ranks: int) -> Request:
    """The operation on equal blocks, each as large as the request's largest."""
    return Request(EVEN_OPS[request.op], ranks * largest_block_bytes(request, ranks), request.element_bytes)


def fitted(schedule: Schedule, request: Request) -> Schedule:
    """The schedule of the request, given that of the `padded` one."""
    ranks = schedule.shape.ranks
    true_bytes, loops = true_block_bytes(request, ranks), list(schedule.loops)
    if true_bytes.min() < true_bytes.max():
        stretches = _stretches(loops, true_bytes)
        what, remedy = "blocks to size in loops that differ", "use a larger buffer or a smaller group"
        refuse_past_limit(ranks * ranks * sum(map(len, stretches)), MAX_SIZED_BLOCKS, what, remedy)
        steps = [
            fold(loop.body, lambda _: 1) * len(runs) for loop, runs in zip(loops, stretches, strict=True)
        ]
        check_steps(sum(steps), request.op)
        loops = []
        for loop, runs in zip(schedule.loops, stretches, strict=True):
            even = Replay(schedule.shape.sizes, np.full(ranks, loop.block_bytes), 0, request.element_bytes)
            bodies = _Fitter(loop.block_bytes, [block_bytes for _, block_bytes in runs]).nodes(
                loop.body, even
            )
            loops += [replace(loop, body=body, count=run[0]) for run, body in zip(runs, bodies, strict=True)]
    kept: dict[str, Any] = {
        field.name: getattr(schedule, field.name) for field in fields(Schedule) if field.init
    }
    kept.update(request=request, loops=loops)
    return Schedule(**kept)


def _stretches(loops: list[Loop], true_bytes: Ints) -> list[list[tuple[int, Ints]]]:
    """For each loop, its runs of alike rounds: how many, and the bytes that they take of each block."""
    found = []
    for loop in loops:
        span_bytes = loop.count * loop.block_bytes
        runs = alike_loops(span_bytes, loop.block_bytes, np.clip(true_bytes, 0, span_bytes))
        found.append([(count, np.clip(true_bytes - start, 0, loop.block_bytes)) for start, count in runs])
        true_bytes = true_bytes - span_bytes
    return found


class _Fitter:
    """Rewrites one loop for each of its runs at once, since the routes are the same in all of them."""

    def __init__(self, even_bytes: int, runs: list[Ints]) -> None:
        self._even_bytes, self._runs = even_bytes, runs
        self._arrived = [1.0] * len(runs)
        """In each run, the most that a rank received in the last exchange, over what equal blocks bring."""
        self._listed: dict[Exchange, tuple[Ints, ...]] = {}

    def nodes(self, node: Node, even: Replay) -> list[Node]:
        if isinstance(node, Exchange):
            return self._exchanges(node, even)
        if isinstance(node, Local):
            return [self._local(node, *run) for run in zip(self._runs, self._arrived, strict=True)]
        if isinstance(node, Repeat):
            rounds = (even._replace(round=index, outer_round=even.round) for index in range(node.count))
            parts = [self.nodes(node.body, one) for one in rounds]
        else:
            parts = [self.nodes(part, even) for part in node.parts]
        kind = Fork if isinstance(node, Fork) else Serial
        return [kind([part[run] for part in parts]) for run in range(len(self._runs))]

    def _local(self, local: Local, block_bytes: Ints, arrived: float) -> Local:
        """All ranks are timed as the busiest: it adds what has arrived, and copies the largest blocks."""
        if local.reduces:
            return replace(local, size_bytes=local.size_bytes * arrived)
        totals = np.cumsum([0, *np.sort(block_bytes)[::-1]])
        lots, blocks = divmod(local.size_bytes / self._even_bytes, len(block_bytes))
        size_bytes = lots * totals[-1] + np.interp(blocks, np.arange(len(totals)), totals)
        return replace(local, size_bytes=float(size_bytes))

    def _exchanges(self, exchange: Exchange, even: Replay) -> list[Node]:
        moves_of = partial(_scaled_moves, exchange, even)
        if isinstance(exchange.pattern, InSwitch):  # A switch works on equal shares, so it pads them.
            return [replace(exchange, moves=moves_of)] * len(self._runs)
        moves, ranks = exchange.moves(even), len(even.block_bytes)
        moves = Moves(*(column[moves.size_bytes > 0] for column in moves))
        if exchange not in self._listed:  # The rounds of a `Repeat` have the same transfers.
            sources, targets = _transfers(exchange, even.sizes)
            unique = np.unique((sources * ranks + targets).ravel(), return_inverse=True, return_counts=True)
            self._listed = {exchange: (sources, targets, *unique)}
        sources, targets, pairs, pair_of, listings = self._listed[exchange]
        pair = np.searchsorted(pairs, moves.source * ranks + moves.target)
        most_bytes = max(np.bincount(moves.target, moves.size_bytes, 1).max(), 1)
        nodes: list[Node] = []
        for run, block_bytes in enumerate(self._runs):
            size_bytes = _scaled(moves, even, block_bytes).size_bytes
            self._arrived[run] = float(np.bincount(moves.target, size_bytes, 1).max() / most_bytes)
            by_line = (np.bincount(pair, size_bytes, len(pairs)) / listings)[pair_of].reshape(sources.shape)
            axes, pattern, sizes = _timed(exchange, even.sizes, sources, targets, by_line)
            nodes.append(replace(exchange, axes=axes, pattern=pattern, size_bytes=sizes, moves=moves_of))
        return nodes


def _transfers(exchange: Exchange, sizes: tuple[int, ...]) -> tuple[Ints, Ints]:
    """The ranks that send and receive, with a row for each line and a column for each transfer."""
    stride, n = prod(sizes[: exchange.axes.start]), prod(sizes[exchange.axes.start : exchange.axes.stop])
    firsts = (np.arange(stride) + np.arange(0, prod(sizes), stride * n)[:, None]).reshape(-1, 1)
    senders, receivers = exchange.pattern.transfers(n, n)
    return firsts + stride * senders, firsts + stride * receivers


def _timed(
    exchange: Exchange, sizes: tuple[int, ...], sources: Ints, targets: Ints, by_line: Floats
) -> tuple[range, Pattern, float | Floats]:
    """The axes, pattern and sizes of a step whose lines may carry different bytes.

    Such lines are listed as one. A list has one stream, so lines with more take the greatest sizes.
    """
    axes, pattern, most = exchange.axes, exchange.pattern, by_line.max(axis=0)
    has_streams = pattern.streams(prod(sizes[axes.start : axes.stop])) > 1
    if has_streams or is_together(pattern) or (by_line == most).all():
        return axes, pattern, float(most[0]) if (most == most[0]).all() else most
    return range(len(sizes)), Pairs(sources.ravel(), targets.ravel()), by_line.ravel()


def _scaled_moves(exchange: Exchange, even: Replay, replay: Replay) -> Moves:
    return _scaled(exchange.moves(even), even, replay.block_bytes)


def _scaled(moves: Moves, even: Replay, block_bytes: Ints) -> Moves:
    """The pieces of equal blocks, shrunk with their blocks. Neighbours still meet, at a whole element."""
    whole_bytes, element_bytes = even.block_bytes[0], even.element_bytes
    if (moves.size_bytes == whole_bytes).all():
        return moves._replace(size_bytes=block_bytes[moves.block])
    elements = block_bytes[moves.block] // element_bytes
    low, high = (
        np.rint(at / whole_bytes * elements).astype(np.int64) * element_bytes
        for at in (moves.offset_bytes, moves.offset_bytes + moves.size_bytes)
    )
    return moves._replace(offset_bytes=low, size_bytes=high - low)

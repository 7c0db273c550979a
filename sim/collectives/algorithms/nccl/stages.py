"""A pipeline whose stages lie inside a node or between nodes, so that each hop pays its own latency."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise
from math import ceil, prod
from typing import NamedTuple

import numpy as np

from sim.collectives.algorithms.hierarchical import block_parts
from sim.collectives.patterns import InSwitch
from sim.collectives.payload import Payload, moves_of
from sim.collectives.schedule import Exchange, Fork, Local, Moves, Node, Repeat, Replay, Serial
from sim.collectives.templates.rounds import Mode, Round


class Stage(NamedTuple):
    """What one line does with every chunk."""

    axes: range
    round: Round
    """The steps for the whole data, of which each chunk takes its share."""
    label: str
    depth: int = 0
    """For a round that is itself a pipeline of the chunks: how many steps a chunk stays in it."""


def staged(
    stages: Sequence[Stage], sizes: tuple[int, ...], chunks: int, block_bytes: int, local_sums: bool
) -> Node:
    """The chunks follow one another through the stages. Turns with the same stages at work are one repeat."""
    starts = [*accumulate((stage.depth or 1 for stage in stages), initial=0)]
    ends = [start + chunks - 1 for start in starts[1:]]
    parts: list[Node] = []
    for first, after in pairwise(sorted({*starts[:-1], *ends})):
        lanes: dict[object, list[Node]] = {}
        for stage, start, end in zip(stages, starts, ends, strict=False):
            if start <= first < end:
                # Sums go up to a switch while copies come down. Other stages of a line take turns.
                lane = stage.label if isinstance(stage.round.pattern, InSwitch) else stage.axes
                steps = _steps(stage, sizes, chunks, first - start, block_bytes, local_sums)
                lanes.setdefault(lane, []).append(steps)
        branches: list[Node] = [lane[0] if len(lane) == 1 else Serial(lane) for lane in lanes.values()]
        parts.append(Repeat(branches[0] if len(branches) == 1 else Fork(branches), after - first))
    return Serial(parts)


def _steps(
    stage: Stage, sizes: tuple[int, ...], chunks: int, first_turn: int, block_bytes: int, local_sums: bool
) -> Node:
    axes, one, label, depth = stage
    blocks = prod(sizes[axes.stop :])
    payload = Payload(block_bytes * blocks, blocks, partial(block_parts, sizes, axes.stop, 0, block_bytes))
    size_bytes = float(one.block_sets) * payload.size_bytes / (1 if depth else chunks)
    moves, adds = partial(_moves, stage, payload, chunks, first_turn), one.mode is Mode.ADD
    pieces = blocks * ceil(float(one.block_sets) * one.cuts)
    exchange = Exchange(axes, one.pattern, size_bytes, 1, adds, moves, label, False, True, pieces)
    exchange.filled, exchange.copies_back = one.filled, one.copies_back
    step: Node = exchange
    if adds and local_sums and not isinstance(one.pattern, InSwitch):
        step = Serial([exchange, Local(one.sources * size_bytes, one.sources, True, label)])
    return step if depth or one.repeats == 1 else Repeat(step, one.repeats)


def _moves(stage: Stage, payload: Payload, chunks: int, first_turn: int, replay: Replay) -> Moves:
    """A chunk is two adjacent cuts of every block, one for each of two trees."""
    one = stage.round
    if stage.depth:
        return moves_of(one.routes(first_turn + replay.round), payload, stage.axes, replay)
    turn, step = (replay.outer_round, replay.round) if one.repeats > 1 else (replay.round, 0)
    routes = one.routes(step)
    cut = np.full(len(routes.source), 2 * (first_turn + turn))
    return moves_of(routes._replace(stretch=(cut, cut + 2, 2 * chunks)), payload, stage.axes, replay)

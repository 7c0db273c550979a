"""Sending a part of a mesh's bytes through the switch above it."""

from dataclasses import replace
from functools import partial

import numpy as np

from sim.collectives.schedule import Exchange, Fork, Moves, Node, Replay, map_exchanges
from sim.groups.shape import Shape

SWITCH_LEVEL = 1


def can_detour(shape: Shape, axes: range) -> bool:
    """Whether the line lies within one mesh whose ranks also meet in a switch."""
    return bool(shape.detour_bytes_per_s) and axes.start == 0 and set(shape.sizes[1 : axes.stop]) <= {1}


def prefers_switch(shape: Shape, axes: range) -> bool:
    """Whether the line joins meshes by their switch alone, and a port there is faster than a mesh's link."""
    is_faster = shape.detour_bytes_per_s > shape.axes[0].link_bytes_per_s
    return is_faster and [axis for axis in axes if shape.sizes[axis] > 1] == [0, SWITCH_LEVEL]


def through_switch(node: Node) -> Node:
    """The same steps, with every transfer on the switch's ports."""
    return map_exchanges(node, lambda exchange: replace(exchange, via=SWITCH_LEVEL))


def detoured(node: Node, direct: int, whole: int) -> Node:
    """The same steps, with `direct` in `whole` parts of each piece on the mesh and the rest beside them."""

    def part(exchange: Exchange, low: int, high: int, via: int | None) -> Exchange:
        size_bytes, moves = (
            exchange.size_bytes * (high - low) / whole,
            partial(_cut, exchange, low, high, whole),
        )
        return replace(exchange, size_bytes=size_bytes, moves=moves, fractional=True, via=via)

    return map_exchanges(
        node, lambda one: Fork([part(one, 0, direct, None), part(one, direct, whole, SWITCH_LEVEL)])
    )


def _cut(exchange: Exchange, low: int, high: int, whole: int, replay: Replay) -> Moves:
    moves = exchange.moves(replay)
    elements = -(-moves.size_bytes // replay.element_bytes)
    start, end = (
        np.minimum(elements * at // whole * replay.element_bytes, moves.size_bytes) for at in (low, high)
    )
    return moves._replace(offset_bytes=moves.offset_bytes + start, size_bytes=end - start)

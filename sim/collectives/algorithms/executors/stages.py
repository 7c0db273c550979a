"""A stage: one template on one line, with the copies that HCCL makes round it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from math import ceil, prod
from typing import NamedTuple

import numpy as np

from sim.base.integers import ceil_div
from sim.base.operations import VECTOR_OPS
from sim.cluster.device import Device
from sim.cluster.engines import ENGINES
from sim.collectives.algorithm import Algorithm
from sim.collectives.algorithms.loops import is_staged
from sim.collectives.patterns import Pairs, Pattern
from sim.collectives.payload import Payload, parts_of
from sim.collectives.request import largest_block_bytes
from sim.collectives.schedule import (
    Exchange,
    Fork,
    Local,
    Moves,
    Node,
    Replay,
    Request,
    Serial,
    map_exchanges,
)
from sim.collectives.templates.ascend950 import MeshChunk, MeshOneShot
from sim.collectives.templates.detour import can_detour, detoured, prefers_switch, through_switch
from sim.collectives.templates.direct import Mesh
from sim.collectives.templates.logarithmic import Nhr
from sim.collectives.templates.template import Line, rooted_rounds, rounds_of
from sim.groups.shape import Shape

_ROOTED = ("scatter", "gather", "broadcast", "reduce")


class Stage(NamedTuple):
    op: str
    line: Line
    others: tuple[int, ...] = ()
    """The axes outside the line along which a block set has a block for every coordinate."""
    from_input: bool = True
    """Whether its data starts in the user's memory, and not in the buffer."""
    to_output: bool = True


class Stages:
    """Builds the stages of one request."""

    def __init__(self, algorithm: Algorithm, request: Request, shape: Shape, device: Device) -> None:
        self.request, self.shape, self.sizes = request, shape, shape.sizes
        self.engine, self.symmetric = ENGINES[algorithm.engine], algorithm.symmetric_memory
        self.makes_copies = is_staged(device) and self.engine.stages
        # A short vector leaves its last blocks empty, and an empty piece is not sent.
        blocks = ceil_div(request.size_bytes, largest_block_bytes(request, shape.ranks) or 1)
        self._filled = min(blocks / shape.ranks, 1.0)

    def nodes(self, stage: Stage, low_bytes: int, high_bytes: int) -> list[Node]:
        """The stage's steps on a stretch of every block."""
        op, (template, axes, n, name), others = stage[:3]
        blocks = prod([self.sizes[axis] for axis in others])
        # A vector's share is one piece, whereas blocks lie apart in the user's memory.
        pieces = 1 if self.request.op in VECTOR_OPS else blocks
        set_bytes = (high_bytes - low_bytes) * blocks
        parts = partial(parts_of, others, low_bytes, high_bytes)
        batch = pieces * min(self._filled * blocks / pieces, 1.0)
        payload = Payload(set_bytes, blocks, parts, True, False, batch)
        label = f"{name} {op} ({template.name})"
        if op in _ROOTED:
            root = self.request.root // prod(self.sizes[: axes.start]) % n
            rounds = rooted_rounds(template, op, n, root, 1)
        else:
            rounds = rounds_of(template, op, n)
        node = template.steps(rounds, axes, payload, label, in_link=isinstance(template, Nhr))
        steps = list(node.parts) if type(node) is Serial else [node]
        if op == "reduce_scatter" and pieces > 1:  # A peer's pieces lie end to end in the buffer.
            steps = [
                replace(one, tasks=ceil_div(one.tasks, pieces)) if isinstance(one, Local) else one
                for one in steps
            ]
        if self.engine.adds_on_arrival:
            steps = [step for step in steps if not isinstance(step, Local)]
        if template.detours and can_detour(self.shape, axes):
            steps = [detoured(step, 1, 4 if n == 2 and op != "scatter" else 2) for step in steps]
        elif isinstance(template, Nhr) and prefers_switch(self.shape, axes):
            steps = [through_switch(step) for step in steps]
        if op in _ROOTED and not (stage.from_input and stage.to_output):
            steps = [map_exchanges(step, partial(self._beside_root, others)) for step in steps]
        return self._with_copies(stage, steps, set_bytes, batch) if self.makes_copies else steps

    def _with_copies(self, stage: Stage, steps: list[Node], set_bytes: int, batch: float) -> list[Node]:
        op, (template, _, n, _), others, from_input, to_output = stage
        is_mesh, is_nhr = isinstance(template, Mesh), isinstance(template, Nhr)
        over_pcie = self.shape.machine == "pcie"

        def copy(sets: int, wanted: bool, label: str, tasks: int = 0) -> list[Node]:
            tasks = tasks or ceil(sets * batch)
            return [Local(sets * set_bytes, tasks, False, label)] if wanted and sets else []

        def copy_in(sets: int, tasks: int = 0) -> list[Node]:
            return copy(sets, from_input, "copy in", tasks)

        def copy_out(sets: int, tasks: int = 0) -> list[Node]:
            return copy(sets, to_output, "copy out", tasks)

        if op == "all_gather" and is_mesh:
            # After a stage that ended in the output, the own blocks are there already.
            own = [] if from_input and others else copy_out(1)
            return [*own, *([] if self.symmetric and to_output else copy_in(1)), *steps]
        if op == "all_gather":
            read = n // 2 if is_nhr and n > 3 and not over_pcie else 0
            if read:
                return [*copy_in(1), *steps[:-1], _beside(steps[-1], copy_out(n - read))]
            return [*copy_in(1), *steps, *copy_out(n)]
        if op == "reduce_scatter":
            if is_mesh and not isinstance(template, MeshChunk):
                return [steps[0], *copy(1, from_input or to_output, "copy out", 1), *steps[1:]]
            sets = 1 if is_mesh else ceil_div(n, 2) if is_nhr and not over_pcie else n
            return [*copy_in(sets, 1), *steps, *copy_out(1)]
        if op == "scatter":
            return [*copy_in(1 if is_mesh else n), *steps, *copy_out(1)]
        if op == "gather" or (op == "broadcast" and is_mesh):
            return [*steps, *copy_out(n, 1)]
        if not is_mesh:
            return [*copy_in(n, 1), *steps, *copy_out(n, 1)]
        if isinstance(template, MeshOneShot):
            return [_beside(steps[0], copy_out(n, 1)), *steps[1:]]
        if isinstance(template, MeshChunk):
            return [*copy_in(1), *steps, *copy_out(1)]
        return [_beside(steps[0], copy_in(1)), *steps[1:-1], _beside(steps[-1], copy_out(1))]

    def _beside_root(self, others: tuple[int, ...], exchange: Exchange) -> Exchange:
        """The step in just the lines that have the root's coordinates on the axes `others`.

        The ranks take it together. That keeps their clocks alike, which is many times quicker to time.
        """
        line, root = exchange.axes, self.request.root
        axes = range(min([*line, *others]), max([*line, *others]) + 1)
        pattern = _placed(exchange.pattern, self.sizes, line, axes, root)
        return replace(
            exchange, axes=axes, pattern=pattern, moves=partial(_moves_beside, exchange, others, root)
        )


def _beside(step: Node, copies: Sequence[Node]) -> Node:
    return Fork([step, *copies]) if copies else step


@lru_cache(maxsize=256)
def _placed(pattern: Pattern, sizes: tuple[int, ...], line: range, axes: range, root: int) -> Pairs:
    """The pattern of the root's line, as positions along the wider `axes`."""
    n, stride = prod(sizes[line.start : line.stop]), prod(sizes[axes.start : line.start])
    position = root // prod(sizes[: axes.start]) % prod(sizes[axes.start : axes.stop])
    first = position - position // stride % n * stride
    sources, targets = pattern.transfers(n, n)
    return Pairs(first + stride * sources, first + stride * targets, together=True)


def _moves_beside(exchange: Exchange, others: tuple[int, ...], root: int, replay: Replay) -> Moves:
    moves = exchange.moves(replay)
    kept = np.ones(len(moves.source), dtype=np.bool_)
    for axis in others:
        stride, size = prod(replay.sizes[:axis]), replay.sizes[axis]
        kept &= moves.source // stride % size == root // stride % size
    return Moves(*(column[kept] for column in moves))

"""Turn a design into a schedule: a pipeline of slots, in which the networks and the local engine all work.

Chunk c of a path is at position p in slot c + p. The branches of a slot join before the next slot begins.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import accumulate
from math import prod

import numpy as np

from sim.base.integers import ceil_div, round_up
from sim.cluster.device import Device
from sim.collectives.algorithms.executors.buffer_loops import ALIGNMENT_BYTES
from sim.collectives.algorithms.loops import buffer_too_small
from sim.collectives.algorithms.multipath.paths import (
    Crossing,
    Hop,
    Lane,
    Path,
    networks_of,
    streams_and_notifies,
)
from sim.collectives.algorithms.multipath.planner import Design
from sim.collectives.patterns import Pattern, Periodic
from sim.collectives.payload import Part, Payload, parts_of
from sim.collectives.request import largest_block_bytes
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
)
from sim.collectives.templates.template import rounds_of
from sim.groups.shape import Shape
from sim.slicing.loops import MAX_TRANSFER_BYTES, loop_runs

Stretch = tuple[Path, int, int]
"""A path, and where its part of a chunk starts and ends, in bytes of every block."""


def schedule_of(design: Design, request: Request, shape: Shape, device: Device) -> Schedule:
    block_bytes, element_bytes = largest_block_bytes(request, shape.ranks), request.element_bytes
    chunks, stretches = _fitted(design, request, block_bytes, device.buffer_bytes)
    chunk_bytes = stretches[-1][2]
    loops = []
    for size_bytes, count in loop_runs(block_bytes, chunks * chunk_bytes):
        own_chunks = ceil_div(size_bytes, chunk_bytes)
        own = stretches if own_chunks > 1 else _cut(design, size_bytes, element_bytes)
        if _need_bytes(own, own_chunks) > _need_bytes(stretches, chunks):
            own = stretches
        body = _Pipeline(own, shape, design.duplex).body(own_chunks)
        loops.append(Loop(body, count, size_bytes, _need_bytes(own, own_chunks), staged=False))
    streams, notifies = streams_and_notifies(design.paths, shape.sizes, design.duplex)
    choice = {
        "chunks": chunks,
        "paths": "; ".join(
            f"{(high - low) / chunk_bytes:.1%} {', '.join(_name(hop, shape) for hop in path.route)}"
            for path, low, high in stretches
        ),
    }
    return Schedule(request, shape, "multipath", loops, streams, notifies, choice=choice)


def _fitted(
    design: Design, request: Request, block_bytes: int, buffer_bytes: int | None
) -> tuple[int, list[Stretch]]:
    """The chunks of a loop and the stretches of a chunk, for the fewest equal loops that fit the buffer."""
    chunks, element_bytes = design.chunks, request.element_bytes
    chunk_bytes = ceil_div(block_bytes, chunks)
    if buffer_bytes is not None:
        holds = sum(
            x * path.buffer_bytes(chunks) for path, x in zip(design.paths, design.shares, strict=True)
        )
        most_bytes = max(min(int(buffer_bytes / holds), MAX_TRANSFER_BYTES), 1)
        chunk_bytes = ceil_div(chunk_bytes, ceil_div(chunk_bytes, most_bytes))
    chunk_bytes = round_up(chunk_bytes, _unit_bytes(chunk_bytes, element_bytes))
    while True:
        stretches = _cut(design, chunk_bytes, element_bytes)
        if buffer_bytes is None or (need_bytes := _need_bytes(stretches, chunks)) <= buffer_bytes:
            return chunks, stretches
        if chunk_bytes > element_bytes:
            chunk_bytes -= _unit_bytes(chunk_bytes, element_bytes)
        elif chunks > 1:
            chunks = 1
        else:
            raise buffer_too_small(f"{request.op} by multipath", need_bytes, buffer_bytes)


def _unit_bytes(chunk_bytes: int, element_bytes: int) -> int:
    """A short chunk is cut at elements, since alignment would distort the shares."""
    return ALIGNMENT_BYTES if chunk_bytes >= ALIGNMENT_BYTES**2 else element_bytes


def _cut(design: Design, chunk_bytes: int, element_bytes: int) -> list[Stretch]:
    unit_bytes = _unit_bytes(chunk_bytes, element_bytes)
    inner = [round(edge * chunk_bytes / unit_bytes) * unit_bytes for edge in accumulate(design.shares[:-1])]
    edges = [0, *(min(edge, chunk_bytes) for edge in inner), chunk_bytes]
    return [one for one in zip(design.paths, edges, edges[1:], strict=False) if one[1] < one[2]]


def _need_bytes(stretches: Sequence[Stretch], chunks: int) -> int:
    return sum((high - low) * path.buffer_bytes(chunks) for path, low, high in stretches)


def _name(hop: Hop, shape: Shape) -> str:
    name = shape.axes[hop.axis].name
    return name if hop.axis == hop.carrier else f"{name} through {shape.axes[hop.carrier].name}"


class _Pipeline:
    def __init__(self, stretches: Sequence[Stretch], shape: Shape, duplex: bool) -> None:
        self._stretches, self._shape, self._duplex = stretches, shape, duplex
        self._sizes, self._chunk_bytes = shape.sizes, stretches[-1][2]
        self._networks = {axis: tiers[0] for tiers in networks_of(shape) for axis in tiers}

    def body(self, chunks: int) -> Node:
        """The pipeline fills, repeats its full slot, and drains."""
        depth = max(path.depth for path, _, _ in self._stretches)
        if chunks <= depth:
            return Serial([self._slot(slot, chunks) for slot in range(chunks + depth - 1)])
        fill, drain = range(depth - 1), range(chunks, chunks + depth - 1)
        full: Node = Repeat(self._slot(depth - 1, chunks), chunks - depth + 1)
        return Serial([*(self._slot(s, chunks) for s in fill), full, *(self._slot(s, chunks) for s in drain)])

    def _slot(self, slot: int, chunks: int) -> Node:
        lanes: dict[Lane, list[tuple[Crossing, int, int]]] = {}
        local_work: list[Node] = []
        for path, low, high in self._stretches:
            for crossing in path.crossings:
                if 0 <= (chunk := slot - crossing.position) < chunks:
                    start = chunk * self._chunk_bytes
                    lanes.setdefault(crossing.lane, []).append((crossing, start + low, start + high))
            local_work += [
                Local(local.size_bytes * (high - low), local.tasks, local.reduces, local.label.strip())
                for position, local in path.local_work
                if 0 <= slot - position < chunks
            ]
        branches: dict[object, list[Node]] = {}
        for lane, riders in lanes.items():
            branch = self._networks[lane.hop.carrier], self._duplex and lane.op
            branches.setdefault(branch, []).extend(self._exchanges(lane, riders))
        parts: list[Node] = [Serial(nodes) for nodes in (*branches.values(), local_work) if nodes]
        return Fork(parts) if len(parts) > 1 else Serial(parts)

    def _exchanges(self, lane: Lane, riders: list[tuple[Crossing, int, int]]) -> list[Node]:
        """The lane's steps, without its sums. Those are local work of the next slot."""
        op, hop, template = lane
        payload = Payload(
            sum([crossing.blocks * (high - low) for crossing, low, high in riders]),
            sum([crossing.blocks for crossing, _, _ in riders]),
            partial(_parts, riders),
            packed=True,
            batch=sum([crossing.pieces for crossing, _, _ in riders]),
        )
        rounds = rounds_of(template, op, self._sizes[hop.axis])
        label = f"{_name(hop, self._shape)} {op} ({template.name})"
        node = template.steps(rounds, range(hop.axis, hop.axis + 1), payload, label, in_link=True)
        steps = [
            one for one in (node.parts if isinstance(node, Serial) else [node]) if type(one) is not Local
        ]
        for step in steps:
            exchange = step.body if isinstance(step, Repeat) else step
            assert isinstance(exchange, Exchange)
            exchange.moves = partial(_in_later_chunk, exchange.moves, self._chunk_bytes, exchange is not step)
            if self._sizes[hop.carrier] == 1:
                exchange.via = hop.carrier
            elif hop.axis != hop.carrier:
                exchange.axes = range(hop.axis, hop.carrier + 1)
                exchange.pattern = _to_next_unit(exchange.pattern, self._sizes[hop.axis : hop.carrier])
                exchange.moves = partial(_in_next_unit, exchange.moves, hop.carrier)
        return steps


def _parts(riders: list[tuple[Crossing, int, int]], true_bytes: int) -> list[Part]:
    return [
        part for crossing, low, high in riders for part in parts_of(crossing.others, low, high, true_bytes)
    ]


def _in_later_chunk(
    moves_of: Callable[[Replay], Moves], chunk_bytes: int, has_rounds: bool, replay: Replay
) -> Moves:
    """Each repeat of the full slot moves the next chunks."""
    done_bytes = chunk_bytes * (replay.outer_round if has_rounds else replay.round)
    moves = moves_of(replay._replace(block_bytes=np.maximum(replay.block_bytes - done_bytes, 0)))
    return moves._replace(offset_bytes=moves.offset_bytes + done_bytes)


@lru_cache(maxsize=256)
def _to_next_unit(pattern: Pattern, sizes: tuple[int, ...]) -> Periodic:
    """The pattern of the first axis of a unit with these sizes, with its targets in the next unit."""
    n, period = sizes[0], prod(sizes)
    sources, targets = ((np.arange(0, period, n)[:, None] + ends).ravel() for ends in pattern.transfers(n, n))
    return Periodic(tuple(sources.tolist()), tuple((targets + period).tolist()), period)


def _in_next_unit(moves_of: Callable[[Replay], Moves], axis: int, replay: Replay) -> Moves:
    moves, stride, size = moves_of(replay), prod(replay.sizes[:axis]), replay.sizes[axis]
    unit = moves.target // stride % size
    return moves._replace(target=moves.target + stride * ((unit + 1) % size - unit))

"""A collective performed line by line, which is what `hierarchical` and `flat` both are."""

from collections.abc import Sequence
from functools import partial
from math import prod

from sim.base.operations import ROOTED_OPS
from sim.cluster.device import Device
from sim.collectives.algorithms.line import Line
from sim.collectives.algorithms.loops import looped
from sim.collectives.algorithms.personal import all_to_all, send_recv, send_recv_peers
from sim.collectives.load import Load, Part
from sim.collectives.request import largest_block_bytes
from sim.collectives.schedule import Fork, Node, Request, Schedule, Serial
from sim.collectives.templates.rounds import check_steps
from sim.collectives.templates.template import rooted_rounds, rounds_of
from sim.groups.shape import Shape

_OUTWARDS_AND_INWARDS = {
    "all_gather": (None, "all_gather"),
    "reduce_scatter": ("reduce_scatter", None),
    "all_reduce": ("reduce_scatter", "all_gather"),
    "broadcast": ("scatter", "all_gather"),
    "reduce": ("reduce_scatter", "gather"),
}
"""What the inner lines do before and after the outermost one has performed the operation itself."""

Phase = tuple[str, Line]


def levelled(
    name: str, request: Request, shape: Shape, device: Device, lines: Sequence[Line], chunks: int = 1
) -> Schedule:
    """The schedule over `lines`, innermost first, each of more than one rank."""
    if request.op == "send_recv":
        notifies = 2 * send_recv_peers(request, shape.ranks)
        return looped(name, request, shape, device, partial(send_recv, request, shape), 0, notifies)
    body = partial(_body, request, shape, lines, chunks)
    if request.op == "all_to_all":
        body = partial(all_to_all, request, shape, lines)
    streams = sum([line.template.streams(line.n) for line in lines])
    notifies = sum([line.template.notifies(line.n) for line in lines])
    return looped(name, request, shape, device, body, streams, notifies)


def _body(
    request: Request, shape: Shape, lines: Sequence[Line], chunks: int, start_bytes: int, block_bytes: int
) -> Node:
    outwards, inwards = _OUTWARDS_AND_INWARDS[request.op]
    phases = [(request.op, lines[-1])]
    for line in reversed(lines[:-1]):
        phases = [(outwards, line), *phases] if outwards else phases
        phases = [*phases, (inwards, line)] if inwards else phases
    elements = block_bytes // request.element_bytes
    chunks = min(chunks, elements)
    steps = sum(len(rounds_of(line.template, op, line.n)) for op, line in phases)
    check_steps(chunks * steps, request.op if chunks == 1 else f"{request.op} in {chunks} chunks")
    sizes = shape.sizes
    if chunks == 1:
        # A rooted operation sends the vector as it is, so the rounding of its blocks is not timed.
        largest_bytes = largest_block_bytes(request, shape.ranks)
        is_last = request.op in ROOTED_OPS and start_bytes + block_bytes == largest_bytes
        padding_bytes = largest_bytes - request.size_bytes / shape.ranks if is_last else 0
        return Serial([_phase(phase, request, sizes, 0, block_bytes, padding_bytes) for phase in phases])
    cuts = [elements * chunk // chunks * request.element_bytes for chunk in range(chunks + 1)]
    stages: list[Node] = []
    for stage in range(chunks + len(phases) - 1):
        by_line: dict[range, list[Node]] = {}
        for chunk in range(max(stage - len(phases) + 1, 0), min(stage + 1, chunks)):
            phase = phases[stage - chunk]
            node = _phase(phase, request, sizes, cuts[chunk], cuts[chunk + 1])
            by_line.setdefault(phase[1].axes, []).append(node)
        branches: list[Node] = [Serial(nodes) for nodes in by_line.values()]
        stages.append(Fork(branches) if len(branches) > 1 else branches[0])
    return Serial(stages)


def _phase(
    phase: Phase,
    request: Request,
    sizes: tuple[int, ...],
    low_bytes: int,
    high_bytes: int,
    padding_bytes: float = 0,
) -> Node:
    """One line's turn with a stretch of every block. A list is the blocks that differ only further out."""
    op, (template, axes, n, name) = phase
    label = f"{name} {op} ({template.name})"
    blocks = prod(sizes[axes.stop :])
    list_bytes = (high_bytes - low_bytes - padding_bytes) * blocks
    parts = partial(_parts, sizes, axes.stop, low_bytes, high_bytes)
    load = Load(list_bytes, blocks, parts, True, padding_bytes > 0)
    if op not in (*ROOTED_OPS, "scatter", "gather"):
        return template.steps(rounds_of(template, op, n), axes, load, label)
    # Only the lines inside the root's unit have anything to scatter or gather.
    root = request.root // prod(sizes[: axes.start])
    own = partial(_parts, sizes, len(sizes), low_bytes, high_bytes)
    rounds = rooted_rounds(template, op, n, root, blocks)
    return template.steps(rounds, range(axes.start, len(sizes)), load._replace(parts=own), label)


def _parts(
    sizes: tuple[int, ...], first: int, low_bytes: int, high_bytes: int, true_bytes: int
) -> list[Part]:
    classes = [0]
    for axis in range(first, len(sizes)):
        if sizes[axis] > 1:
            classes += [differs | 1 << axis for differs in classes]
    low_bytes, high_bytes = min(low_bytes, true_bytes), min(high_bytes, true_bytes)
    return [Part(differs, low_bytes, high_bytes - low_bytes) for differs in classes]

"""`hierarchical` and `flat`: a collective that is performed line by line.

`hierarchical` has a line for each level, and goes outwards by reduce-scatter and inwards by all-gather.
`flat` has one line, the whole group in rank order.
"""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import NamedTuple

from sim.base.operations import ROOTED_OPS, SHARDED_OPS
from sim.cluster.device import Device
from sim.collectives.algorithm import Algorithm
from sim.collectives.algorithms import uneven
from sim.collectives.algorithms.all_to_all import all_to_all, send_recv, send_recv_peers, why_not_sent
from sim.collectives.algorithms.loops import looped
from sim.collectives.payload import Part, Payload, parts_of
from sim.collectives.request import largest_block_bytes
from sim.collectives.schedule import Cost, Fork, Loop, Node, Request, Schedule, Serial
from sim.collectives.templates import TEMPLATES, default_template, level_templates
from sim.collectives.templates.rounds import Rounds, check_steps
from sim.collectives.templates.template import OUTWARDS_AND_INWARDS, Line, LineJob
from sim.groups.shape import Shape

_COARSER = 3


class Phase(NamedTuple):
    """One operation on one line, before it has sizes. A block set has `blocks` blocks."""

    line: Line
    rounds: Rounds
    label: str
    blocks: int
    is_rooted: bool


def _is_nested(algorithm: Algorithm, shape: Shape) -> bool:
    """Whether an uneven group is cut into levels. A pair of ranks is one line, whatever it spans."""
    is_plain_pair = shape.ranks == 2 and algorithm.name == "hierarchical" and not algorithm.levels
    return shape.uneven and algorithm.name != "flat" and not is_plain_pair


def why_not(algorithm: Algorithm, request: Request, shape: Shape) -> str | None:
    if algorithm.merge > (levels := len(shape.levels or shape.axes)):
        return f"`merge` is {algorithm.merge}, and the cluster has {levels} levels; lower it"
    if _is_nested(algorithm, shape):
        return uneven.why_not(algorithm, request, shape)
    lines = lines_of(algorithm, request, shape) if algorithm.levels and shape.ranks > 1 else []
    for line in lines:
        if reason := line.template.why_not(shape, line.axes):
            return reason
    if (algorithm.chunks or 1) > 1 and shape.ranks > 1 and not _is_pipelined(request, lines):
        if algorithm.name == "flat":
            template = lines[0].template
            return f"{template.name} has `chunks` for {', '.join(template.chunked_ops)}; remove it"
        if request.op not in SHARDED_OPS:
            return (
                f"`chunks` is for {', '.join(SHARDED_OPS)}, or for a chain on the outermost level; remove it"
            )
    if request.peer_bytes and algorithm.name != "flat" and len(shape.spanned_axes) > 1:
        return "sizes per peer go straight from rank to rank; use flat"
    return why_not_sent(algorithm, request)


def _is_pipelined(request: Request, lines: Sequence[Line]) -> bool:
    """Whether `chunks` belongs to the outermost line's template, and not to the overlap of the levels."""
    return bool(lines) and request.op in lines[-1].template.chunked_ops


def lines_of(algorithm: Algorithm, request: Request, shape: Shape) -> list[Line]:
    """The algorithm's lines, innermost first. `flat` defaults to the outermost spanned level's template."""
    key = (Line, algorithm.name, algorithm.levels, algorithm.merge, request.op, bool(request.peer_bytes))
    return [*(shape.derived.get(key) or shape.derived.setdefault(key, _lines(algorithm, request, shape)))]


def _lines(algorithm: Algorithm, request: Request, shape: Shape) -> list[Line]:
    if algorithm.name == "flat":
        outermost = (shape.spanned_axes or shape.axes[:1])[-1]
        (name,) = algorithm.templates or [default_template(outermost, request)]
        return [Line(TEMPLATES[name], range(len(shape.axes)), shape.ranks, "flat")]
    templates = level_templates(algorithm.levels, shape, request)
    sizes, lines = shape.sizes, []
    for last in range(min(algorithm.merge, len(sizes)) - 1, len(sizes)):
        first = 0 if last < algorithm.merge else last
        if (n := prod(sizes[first : last + 1])) > 1:
            lines.append(Line(templates[last], range(first, last + 1), n, shape.axes[last].name))
    return lines


def build(algorithm: Algorithm, request: Request, shape: Shape, device: Device, cost: Cost) -> Schedule:
    if _is_nested(algorithm, shape):
        return uneven.build(algorithm, request, shape, device, cost)
    name, lines = algorithm.name, lines_of(algorithm, request, shape)
    if request.op == "send_recv":
        notifies = 2 * send_recv_peers(request, shape.ranks)
        return looped(name, request, shape, device, partial(send_recv, request, shape), 0, notifies)
    if request.op == "barrier":
        return barrier(name, request, shape, lines)
    if (held := shape.derived.get(key := tuple(lines))) is None:
        held = shape.derived[key] = streams_and_notifies(lines)
    streams, notifies = held

    def schedule(coarser: int) -> Schedule:
        body = partial(_body, request, shape, lines, algorithm, device.task_us, coarser)
        if request.op == "all_to_all":
            body = partial(all_to_all, request, shape, lines)
        return looped(name, request, shape, device, body, streams, notifies, not algorithm.fused)

    best = schedule(1)
    if algorithm.chunks is None and best.loops and _is_pipelined(request, lines):
        # Larger chunks are faster where a link's efficiency falls with the size of a transfer.
        coarser, best_us = _COARSER, cost(best)
        while (time_us := cost(trial := schedule(coarser))) < best_us:
            best, best_us, coarser = trial, time_us, coarser * _COARSER
    return best


def streams_and_notifies(lines: Sequence[Line]) -> tuple[int, int]:
    """What the lines' templates hold on a rank, without the caller's stream."""
    streams = sum([line.template.streams(line.n) for line in lines])
    return streams, sum([line.template.notifies(line.n) for line in lines])


def barrier(algorithm: str, request: Request, shape: Shape, lines: Sequence[Line]) -> Schedule:
    """The steps of an all-gather on each line, with nothing in them."""
    if shape.ranks == 1:
        return Schedule(request, shape, algorithm, (), 1, 0)
    nothing, steps = Payload(0, 0, lambda _: ()), []
    for template, axes, n, name in lines:
        rounds = template.rounds_for(LineJob("all_gather", shape, axes, n, 0, 0, 0, None, 0.0))
        steps.append(template.steps(rounds, axes, nothing, f"{name} barrier ({template.name})"))
    streams, notifies = streams_and_notifies(lines)
    return Schedule(request, shape, algorithm, [Loop(Serial(steps), 1, 0, 0)], 1 + streams, notifies)


def _body(
    request: Request,
    shape: Shape,
    lines: Sequence[Line],
    algorithm: Algorithm,
    task_us: float,
    coarser: int,
    start_bytes: int,
    block_bytes: int,
) -> Node:
    """The steps of one loop."""
    key = (_body, request.op, request.root, algorithm.merge, *lines)
    if (phases := shape.derived.get(key)) is None:
        phases = _phases(request, shape, lines, algorithm, task_us, coarser, block_bytes)
        if not request.root and all(line.template.rounds_fit_any_size for line in lines):
            shape.derived[key] = phases
    sizes, elements = shape.sizes, block_bytes // request.element_bytes
    asked_chunks, in_link = algorithm.chunks, algorithm.fused
    chunks = 1 if _is_pipelined(request, lines) else min(asked_chunks or 1, elements)
    steps = sum([len(phase.rounds) for phase in phases])
    check_steps(chunks * steps, request.op if chunks == 1 else f"{request.op} in {chunks} chunks")
    if chunks == 1:
        # A rooted operation sends the vector as it is, so the rounding of its blocks is not timed.
        largest_bytes = largest_block_bytes(request, shape.ranks)
        is_last = request.op in ROOTED_OPS and start_bytes + block_bytes == largest_bytes
        padding_bytes = largest_bytes - request.size_bytes / shape.ranks if is_last else 0
        return Serial([_phase(phase, sizes, in_link, 0, block_bytes, padding_bytes) for phase in phases])
    cuts = [elements * chunk // chunks * request.element_bytes for chunk in range(chunks + 1)]
    stages: list[Node] = []
    for stage in range(chunks + len(phases) - 1):
        by_line: dict[range, list[Node]] = {}
        for chunk in range(max(stage - len(phases) + 1, 0), min(stage + 1, chunks)):
            phase = phases[stage - chunk]
            node = _phase(phase, sizes, in_link, cuts[chunk], cuts[chunk + 1])
            by_line.setdefault(phase.line.axes, []).append(node)
        branches: list[Node] = [Serial(nodes) for nodes in by_line.values()]
        stages.append(Fork(branches) if len(branches) > 1 else branches[0])
    return Serial(stages)


def _phases(
    request: Request,
    shape: Shape,
    lines: Sequence[Line],
    algorithm: Algorithm,
    task_us: float,
    coarser: int,
    block_bytes: int,
) -> list[Phase]:
    """What each line does, in order."""
    outwards, inwards = OUTWARDS_AND_INWARDS[request.op]
    sizes, elements, asked_chunks = shape.sizes, block_bytes // request.element_bytes, algorithm.chunks

    def phase_of(op: str, line: Line) -> Phase:
        inside = prod(sizes[: line.axes.start])
        root, vector_bytes = request.root // inside, block_bytes * prod(sizes[line.axes.start :])
        job = LineJob(
            op, shape, line.axes, line.n, root, vector_bytes, elements, asked_chunks, task_us, coarser
        )
        rounds, label = line.template.rounds_for(job), f"{line.name} {op} ({line.template.name})"
        return Phase(line, rounds, label, prod(sizes[line.axes.stop :]), job.is_rooted)

    # Merged levels are an inner line even when they are alone: a root's vector is scattered over them.
    is_scattered = request.op in ROOTED_OPS and 1 < algorithm.merge == lines[-1].axes.stop
    is_scattered = is_scattered and not _is_pipelined(request, lines)
    phases = [] if is_scattered else [phase_of(request.op, lines[-1])]
    for line in reversed(lines if is_scattered else lines[:-1]):
        phases = [phase_of(outwards, line), *phases] if outwards else phases
        phases = [*phases, phase_of(inwards, line)] if inwards else phases
    return phases


def _phase(
    phase: Phase,
    sizes: tuple[int, ...],
    in_link: bool,
    low_bytes: int,
    high_bytes: int,
    padding_bytes: float = 0,
) -> Node:
    """One line's steps on a stretch of every block. The blocks of a set differ only further out."""
    (template, axes, _, _), rounds, label, blocks, is_rooted = phase
    set_bytes = (high_bytes - low_bytes - padding_bytes) * blocks
    parts = partial(block_parts, sizes, axes.stop, low_bytes, high_bytes)
    payload = Payload(set_bytes, blocks, parts, True, padding_bytes > 0)
    if not is_rooted:
        return template.steps(rounds, axes, payload, label, in_link)
    # Only the lines inside the root's unit have anything to scatter or gather.
    own = partial(block_parts, sizes, len(sizes), low_bytes, high_bytes)
    return template.steps(rounds, range(axes.start, len(sizes)), payload._replace(parts=own), label, in_link)


def block_parts(
    sizes: tuple[int, ...], first: int, low_bytes: int, high_bytes: int, true_bytes: int
) -> list[Part]:
    return parts_of(
        [axis for axis in range(first, len(sizes)) if sizes[axis] > 1], low_bytes, high_bytes, true_bytes
    )

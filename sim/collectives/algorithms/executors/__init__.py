"""HCCL's executors on the Ascend 950, which arrange templates on the levels.

`flat` (HCCL's `sole`) runs one template over the whole group. `sequence` takes the levels in turn. `parallel`
sends two parts of the data through two levels in opposite orders. `concurrent` runs two whole collectives
side by side, one on a mesh and one through the switch above it.
"""

from collections.abc import Sequence
from functools import partial
from math import ceil, floor, prod

from sim.base.errors import InputError
from sim.base.operations import ROOTED_OPS, SHARDED_OPS
from sim.cluster.device import Device
from sim.cluster.engines import engine_protocol
from sim.collectives.algorithm import Algorithm
from sim.collectives.algorithms import hierarchical
from sim.collectives.algorithms.executors.all_to_all import direct_all_to_all
from sim.collectives.algorithms.executors.buffer_loops import ALIGNMENT_BYTES, BufferUse, buffer_loops
from sim.collectives.algorithms.executors.levels import hccl_levels
from sim.collectives.algorithms.executors.stages import Stage, Stages
from sim.collectives.algorithms.loops import is_staged
from sim.collectives.schedule import Cost, Fork, Node, Request, Schedule, Serial
from sim.collectives.templates import TEMPLATES, default_template, level_templates
from sim.collectives.templates.ascend950 import HostMesh, MeshChunk, MeshOneShot
from sim.collectives.templates.detour import can_detour, through_switch
from sim.collectives.templates.direct import Mesh
from sim.collectives.templates.in_switch import SwitchReduce
from sim.collectives.templates.logarithmic import Nb, Nhr
from sim.collectives.templates.template import OUTWARDS_AND_INWARDS, Line, Template
from sim.groups.shape import Shape

_OPS = (*SHARDED_OPS, *ROOTED_OPS, "scatter")

_MESH_TO_SWITCH = {
    "all_gather": {"aicpu": (37, 25), "ccu_sched": (11, 10), "ccu_ms": (11, 10)},
    "reduce_scatter": {"aicpu": (21, 20), "ccu_sched": (10, 12), "ccu_ms": (11, 10)},
    "all_reduce": {"aicpu": (11, 10), "ccu_sched": (11, 10), "ccu_ms": (22, 10)},
    "all_to_all": {"aicpu": (10, 12), "ccu_sched": (100, 113), "ccu_ms": (100, 113)},
}
"""How `concurrent` divides the data. Engines that are not listed do as `aicpu`."""


def why_not(algorithm: Algorithm, request: Request, shape: Shape) -> str | None:
    if algorithm.name == "flat":
        return hierarchical.why_not(algorithm, request, shape)
    ops = {"concurrent": tuple(_MESH_TO_SWITCH), "sequence": (*_OPS, "barrier")}.get(algorithm.name, _OPS)
    if request.op not in ops or request.peer_bytes:
        return f"it is for {', '.join(ops)}, with equal blocks; use flat"
    if shape.ranks == 1:
        return None
    if algorithm.name == "concurrent" and not can_detour(shape, range(len(shape.axes))):
        return "the group must lie in one mesh of a 950 that has a switch above it; use flat or parallel"
    if algorithm.name == "parallel" and len(shape.spanned_axes) < 2:
        return "the group spans only one level; use flat"
    for template, axes, _, _ in _lines(algorithm, request, shape):
        if template.chunked_ops or isinstance(template, SwitchReduce):
            return f"it has no stage for {template.name}; use hierarchical or flat"
        if request.op == "all_to_all" and template.name != "mesh":
            return f"it runs an all_to_all by mesh, not {template.name}; remove `levels`"
        if reason := template.why_not(shape, axes):
            return reason
    return None


def build(algorithm: Algorithm, request: Request, shape: Shape, device: Device, cost: Cost) -> Schedule:
    lines = _lines(algorithm, request, shape)
    if algorithm.name == "flat" and not _is_sole(algorithm, request, lines[0].template, device):
        schedule = hierarchical.build(algorithm, request, shape, device, cost)
    elif request.op == "barrier":
        schedule = hierarchical.barrier(algorithm.name, request, shape, lines)
    elif request.op == "all_to_all":
        weights = _weights(algorithm, request) if algorithm.name == "concurrent" else None
        schedule = direct_all_to_all(algorithm, request, shape, device, lines[0], weights)
    else:
        stages = Stages(algorithm, request, shape, device)
        executor = _sole if len(lines) == 1 else _EXECUTORS[algorithm.name]
        use, body = executor(algorithm, stages, lines)
        loops = buffer_loops(request, shape.ranks, device.buffer_bytes, use, body)
        streams, notifies = hierarchical.streams_and_notifies(lines if loops else ())
        schedule = Schedule(request, shape, algorithm.name, loops, 1 + streams, notifies)
    if algorithm.engine != "aicpu":
        schedule.protocol = engine_protocol(algorithm.engine, device)
    return schedule


def _is_sole(algorithm: Algorithm, request: Request, template: Template, device: Device) -> bool:
    """Whether HCCL has copies and loops of its own for this. Other templates stage all their data."""
    if not (is_staged(device) or algorithm.engine != "aicpu" or template.detours):
        return False
    if request.op == "all_to_all":
        return type(template) in (Mesh, HostMesh)
    return (
        request.op in _OPS
        and isinstance(template, Mesh | Nhr)
        and not isinstance(template, Nb | SwitchReduce)
    )


def _lines(algorithm: Algorithm, request: Request, shape: Shape) -> list[Line]:
    """A line for each of the executor's templates, innermost first."""
    every = range(len(shape.axes))
    if algorithm.name == "flat" or shape.ranks == 1:
        if algorithm.name != "flat":
            return [Line(TEMPLATES["mesh"], every, 1, "flat")]
        return hierarchical.lines_of(algorithm, request, shape)
    spanned = [index for index in every if shape.sizes[index] > 1]
    levels = hccl_levels(shape)
    if algorithm.name == "concurrent":
        spans = [every, every]
    elif algorithm.name == "parallel":
        cut = levels.spans[2].start if levels.machine == "uboe" else spanned[0] + 1
        spans = [range(cut), range(cut, every.stop)]
    elif len(levels.spans) > 1:
        spans = [span for span, size in zip(levels.spans, levels.sizes, strict=True) if size > 1]
    else:
        spans = [range(index, index + 1) for index in spanned]
    outermost = [max(index for index in spanned if index in span) for span in spans]
    names = algorithm.templates
    if not (algorithm.levels and isinstance(algorithm.levels[0], str) and len(names) == len(spans)):
        if algorithm.name == "concurrent" and len(names) > 2:
            raise InputError("give two templates: the mesh's, and the switch's", key="algorithm.levels")
        by_axis = level_templates(algorithm.levels, shape)
        names = [by_axis[index].name for index in outermost]
        if not algorithm.levels and algorithm.name == "concurrent" and request.op != "all_to_all":
            names = [default_template(shape.axes[0]), "nhr"]
    return [
        Line(TEMPLATES[name], span, prod(shape.sizes[span.start : span.stop]), shape.axes[index].name)
        for name, span, index in zip(names, spans, outermost, strict=True)
    ]


Executed = tuple[BufferUse, "partial[Node]"]
"""An executor's use of the buffer, and the steps of a loop of any size."""


def _sole(algorithm: Algorithm, stages: Stages, lines: Sequence[Line]) -> Executed:
    op, (line,) = stages.request.op, lines
    if op == "reduce" and algorithm.templates == ["mesh"]:  # HCCL's `mesh` sends the root whole vectors.
        line = line._replace(template=TEMPLATES["mesh_one_shot"])
    multiple = _multiple(op, line)
    if op == "all_gather" and algorithm.symmetric_memory and isinstance(line.template, Mesh):
        multiple = 0
    return BufferUse(multiple), partial(_in_turn, stages, [Stage(op, line)], 0)


def _multiple(op: str, line: Line) -> int:
    """The buffer's bytes for each byte of a block or vector, when the template runs alone."""
    template, n = line.template, line.n
    is_mesh = isinstance(template, Mesh)
    if op == "broadcast" or (op == "scatter" and is_mesh):
        return 1
    if op in ("all_reduce", "reduce"):
        return n if isinstance(template, MeshOneShot) else 2 if is_mesh or template.needs_scratch else 1
    return n - 1 if op == "reduce_scatter" and isinstance(template, MeshChunk) else n


def _in_turn(stages: Stages, order: Sequence[Stage], low_bytes: int, high_bytes: int) -> Node:
    return Serial([node for stage in order for node in stages.nodes(stage, low_bytes, high_bytes)])


def _through(stages: Stages, lines: Sequence[Line], halves: tuple[str | None, str | None]) -> list[Stage]:
    """The stages out through the lines in their order, and back in. Data rests in the buffer between them."""
    others = [
        tuple(axis for line in lines[index + 1 :] for axis in line.axes if stages.sizes[axis] > 1)
        for index in range(len(lines))
    ]
    way = list(zip(lines, others, strict=True))
    order = [(op, *one) for op, part in zip(halves, (way, way[::-1]), strict=True) if op for one in part]
    return [Stage(*one, index == 0, index == len(order) - 1) for index, one in enumerate(order)]


def _sequence(algorithm: Algorithm, stages: Stages, lines: Sequence[Line]) -> Executed:
    op, ranks = stages.request.op, stages.shape.ranks
    halves = OUTWARDS_AND_INWARDS[op]
    # The last stage of an all-gather on a mesh reads into the output, so its blocks need no room.
    gathered = ranks // lines[0].n if isinstance(lines[0].template, Mesh) else ranks
    multiple = {"all_gather": gathered, "all_reduce": 2, "reduce": 2, "broadcast": 1}.get(op, ranks)
    return BufferUse(multiple), partial(_in_turn, stages, _through(stages, lines, halves), 0)


def mesh_first_share(op: str, lines: Sequence[Line], shape: Shape) -> float:
    """The share of the data that `parallel` sends over the inner level first.

    A mesh has a port for each peer. The switch counts as many ports as its rate holds links of the mesh.
    """
    inner, outer = (
        [axis for axis in shape.axes[one.axes.start : one.axes.stop] if axis.size > 1] for one in lines
    )
    if op == "scatter" or len(inner) > 1 or inner[0].topology != "mesh" or outer[0].topology != "switch":
        return 0.5
    n0, n1 = lines[0].n, lines[1].n
    inner_time, outer_time = 1.0, (n1 - 1) * inner[0].link_bytes_per_s / outer[0].link_bytes_per_s
    if op != "all_gather":
        inner_time, outer_time = (1.0 if op == "broadcast" else 1.05) / n0, outer_time / n1
    eighths = floor(8 * outer_time / (inner_time + outer_time) + 0.5 + 1e-9)
    return min(max(eighths, 1), 4 if op == "all_gather" else 7) / 8


def _parallel(algorithm: Algorithm, stages: Stages, lines: Sequence[Line]) -> Executed:
    op, ranks, (n0, n1) = stages.request.op, stages.shape.ranks, (line.n for line in lines)
    x = mesh_first_share(op, lines, stages.shape)
    if algorithm.split_ratio is not None:
        x = 1 - algorithm.split_ratio if op == "all_gather" else algorithm.split_ratio
    halves = OUTWARDS_AND_INWARDS["all_reduce" if op == "reduce" else op]
    orders = [_through(stages, way, halves) for way in (lines, lines[::-1])]
    multiple, y = 2, 1 - x
    if op == "all_gather":  # Both stages end in the output.
        orders = [[one._replace(from_input=True, to_output=True) for one in way] for way in orders[::-1]]
        multiple = max(ceil(x * n0), ceil(y * ranks)) + max(ceil(y * n1), ceil(x * ranks))
    elif op in ("reduce_scatter", "scatter"):
        multiple = ceil(x * ranks) + ceil(y * ranks) + ceil(y * n0) + ceil(x * n1)
    return BufferUse(multiple, op in ("all_gather", "all_reduce")), partial(_side_by_side, stages, orders, x)


def _side_by_side(stages: Stages, orders: Sequence[Sequence[Stage]], share: float, block_bytes: int) -> Node:
    """The two parts join after every stage."""
    cut = _cut_bytes(stages.request, block_bytes, share)
    stretches = ((0, cut), (cut, block_bytes))
    return Serial(
        [
            _forked(
                [
                    _in_turn(stages, [one], *at)
                    for one, at in zip(pair, stretches, strict=True)
                    if at[0] < at[1]
                ]
            )
            for pair in zip(*orders, strict=True)
        ]
    )


def _weights(algorithm: Algorithm, request: Request) -> tuple[int, int]:
    by_engine = _MESH_TO_SWITCH[request.op]
    return by_engine.get(algorithm.engine, by_engine["aicpu"])


def _concurrent(algorithm: Algorithm, stages: Stages, lines: Sequence[Line]) -> Executed:
    mesh, switch = _weights(algorithm, stages.request)
    multiple = max(_multiple(stages.request.op, line) for line in lines)
    return BufferUse(multiple), partial(_on_both_links, stages, lines, mesh / (mesh + switch))


def _on_both_links(stages: Stages, lines: Sequence[Line], share: float, block_bytes: int) -> Node:
    cut = _cut_bytes(stages.request, block_bytes, share)
    on_mesh, on_switch = ([Stage(stages.request.op, line)] for line in lines)
    branches = [_in_turn(stages, on_mesh, 0, cut)] if cut else []
    if cut < block_bytes:
        branches.append(through_switch(_in_turn(stages, on_switch, cut, block_bytes)))
    return _forked(branches)


def _cut_bytes(request: Request, block_bytes: int, share: float) -> int:
    """Where a block is cut. A short one is cut at an element, since alignment would distort the share."""
    unit_bytes = ALIGNMENT_BYTES if block_bytes >= ALIGNMENT_BYTES**2 else request.element_bytes
    return block_bytes if share == 1 else floor(block_bytes * share / unit_bytes) * unit_bytes


def _forked(branches: list[Node]) -> Node:
    return Fork(branches) if len(branches) > 1 else branches[0]


_EXECUTORS = {"sequence": _sequence, "parallel": _parallel, "concurrent": _concurrent}

"""What HCCL chooses on the A2, the A3 and earlier devices, given any HCCL_ALGO setting.

Level 0 is the server, level 1 joins the servers, and the levels beyond join super-pods.
"""

from sim.base.errors import InputError
from sim.base.operations import SHARDED_OPS
from sim.base.units import KIB, MIB
from sim.cluster.device import Device
from sim.collectives.algorithm import Algorithm
from sim.collectives.algorithms import uneven
from sim.collectives.algorithms.hccl import a3, uneven_groups
from sim.collectives.algorithms.hierarchical import lines_of
from sim.collectives.build import build_schedule, named
from sim.collectives.hccl_algo import EVERY_OP, parse_hccl_algo
from sim.collectives.schedule import Cost, Request, Schedule
from sim.collectives.templates import default_template
from sim.groups.shape import Axis, Shape

# On equal groups AHC is a hierarchy of NB.
_TEMPLATES = {"ring": "ring", "H-D_R": "rhd", "NHR": "nhr", "NB": "nb", "AHC": "nb", "AHC_BROKE": "nb"}
_AHC = ("AHC", "AHC_BROKE")
_ALL_TO_ALL = {"pairwise": "pairwise", "fullmesh": "mesh"}
_PIPELINE_FROM_BYTES = {"all_reduce": MIB, "all_gather": 32 * KIB, "reduce_scatter": 32 * KIB}
_LIKE_A2 = ("a2", "ideal")


def build(algorithm: Algorithm, request: Request, shape: Shape, device: Device, cost: Cost) -> Schedule:
    if algorithm.engine == "aiv" and device.base == "a3" and a3.runs_on_vector_cores(request, shape):
        return a3.vector_schedule(request, shape, device, cost)
    chosen = choose(algorithm, request, shape, device)
    schedule = build_schedule(chosen, request, shape, device, cost)
    schedule.winner = str(_without_defaults(chosen, request, shape))
    if algorithm.engine != "aicpu":
        schedule.message = f"{algorithm.engine} does not take this {request.op}, so HCCL runs it on aicpu"
    return schedule


def _without_defaults(chosen: Algorithm, request: Request, shape: Shape) -> Algorithm:
    """The same choice, without `levels` if they are those that it would run anyway."""
    if chosen.name != "hierarchical" or shape.uneven:
        return chosen
    bare = named(chosen.name, merge=chosen.merge, fused=chosen.fused)
    return bare if lines_of(bare, request, shape) == lines_of(chosen, request, shape) else chosen


def choose(algorithm: Algorithm, request: Request, shape: Shape, device: Device) -> Algorithm:
    """Our algorithm that does what HCCL would."""
    if request.op == "send_recv":
        return named("flat")
    asked = _asked(algorithm, request.op, device)
    if "pipeline" in asked.values():
        return named("pipeline")
    templates = {level: (_TEMPLATES | _ALL_TO_ALL)[name] for level, name in asked.items()}
    if asked.get(1) in _AHC:
        templates[2] = templates[1]
    if shape.uneven and request.op in uneven.OPS:
        return uneven_groups.choose(asked.get(1), templates, request, shape, device)
    if shape.uneven or request.peer_bytes:
        return named("flat", levels=templates.get(1, "pairwise" if request.op == "all_to_all" else "ring"))
    if 1 not in asked and _pipelines(request, shape, device):
        return named("pipeline")
    inner = a3.server_levels(shape)
    hccl_levels = [max(index + 1 - inner, 0) for index in range(len(shape.axes))]
    levels = [
        templates.get(min(level, 3)) or _default_choice(level, axis, request.op, device)
        for level, axis in zip(hccl_levels, shape.axes, strict=True)
    ]
    if device.base == "a3":
        levels[:inner] = [templates.get(0) or a3.server_template(request, shape)] * inner
        fused = request.op != "all_to_all"
        return named("hierarchical", levels=tuple(levels), merge=inner, fused=fused)
    return named("hierarchical", levels=tuple(levels))


def _asked(algorithm: Algorithm, op: str, device: Device) -> dict[int, str]:
    """The settings that bear on the operation, once `settings.followed` has taken out the unsuitable."""
    settings = parse_hccl_algo(algorithm.hccl_algo) if algorithm.hccl_algo else {}
    asked = settings.get(op) or settings.get(EVERY_OP, {})
    usable = [*_TEMPLATES, "fullmesh", "pipeline", "pairwise"]
    for level, name in asked.items():
        if level and name not in usable:
            raise InputError(
                f"level{level}:{name} is not modelled for {op} on the {device.base} device; "
                f"choose from {', '.join(usable)}",
                key="algorithm",
            )
    return asked


def _pipelines(request: Request, shape: Shape, device: Device) -> bool:
    if device.base not in _LIKE_A2 or request.op not in SHARDED_OPS or len(shape.axes) < 2:
        return False
    server, between = shape.axes[:2]
    return (
        server.topology == "mesh"
        and min(server.size, between.size) > 1
        and server.size * between.size == shape.ranks
        and request.size_bytes >= _PIPELINE_FROM_BYTES[request.op] * shape.ranks
        and (request.op == "all_gather" or request.element_bytes < 8)
    )


def _default_choice(level: int, axis: Axis, op: str, device: Device) -> str:
    if op == "all_to_all":
        return "mesh" if level == 0 else "pairwise"
    if level == 0:
        return default_template(axis)
    if level > 1:
        return "nhr"
    servers = axis.size
    if device.base in _LIKE_A2 and op in SHARDED_OPS:
        # The library compares three costs, in which the size cancels out.
        return "ring" if servers <= 3 else "nhr"
    if servers < 8 and servers & (servers - 1):
        return "ring"
    return "nhr" if device.base == "a3" else "rhd"

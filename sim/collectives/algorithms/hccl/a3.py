"""What HCCL does inside the servers of an A3, where a rank is one of a chip's two dies.

The rules and limits are those of CANN hcomm's operators for the 910_93, for single operators.
"""

from math import prod

from sim.base.units import KIB, MIB
from sim.cluster.device import Device
from sim.collectives.build import build_schedule, named
from sim.collectives.schedule import Cost, Request, Schedule
from sim.groups.shape import Shape

_SMALL_COUNT_OPS = ("all_reduce", "all_gather", "reduce_scatter")
_SMALL_COUNT_BYTES_PER_RANK = 512 * KIB
_VECTOR_BYTES_PER_RANK = {
    "all_reduce": MIB,
    "all_gather": 512 * KIB,
    "reduce_scatter": MIB,
    "all_to_all": 512 * KIB,
}
_VECTOR_BYTES_PER_RANK_OF_MANY = {"all_gather": 32 * KIB, "reduce_scatter": 128 * KIB}


def server_levels(shape: Shape) -> int:
    """How many of the innermost axes HCCL takes as the server: two where the dies have a level."""
    return 2 if shape.axes[0].name == "chip" and len(shape.axes) > 1 else 1


def server_template(request: Request, shape: Shape) -> str:
    """The template that runs on all the ranks of a server, as one line."""
    inner = shape.axes[: server_levels(shape)]
    ranks = prod(axis.size for axis in inner)
    if request.op == "all_to_all" or (len(inner) == 1 and inner[0].topology == "mesh"):
        return "mesh"
    is_small = request.size_bytes <= _SMALL_COUNT_BYTES_PER_RANK * ranks
    if ranks == shape.ranks and request.op in _SMALL_COUNT_OPS and is_small:
        return "nhr" if ranks & (ranks - 1) else "rhd"
    # With whole chips, a die sends on the die link in one ring and on its port in the other.
    return "double_ring" if min(axis.size for axis in inner) > 1 else "ring"


def runs_on_vector_cores(request: Request, shape: Shape) -> bool:
    """Whether `engine: aiv` runs the request as one kernel. If not, the AI CPU runs it."""
    op, size_bytes, ranks, inner = request.op, request.size_bytes, shape.ranks, server_levels(shape)
    if op not in _VECTOR_BYTES_PER_RANK or shape.uneven or request.peer_bytes:
        return False
    if prod(shape.sizes[:inner]) == ranks:
        return size_bytes <= _VECTOR_BYTES_PER_RANK[op] * ranks
    if op == "all_to_all" or prod(shape.sizes[: inner + 1]) < ranks:
        return False
    if op == "all_reduce":
        return size_bytes < (512 * KIB if ranks <= 8 else 8 * MIB)
    many_bytes = _VECTOR_BYTES_PER_RANK_OF_MANY[op]
    return size_bytes <= ranks * (MIB if ranks <= 6 else 512 * KIB if ranks <= 16 else many_bytes)


def vector_schedule(request: Request, shape: Shape, device: Device, cost: Cost) -> Schedule:
    """One kernel, in which every rank exchanges with all its peers directly."""
    chosen = named("flat", levels="mesh", engine="aiv")
    schedule = build_schedule(chosen, request, shape, device, cost)
    schedule.algorithm, schedule.winner = "flat (mesh) [aiv]", str(chosen)
    return schedule

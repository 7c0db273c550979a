"""What `hccl` runs on the A2, the A3 and earlier devices when a group is no grid of the levels."""

from collections.abc import Mapping

from sim.base.operations import SHARDED_OPS
from sim.cluster.device import Device
from sim.collectives.algorithm import Algorithm
from sim.collectives.algorithms.hccl import a3
from sim.collectives.algorithms.uneven.nesting import nesting_of
from sim.collectives.build import named
from sim.collectives.schedule import Request
from sim.collectives.templates import default_template
from sim.groups.shape import Shape
from sim.slicing.ahc import split_groups


def choose(
    between_servers: str | None, templates: Mapping[int, str], request: Request, shape: Shape, device: Device
) -> Algorithm:
    """`between_servers` is HCCL_ALGO's name for level 1, and `templates` are those that it asks for."""
    inner, is_a3 = a3.server_levels(Shape(shape.levels)), device.base == "a3"
    merge = inner if is_a3 else 1
    in_server = [templates.get(0) or default_template(axis) for axis in shape.levels[:inner]]
    if is_a3 and 0 not in templates and (inner > 1 or shape.levels[0].topology != "mesh"):
        has_whole_chips = inner == 1 or (0, 2) in nesting_of(shape).inner
        in_server = [
            "double_ring" if has_whole_chips else "ring" if request.op in SHARDED_OPS else "nhr"
        ] * inner
    beyond = [templates.get(min(level + 1, 3), "nhr") for level in range(len(shape.levels) - inner)]
    nesting = nesting_of(shape, merge)
    cut = max(nesting.groups)
    sizes, name = nesting.groups[cut], "hierarchical"
    has_unequal_pods = nesting.even_levels >= inner and cut > inner and min(sizes) < max(sizes)
    if request.op in SHARDED_OPS and (has_unequal_pods or between_servers in ("AHC", "AHC_BROKE")):
        moves_blocks = request.op != "all_reduce" and nesting.ranks.shape[1] > 1
        is_broke = between_servers == "AHC_BROKE" or moves_blocks or len(set(split_groups(sizes))) == 1
        name = "ahc_broke" if is_broke else "ahc"
    return named(name, levels=(*in_server, *beyond), merge=merge, fused=is_a3)

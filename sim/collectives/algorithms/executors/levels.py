"""A group as HCCL sees it on the Ascend 950: a kind of machine, and at most three levels."""

from functools import lru_cache
from math import prod
from typing import NamedTuple

from sim.groups.shape import Shape

_WITHOUT_LEVEL_2 = {"three_level": "mesh_clos", "uboe": "mesh_clos", "ubx_host_nic": "ubx"}
_WITH_LEVEL_2 = {"ubx": "ubx_host_nic", "pcie": "three_level"}


class HcclLevels(NamedTuple):
    machine: str
    spans: tuple[range, ...]
    """The axes of each level. Only the second can be of size 1, and only on `ubx_host_nic`."""
    sizes: tuple[int, ...]
    has_detour: bool


@lru_cache(maxsize=256)
def hccl_levels(shape: Shape) -> HcclLevels:
    """The cluster's kind of machine is narrowed to the part that the group spans."""
    machine, count = shape.machine, len(shape.axes)

    def cut_at(kind: str, *cuts: int) -> HcclLevels:
        spans = tuple(map(range, (0, *cuts), (*cuts, count)))
        return HcclLevels(
            kind,
            spans,
            tuple(prod(shape.sizes[s.start : s.stop]) for s in spans),
            bool(shape.detour_bytes_per_s),
        )

    if shape.uneven or shape.sizes[0] == 1:  # HCCL has no mesh to build on.
        return cut_at("clos")
    if machine in ("mesh", "clos"):
        return cut_at(machine)
    if shape.sizes[0] == shape.ranks:
        machine = _WITHOUT_LEVEL_2.get(machine, machine)
        return cut_at(machine if machine in ("mesh_clos", "ubx") else "mesh")
    if machine in ("mesh_clos", "host_nic"):
        return cut_at(machine, 1)
    end = next((index for index in range(2, count) if not shape.axes[index].shares_port), count)
    if end == count and machine in ("three_level", "uboe"):  # The pods are then joined by a higher tier.
        end = 2
    levels = cut_at(_WITH_LEVEL_2.get(machine, machine), 1, end)
    if levels.sizes[2] == 1:
        return cut_at(_WITHOUT_LEVEL_2.get(machine, machine), 1)
    if levels.sizes[1] == 1 and levels.machine != "ubx_host_nic":
        return cut_at("mesh_clos", 1)
    return levels

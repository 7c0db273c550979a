"""The kinds of machine that HCCL tells apart on the Ascend 950."""

from collections.abc import Sequence
from typing import Annotated

from sim.base.spec import one_of
from sim.cluster.level import Level

MACHINES = ("mesh", "clos", "mesh_clos", "ubx", "pcie", "three_level", "uboe", "host_nic", "ubx_host_nic")
Machine = Annotated[str, one_of("machine", MACHINES)]

_MESH_ON_UB_SWITCH = ("mesh_clos", "ubx", "three_level", "uboe", "ubx_host_nic")


def default_machine(levels: Sequence[Level]) -> str:
    if len(levels) == 1:
        return "clos" if levels[0].topology == "switch" else "mesh"
    return "mesh_clos" if len(levels) == 2 else "three_level"


def has_detour(machine: str, levels: Sequence[Level]) -> bool:
    """Whether two ranks of one mesh also reach each other through the switch of the second level."""
    if machine not in _MESH_ON_UB_SWITCH or len(levels) < 2:
        return False
    mesh, switch = levels[:2]
    return mesh.topology == "mesh" and switch.topology == "switch" and not (switch.rails or switch.nics)

"""What HCCL would reserve for a simulated collective: our placement and request, put in HCCL's terms."""

from collections.abc import Iterable
from typing import Annotated, NamedTuple

import numpy as np

from sim.base.errors import InputError
from sim.base.integers import ceil_div
from sim.base.spec import Spec, one_of
from sim.base.types import Ints
from sim.budgets.call import AIV_MODES, Deterministic, hccl_buffsize_mib
from sim.budgets.streams import estimate_sub_streams
from sim.budgets.tasks import task_budget
from sim.budgets.workspace import estimate_workspace
from sim.cluster.cluster import Cluster
from sim.engine.graph import Collective

_MODULE_DEVICES = 8
_DTYPES = {1: "int8", 2: "fp16", 4: "fp32", 8: "int64"}
_COUNTED_PER_RANK = ("all_gather", "reduce_scatter", "all_to_all", "scatter")


class HcclOptions(Spec):
    deterministic: Deterministic = "disable"
    aiv: Annotated[str, one_of("AIV mode", (*AIV_MODES, "aiv_only"))] = "none"
    pipeline: bool = False
    offline: bool = False


class Reservation(NamedTuple):
    streams: int
    """The main stream included, as in a schedule's count."""
    tasks: int
    sync_tasks: int
    pipeline_slices: int
    workspace_bytes: int | None
    """None where HCCL has no closed form, or refuses the count."""


def hccl_device(cluster: Cluster) -> str:
    """The device whose rules apply. HCCL has none for the ideal one, which is costed as an a2."""
    return "a2" if cluster.device.base == "ideal" else cluster.device.base


def reservation(collective: Collective, cluster: Cluster, options: HcclOptions) -> Reservation:
    """What HCCL reserves for the collective. If the groups differ, it is the most that any reserves."""
    placement = collective.placement
    places = np.sort(placement.places.reshape(-1, placement.group_ranks))
    width = cluster.ranks_per_node
    servers, devices = np.divmod(places, width)
    modules = servers * width + devices // _MODULE_DEVICES if hccl_device(cluster) == "a2" else servers
    (server_counts, _), (module_counts, uneven) = _units(servers), _units(modules)
    lies = set(zip(server_counts.tolist(), module_counts.tolist(), uneven.tolist(), strict=True))
    return most_of(_reserve(collective, cluster, options, *lie) for lie in lies)


def most_of(reservations: Iterable[Reservation]) -> Reservation:
    """Each figure at its greatest. One unknown workspace makes the greatest unknown."""
    *counts, workspaces = zip(*reservations, strict=True)
    streams, tasks, sync_tasks, slices = map(max, counts)
    return Reservation(streams, tasks, sync_tasks, slices, None if None in workspaces else max(workspaces))


def _units(unit_of: Ints) -> tuple[Ints, Ints]:
    """For each group: how many units its sorted members lie in, and whether these hold unequal numbers."""
    ranks = unit_of.shape[1]
    changes = np.diff(unit_of) != 0
    counts = changes.sum(axis=1) + 1
    if_even = np.arange(1, ranks) % (ranks // counts)[:, None] == 0
    return counts, (changes != if_even).any(axis=1)


def _reserve(
    collective: Collective, cluster: Cluster, options: HcclOptions, servers: int, modules: int, uneven: bool
) -> Reservation:
    request, ranks, device = (
        collective.schedule.request,
        collective.placement.group_ranks,
        hccl_device(cluster),
    )
    size_bytes = request.size_bytes // (ranks if request.op in _COUNTED_PER_RANK else 1)
    size_bytes = max(request.rank_bytes or [size_bytes])
    op = "alltoallv" if request.peer_bytes else request.op
    if op == "barrier":  # HCCL's is an all-reduce of a few elements.
        op, size_bytes = "all_reduce", request.element_bytes
    aiv = "aiv" if options.aiv == "aiv_only" else options.aiv
    call = {"device": device, "op": op, "deterministic": options.deterministic}
    sized = {**call, "bytes": size_bytes, "aiv": aiv, "pipeline_enabled": options.pipeline}
    online = not options.offline and aiv == "none" and device != "950"
    units = modules if online else servers
    sub_streams = estimate_sub_streams(
        **sized,
        mode="online" if online else "offline",
        servers=units,
        devices_per_server=ceil_div(ranks, units),
        inter_algorithm="pipeline" if "pipeline" in collective.schedule.algorithm else None,
    )
    tasks = task_budget(
        **sized,
        servers=servers,
        devices_per_server=ceil_div(ranks, servers),
        sub_streams=sub_streams,
        uneven_modules=uneven,
        ranks=ranks,
        buffer_mib=hccl_buffsize_mib(cluster.device),
    )
    try:
        workspace_bytes = estimate_workspace(
            **call,
            ranks=ranks,
            servers=servers,
            count=size_bytes // request.element_bytes,
            dtype=_DTYPES[request.element_bytes],
            aiv_only=options.aiv == "aiv_only",
        )
    except InputError as error:
        if error.key == "deterministic":
            raise
        workspace_bytes = None
    return Reservation(sub_streams + 1, tasks.tasks, tasks.sync_tasks, tasks.pipeline_slices, workspace_bytes)

"""How many tasks HCCL reserves on an operation's busiest stream (CANN hcomm 8958adbf03).

These are closed-form reservations, not counts of what runs.
"""

from typing import Annotated, Any, NamedTuple

from pydantic import Field

from sim.base.errors import InputError
from sim.base.integers import ceil_div
from sim.base.spec import Count, Index, Size, one_of
from sim.base.units import KIB, MIB
from sim.budgets.call import (
    ALL_TO_ALL,
    DEFAULT_BUFFER_MIB,
    POINT_TO_POINT,
    Aiv,
    Call,
    pipeline_slices,
)

_AIV_TASKS, _POINT_TO_POINT_TASKS, _DEFAULT_TASKS = 4, 20, 245
_GATHER_STEP, _REDUCE_STEP, _PEER_STEP = 9, 11, 14
_TASKS_PER_STEP = {
    "allreduce": 19,  # Upstream's figure between servers, though 11 + 9 is 20.
    "allgather": _GATHER_STEP,
    "reducescatter": _REDUCE_STEP,
    **dict.fromkeys(ALL_TO_ALL, _PEER_STEP),
}
_DIAGNOSTICS, _ALL_REDUCE_DIAGNOSTICS = 16, 20
# Synchronisation tasks per phase: on the main stream for each sub-stream, on a sub-stream, for each slice.
_MAIN_SYNCS, _SUB_SYNCS, _SLICE_SYNCS = 3, 2, 2
_RING_OF_EIGHT_SOC = "Ascend910B"


class TaskCall(Call):
    """The keywords of `estimate_tasks`. The last three are for the 950, which reads no others but `bytes`."""

    size_bytes: Size = Field(0, alias="bytes")
    servers: Index | None = None
    devices_per_server: Index | None = None
    sub_streams: Index = 0
    soc: str | None = None
    aiv: Aiv = "none"
    uneven_modules: bool = False
    alltoall_one_level: bool = False
    pipeline_enabled: bool = False
    ranks: Count | None = None
    buffer_mib: Count = DEFAULT_BUFFER_MIB
    algorithm: Annotated[str, one_of("algorithm", ("nhr", "mesh"), {"fullmesh": "mesh"})] = "nhr"


class TaskBudget(NamedTuple):
    """The estimate and its terms. The terms are 0 where HCCL gives a single figure."""

    tasks: int
    intra_tasks: int = 0
    inter_tasks: int = 0
    pipeline_slices: int = 0
    main_stream_tasks: int = 0
    sub_stream_tasks: int = 0
    pipeline_stream_tasks: int = 0
    sync_tasks: int = 0
    """Records of and waits for events, over all the operation's streams."""


def estimate_tasks(**inputs: Any) -> int:
    """The tasks that HCCL reserves on the busiest stream. The keywords are the fields of `TaskCall`."""
    return task_budget(**inputs).tasks


def task_budget(**inputs: Any) -> TaskBudget:
    """`estimate_tasks`, with the figure for each stream."""
    call = TaskCall.parse(inputs)
    if call.aiv == "aiv" and call.device != "950":
        return TaskBudget(_AIV_TASKS)
    if call.op in POINT_TO_POINT:
        return TaskBudget(_POINT_TO_POINT_TASKS)
    if call.op not in _TASKS_PER_STEP:
        return TaskBudget(_DEFAULT_TASKS)
    if call.device == "950":
        return TaskBudget(_tasks_on_950(call))
    if call.servers == call.devices_per_server == 0:
        return TaskBudget(_DEFAULT_TASKS)
    if not call.servers or not call.devices_per_server:
        raise InputError(
            "give servers and devices_per_server, both at least 1, or both 0 if there is no rank table; "
            f"got {call.servers} and {call.devices_per_server}"
        )
    return _stream_by_stream(call, call.servers, call.devices_per_server)


def _stream_by_stream(call: TaskCall, servers: int, devices: int) -> TaskBudget:
    if call.uneven_modules and call.device == "a2":
        intra, inter_steps = 0, servers * devices - 1
    else:
        intra, inter_steps = _intra_tasks(call, devices), _inter_steps(call, servers, devices)
    inter = _TASKS_PER_STEP[call.op] * inter_steps
    slices = pipeline_slices(call, servers, devices, call.size_bytes) if call.pipeline_enabled else 0
    phases, diagnostics = (2, _ALL_REDUCE_DIAGNOSTICS) if call.op == "allreduce" else (1, _DIAGNOSTICS)
    slice_syncs = _SLICE_SYNCS * phases * slices
    main_syncs = _MAIN_SYNCS * phases * call.sub_streams + slice_syncs
    main = diagnostics + main_syncs + (slices * intra if slices else intra + inter)
    sub = _SUB_SYNCS * phases + max(slices, 1) * intra
    pipeline = slice_syncs + slices * inter
    syncs = main_syncs + _SUB_SYNCS * phases * call.sub_streams + slice_syncs
    return TaskBudget(max(main, sub, pipeline), intra, inter, slices, main, sub, pipeline, syncs)


def _intra_tasks(call: TaskCall, devices: int) -> int:
    if call.op in ALL_TO_ALL:
        return _PEER_STEP * (devices - 1)
    gathers = reduces = devices - 1
    if call.soc == _RING_OF_EIGHT_SOC:
        gathers = reduces = 7
    elif call.is_deterministic and call.size_bytes > 64 * KIB:
        reduces *= reduces
    gathering = 0 if call.op == "reducescatter" else _GATHER_STEP * gathers
    return gathering + (0 if call.op == "allgather" else _REDUCE_STEP * reduces)


def _inter_steps(call: TaskCall, servers: int, devices: int) -> int:
    if servers == 1:
        return 0
    if call.op in ALL_TO_ALL:
        meshes = 2 * servers if call.device == "910" else servers
        return (meshes - 1) * (devices if call.alltoall_one_level else 1)
    if servers.bit_count() == 1:
        return servers.bit_length() - 1
    return servers - 1 if servers < 8 else servers.bit_length()


def _tasks_on_950(call: TaskCall) -> int:
    ranks = call.ranks or (call.servers or 0) * (call.devices_per_server or 0)
    if not ranks:
        raise InputError("the estimate for the 950 needs the size of the group; add it", key="ranks")
    buffer_bytes = call.buffer_mib * MIB
    rounds = ceil_div(call.size_bytes, buffer_bytes)
    if call.op in ALL_TO_ALL:
        if call.algorithm == "nhr" or call.op == "alltoallvc":
            return 30
        peers_at_once = min(ranks, 8)
        return rounds * ceil_div(ranks, peers_at_once) * 6 * peers_at_once
    if call.algorithm == "nhr":
        steps = (ranks - 1).bit_length()
        per_phase, copies = 4 * steps + (1 << steps) + 1, 0
    else:
        per_phase, copies = 5 * (ranks - 1) + 4 * max(ranks - 2, 0), ranks
    if call.op == "allreduce":
        phases = 1 if call.algorithm == "mesh" and call.size_bytes < 512 * KIB else 2
        return rounds * (phases * per_phase + copies)
    if buffer_bytes < ranks:
        raise InputError(f"{call.buffer_mib} MiB cannot be shared by {ranks:,} ranks", key="buffer_mib")
    return ceil_div(call.size_bytes, buffer_bytes // ranks) * (per_phase + copies + ranks - 1)

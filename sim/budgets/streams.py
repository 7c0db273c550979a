"""How many sub-streams HCCL reserves beside an operation's main stream (CANN hcomm 8958adbf03)."""

from typing import Annotated, Any

from pydantic import Field

from sim.base.errors import InputError
from sim.base.spec import Count, Size, one_of
from sim.base.units import MIB
from sim.budgets.call import ALL_TO_ALL, POINT_TO_POINT, Aiv, Call, pipeline_slices

_FIXED_SUB_STREAMS = {"ring_8p": 3, "mesh_4p": 2, "double_ring": 1, "single_ring": 0}
_INTER_ALGORITHMS = ("ring", "hd", "nhr", "nhr_v1", "nb", "ahc", "pipeline", "pairwise")

_Intra = Annotated[str, one_of("algorithm", ("mesh", *_FIXED_SUB_STREAMS))]
_Inter = Annotated[str, one_of("algorithm", _INTER_ALGORITHMS, {"H-D_R": "hd", "rhd": "hd"})]


class StreamCall(Call):
    """The keywords of `estimate_sub_streams`. Offline is compiling without devices; online, a live group."""

    servers: Count
    devices_per_server: Count
    mode: Annotated[str, one_of("mode", ("offline", "online"))] = "offline"
    aiv: Aiv = "none"
    alltoall_fullmesh_pairwise: bool = False
    size_bytes: Size = Field(0, alias="bytes")
    intra_algorithm: _Intra | None = None
    """By default the device's own."""
    inter_algorithm: _Inter | None = None
    pipeline_enabled: bool = False

    @property
    def ranks(self) -> int:
        return self.servers * self.devices_per_server

    @property
    def mesh_sub_streams(self) -> int:
        """A stream for each peer of a mesh, less the main stream."""
        return max(self.devices_per_server - 2, 0)


def estimate_sub_streams(**inputs: Any) -> int:
    """The sub-streams that HCCL reserves. The keywords are the fields of `StreamCall`."""
    call = StreamCall.parse(inputs)
    if call.mode == "offline":
        return _offline(call)
    if call.aiv != "none" or call.device == "950":
        message = "with AIV, and on the 950, HCCL has no closed form for a live group; use mode offline"
        raise InputError(message, rule="not_supported", key="mode")
    intra = call.intra_algorithm or _own_intra_algorithm(call)
    return _online_on_a3(call, intra) if call.device == "a3" else _online(call, intra)


def _offline(call: StreamCall) -> int:
    if call.device == "310p" or call.aiv != "none" or call.op in POINT_TO_POINT:
        return 0
    if call.device == "910" and call.devices_per_server == 8:
        return 3
    if call.device != "a3":
        return call.mesh_sub_streams
    count = call.mesh_sub_streams if call.servers == 1 else 3
    return max(count, call.ranks - 1) if call.alltoall_fullmesh_pairwise and call.ranks <= 32 else count


def _own_intra_algorithm(call: StreamCall) -> str:
    if call.device == "910":
        return {8: "ring_8p", 4: "mesh_4p"}.get(call.devices_per_server, "single_ring")
    return {"a2": "mesh", "a3": "double_ring"}.get(call.device, "single_ring")


def _online_on_a3(call: StreamCall, intra: str) -> int:
    small_bytes = call.ranks * MIB if call.op == "allreduce" else MIB
    if call.servers == 1 and call.devices_per_server > 2 and call.size_bytes <= small_bytes:
        if call.op == "allgather":
            return 3
        if call.op in ("allreduce", "reducescatter"):
            return call.mesh_sub_streams
    if call.op in ALL_TO_ALL:
        return 16
    return 4 if intra == "double_ring" else 3


def _online(call: StreamCall, intra: str) -> int:
    servers, devices = call.servers, call.devices_per_server
    if call.device == "a2":
        if _reduces_in_fixed_order(call):
            return min(11, max(devices - 2 + _power_of_two_below(devices), _power_of_two_below(servers)))
        if call.op == "allreduce" and call.inter_algorithm == "pipeline":
            return devices - 1
        if intra == "mesh" and _overlaps_levels(call):
            return devices
    if call.device == "310p" and call.op in ALL_TO_ALL:
        return 2 * call.ranks
    pipelines = call.pipeline_enabled and not (call.inter_algorithm == "ring" and servers > 128)
    has_pipeline_stream = pipelines and pipeline_slices(call, servers, devices, call.size_bytes) > 0
    return _FIXED_SUB_STREAMS.get(intra, call.mesh_sub_streams) + has_pipeline_stream


def _reduces_in_fixed_order(call: StreamCall) -> bool:
    if call.op == "reducescatterv":
        return call.is_deterministic or call.servers > 1
    return call.op in ("allreduce", "reducescatter") and call.deterministic == "strict"


def _overlaps_levels(call: StreamCall) -> bool:
    return (
        call.op in ("allgather", "allgatherv", "reducescatter")
        and min(call.servers, call.devices_per_server) > 1
        and (call.servers <= 4 or call.size_bytes > MIB or call.inter_algorithm == "pipeline")
    )


def _power_of_two_below(count: int) -> int:
    return 1 << (count.bit_length() - 1)

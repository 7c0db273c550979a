"""What every estimate is asked about: one operation on one device, in HCCL's terms."""

from typing import Annotated

from pydantic import BeforeValidator

from sim.base.spec import Spec, one_of
from sim.base.units import MIB
from sim.cluster.device import Device

HCCL_DEVICES = ("310p", "910", "a2", "a3", "950")
ALL_TO_ALL = ("alltoall", "alltoallv", "alltoallvc")
POINT_TO_POINT = ("send", "receive")
_OTHERS = ("broadcast", "reduce", "scatter", "allgatherv", "reducescatterv")
HCCL_OPS = ("allreduce", "allgather", "reducescatter", *ALL_TO_ALL, *POINT_TO_POINT, *_OTHERS)

DETERMINISTIC_OPTIONS = ("disable", "enable", "strict")
AIV_MODES = ("none", "aiv", "aiv_rdma")

# The graph option's numbers, and HCCL_DETERMINISTIC's words.
_DETERMINISTIC_ALIASES = {"0": "disable", "1": "enable", "2": "strict", "false": "disable", "true": "enable"}

HcclDevice = Annotated[str, one_of("device", HCCL_DEVICES)]
Deterministic = Annotated[str, one_of("option", DETERMINISTIC_OPTIONS, _DETERMINISTIC_ALIASES)]
Aiv = Annotated[
    str,
    one_of("AIV mode", AIV_MODES, {"false": "none", "true": "aiv"}),
    BeforeValidator(lambda mode: "none" if mode is None else mode),
]

DEFAULT_BUFFER_MIB = 200

_MAX_PIPELINE_SLICES, _MIN_PIPELINE_SLICES = 4, 3
_PIPELINE_SLICE_BYTES = 4 * MIB


class Call(Spec):
    device: HcclDevice
    op: Annotated[str, one_of("operation", HCCL_OPS, {"send_recv": "send", "recv": "receive"})]
    deterministic: Deterministic = "disable"

    @property
    def is_deterministic(self) -> bool:
        return self.deterministic != "disable"


def pipeline_slices(call: Call, servers: int, devices_per_server: int, size_bytes: int) -> int:
    """Into how many slices HCCL cuts the data when pipelining is on; 0 if it does not pipeline this call."""
    if call.device != "a2" or call.op != "allreduce" or min(servers, devices_per_server) < 2:
        return 0
    slices = min(_MAX_PIPELINE_SLICES, size_bytes // (devices_per_server * _PIPELINE_SLICE_BYTES))
    return slices if slices >= _MIN_PIPELINE_SLICES else 0


def hccl_buffsize_mib(device: Device) -> int:
    """The device's HCCL_BUFFSIZE, in MiB. Its buffer is twice that: half for input, half for output."""
    return max(device.buffer_bytes // (2 * MIB), 1) if device.buffer_bytes else DEFAULT_BUFFER_MIB

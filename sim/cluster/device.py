"""What a device adds to the wires: costs and limits."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field, model_validator

from sim.base.errors import InputError
from sim.base.spec import Count, Index, Rate, Size, Spec, Time, one_of, pick

# Limits: the CANN runtime's manual and device registers (hicann/runtime 681ef7610d).
# Buffer: twice HCCL_BUFFSIZE's default. docs/clusters.md gives the source of each cost.
_ASCEND = {"buffer": "400 MiB", "launch": "20 us", "task": "2 us", "notify": "30 ns"}
_A2_LIMITS = {"streams": 1984, "events": 65536, "notifies": 8192, "queue_depth": 2048}
_A3_MEMORY = {"copy_bandwidth": "585 GB/s", "reduce_bandwidth": "390 GB/s"}

DEVICES: dict[str, dict[str, Any]] = {
    "ideal": {},
    "310p": _ASCEND
    | {"streams": 1024, "events": 1023, "notifies": 1024, "queue_depth": 2048}
    | {"copy_bandwidth": "90 GB/s", "reduce_bandwidth": "60 GB/s"},
    "910": _ASCEND | _A3_MEMORY | {"streams": 2048, "events": 65535, "notifies": 1024, "queue_depth": 4096},
    "a2": _ASCEND | _A3_MEMORY | _A2_LIMITS,
    "a3": _ASCEND | _A3_MEMORY | _A2_LIMITS,
    "950": _ASCEND
    | {"streams": 1984, "events": 65536, "notifies": 65535, "queue_depth": 2049}
    | {"copy_bandwidth": "750 GB/s", "reduce_bandwidth": "483 GB/s"},
}


class Device(Spec):
    """A named device with any of its figures replaced. `None` means free, or unlimited."""

    base: Annotated[str, one_of("device", DEVICES)] = "ideal"
    launch_us: Time = Field(0.0, alias="launch")
    task_us: Time = Field(0.0, alias="task")
    notify_us: Time = Field(0.0, alias="notify")
    copy_bytes_per_s: Rate | None = Field(None, alias="copy_bandwidth")
    reduce_bytes_per_s: Rate | None = Field(None, alias="reduce_bandwidth")
    buffer_bytes: Size | None = Field(None, alias="buffer")
    streams: Index | None = None
    events: Index | None = None
    notifies: Index | None = None
    queue_depth: Count | None = None

    @model_validator(mode="before")
    @classmethod
    def _start_from_base(cls, data: Any) -> Any:
        if isinstance(data, str | int):
            data = {"base": pick("device", data, DEVICES)}
        if not isinstance(data, Mapping):
            return data
        try:
            return {**DEVICES[pick("device", data.get("base", "ideal"), DEVICES)], **data}
        except InputError as error:
            error.key = "base"
            raise

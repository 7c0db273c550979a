"""A device's own costs and limits, which come on top of those of the links."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import (
    Field,
    PlainSerializer,
    PlainValidator,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from sim.base.errors import InputError, quoted, within
from sim.base.operations import EVEN_OPS, parse_op
from sim.base.spec import Count, Index, Rate, Size, Spec, Time, one_of, pick
from sim.base.units import format_exact_time, parse_time_us

# Limits: the CANN runtime's manual and device registers (hicann/runtime 681ef7610d).
# Buffer: twice HCCL_BUFFSIZE's default. docs/clusters.md gives the source of each cost.
_ASCEND = {"buffer": "400 MiB", "launch": "20 us", "task": "2 us", "piece": "50 ns", "notify": "30 ns"}
_A2_LIMITS = {"streams": 1984, "events": 65536, "notifies": 8192, "queue_depth": 2048}
_A3_MEMORY = {"copy_bandwidth": "585 GB/s", "reduce_bandwidth": "390 GB/s"}
_TIME_KEYS = ("launch", "task", "piece", "notify")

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

_SOCS = {
    "310p": r"310p[1357]|310b1",
    "910": r"910(a|pro[ab]|premiuma)?",
    "a2": r"910b([1234]|2c|41)",
    "a3": r"910c|91093([89][12]|72|6[23])",
    "950": r"9[56]0\w*",
}
"""The chips of each device, as npu-smi and CANN name them, without `Ascend` and punctuation."""


def _named(name: object) -> dict[str, Any]:
    """The figures of a device, or of the device that a chip belongs to."""
    if str(name).lower() == "ascend910b":  # A first-generation chip, though people also call the A2 a 910B.
        return DEVICES["910"] | {"base": "910"}
    chip = re.sub(r"ascend|[-_ ]", "", str(name).lower())
    if chip == "910b":
        raise InputError(f"{quoted(name)} names two chips; write a2, or 910 for the first generation")
    base = next((base for base, pattern in _SOCS.items() if re.fullmatch(pattern, chip)), None)
    if base is None or base == chip:
        base = base or pick("device", name, DEVICES)
        return DEVICES[base] | {"base": base}
    return DEVICES[base] | {"base": base, "soc": str(name)}


def _parse_times(value: object) -> tuple[tuple[str, float], ...]:
    if not isinstance(value, Mapping):
        raise InputError(f"expected a time by operation, like {{all_to_all: 80 us}}, got {quoted(value)}")
    return tuple((parse_op(op), parse_time_us(time)) for op, time in value.items())


def _time_us_of(op: str, times: tuple[tuple[str, float], ...], default_us: float) -> float:
    """An operation with unequal blocks takes the time of the one with equal blocks, unless it has its own."""
    if not times:
        return default_us
    by_op = dict(times)
    return by_op.get(op, by_op.get(EVEN_OPS.get(op, op), default_us))


TimeByOp = Annotated[
    tuple[tuple[str, float], ...],
    PlainValidator(_parse_times, json_schema_input_type=dict[str, str]),
    PlainSerializer(lambda times: {op: format_exact_time(time_us) for op, time_us in times}),
]


class Device(Spec):
    """A named device with any of its figures replaced. `None` means free, or unlimited."""

    base: Annotated[str, one_of("device", DEVICES)] = "ideal"
    soc: str | None = None
    """The chip, if the device was named by it. Training takes that chip's data sheet."""
    launch_us: Time = Field(0.0, alias="launch")
    floor_us: Time = Field(0.0, alias="floor")
    """The least time that a collective takes, its launch included."""
    launch_by_op: TimeByOp = ()
    floor_by_op: TimeByOp = ()
    task_us: Time = Field(0.0, alias="task")
    piece_us: Time = Field(0.0, alias="piece")
    """What each further piece adds to a task that sends several as one batch."""
    notify_us: Time = Field(0.0, alias="notify")
    copy_bytes_per_s: Rate | None = Field(None, alias="copy_bandwidth")
    reduce_bytes_per_s: Rate | None = Field(None, alias="reduce_bandwidth")
    buffer_bytes: Size | None = Field(None, alias="buffer")
    streams: Index | None = None
    events: Index | None = None
    notifies: Index | None = None
    queue_depth: Count | None = None

    def launch_us_of(self, op: str) -> float:
        return _time_us_of(op, self.launch_by_op, self.launch_us)

    def floor_us_of(self, op: str) -> float:
        return _time_us_of(op, self.floor_by_op, self.floor_us)

    @model_serializer(mode="wrap")
    def _keep_cleared_figures(self, dump: SerializerFunctionWrapHandler) -> Any:
        """A figure set back to free or unlimited is written out, or the base's would take its place."""
        cleared = {key: 0 if key in _TIME_KEYS else None for key in DEVICES[self.base]}
        keys = dump(self)
        return keys | {key: value for key, value in cleared.items() if key not in keys}

    @model_validator(mode="before")
    @classmethod
    def _start_from_base(cls, data: Any) -> Any:
        if isinstance(data, str | int):
            return _named(data)
        if not isinstance(data, Mapping):
            return data
        with within("base"):
            figures = _named(data.get("base", "ideal"))
        return {**figures, **data, "base": figures["base"]}

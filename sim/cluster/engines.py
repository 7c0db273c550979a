"""The engines that run HCCL's collectives on the Ascend 950, as changes to the device's costs.

None of the figures is measured. docs/hccl-950.md says which are HCCL's planning constants, and which assumed.
"""

from functools import lru_cache
from math import inf
from typing import NamedTuple

from sim.cluster.device import Device
from sim.cluster.protocol import Protocol


class Engine(NamedTuple):
    """An engine never makes a launch longer, or a copy faster, than the device's own figure."""

    launch_us: float = inf
    task_factor: float = 1.0
    link_share: float = 1.0
    """The share of the links' usual rate that it reaches."""
    copy_bytes_per_s: float | None = None
    reduce_bytes_per_s: float | None = None
    stages: bool = True
    """Whether data is copied through the communication buffer."""
    adds_on_arrival: bool = False
    """Whether it adds the terms of a mesh while they arrive."""


_CCU = Engine(launch_us=5.0, copy_bytes_per_s=200e9, reduce_bytes_per_s=160e9, stages=False)

ENGINES = {
    "aicpu": Engine(),
    "aiv": Engine(launch_us=5.0, task_factor=0.5, link_share=0.65 / 0.85),
    "ccu_ms": _CCU._replace(adds_on_arrival=True),
    "ccu_sched": _CCU,
    "dpu": Engine(),  # Its cost lies in its templates, which take one peer and one piece at a time.
}


@lru_cache(maxsize=64)
def engine_protocol(name: str, device: Device) -> Protocol | None:
    """What the engine changes on this device, if anything."""
    engine = ENGINES[name]
    if engine == Engine():
        return None

    def slower(own: float | None, limit: float | None) -> float | None:
        return min(own, limit) if own and limit else None

    figures = {
        "payload_share": engine.link_share,
        "launch_us": min(engine.launch_us, device.launch_us),
        "task_us": engine.task_factor * device.task_us,
        "copy_bytes_per_s": slower(device.copy_bytes_per_s, engine.copy_bytes_per_s),
        "reduce_bytes_per_s": slower(device.reduce_bytes_per_s, engine.reduce_bytes_per_s),
    }
    return Protocol().model_copy(update=figures)

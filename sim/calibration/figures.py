"""The figures of a cluster that calibration fits, each as a factor on the time that it costs."""

from collections.abc import Sequence
from math import exp
from typing import Any, NamedTuple

from sim.base.types import Floats
from sim.cluster.cluster import Cluster

_DEVICE_FIELDS = {"launch": "launch_us", "floor": "floor_us", "task": "task_us"}
_LOCAL_RATES = {"copy_bandwidth": "copy_bytes_per_s", "reduce_bandwidth": "reduce_bytes_per_s"}
"""They are one figure, since both are rates of the device's memory."""


class Figure(NamedTuple):
    key: str
    """`bandwidth`, `latency`, or a key of the device."""
    levels: tuple[int, ...] = ()
    """The levels that have it in common: one, with the tiers that share its port."""

    @property
    def is_rate(self) -> bool:
        return self.key == "bandwidth"

    def dotted_keys(self, cluster: Cluster) -> list[str]:
        names = [cluster.levels[index].name for index in self.levels]
        device_keys = _LOCAL_RATES if self.key in _LOCAL_RATES else [self.key]
        return [f"levels.{name}.{self.key}" for name in names] or [f"device.{key}" for key in device_keys]


def figures_of(cluster: Cluster) -> list[Figure]:
    """A device's cost that is 0 stays 0, since the machine has no such mechanism."""
    ports: list[tuple[int, ...]] = []
    for index, level in enumerate(cluster.levels):
        ports.append((*ports.pop(), index) if level.shares_port else (index,))
    fields = _DEVICE_FIELDS | {"copy_bandwidth": "copy_bytes_per_s"}
    return [Figure(key, levels) for key in ("bandwidth", "latency") for levels in ports] + [
        Figure(key) for key, field in fields.items() if getattr(cluster.device, field)
    ]


def slowed(cluster: Cluster, figures: Sequence[Figure], logs: Floats | Sequence[float]) -> Cluster:
    """The cluster with each figure costing e to the power of its entry in `logs` times as much."""
    levels: list[dict[str, Any]] = [{} for _ in cluster.levels]
    device = {}
    for figure, factor in zip(figures, map(exp, logs), strict=True):
        for index in figure.levels:
            level = cluster.levels[index]
            if figure.is_rate:
                levels[index]["bandwidth_bytes_per_s"] = level.bandwidth_bytes_per_s / factor
            else:
                levels[index]["latency_us"] = level.latency_us * factor
        if field := _DEVICE_FIELDS.get(figure.key):
            device[field] = getattr(cluster.device, field) * factor
        if figure.key in _LOCAL_RATES:
            rates = {field: getattr(cluster.device, field) for field in _LOCAL_RATES.values()}
            device |= {field: rate / factor for field, rate in rates.items() if rate}
    changed = [
        level.model_copy(update=own) if own else level
        for level, own in zip(cluster.levels, levels, strict=True)
    ]
    return cluster.model_copy(
        update={"levels": tuple(changed), "device": cluster.device.model_copy(update=device)}
    )


def with_level(cluster: Cluster, index: int, **changes: Any) -> Cluster:
    levels = list(cluster.levels)
    levels[index] = levels[index].model_copy(update=changes)
    return cluster.model_copy(update={"levels": tuple(levels)})

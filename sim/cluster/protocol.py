"""A library's way of driving the links. A rule or an algorithm gives it to a schedule."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainSerializer

from sim.base.spec import Number, Rate, Share, Spec, Time
from sim.cluster.device import Device
from sim.cluster.efficiency import Efficiency, LinkEfficiency, Scaling, curve_for, efficiency_at
from sim.cluster.level import Level


class LevelProtocol(Spec):
    """Figures that take the place of one level's own. No link gets more than its bandwidth by them."""

    name: str
    efficiency: Efficiency = ()
    scaling: Scaling = ()
    latency_us: Time | None = Field(None, alias="latency")
    latency_factor: Number = Field(1.0, ge=0)
    """It multiplies the latency."""
    payload_share: Share = Field(1.0, gt=0, le=1)
    """It multiplies the efficiency, on this level only."""


def _listed(levels: Any) -> Any:
    if not isinstance(levels, Mapping):
        return levels
    return [{"name": name, **keys} if isinstance(keys, Mapping) else keys for name, keys in levels.items()]


def _by_name(levels: tuple[LevelProtocol, ...]) -> dict[str, Any]:
    return {keys.pop("name"): keys for keys in map(LevelProtocol.written, levels)}


class Protocol(Spec):
    """A figure that is left out is the cluster's own."""

    payload_share: Share = Field(1.0, gt=0, le=1)
    """The share of the bytes on every link that are data."""
    levels: Annotated[
        tuple[LevelProtocol, ...],
        BeforeValidator(_listed, json_schema_input_type=dict[str, dict[str, Any]]),
        PlainSerializer(_by_name),
    ] = ()
    launch_us: Time | None = Field(None, alias="launch")
    floor_us: Time | None = Field(None, alias="floor")
    task_us: Time | None = Field(None, alias="task")
    copy_bytes_per_s: Rate | None = Field(None, alias="copy_bandwidth")
    reduce_bytes_per_s: Rate | None = Field(None, alias="reduce_bandwidth")
    time_factor: Number = Field(1.0, ge=1e-6, le=1e6)
    """Multiplies every time of the schedule, but a transfer never gets faster than its link."""


def scaled(protocol: Protocol | None, factor: float) -> Protocol:
    """The protocol with its times multiplied."""
    return (protocol or Protocol.parse({})).model_copy(update={"time_factor": time_factor(protocol) * factor})


def time_factor(protocol: Protocol | None) -> float:
    return protocol.time_factor if protocol else 1.0


def device_under(protocol: Protocol | None, device: Device) -> Device:
    """The device with the protocol's costs of a task, a copy and a reduction."""
    if protocol is None:
        return device
    own = {key: getattr(protocol, key) for key in ("task_us", "copy_bytes_per_s", "reduce_bytes_per_s")}
    changes = {key: value for key, value in own.items() if value is not None}
    if (factor := protocol.time_factor) != 1:
        figures = device.__dict__ | changes
        changes |= {key: figures[key] * factor for key in ("task_us", "piece_us", "notify_us")}
        changes |= {
            key: figures[key] / factor for key in ("copy_bytes_per_s", "reduce_bytes_per_s") if figures[key]
        }
    return device.model_copy(update=changes) if changes else device


def launch_us(protocol: Protocol | None, device: Device, op: str) -> float:
    own_us = protocol.launch_us if protocol else None
    return (device.launch_us_of(op) if own_us is None else own_us) * time_factor(protocol)


def floor_us(protocol: Protocol | None, device: Device, op: str) -> float:
    own_us = protocol.floor_us if protocol else None
    return (device.floor_us_of(op) if own_us is None else own_us) * time_factor(protocol)


def latencies_us(protocol: Protocol, levels: Sequence[Level]) -> tuple[float, ...]:
    own = {entry.name: entry.latency_us for entry in protocol.levels if entry.latency_us is not None}
    factors = {entry.name: entry.latency_factor for entry in protocol.levels}
    return tuple(
        own.get(level.name, level.latency_us) * factors.get(level.name, 1.0) * protocol.time_factor
        for level in levels
    )


def link_efficiency(protocol: Protocol | None, level: Level, op: str, members: int) -> LinkEfficiency | None:
    """What a group with so many of the level's members gets of its bandwidth. `None` if all of it."""
    efficiency, scaling, payload_share = level.efficiency, level.scaling, 1.0
    if protocol:
        own = next((entry for entry in protocol.levels if entry.name == level.name), level)
        efficiency, scaling = own.efficiency or efficiency, own.scaling or scaling
        payload_share = protocol.payload_share * (
            own.payload_share if isinstance(own, LevelProtocol) else 1.0
        )
    if not (
        efficiency or scaling or level.alignment_bytes or payload_share < 1 or time_factor(protocol) != 1
    ):
        return None
    curve, factor = curve_for(efficiency, op), efficiency_at(curve_for(scaling, op), members)
    return LinkEfficiency(
        curve, factor, payload_share, level.alignment_bytes, level.unaligned_efficiency, time_factor(protocol)
    )


_FACTORS = ("payload_share", "latency_factor", "time_factor")


def combined(own: Protocol, rule: Protocol) -> Protocol:
    """An algorithm's own protocol under a rule's. Factors multiply, and any other figure of the rule wins."""

    def changes(below: Spec, above: Spec) -> dict[str, Any]:
        given = {name: getattr(above, name) for name in above.model_fields_set}
        return {name: new * getattr(below, name) if name in _FACTORS else new for name, new in given.items()}

    levels = {entry.name: entry for entry in own.levels}
    for entry in rule.levels:
        below = levels.get(entry.name)
        levels[entry.name] = below.model_copy(update=changes(below, entry)) if below else entry
    return own.model_copy(update=changes(own, rule) | {"levels": tuple(levels.values())})

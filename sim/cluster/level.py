"""One level of a cluster."""

from bisect import bisect
from collections.abc import Mapping
from math import log
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, PlainSerializer, WithJsonSchema, model_validator

from sim.base.errors import InputError
from sim.base.operations import parse_op
from sim.base.spec import Count, Number, Rate, Spec, Time, one_of
from sim.base.units import parse_fraction, parse_size_bytes, spell_size
from sim.cluster.topologies import TOPOLOGIES

Curve = tuple[tuple[int, float], ...]
"""(message bytes, share of the bandwidth reached), by rising size."""


def _parse_curve(points: object) -> Curve:
    pairs = points.items() if isinstance(points, Mapping) else [(1, points)]
    curve = tuple(sorted((max(parse_size_bytes(size), 1), parse_fraction(share)) for size, share in pairs))
    if not curve or not all(0 < share <= 1 for _, share in curve):
        raise InputError("an efficiency is above 0 and at most 1; write it like {64 KiB: 0.3, 16 MiB: 0.9}")
    if len(dict(curve)) < len(curve):
        raise InputError("the efficiency curve gives one size twice; keep one")
    return curve


def _parse_efficiency(value: object) -> tuple[tuple[str, Curve], ...]:
    if not (isinstance(value, Mapping) and value and all(str(key)[:1].isalpha() for key in value)):
        value = {"default": value}
    return tuple((op if op == "default" else parse_op(op), _parse_curve(c)) for op, c in value.items())


def _spell_efficiency(curves: tuple[tuple[str, Curve], ...]) -> dict[str, Any]:
    return {op: {spell_size(size): share for size, share in curve} for op, curve in curves}


Efficiency = Annotated[
    tuple[tuple[str, Curve], ...],
    BeforeValidator(_parse_efficiency),
    PlainSerializer(_spell_efficiency),
    WithJsonSchema({"type": ["number", "string", "object"]}),
]


class Level(Spec):
    """`size` units of the level below, joined by links of their own."""

    name: str
    size: Count
    topology: Annotated[str, one_of("topology", TOPOLOGIES, {"fullmesh": "mesh", "clos": "switch"})]
    bandwidth_bytes_per_s: Rate = Field(alias="bandwidth")
    latency_us: Time = Field(0.0, alias="latency")
    oversubscription: Number = Field(1.0, ge=1)
    efficiency: Efficiency = ()
    capacity: Count | None = None
    """How far resizing may fill the level before it adds units on the next. By default its size."""

    @model_validator(mode="after")
    def _only_switches_are_oversubscribed(self) -> Self:
        if self.oversubscription != 1 and not TOPOLOGIES[self.topology].switched:
            raise InputError(f"a {self.topology} has no uplink to share; remove it", key="oversubscription")
        return self

    def efficiency_curve(self, op: str) -> Curve:
        """The operation's own curve, else the level's. Empty where links reach their full rate."""
        curves = dict(self.efficiency)
        return curves.get(op) or curves.get("default", ())


def efficiency_at(curve: Curve, message_bytes: float) -> float:
    """Straight lines between the points on log-log axes, and level beyond the ends."""
    index = bisect(curve, (message_bytes, 1.0))
    if index in (0, len(curve)):
        return curve[max(index - 1, 0)][1] if curve else 1.0
    (low_bytes, low), (high_bytes, high) = curve[index - 1], curve[index]
    return float(low * (high / low) ** (log(message_bytes / low_bytes) / log(high_bytes / low_bytes)))

"""Curves of how much of a link's bandwidth is reached, as users write them and as the engine reads them."""

from bisect import bisect
from collections.abc import Callable, Mapping
from functools import lru_cache
from math import inf, log
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

from sim.base.errors import InputError
from sim.base.operations import EVEN_OPS, parse_op
from sim.base.types import Floats
from sim.base.units import format_exact_size, parse_fraction, parse_size_bytes

Curve = tuple[tuple[int, float], ...]
"""(bytes or members, factor on the bandwidth), rising in the first."""

Curves = tuple[tuple[str, Curve], ...]
"""A curve for each operation, and one under `default` for the others."""


class LinkEfficiency(NamedTuple):
    """The share of a level's bandwidth that one collective reaches."""

    curve: Curve
    factor: float
    payload_share: float
    alignment_bytes: int | None
    unaligned_factor: float
    time_factor: float = 1.0

    def at(self, transfer_bytes: float) -> float:
        unaligned = self.alignment_bytes and transfer_bytes % self.alignment_bytes
        share = min(efficiency_at(self.curve, transfer_bytes) * self.factor, 1.0) * self.payload_share
        return min((share * self.unaligned_factor if unaligned else share) / self.time_factor, 1.0)

    def at_each(self, transfer_bytes: Floats) -> Floats:
        """As `at`, for an array of sizes."""
        sizes, factors = np.log(self.curve or [(1, 1.0)]).T
        on_curve = np.exp(np.interp(np.log(np.maximum(transfer_bytes, 1e-300)), sizes, factors))
        share = np.minimum(on_curve * self.factor, 1.0) * self.payload_share
        if self.alignment_bytes:
            share = np.where(transfer_bytes % self.alignment_bytes, share * self.unaligned_factor, share)
        shares: Floats = np.minimum(share / self.time_factor, 1.0)
        return shares


def efficiency_at(curve: Curve, message_bytes: float) -> float:
    """Straight lines between the points on log-log axes, and level beyond the ends."""
    index = bisect(curve, (message_bytes, inf))
    if index in (0, len(curve)):
        return curve[max(index - 1, 0)][1] if curve else 1.0
    (low_bytes, low), (high_bytes, high) = curve[index - 1], curve[index]
    return float(low * (high / low) ** (log(message_bytes / low_bytes) / log(high_bytes / low_bytes)))


def curve_for(curves: Curves, op: str) -> Curve:
    by_op = dict(curves)
    return by_op.get(op) or by_op.get(EVEN_OPS.get(op, op)) or by_op.get("default", ())


@lru_cache(maxsize=1024)  # A sweep parses the same curves for every point.
def parse_curve(points: tuple[tuple[str, str], ...], greatest: float, rule: str) -> Curve:
    curve = tuple(sorted((max(parse_size_bytes(at), 1), parse_fraction(factor)) for at, factor in points))
    if not curve or not all(0 < factor <= greatest for _, factor in curve):
        raise InputError(rule)
    if len(dict(curve)) < len(curve):
        raise InputError("the curve gives one point twice; keep one")
    return curve


def _parse_curves(value: object, greatest: float, rule: str) -> Curves:
    if not (isinstance(value, Mapping) and value and all(str(key)[:1].isalpha() for key in value)):
        value = {"default": value}
    curves = []
    for op, points in value.items():
        pairs = points.items() if isinstance(points, Mapping) else [(1, points)]
        curve = parse_curve(tuple((str(at), str(factor)) for at, factor in pairs), greatest, rule)
        curves.append((op if op == "default" else parse_op(op), curve))
    return tuple(curves)


def _format_curves(curves: Curves, format_point: Callable[[int], object]) -> dict[str, Any]:
    return {op: {format_point(at): factor for at, factor in curve} for op, curve in curves}


_SCHEMA = WithJsonSchema({"type": ["number", "string", "object"]})
_EFFICIENCY_RULE = "an efficiency is above 0 and at most 1; write it like {64 KiB: 0.3, 16 MiB: 0.9}"
_SCALING_RULE = "a factor is above 0 and at most 1000; write it by number of members, like {2: 0.8, 8: 1}"

Efficiency = Annotated[
    Curves,
    PlainValidator(lambda value: _parse_curves(value, 1, _EFFICIENCY_RULE)),
    PlainSerializer(lambda curves: _format_curves(curves, format_exact_size)),
    _SCHEMA,
]
Scaling = Annotated[
    Curves,
    PlainValidator(lambda value: _parse_curves(value, 1000, _SCALING_RULE)),
    PlainSerializer(lambda curves: _format_curves(curves, int)),
    _SCHEMA,
]

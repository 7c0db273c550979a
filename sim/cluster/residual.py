"""What a library took, over what the cluster's physics gives for its schedule."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from math import exp, log, log2
from typing import Annotated, NamedTuple

from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

from sim.base.errors import InputError, quoted
from sim.base.operations import ROOTED_OPS, SHARDED_OPS, Op
from sim.base.spec import Count, Spec
from sim.base.units import MIB, format_exact_size
from sim.cluster.efficiency import Curve, efficiency_at, parse_curve

MAX_FACTOR = 1e6

FADE_DOUBLINGS = 10.0
"""How many doublings of the scale lie between the whole residual and none."""
SIZE_FADE_DOUBLINGS = 5.0
LEVELS_OFF_BYTES = 128 * MIB
"""From this size on, a residual is one of rates, and holds for all larger sizes."""
OTHER_SCHEDULE_SHARE = 0.25
"""How much of the logarithm of a residual holds at a scale where the library runs another schedule."""

_TWINS = (("all_gather", "reduce_scatter"), ROOTED_OPS)
"""Operations that run the same schedule in opposite directions."""
_RULE = "a factor is above 0 and at most 1e6; write it by schedule and size, like {flat: {1 KiB: 1.2}}"


class Scale(NamedTuple):
    """Where a group lies on the cluster."""

    nodes: int
    ranks_per_node: int
    level: str
    """The outermost level that it spans."""

    @property
    def ranks(self) -> int:
        return self.nodes * self.ranks_per_node


Curves = tuple[tuple[str, Curve], ...]
"""Factors by size, for each schedule by the name of its algorithm, without its settings."""


def _parse_factors(value: object) -> Curves:
    if not (isinstance(value, Mapping) and value and all(isinstance(one, Mapping) for one in value.values())):
        raise InputError(f"{_RULE}, got {quoted(value)}")
    return tuple(
        (
            str(name),
            parse_curve(tuple(zip(map(str, own), map(str, own.values()), strict=True)), MAX_FACTOR, _RULE),
        )
        for name, own in value.items()
    )


@lru_cache(maxsize=1024)
def _format_curve(curve: Curve) -> dict[str, float]:
    return {format_exact_size(size_bytes): factor for size_bytes, factor in curve}


class Residual(Spec):
    """The measured time over the simulated one, for one operation at one scale."""

    op: Op
    nodes: Count
    ranks_per_node: Count
    level: str
    factors: Annotated[
        Curves,
        PlainValidator(_parse_factors),
        PlainSerializer(lambda curves: {name: dict(_format_curve(curve)) for name, curve in curves}),
        WithJsonSchema({"type": "object"}),
    ]

    @property
    def points(self) -> int:
        return sum(len(curve) for _, curve in self.factors)

    def log_at(self, schedule: str, size_bytes: int, ranks: int, other_share: float) -> float:
        """The logarithm of the factor, for a group of that many ranks with the same size for each rank.

        A schedule that was not measured here gets `other_share` of what the others have at that size.
        """
        size = max(size_bytes, 1) * self.nodes * self.ranks_per_node / ranks
        curve, share = dict(self.factors).get(schedule), 1.0
        if curve is None:
            curve, share = (
                tuple(sorted({at: f for _, own in self.factors for at, f in own}.items())),
                other_share,
            )
        beyond = log2(min(size, LEVELS_OFF_BYTES) / curve[-1][0])
        return log(efficiency_at(curve, size)) * share * _fade(beyond / SIZE_FADE_DOUBLINGS)


def residual_factor(
    residuals: Sequence[Residual], op: str, schedule: str, size_bytes: int, scale: Scale
) -> float:
    """The factor on the time of one collective.

    Only groups that end on the same level lend each other a residual, since a library runs another schedule
    as soon as a group spans one more level. The two dies of a chip thus say nothing of a whole server.
    """
    lenders, other_share = _lenders([one for one in residuals if one.level == scale.level], op)
    if not lenders:
        return 1.0
    distances = [
        abs(log2(one.nodes / scale.nodes)) + abs(log2(one.ranks_per_node / scale.ranks_per_node))
        for one in lenders
    ]
    if not min(distances) and other_share:  # Between its rows, a measured scale has no gap.
        other_share = 1.0
    weights = [distance**-4 if min(distances) else float(not distance) for distance in distances]
    mean = sum(
        weight * one.log_at(schedule, size_bytes, scale.ranks, other_share)
        for weight, one in zip(weights, lenders, strict=True)
        if weight
    ) / sum(weights)
    nodes, widths = [one.nodes for one in lenders], [one.ranks_per_node for one in lenders]
    beyond = _doublings_beyond(scale.nodes, nodes) + _doublings_beyond(scale.ranks_per_node, widths)
    return exp(mean * _fade(beyond / FADE_DOUBLINGS))


def _doublings_beyond(value: int, measured: Sequence[int]) -> float:
    """How far a value lies outside the range of the measured ones; 0 within it."""
    return max(log2(value / max(measured)), log2(min(measured) / value), 0.0)


def _lenders(residuals: Sequence[Residual], op: str) -> tuple[list[Residual], float]:
    """The residuals that speak for an operation, and their share where it runs another schedule."""
    twins = next((pair for pair in _TWINS if op in pair), ())
    for ops, share in (((op,), OTHER_SCHEDULE_SHARE), (twins, OTHER_SCHEDULE_SHARE), (SHARDED_OPS, 0.0)):
        if found := [one for one in residuals if one.op in ops]:
            return found, share
    return [], 0.0


def _fade(distance: float) -> float:
    """1 up to a distance of 0, and 0 from a distance of 1 on."""
    return 1 - min(max(distance, 0), 1) ** 2
